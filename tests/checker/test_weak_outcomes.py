"""An exhaustive check lists the outcomes of PTX's memory model, and legalization adds none."""

import functools
import itertools
import random

import numpy as np
import pytest
from litmus import (
    FENCES,
    LONGEST,
    ORDERINGS,
    RACE,
    SHAPES,
    Op,
    Test,
    allowed,
    interpret,
    launch,
    listed,
    litmus,
    outcome,
    perform,
    repertoire_of,
    variants,
)
from support import legalizing, quickly, thinned

import fencepost as fp
from fencepost.core.targets.memory_model import Scope
from fencepost.dialects.ops.atomics import FenceOp
from fencepost.passes.atomics import orderings

pytestmark = pytest.mark.compiles_once
EVERYTHING = repertoire_of(test for shape in SHAPES for test in variants(shape))


@pytest.fixture(autouse=True)
def without_verifying_each_pass(monkeypatch):
    monkeypatch.setenv("FENCEPOST_DEBUG", "0")


def test_the_axioms_give_the_verdicts_of_the_literature():
    def is_weak(shape, *orders, **more):
        sequential = allowed(litmus(shape, fence="seq_cst"))
        test = litmus(shape, *orders, **more)
        return len(allowed(test)) > len(sequential)

    assert [x for x in SHAPES if not is_weak(x)] == ["CoRR"]
    for paired in {"load": "acquire", "store": "release"}, {"fence": "acq_rel"}:
        assert [x for x in SHAPES if is_weak(x, **paired)] == ["SB", "IRIW", "2+2W", "R"]
    assert not any(is_weak(shape, "seq_cst", "seq_cst") for shape in SHAPES)
    assert is_weak("MP", fence="seq_cst", scopes=("device", "block"))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_outcomes_are_those_of_the_axioms(shape):
    for test in variants(shape):
        assert listed(interpret, EVERYTHING, test) == allowed(test), test


ORDERS = {"R": ["relaxed", "acquire"], "W": ["relaxed", "release"], "F": FENCES}
ORDERS["X"] = ["relaxed", "acquire", "release", "acq_rel"]


def random_test(rng):
    """No thread writes or reads one location twice, where PTX promises more than C++ does."""

    def op(kind, location=0):
        order = rng.choice([*ORDERS[kind], "seq_cst"])
        return Op(
            kind, order, rng.choice(["device", "block"]) if kind == "F" else "device", location
        )

    def thread():
        first, second = (
            op(rng.choice("RRWWX"), x) for x in rng.sample(range(2 + rng.getrandbits(1)), 2)
        )
        return (first, *[op("F")] * rng.getrandbits(1), second)

    return Test(tuple(thread() for _ in range(rng.choice([2, 2, 3]))), rng.random() < 0.3)


RANDOM = [random_test(random.Random(seed)) for seed in range(2000)]
RANDOM = [x for x in RANDOM if sum(op.order == "seq_cst" for ops in x.threads for op in ops) < 5]


def test_random_tests_as_compiled_for_nvidia_have_the_outcomes_of_the_axioms():
    repertoire = repertoire_of(RANDOM)
    for test in thinned(RANDOM, 12):
        assert listed(interpret, repertoire, test, target="sm_90") == allowed(test), test


@pytest.mark.parametrize("shape", SHAPES)
def test_seeds_find_every_outcome_and_no_other(shape):
    for test in litmus(shape), litmus(shape, "acquire", "release"), litmus(shape, fence="seq_cst"):
        found, expected = set(), allowed(test)
        if shape == "LB":  # seeds leave out the outcome in which both reads see a write
            expected = {each for each in expected if not (each[3] and each[3 + LONGEST])}
        for seed in itertools.takewhile(lambda n: n < 30 or found != expected, range(3000)):  # noqa: B023
            with fp.check(seed):
                found.add(outcome(launch(interpret, EVERYTHING, test)))
        assert found == expected, test


MIXED = [
    ("seq_cst", "relaxed"),
    ("relaxed", "seq_cst"),
    ("seq_cst", "release"),
    ("acquire", "seq_cst"),
]
TO_LEGALIZE = [
    test
    for shape in SHAPES
    for test in (
        *(litmus(shape, *orders) for orders in ORDERINGS[1:] + MIXED),
        litmus(shape, "acquire", "release", scopes=("block",) * 2, together=True),
        litmus(shape, fence="seq_cst"),
    )
]
LEGALIZED = repertoire_of(TO_LEGALIZE)
OPTIONS = [
    f"loads={loads} stores={stores}"
    for loads in ("native", "monotonic", "cmpxchg")
    for stores in ("native", "monotonic", "exchange")
]


@functools.cache
def original(test):
    return listed(interpret, LEGALIZED, test)


def gains_an_outcome(target, options, tests):
    """Yields each test that has an outcome once it is legalized, which it did not have before."""
    kernel = interpret.options(pipeline=legalizing(options))
    for test in tests:
        found = listed(kernel, LEGALIZED, test, target=target)
        assert found
        if found == RACE or not found <= original(test):
            yield test


@pytest.mark.parametrize("options", quickly(OPTIONS, OPTIONS[::4]))
@pytest.mark.parametrize("target", ["sm_60", "sm_90", "gfx942", "cpu"])
def test_legalization_adds_no_outcome(target, options):
    start = OPTIONS.index(options)  # so that a thinned run takes other tests for each
    tests = thinned(TO_LEGALIZE[start:] + TO_LEGALIZE[:start], 13)
    assert [*gains_an_outcome(target, options, tests)] == []


def no_longer_seq_cst(order, scope):
    return FenceOp(type(order).ACQ_REL, scope)


def in_its_block_only(order, scope):
    return FenceOp(order, Scope.BLOCK)


@pytest.mark.parametrize(
    ("planted", "target"), [(no_longer_seq_cst, "sm_90"), (in_its_block_only, "sm_60")]
)
def test_a_planted_bug_in_a_pattern_adds_an_outcome(planted, target, monkeypatch):
    original(TO_LEGALIZE[0])
    monkeypatch.setattr(orderings, "FenceOp", planted)
    assert next(gains_an_outcome(target, "loads=native stores=native", TO_LEGALIZE))


@fp.kernel(checked=False)
def trials(threads: fp.Const[tuple], together: fp.Const[bool], memory, lines, arrived, seen):
    """Runs a test once for each row of `lines`, with each location on a cache line of its own."""
    width = fp.block_dim.x // len(threads) if together else fp.block_dim.x
    role = fp.thread_idx.x // width if together else fp.block_idx.x
    trial = fp.block_idx.y * width + fp.thread_idx.x % width
    places = lines[trial, 0], lines[trial, 1], lines[trial, 2]
    if fp.thread_idx.x == 0:  # lines the roles up, if they are running at once
        fp.atomic.add(arrived, (fp.block_idx.y, 0), 1, order="relaxed")
        for _ in range(5000):
            if fp.atomic.load(arrived, (fp.block_idx.y, 0), order="relaxed") == fp.grid_dim.x:
                break
    fp.block.sync()
    for me in fp.static_range(len(threads)):
        if role == me:
            found = np.zeros(LONGEST, np.int32)
            for step in fp.static_range(len(threads[me])):
                op = threads[me][step]
                found[step] = perform(op[:3], memory, (places[op[3]], 0), 1 + me * LONGEST + step)
            seen[trial, me] = found


@fp.kernel
def record(memory, lines, seen, outcomes):
    """Stores each trial's outcome as one number, with a digit in base 17 for each value."""
    trial, code = fp.index(), 0
    for value in seen[trial, :, :3].ravel():
        code = 17 * code + int(value)
    for at in lines[trial]:
        code, memory[at, 0] = 17 * code + int(memory[at, 0]), 0
    outcomes[trial] = code


def code_of(found):
    seen = np.reshape(found[3:], (-1, LONGEST))[:, :3].ravel().tolist()
    return functools.reduce(lambda code, value: 17 * code + value, [*seen, *found[:3]])


@pytest.mark.filterwarnings("ignore:the kernel `trials` keeps being compiled")  # for each variant
@pytest.mark.parametrize("shape", SHAPES)
def test_a_gpu_shows_only_listed_outcomes(shape, gpu):
    groups, width, launches, weak = 128, 256, 30, 0
    count, size = groups * width, SHAPES[shape].count("|") + 1
    lines = fp.asarray(np.random.default_rng(0).permutation(3 * count).reshape(count, 3))
    memory, seen = fp.zeros((3 * count, 32), np.int32), fp.zeros((count, size, LONGEST), np.int32)
    outcomes = fp.zeros((launches, count), np.int64)
    for test in variants(shape):
        if (expected := listed(interpret, EVERYTHING, test)) == RACE:
            continue
        sizes = ((1, groups), width * size) if test.together else ((size, groups), width)
        threads = tuple(tuple(map(tuple, ops)) for ops in test.threads)
        for row in outcomes:
            trials[sizes](
                threads, test.together, memory, lines, fp.zeros((groups, 32), np.int32), seen
            )
            record.over(count)(memory, lines, seen, row)
        shown = {*np.unique(outcomes.numpy()).tolist()}
        assert shown <= {*map(code_of, expected)}, test
        if test == litmus(shape):
            weak = len(shown) - len(allowed(litmus(shape, "seq_cst", "seq_cst")))
    print(f"{shape}: relaxed shows {weak} outcomes more than seq_cst allows")
    assert weak > 0 or shape not in ("MP", "SB")
