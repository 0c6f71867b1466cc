"""Litmus tests as data, a kernel that runs them, and their outcomes by PTX's axioms.

The axioms are those of the PTX ISA's chapter "Memory Consistency Model". They are tested here by
brute force over whole executions, which shares nothing with the checker's method.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

import fencepost as fp

SHAPES = {
    "MP": "Wx Wy | Ry Rx",
    "SB": "Wx Ry | Wy Rx",
    "LB": "Rx Wy | Ry Wx",
    "IRIW": "Wx | Wy | Rx Ry | Ry Rx",
    "WRC": "Wx | Rx Wy | Ry Rx",
    "ISA2": "Wx Wy | Ry Wz | Rz Rx",
    "CoRR": "Wx | Rx Rx",
    "2+2W": "Wx Wy | Wy Wx",
    "R": "Wx Wy | Wy Rx",
    "S": "Wx Wy | Ry Wx",
}
LOCATIONS, LONGEST = "xyz", 4


class Op(NamedTuple):
    """A read, write, exchange or fence. A write's value is its number in the test, from 1."""

    kind: str
    order: str
    scope: str = "device"
    location: int = 0


class Test(NamedTuple):
    """`together` puts all threads in one block, and otherwise each has its own."""

    threads: tuple[tuple[Op, ...], ...]
    together: bool = False
    __test__ = False


def litmus(shape, load="relaxed", store="relaxed", fence=None, scopes=("device",) * 2, **layout):
    """Gives a shape these orderings, and any fence between each two accesses of a thread."""
    threads = []
    for words in map(str.split, SHAPES[shape].split("|")):
        ops = [Op(k, load if k == "R" else store, scopes[0], LOCATIONS.index(x)) for k, x in words]
        threads.append((ops[0], *[Op("F", fence, scopes[1])] * bool(fence and ops[1:]), *ops[1:]))
    return Test(tuple(threads), **layout)


ORDERINGS = [("relaxed", "relaxed"), ("acquire", "relaxed"), ("relaxed", "release")]
ORDERINGS += [("acquire", "release"), ("seq_cst", "seq_cst")]
FENCES = ["acquire", "release", "acq_rel", "seq_cst"]


def variants(shape):
    """Each ordering and fence, with each scope inside one block and across blocks."""
    for together, scope in itertools.product((False, True), ("device", "block")):
        for orders in ORDERINGS:
            yield litmus(shape, *orders, scopes=(scope, scope), together=together)
        for fence in FENCES:
            yield litmus(shape, fence=fence, scopes=("device", scope), together=together)
    for scope in "cluster", "system":
        yield litmus(
            shape, "acquire", "release", scopes=(scope, scope), together=scope == "cluster"
        )


def perform(op, memory, at, value):
    kind, order, scope = op
    if kind == "R":
        return int(fp.atomic.load(memory, at, order=order, scope=scope))
    if kind == "X":
        return int(fp.atomic.exchange(memory, at, value, order=order, scope=scope))
    if kind == "W":
        fp.atomic.store(memory, at, value, order=order, scope=scope)
    else:
        fp.atomic.fence(order=order, scope=scope)
    return 0


@fp.kernel
def interpret(repertoire: fp.Const[tuple], program, memory, seen):
    """Runs any test whose ops are in `repertoire`, so that one compilation serves many."""
    me = fp.global_idx.x
    for step in range(LONGEST):
        for at in fp.static_range(len(repertoire)):
            if program[me, step, 0] == at:
                value = 1 + me * LONGEST + step
                seen[me, step] = perform(repertoire[at], memory, program[me, step, 1], value)


def repertoire_of(tests):
    return tuple(sorted({op[:3] for test in tests for ops in test.threads for op in ops}))


def launch(kernel, repertoire, test):
    program = np.full((len(test.threads), LONGEST, 2), -1)
    for me, ops in enumerate(test.threads):
        program[me, : len(ops)] = [(repertoire.index(op[:3]), op.location) for op in ops]
    arrays = {"memory": np.zeros(3, np.int32), "seen": np.zeros(program.shape[:2], np.int32)}
    kernel[(1, len(program))[:: 1 if test.together else -1]](repertoire, program, **arrays)
    return arrays


def outcome(arrays):
    return tuple(arrays["memory"].tolist() + arrays["seen"].ravel().tolist())


RACE = "a race"


def listed(kernel, repertoire, test, **options):
    """Returns the outcomes that an exhaustive check lists, or `RACE`."""
    try:
        with fp.check(exhaustive=True, **options) as check:
            launch(kernel, repertoire, test)
    except fp.RaceError as error:
        assert error.diagnostics[0].code == "E0601"
        return RACE
    return {*map(outcome, check.outcomes)}


class _Event(NamedTuple):
    thread: int
    slot: int
    reads: bool
    writes: bool
    op: Op


def _events(test):
    """Returns the test as PTX, in which a seq_cst access is a `fence.sc` and a weaker access."""
    for me, ops in enumerate(test.threads):
        for slot, op in enumerate(ops, me * LONGEST):
            if op.order == "seq_cst" and op.kind != "F":
                yield _Event(me, slot, False, False, op._replace(kind="F"))
                op = op._replace(order="relaxed" if op.kind == "W" else "acquire")  # noqa: PLW2901
            yield _Event(me, slot, op.kind in "RX", op.kind in "WX", op)


def _closure(relation):
    for _ in range(len(relation).bit_length()):
        relation = relation | relation @ relation
    return relation


def _is_acyclic(relation):
    return not _closure(relation).diagonal().any()


@functools.cache
def allowed(test):
    """Returns the outcomes that the axioms allow, or `RACE` if any allowed execution has one."""
    events = [*_events(test)]
    size = len(events)

    def where(holds):
        return np.array([[bool(holds(a, b)) for b in events] for a in events])

    def only(holds):
        return np.diag([bool(holds(a)) for a in events])

    def chained(sequences):
        found = np.zeros((size, size), bool)
        for a, b in (pair for each in sequences for pair in itertools.combinations(each, 2)):
            found[a, b] = True
        return found

    same, thread = np.eye(size, dtype=bool), where(lambda a, b: a.thread == b.thread)
    po = np.triu(thread, 1)
    loc = where(lambda a, b: "F" not in (a.op.kind, b.op.kind) and a.op.location == b.op.location)
    is_wide = where(lambda a, b: {a.op.scope, b.op.scope} <= {"device", "system"})
    strong = (thread | is_wide | test.together) & (
        loc | where(lambda *x: "F" in [e.op.kind for e in x])
    )
    strong &= ~same
    fence, reads, writes = (
        only(lambda a: a.op.kind == "F"),
        only(lambda a: a.reads),
        only(lambda a: a.writes),
    )
    releases = only(lambda a: a.op.order in ("release", "acq_rel", "seq_cst"))
    acquires = only(lambda a: a.op.order in ("acquire", "acq_rel", "seq_cst"))
    release_pattern = releases @ (same | (po & loc) | fence @ po) @ writes
    acquire_pattern = reads @ (same | (po & loc) | po @ fence) @ acquires
    conflicts = loc & ~same & where(lambda a, b: a.writes or b.writes)

    written = [
        [at for at in range(size) if events[at].writes and events[at].op.location == x]
        for x in range(3)
    ]
    readers = np.flatnonzero(reads.diagonal()).tolist()
    fences = [at for at, a in enumerate(events) if (a.op.kind, a.op.order) == ("F", "seq_cst")]
    orders = [
        chained([each]) & strong
        for each in itertools.permutations(fences)
        if not (chained([each]) & po.T).any()
    ]
    orders = [*{each.tobytes(): each for each in orders}.values()]
    found = set()
    sources = ({None, *written[events[at].op.location]} - {at} for at in readers)
    for read_from, coherence in itertools.product(
        itertools.product(*sources), [*itertools.product(*map(itertools.permutations, written))]
    ):
        co, rf = chained(coherence), np.zeros((size, size), bool)
        fr = np.zeros((size, size), bool)
        for at, source in zip(readers, read_from, strict=True):
            fr[at] = (loc @ writes)[at] if source is None else co[source]
            if source is not None:
                rf[source, at] = True
        fr &= ~same
        if not _is_acyclic((po & loc) | (strong & (rf | co | fr))) or ((fr @ co) & same).any():
            continue  # sequential consistency for each location, and atomicity
        observation = _closure(strong & rf)
        synchronises = release_pattern @ observation @ acquire_pattern
        synchronises &= thread | is_wide | test.together
        for fence_order in orders:
            base = _closure(po | synchronises | fence_order)
            cause = base | observation @ base
            if (fence_order & base.T).any() or ((rf | fr | co) & cause.T).any():
                continue  # the axioms Fence-SC, causality and coherence
            if (conflicts & ~strong & ~cause & ~cause.T).any():
                return RACE
            values = [1 + events[each[-1]].slot if each else 0 for each in coherence]
            values += [0] * (LONGEST * len(test.threads))
            for at, source in zip(readers, read_from, strict=True):
                values[3 + events[at].slot] = 0 if source is None else 1 + events[source].slot
            found.add(tuple(values))
    return found
