"""The checker switches threads wherever their atomics could interleave."""

import itertools

import numpy as np
import pytest
from support import codes, load

import fencepost as fp
from fencepost.passes.tracing import turns

pytestmark = pytest.mark.compiles_once
SEEDS = range(10)


def seeds_that_find_a_race(launch, seeds=SEEDS):
    found = []
    for seed in seeds:
        try:
            with fp.check(seed):
                launch()
        except fp.RaceError as error:
            assert [each.code for each in error.diagnostics] == ["E0601"], str(error)
            found.append(seed)
    return found


def zeros(size=1):
    return np.zeros(size, np.int32)


def test_a_lock_that_loads_and_then_stores_is_reported_with_every_seed():
    @fp.kernel
    def broken(lock, d):
        while True:
            if fp.atomic.load(lock, 0) == 0:
                fp.atomic.store(lock, 0, 1)
                break
        d[0] += 1
        fp.atomic.store(lock, 0, 0)

    for seed in SEEDS:
        with fp.check(seed), pytest.raises(fp.RaceError, match=r"`d\[0\]`") as error:
            broken[4, 64](zeros(), zeros())
        assert codes(error) == ["E0601"]


# Each place holds `claim`, which loads a flag and then sets it. Only if two threads both load
# before either stores do they both write `d`.
PRELUDE = """
def claim(flag, d):
    if fp.atomic.load(flag, 0) == 0:
        fp.atomic.store(flag, 0, 1)
        d[0] += 1

def large(flag, d, x):
    for k in fp.static_range(120):
        x = x * 3 + k
    if x != 7:
        claim(flag, d)

def recursive(flag, d, n):
    claim(flag, d) if n == 0 else recursive(flag, d, n - 1)

def waits(flag, d):
    while fp.atomic.load(flag, 1) == 0:
        claim(flag, d)
        fp.atomic.store(flag, 1, 1)
"""
PLACES = {
    "straight code": "claim(flag, d)",
    "a for loop": "for _ in range(n): claim(flag, d)",
    "a for loop that waits": (
        "for _ in range(n):\n        claim(flag, d)\n        if fp.atomic.load(flag, 0): break"
    ),
    "a wait in a helper": "waits(flag, d)",
    "a helper too large to be inlined": "large(flag, d, n)",
    "recursion": "recursive(flag, d, n)",
    "after a barrier": "fp.block.sync(); claim(flag, d)",
    "after a vote": "fp.warp.ballot(True); claim(flag, d)",
    "after a barrier in a wait": (
        "while True:\n        fp.block.sync()\n        claim(flag, d)\n"
        "        if fp.block.all(fp.atomic.load(flag, 0)): break"
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_threads_switch_between_a_load_and_a_store(place, tmp_path):
    source = f"{PRELUDE}\n@fp.kernel\ndef k(flag, d, n):\n    {PLACES[place]}\n"
    kernel = load(tmp_path, source)["k"]
    for config in ((1, 2), (2, 1)):
        found = seeds_that_find_a_race(lambda c=config: kernel[c](zeros(2), zeros(), 3))
        assert len(found) >= 2, config


def test_threads_switch_in_helpers_that_would_take_too_long_to_inline(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "_MOST_INLINED_OPS", 0)
    kernel = load(tmp_path, f"{PRELUDE}\nk = fp.kernel(lambda f, d: large(f, d, d[1]))")["k"]
    assert len(seeds_that_find_a_race(lambda: kernel[1, 2](zeros(), zeros(2)))) >= 2


def test_threads_switch_in_a_launch_over_a_shape(tmp_path):
    kernel = load(tmp_path, f"{PRELUDE}\nk = fp.kernel(claim)")["k"]
    assert len(seeds_that_find_a_race(lambda: kernel.over(2)(zeros(), zeros()))) >= 2


def test_atomics_in_recursion_lose_no_update():
    def descend(counts, n):
        if n:
            fp.atomic.add(counts, n, 1)
            descend(counts, n - 1)
            descend(counts, n - 1)

    @fp.kernel
    def count(counts):
        for _ in range(2):
            descend(counts, len(counts) - 1)
            fp.warp.sync()
            descend(counts, len(counts) - 1)
            fp.block.sync()

    for seed in range(5):
        with fp.check(seed):
            count[5, 40](counts := zeros(4))
        assert counts.tolist() == [0, 3200, 1600, 800]


def test_threads_switch_before_an_update_whose_result_is_unused():
    @fp.kernel
    def between(counts, d):
        if fp.global_idx.x == 0:
            d[0] = 1
            fp.atomic.add(counts, 0, 1, order="relaxed")
            fp.atomic.sub(counts, 0, 1, order="relaxed")
        elif fp.atomic.load(counts, 0, order="relaxed") or fp.atomic.load(counts, 0):
            d[0] = 2

    for config in ((1, 2), (2, 1)):
        assert seeds_that_find_a_race(lambda c=config: between[c](zeros(), zeros()))


@fp.kernel
def take_tickets(counter, owners, each):
    for _ in range(each):
        owners[fp.atomic.add(counter, 0, 1, order="relaxed")] = fp.global_idx.x


@fp.kernel
def take_tickets_in_a_wait(counter, owners, each):
    while True:
        owners[fp.atomic.add(counter, 0, 1)] = fp.global_idx.x
        for _ in range(each - 1):
            owners[fp.atomic.add(counter, 0, 1)] = fp.global_idx.x
        if fp.atomic.load(counter, 0):
            break


@pytest.mark.parametrize("kernel", [take_tickets, take_tickets_in_a_wait], ids=["for", "wait"])
@pytest.mark.parametrize(("grid", "block", "each"), [(1, 2, 3), (2, 1, 3), (1, 3, 2), (3, 1, 2)])
def test_every_interleaving_is_reached(kernel, grid, block, each):
    threads = grid * block
    missing = set(itertools.permutations(list(range(threads)) * each))
    for seed in range(200 * len(missing)):
        with fp.check(seed):
            kernel[grid, block](zeros(), owners := zeros(threads * each), each)
        missing.discard(tuple(owners.tolist()))
        if not missing:
            break
    assert not missing


@pytest.mark.parametrize("config", [(1, 2), (2, 1)])
def test_a_thread_may_be_held_up_for_a_hundred_atomics(config):
    @fp.kernel
    def overtaken(counter, d):
        if fp.global_idx.x:
            for _ in range(200):
                fp.atomic.add(counter, 0, 1, order="relaxed")
            d[0] = 1
        else:
            first = fp.atomic.load(counter, 0, order="relaxed")
            if fp.atomic.load(counter, 0, order="relaxed") - first >= 100:
                d[0] = 2

    assert seeds_that_find_a_race(lambda: overtaken[config](zeros(), zeros()), range(200))


def test_blocks_that_are_far_apart_may_run_together(tmp_path):
    source = f"{PRELUDE}\nk = fp.kernel(lambda f, d: None if fp.block_idx.x % 59 else claim(f, d))"
    kernel = load(tmp_path, source)["k"]
    assert seeds_that_find_a_race(lambda: kernel[60, 1](zeros(), zeros()))


def test_a_bounded_wait_on_a_plain_load_lets_the_writer_run():
    @fp.kernel
    def wait(flag):
        if fp.global_idx.x:
            fp.atomic.store(flag, 0, 1)
        else:
            for _ in range(10**15):
                if flag[0]:
                    break

    assert seeds_that_find_a_race(lambda: wait[2, 1](zeros())) == list(SEEDS)
