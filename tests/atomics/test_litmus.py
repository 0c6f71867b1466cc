"""Litmus tests. Each role is a block of its own, and each location a cache line of its own."""

import itertools

import numpy as np
import pytest
from support import legalizing

import fencepost as fp

LOADS, STORES = ("native", "monotonic", "cmpxchg"), ("native", "monotonic", "exchange")
OPTIONS = [f"loads={a} stores={b}" for a, b in itertools.product(LOADS, STORES)]
X, Y = 0, 1


def message_passing(role, load, store):
    if role == 0:
        store(X, ordered=False)
        store(Y)
        return True
    flag, data = load(Y), load(X, ordered=False)
    return flag == 1 and data == 0


def store_buffering(role, load, store):
    store(role)
    return load(1 - role) == 0


def load_buffering(role, load, store):
    seen = load(role)
    store(1 - role)
    return seen == 1


def independent_reads(role, load, store):
    if role < 2:
        store(role)
        return True
    first, second = load(role - 2), load(3 - role)
    return first == 1 and second == 0


@fp.kernel(checked=False)
def trial(test, orders, memory, lines, arrived, weak):
    """Each role says whether it saw its part of the weak outcome."""
    role, group, roles = fp.block_idx.x, fp.block_idx.y, fp.grid_dim.x
    for round in range(lines.shape[1]):
        me = group * fp.block_dim.x + fp.thread_idx.x
        x, y = lines[me, round]

        def load(which, ordered=True):
            return fp.atomic.load(memory, (y if which else x, 0), order=orders[0 if ordered else 2])  # noqa: B023

        def store(which, ordered=True):
            fp.atomic.store(memory, (y if which else x, 0), 1, order=orders[1 if ordered else 2])  # noqa: B023

        # Lines the roles up, if they are running at once.
        if fp.thread_idx.x == 0:
            fp.atomic.add(arrived, (group, 0), 1, order="relaxed")
            for _ in range(5000):
                if fp.atomic.load(arrived, (group, 0), order="relaxed") >= roles * (round + 1):
                    break
        fp.block.sync()
        weak[role, me, round] = test(role, load, store)


@fp.kernel
def tally(memory, lines, arrived, weak, total):
    me = fp.global_idx.x
    arrived[fp.block_idx.x, 0] = 0
    for round in range(lines.shape[1]):
        x, y = lines[me, round]
        memory[x, 0] = memory[y, 0] = 0
        if all(weak[:, me, round]):
            fp.atomic.add(total, 0, 1, order="relaxed")


def weak_outcomes(test, orders, options="", *, groups=128, threads=256, rounds=1, launches=306):
    """By default, in 128 * 256 * 306 trials, which is just over ten million."""
    roles, shape = 4 if test is independent_reads else 2, (groups * threads, rounds)
    shuffled = np.random.default_rng(0).permutation(2 * shape[0] * rounds).reshape(*shape, 2)
    memory, arrived = fp.zeros((shuffled.size, 32), np.int32), fp.zeros((groups, 32), np.int32)
    state = memory, fp.asarray(shuffled), arrived, fp.empty((roles, *shape), bool)
    kernel, total = trial.options(pipeline=legalizing(options)), fp.zeros(1, np.int64)
    for _ in range(launches):
        kernel[(roles, groups), threads](test, (*orders, "relaxed"), *state)
        tally[groups, threads](*state, total)
    return total.item()


RELAXED, PAIRED, SEQ_CST = ("relaxed", "relaxed"), ("acquire", "release"), ("seq_cst", "seq_cst")
FORBIDDEN = [
    (message_passing, PAIRED),
    (message_passing, SEQ_CST),
    (store_buffering, SEQ_CST),
    (load_buffering, PAIRED),
    (independent_reads, SEQ_CST),
]


@pytest.mark.parametrize("options", OPTIONS)
def test_no_forbidden_outcome_on_a_gpu(gpu, options):
    found = {(test.__name__, o): weak_outcomes(test, o, options) for test, o in FORBIDDEN}
    assert not any(found.values()), found


@pytest.mark.parametrize("test", [message_passing, store_buffering])
def test_the_relaxed_controls_show_the_weak_outcome(gpu, test):
    count = weak_outcomes(test, RELAXED)
    print(f"relaxed {test.__name__}: {count} weak outcomes")
    assert count > 0


@pytest.mark.parametrize("options", OPTIONS)
def test_no_store_buffering_on_the_cpu(monkeypatch, options):
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    sizes = {"groups": 1, "threads": 1, "rounds": 2000, "launches": 20}
    assert weak_outcomes(store_buffering, SEQ_CST, options, **sizes) == 0
