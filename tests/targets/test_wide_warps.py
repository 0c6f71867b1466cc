"""The code for warps of 64 lanes, which runs here on a CPU that is told to have them."""

import dataclasses
import itertools
import operator

import numpy as np
import pytest

import fencepost as fp
from fencepost.core.targets.target import TARGETS

pytestmark = pytest.mark.compiles_once
WIDE = dataclasses.replace(TARGETS["cpu:nehalem"], warp_size=64)


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setitem(TARGETS, WIDE.name, WIDE)

    def run(function, threads, *arguments):
        fp.kernel(function).compile(*arguments, target=WIDE.name)[1, threads](*arguments)

    return run


def test_masks_count_and_shift_all_their_lanes(run):
    def masks(out):
        lane = fp.warp.lane
        odd = fp.warp.ballot(lane % 2 == 1)
        out[lane, 0], out[lane, 1], out[lane, 2] = odd.bit_count(), odd.bit_length(), odd >> lane
        out[lane, 3], out[lane, 4] = fp.warp.match_any(lane // 40), fp.warp.shuffle_down(lane, 33)
        if lane % 2:
            out[lane, 5] = fp.warp.reduce(operator.add, lane, mask=odd)
        if lane >= 32:
            out[lane, 6] = fp.warp.all(lane > 0, mask=0xFFFF_FFFF_0000_0000) + fp.warp.size

    run(masks, 64, out := np.zeros((64, 7), np.uint64))
    odd, low = sum(1 << lane for lane in range(1, 64, 2)), 2**40 - 1
    assert out.tolist() == [
        [
            *(32, 64, odd >> n, low if n < 40 else 2**64 - 1 - low),
            *(n + 33 * (n < 31), 1024 * (n % 2), 65 * (n >= 32)),
        ]
        for n in range(64)
    ]


def then(f, g):
    return f[0] * g[0] % 1009, (f[1] * g[0] + g[1]) % 1009


def test_collectives_combine_in_thread_order(run):
    def collectives(stays, out):
        i = fp.thread_idx.x
        if stays[i]:
            own = i + 2, i * i
            out[i, 0], out[i, 1] = fp.warp.scan(then, own)[1], fp.warp.reduce(then, own)[1]
            out[i, 2], out[i, 3] = fp.block.scan(then, own)[1], fp.block.reduce(then, own)[1]

    def running(threads):
        totals = itertools.accumulate([(i + 2, i * i) for i in threads], then)
        return [total[1] for total in totals]

    stays = np.ones(300, bool)
    stays[[64, 70, 100, 191, 299]] = False
    run(collectives, 300, stays, out := np.zeros((300, 4), np.int64))
    live = np.flatnonzero(stays).tolist()
    for _, lanes in itertools.groupby(live, lambda i: i // 64):
        expected = running(lanes := list(lanes))
        assert out[lanes, :2].tolist() == [[each, expected[-1]] for each in expected]
    assert out[live, 2:].tolist() == [[each, running(live)[-1]] for each in running(live)]


@pytest.mark.parametrize("threads", [40, 64, 300, 1024])
def test_collectives_that_every_thread_reaches(run, threads):
    def collectives(out):
        i = fp.thread_idx.x
        out[0, i], out[1, i] = fp.warp.reduce(operator.add, i), fp.warp.reduce(max, i)
        out[2, i] = fp.block.reduce(operator.add, i)
        out[3, i] = fp.block.scan(operator.add, i, exclusive=True)

    run(collectives, threads, out := np.zeros((4, threads), np.int64))
    warps = [range(i - i % 64, min(i - i % 64 + 64, threads)) for i in range(threads)]
    assert out[:2].tolist() == [[*map(sum, warps)], [*map(max, warps)]]
    assert out[2].tolist() == [sum(range(threads))] * threads
    assert out[3].tolist() == [sum(range(i)) for i in range(threads)]


def test_a_mask_of_32_lanes_is_an_error(run):
    with pytest.raises(ValueError, match="lane 32 is not in its own mask, 0xffffffff"):
        run(lambda: fp.warp.sync(mask=0xFFFFFFFF), 64)
