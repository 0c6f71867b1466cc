"""A mutation test: the checker reports just those mutants of our examples that have a race.

A mutant has one ordering weakened, one read-modify-write split into a load and a store, or one
scope narrowed to the block. Whether it has a race, under sequential consistency and on the data
given here, is argued in the tables below from the program alone. A new ordering or a new
read-modify-write fails a test until it has a row.
"""

import functools
import math
import operator
import re
import runpy
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from mutants import Mutate, atomic_calls, mutants_of
from support import ROOT, thinned

import fencepost as fp
from fencepost.algorithms import selecting
from fencepost.algorithms.calls import calling
from fencepost.checker import deadlocks

pytestmark = pytest.mark.compiles_once
SEEDS = range(10)


class Verdict(NamedTuple):
    has_race: bool
    reason: str


races, race_free = functools.partial(Verdict, True), functools.partial(Verdict, False)
NARROW = races("several blocks use the element, one of them writes, and nothing orders them")
"""The verdict on every mutant of block scope that has no row."""
LOST_SUM = race_free("it loses updates, but only atomics touch the sum, and it decides nothing")


# Each of these runs a program on little data, and says whether the result is right.


def ticket_lock(module):
    log, lock = np.zeros((4 * 8, 2), np.int32), module["TicketLock"](np.zeros(2, np.uint32))
    module["append"][4, 8](lock, np.zeros(1, np.int32), log)
    return log[:, 0].tolist() == sorted(log[:, 1]) == list(range(len(log)))


def circle(x):
    return 4 * math.sqrt(1 - x * x)


def work_queue(module):
    queue = module["Queue"](np.zeros((2000, 2)), np.zeros(2000, bool), np.int32([0, 1, 1]))
    queue.items[0], queue.ready[0], total = (0, 1), True, np.zeros(1)
    module["integrate"][4, 8](circle, queue, total)
    return abs(total[0] - math.pi) < 1e-10


def hash_table(module):
    keys = np.random.default_rng(0).integers(0, 40, 200).astype(np.uint64)
    table = module["Table"](np.full(48, module["EMPTY"], np.uint64), np.zeros(48, np.int64))
    module["count"][4, 16](keys, table)
    found = {key: count for key, count in zip(*table, strict=True) if count}
    return found == dict(zip(*np.unique(keys, return_counts=True), strict=True))


def histogram(module):
    data, counts = np.random.default_rng(0).integers(0, 9, 1024, np.uint8), np.zeros(256, np.int64)
    module["histogram"][4, 256](data, counts)
    return np.array_equal(counts, np.bincount(data, minlength=256))


def lennard_jones(module):
    positions, forces = (
        np.random.default_rng(0).random((6, 3)) + np.arange(6)[:, None],
        np.zeros((6, 3)),
    )
    module["add_forces"].over((6, 6))(positions, forces)
    return np.allclose(forces.sum(axis=0), 0)


def finite_elements(module):
    points, tets = module["cube_mesh"](4)
    starts, columns = module["sparsity"](tets, len(points))
    values = np.zeros(len(columns), np.float32)
    module["assemble"].over(len(tets))(points, tets, starts, columns, values)
    return np.allclose(np.add.reduceat(values, starts[:-1]), 0, atol=1e-5)


def material_points(module):
    arrays = module["snow"](300, 8)
    module["scatter_all"].over(300)(*arrays, np.float32(1e-4))
    return np.isclose(arrays[-1][..., 2].sum(), 300)


def scan(dtype, _):
    """An int32 travels in a tile's status word, and an int64 beside it."""
    x = np.arange(4 * 512, dtype=dtype)
    return np.array_equal(fp.scan(operator.add, fp.asarray(x), dtype=dtype).numpy(), np.cumsum(x))


def filter_twice(_):
    """Its tiles are tiny, so that some finish before others start."""
    x = np.arange(30 * 32) % 3
    with mock.patch.multiple(selecting, _FEW_WARPS=1, _MOST_ITEMS=1):
        found = [fp.filter(None, fp.asarray(x)).numpy() for _ in range(2)]
    return all(np.array_equal(each, x[x != 0]) for each in found)


def last_block(module):
    out = np.zeros(1, np.int64)
    module["total"][6, 1](np.zeros(6, np.int64), np.zeros(1, np.int32), out)
    return out[0] == sum(range(6))


def spin_lock(module):
    module["add_one"][4, 8](np.zeros(1, np.int32), count := np.zeros(1))
    return count[0] == 32


class Program(NamedTuple):
    path: str
    run: object
    verdicts: dict
    """By the call and the change."""
    unused: tuple = ()
    """The calls that this run does not compile, and that another one does."""


WORDS, BESIDE = (
    (f"store(board.words, tile){mark}", f"load(board.words, tile){mark}") for mark in ("", "'")
)
DONE = "add(board.words, -1)"
TWO_TILES = races("two blocks take one ticket, and so write the same part of the output")
PROGRAMS = {
    "ticket_lock": Program(
        "examples/ticket_lock.py",
        ticket_lock,
        {
            ("add(self.counters, NEXT)", "split"): races("two threads hold one ticket at once"),
            ("load(self.counters, SERVING)", "relaxed"): races("no holder acquires `length`"),
            ("store(self.counters, SERVING)", "relaxed"): races("no holder releases `length`"),
        },
    ),
    "work_queue": Program(
        "examples/work_queue.py",
        work_queue,
        {
            ("add(self.counters, TAIL)", "split"): races("two threads write one slot of `items`"),
            ("store(self.ready, slot)", "relaxed"): races("the item is not released"),
            ("load(self.ready, slot)", "relaxed"): races("the item is not acquired"),
            ("add(self.counters, HEAD)", "split"): race_free(
                "several threads take one item, but they only read it, each after its acquire; "
                "TAIL still gives each slot one writer"
            ),
            **{
                (f"{name}(self.counters, UNFINISHED)", "split"): race_free(
                    "the count only says when to stop, so workers leave early or wait for ever; "
                    "each item still has one writer, and is read after its acquire"
                )
                for name in ("add", "sub")
            },
            ("add(total, 0)", "split"): LOST_SUM,
        },
    ),
    "hash_table": Program(
        "examples/hash_table.py",
        hash_table,
        {
            ("compare_exchange(self.keys, slot)", "split"): race_free(
                "two keys claim one slot, but every access to the table is atomic, at device scope"
            ),
            ("add(table.counts, table.slot_for(key))", "split"): LOST_SUM,
        },
    ),
    "histogram": Program(
        "examples/histogram.py",
        histogram,
        {
            ("add(local, data[i])", "split"): race_free(
                "it loses counts, but barriers still separate the atomics from the plain accesses"
            ),
            ("add(counts, fp.thread_idx.x)", "split"): LOST_SUM,
        },
    ),
    "lennard_jones": Program(
        "examples/lennard_jones.py",
        lennard_jones,
        {
            ("add(forces, (i, axis))", "split"): LOST_SUM,
            ("sub(forces, (j, axis))", "split"): LOST_SUM,
        },
    ),
    "finite_elements": Program(
        "examples/finite_elements.py", finite_elements, {("add(values, at)", "split"): LOST_SUM}
    ),
    "material_points": Program(
        "examples/material_points.py",
        material_points,
        {("add(grid, (base[0] + a, base[1] + b))", "split"): LOST_SUM},
    ),
    "scan_of_int32": Program(
        "api/algorithms/kernels/look_back.py",
        functools.partial(scan, np.int32),
        {("add(counters, at)", "split"): TWO_TILES},
        unused=(*BESIDE, DONE),
    ),
    "scan_of_int64": Program(
        "api/algorithms/kernels/look_back.py",
        functools.partial(scan, np.int64),
        {
            ("add(counters, at)", "split"): TWO_TILES,
            (BESIDE[0], "relaxed"): races("the tile's value is not released"),
            (BESIDE[1], "relaxed"): races("the tile's value is not acquired"),
        },
        unused=(*WORDS, DONE),
    ),
    "filter": Program(
        "api/algorithms/kernels/look_back.py",
        filter_twice,
        {
            (DONE, "split"): races("it undoes the taking of a ticket, which two blocks then get"),
            **{
                (DONE, order): races("the last tile clears words whose use it has not acquired")
                for order in ("acquire", "release", "relaxed")
            },
        },
        unused=(*WORDS, *BESIDE, "add(counters, at)"),
    ),
    "last_block": Program(
        "docs/atomics.md",
        last_block,
        {
            ("add(finished, 0)", "acquire"): races("no block releases its part"),
            ("add(finished, 0)", "release"): races("the last block acquires no part"),
            ("add(finished, 0)", "relaxed"): races("no part is released or acquired"),
            ("add(finished, 0)", "split"): race_free(
                "a block loads n only at the end of a chain of n other blocks, each of which "
                "acquired from the one before; so one that sums has acquired every part, and as it "
                "is then the last to load, no other block sums"
            ),
        },
    ),
    "spin_lock": Program(
        "docs/checker.md",
        spin_lock,
        {
            ("exchange(lock, 0)", "relaxed"): races("no holder acquires `count`"),
            ("exchange(lock, 0)", "split"): races("two threads both load 0, and both enter"),
            ("store(lock, 0)", "relaxed"): races("no holder releases `count`"),
        },
    ),
}


def source_of(path):
    """A file; or of a page of the manual, the first example as far as its first kernel."""
    text = (ROOT / path).read_text("utf-8")
    if path.endswith(".md"):
        return re.search(r"^```python\n(.*?^@fp.kernel\n.*?\n)\n\S", text, re.M | re.DOTALL)[1]
    return text


def mutants_in(program):
    return [each for each in mutants_of(source_of(program.path)) if each.call not in program.unused]


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """Gives a function that loads a program, whose kernels then all get a mutant's pass."""
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    monkeypatch.setattr(deadlocks, "_EPOCH_TRIES", 1 << 14)  # some mutants wait for ever
    monkeypatch.setattr(calling, "_kernel", functools.cache(calling._kernel.__wrapped__))

    def load(program, mutant=None):
        path = ROOT / program.path
        if path.suffix == ".md":
            (path := tmp_path / "manual.py").write_text(source_of(program.path), "utf-8")
        if mutant:
            pipeline = fp.Pipeline.default().insert_after("validate", Mutate.of(path, mutant))
            monkeypatch.setattr(fp.Pipeline, "default", lambda: pipeline)
        return functools.partial(program.run, runpy.run_path(str(path)))

    return load


def outcome(run, seed):
    """`right`, `wrong`, or the code or the class of what was raised."""
    try:
        with fp.check(seed):
            return "right" if run() else "wrong"
    except fp.RaceError as error:
        return error.diagnostics[0].code
    except IndexError:
        return "IndexError"


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_unchanged_program_is_never_reported(name, prepare):
    run = prepare(PROGRAMS[name])
    assert [outcome(run, seed) for seed in SEEDS] == ["right"] * len(SEEDS)


MUTANTS = [
    pytest.param(name, mutant, id=f"{name}-{mutant.call}-{mutant.change}")
    for name, program in PROGRAMS.items()
    for mutant in mutants_in(program)
]


@pytest.mark.parametrize(("name", "mutant"), thinned(MUTANTS, 2))
def test_a_mutant_is_reported_if_and_only_if_it_has_a_race(name, mutant, prepare):
    verdicts, key = PROGRAMS[name].verdicts, (mutant.call, mutant.change)
    verdict = verdicts.get(key, NARROW) if mutant.change == "block" else verdicts[key]
    run, outcomes = prepare(PROGRAMS[name], mutant), []
    for seed in SEEDS:
        outcomes.append(outcome(run, seed))
        if outcomes[-1] == "E0601":
            break
    assert ("E0601" in outcomes) == verdict.has_race, (verdict.reason, outcomes)
    # Those that have no race are still broken, and some schedule has to show it. That also
    # proves that the pass has found its op.
    assert set(outcomes) != {"right"}


def test_the_tables_cover_every_example_that_has_atomics_and_nothing_else():
    paths = (path.relative_to(ROOT).as_posix() for path in (ROOT / "examples").glob("*.py"))
    with_atomics = {path for path in paths if atomic_calls(source_of(path))}
    assert with_atomics <= {program.path for program in PROGRAMS.values()}
    for program in PROGRAMS.values():
        assert program.verdicts.keys() <= {each[:2] for each in mutants_in(program)}
        siblings = (other for other in PROGRAMS.values() if other.path == program.path)
        assert not set(program.unused).intersection(*(other.unused for other in siblings))
