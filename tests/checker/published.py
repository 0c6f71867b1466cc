"""Concurrent algorithms with their published orderings, which `orders` holds by name.

Each kernel fails an assertion or races if its algorithm breaks. Each thread has its own block.
"""

from collections import namedtuple

import numpy as np

import fencepost as fp
from fencepost import atomic


def fence(order):
    if order != "relaxed":
        atomic.fence(order=order)


@fp.kernel
def peterson(orders: fp.Const[tuple], state, count, rounds):
    """Peterson's lock as it is taught, for sequentially consistent memory."""
    me, turn = fp.block_idx.x, 2
    for _ in range(rounds):
        atomic.store(state, me, 1, order=orders.raise_flag)
        atomic.store(state, turn, 1 - me, order=orders.give_turn)
        while atomic.load(state, 1 - me, order=orders.read_flag):
            if atomic.load(state, turn, order=orders.read_turn) == me:
                break
        count[0] += 1
        atomic.store(state, me, 0, order=orders.lower_flag)


@fp.kernel
def peterson_by_exchange(orders: fp.Const[tuple], state, count, rounds):
    """Dmitry Vyukov's form, in which the exchange of the turn orders the flags."""
    me, turn = fp.block_idx.x, 2
    for _ in range(rounds):
        atomic.store(state, me, 1, order="relaxed")
        atomic.exchange(state, turn, 1 - me, order=orders.give_turn)
        while atomic.load(state, 1 - me, order=orders.read_flag):
            if atomic.load(state, turn, order=orders.read_turn) == me:
                break
        count[0] += 1
        atomic.store(state, me, 0, order=orders.lower_flag)


@fp.kernel
def dekker(orders: fp.Const[tuple], state, count, rounds):
    """Dekker's lock with relaxed accesses and fences, as Anthony Williams gives it."""
    me, turn = fp.block_idx.x, 2
    for _ in range(rounds):
        atomic.store(state, me, 1, order="relaxed")
        fence(orders.after_raising)
        while atomic.load(state, 1 - me, order="relaxed"):
            if atomic.load(state, turn, order="relaxed") != me:
                atomic.store(state, me, 0, order="relaxed")
                while atomic.load(state, turn, order="relaxed") != me:
                    pass
                atomic.store(state, me, 1, order="relaxed")
                fence(orders.after_raising_again)
        fence(orders.on_entry)
        count[0] += 1
        atomic.store(state, turn, 1 - me, order="relaxed")
        fence(orders.on_exit)
        atomic.store(state, me, 0, order="relaxed")


@fp.kernel
def sequence_lock(orders: fp.Const[tuple], state, count, rounds):
    """A sequence lock with atomic data, as in Hans Boehm's paper on them. Block 0 writes."""
    for round in range(rounds):
        if fp.block_idx.x == 0:
            atomic.store(state, 0, 2 * round + 1, order="relaxed")
            fence(orders.before_writing)
            atomic.store(state, 1, round + 1, order="relaxed")
            atomic.store(state, 2, round + 1, order="relaxed")
            atomic.store(state, 0, 2 * round + 2, order=orders.publish)
        else:
            before = atomic.load(state, 0, order=orders.begin_reading)
            a, b = atomic.load(state, 1, order="relaxed"), atomic.load(state, 2, order="relaxed")
            fence(orders.after_reading)
            if before == atomic.load(state, 0, order="relaxed") and before % 2 == 0:
                assert a == b


TOP, BOTTOM, SLOTS, EMPTY = 0, 1, 2, -1


def push(orders, state, task):
    bottom = atomic.load(state, BOTTOM, order="relaxed")
    atomic.store(state, SLOTS + bottom, task, order="relaxed")
    fence(orders.in_push)
    atomic.store(state, BOTTOM, bottom + 1, order="relaxed")


def take(orders, state):
    bottom = atomic.load(state, BOTTOM, order="relaxed") - 1
    atomic.store(state, BOTTOM, bottom, order="relaxed")
    fence(orders.in_take)
    top = atomic.load(state, TOP, order="relaxed")
    task = atomic.load(state, SLOTS + bottom, order="relaxed") if top <= bottom else np.int32(EMPTY)
    if top >= bottom:
        if top == bottom and not claim(state, top):
            task = np.int32(EMPTY)
        atomic.store(state, BOTTOM, bottom + 1, order="relaxed")
    return task


def claim(state, top):
    return atomic.compare_exchange(state, TOP, top, top + 1, failure_order="relaxed")[1]


def steal(orders, state):
    top = atomic.load(state, TOP, order="acquire")
    fence(orders.in_steal)
    if top >= atomic.load(state, BOTTOM, order=orders.read_bottom):
        return np.int32(EMPTY)
    task = atomic.load(state, SLOTS + top, order="relaxed")
    return task if claim(state, top) else np.int32(EMPTY)


@fp.kernel
def chase_lev(orders: fp.Const[tuple], state, count, rounds):
    """The deque of Chase and Lev, with the orderings of Lê, Pop, Cohen and Zappa Nardelli.

    Block 0 owns it, and a task that is run twice is a race. It never grows or wraps around, so
    `orders` leaves out the orderings of `TOP`, which guard the reuse of a slot.
    """
    for round in range(rounds):
        if fp.block_idx.x == 0:
            for task in range(2 * round + 1, 2 * round + 3):
                count[task] = 1
                push(orders, state, task)
        task = take(orders, state) if fp.block_idx.x == 0 else steal(orders, state)
        if task != EMPTY:
            assert count[task] == 1
            count[task] = 2


def _orders(**named):
    return namedtuple("Orders", named)(**named)


# Each has its number of threads, and its orderings.
PUBLISHED = {
    "peterson": (
        2,
        _orders(
            raise_flag="seq_cst",
            give_turn="seq_cst",
            read_flag="seq_cst",
            read_turn="acquire",
            lower_flag="release",
        ),
    ),
    "peterson_by_exchange": (
        2,
        _orders(
            give_turn="acq_rel", read_flag="acquire", read_turn="acquire", lower_flag="release"
        ),
    ),
    "dekker": (
        2,
        _orders(
            after_raising="seq_cst",
            after_raising_again="seq_cst",
            on_entry="acquire",
            on_exit="release",
        ),
    ),
    "sequence_lock": (
        3,
        _orders(
            before_writing="release",
            publish="release",
            begin_reading="acquire",
            after_reading="acquire",
        ),
    ),
    "chase_lev": (
        4,
        _orders(in_push="release", in_take="seq_cst", in_steal="seq_cst", read_bottom="acquire"),
    ),
}


def launch(name, orders=None, rounds=4, threads=None):
    count = np.zeros(2 * rounds + 1, np.int32)
    blocks, orders = threads or PUBLISHED[name][0], orders or PUBLISHED[name][1]
    globals()[name][blocks, 1](orders, np.zeros(SLOTS + 2 * rounds, np.int32), count, rounds)
    return count


def weakenings(name):
    """Yields each ordering with each that is one step weaker."""
    for field, order in PUBLISHED[name][1]._asdict().items():
        is_access = field.startswith(("raise", "give", "read"))
        below_seq_cst = ("acquire" if "read" in field else "release") if is_access else "acq_rel"
        steps = {"seq_cst": [below_seq_cst], "acq_rel": ["acquire", "release"]}
        yield from ((name, field, weaker) for weaker in steps.get(order, ["relaxed"]))
