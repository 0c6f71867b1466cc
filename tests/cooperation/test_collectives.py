"""Every warp, block and grid operation, against what plain Python makes of the same threads."""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np
import pytest
from support import refused

import fencepost as fp

pytestmark = pytest.mark.usefixtures("device")

BLOCKS = [1, 5, 32, 45, (7, 3, 5), (16, 4, 2), 1024]
PRIME = 1_000_003
BLOCK_COUNT = 2


def crowds():
    """Blocks with every kind of gap, as (block, whether each thread stays, each one's number)."""
    rng = np.random.default_rng(7)
    for block in BLOCKS:
        shape = BLOCK_COUNT, math.prod(np.atleast_1d(block))
        ranks = np.broadcast_to(np.arange(shape[1]), shape)
        for stays in (
            np.ones(shape, bool),
            rng.random(shape) < 0.7,
            rng.random(shape) < 0.1,
            ranks >= shape[1] // 4,
            ranks // 32 % 2 == 1,
        ):
            yield block, stays, rng.integers(1, 6, shape)


def rank():
    return fp.thread_idx.x + fp.block_dim.x * (fp.thread_idx.y + fp.block_dim.y * fp.thread_idx.z)


def compose(f, g):
    """Of affine maps, so that it is associative and the order matters."""
    return f[0] * g[0] % PRIME, (f[1] * g[0] + g[1]) % PRIME


def run_those_who_stay(body, stays, numbers, out):
    block, me = fp.block_idx.x, rank()
    if not stays[block, me]:
        return
    for k, result in enumerate(body(int(numbers[block, me]), me)):
        out[block, me, k] = result


def check(body, expected, group_size, **options):
    """`expected` takes the live threads of a group as {position: number}, and one position."""
    kernel = fp.kernel(max_threads=1024, **options)(run_those_who_stay)
    for block, stays, numbers in crowds():
        out = fp.full((*stays.shape, 16), -7, np.int64)
        kernel[BLOCK_COUNT, block](body, fp.asarray(stays), fp.asarray(numbers), out)
        found = out.numpy()
        assert (found[~stays] == -7).all()
        for b, first in np.ndindex(BLOCK_COUNT, -(-stays.shape[1] // group_size)):
            part = slice(first * group_size, (first + 1) * group_size)
            group = {int(i): int(numbers[b, part][i]) for i in np.flatnonzero(stays[b, part])}
            sample = [*group][:: 1 + len(group) // 40] + [*group][-1:]
            for me in sample:
                wanted = [*map(int, expected(group, me))]
                assert found[b, part][me, : len(wanted)].tolist() == wanted, (block, b, first, me)


def mask_of(lanes):
    return sum(1 << lane for lane in lanes)


def folds(group, me):
    maps = {i: (v, v + 1) for i, v in group.items()}
    before = [f for i, f in maps.items() if i < me]
    return (
        *functools.reduce(compose, maps.values()),
        *functools.reduce(compose, [*before, maps[me]]),
        *functools.reduce(compose, before, (3, 4)),
        sum(v for i, v in group.items() if i < me),
    )


def test_votes_and_matches():
    def body(v, me):
        warp = fp.warp
        active = warp.active()
        warp.sync()
        return (
            warp.lane,
            warp.size,
            warp.ballot(v > 2),
            warp.ballot(v > 2).bit_count(),
            int(warp.any(v == 5)),
            int(warp.all(v > 1)),
            warp.match_any(v),
            warp.match_any((v << 40, v % 2 == 0)),
            int(active >> warp.lane & 1 and not active & ~warp.ballot(True)),
        )

    def expected(group, me):
        large = [i for i, v in group.items() if v > 2]
        alike = mask_of(i for i, v in group.items() if v == group[me])
        votes = 5 in group.values(), 1 not in group.values()
        return me, 32, mask_of(large), len(large), *votes, alike, alike, 1

    check(body, expected, 32)


@pytest.mark.parametrize(
    ("dtype", "low"), [("u1", 0), ("u2", 8), ("u4", 24), ("u8", 8), ("i8", 40)]
)
def test_votes_on_each_bit_of_a_byte_which_ptxas_needs_help_with(dtype, low):
    @fp.kernel
    def count(keys, out):
        key, peers = keys[fp.thread_idx.x], fp.warp.ballot(True)
        for bit in fp.static_range(low, low + 8):
            is_clear = key & 1 << bit == 0
            zeros = fp.warp.ballot(is_clear)
            peers &= zeros if is_clear else ~zeros
        if peers & (1 << fp.warp.lane) - 1 == 0:
            out[key >> low & 255] = peers.bit_count()

    rng = np.random.default_rng(0)
    digits = rng.choice([0, 1, 64, 65, 128, 191, 255], 32)
    keys, out = (digits << low | rng.integers(0, 1 << low, 32)).astype(dtype), fp.zeros(256, int)
    count[1, 32](fp.asarray(keys), out)
    assert out.numpy().tolist() == np.bincount(digits, minlength=256).tolist()
    assert count.compile(keys, out, target="sm_90").binary.startswith(b"\x7fELF")


def test_a_shuffle_from_a_lane_that_is_not_there_gives_the_callers_value():
    def body(v, me):
        warp, mine = fp.warp, v * 100 + fp.warp.lane + (1 << 40)
        return (
            warp.shuffle(mine, 3),
            warp.shuffle(mine, v * 9 - 10),
            warp.shuffle_up(mine, 2),
            warp.shuffle_down(mine, v),
            warp.shuffle_xor(mine, 17),
        )

    def expected(group, me):
        values = {i: v * 100 + i + (1 << 40) for i, v in group.items()}
        sources = 3, group[me] * 9 - 10, me - 2, me + group[me], me ^ 17
        return [values.get(source, values[me]) for source in sources]

    check(body, expected, 32)


@pytest.mark.parametrize(
    ("group", "size"), [(fp.warp, 32), (fp.block, 1024)], ids=["warp", "block"]
)
def test_reductions_and_scans_combine_in_thread_order(group, size):
    def body(v, me):
        f = v, v + 1
        return (
            *group.reduce(compose, f),
            *group.scan(compose, f),
            *group.scan(compose, f, init=(3, 4), exclusive=True),
            group.scan(operator.add, v, exclusive=True),
        )

    check(body, folds, size)


@pytest.mark.parametrize("group", [fp.warp, fp.block], ids=["warp", "block"])
def test_a_scan_computes_in_the_type_of_a_wider_first_value(group):
    def both(a, b):
        return a[0] + b[0], a[1] + b[1]

    @fp.kernel
    def scan(a, out):
        x, row = a[fp.thread_idx.x], out[fp.thread_idx.x]
        row[0], row[1] = group.scan(both, (x, x > 0), init=(np.int64(0), 0))
        row[2] = group.scan(operator.add, x > 0, exclusive=True)

    out = fp.zeros((32 if group is fp.warp else 70, 3), np.int64)
    scan[1, len(out)](fp.full(len(out), 200, np.uint8), out)
    assert out.numpy().tolist() == [[200 * (i + 1), i + 1, i] for i in range(len(out))]


def test_two_halves_of_a_warp_work_apart_under_masks():
    def body(v, me):
        if fp.warp.lane % 2:
            mask = 0xAAAAAAAA
            total = fp.warp.reduce(operator.add, v, mask=mask)
        else:
            mask = 0x55555555
            total = -fp.warp.scan(operator.add, v, mask=mask)
        fp.warp.sync(mask)
        return total, fp.warp.ballot(True, mask=mask), fp.warp.shuffle(v, 1, mask=mask)

    def expected(group, me):
        half = {i: v for i, v in group.items() if i % 2 == me % 2}
        total = sum(half.values()) if me % 2 else -sum(v for i, v in half.items() if i <= me)
        return total, mask_of(half), half.get(1, half[me])

    check(body, expected, 32)


@pytest.mark.parametrize("checked", [True, False])
def test_block_votes_and_repeated_reductions(checked):
    def body(v, me):
        total = 0
        for round in range(3):
            total += fp.block.reduce(max, v * round + me)
        return fp.block.count(v > 2), int(fp.block.any(v == 5)), int(fp.block.all(v > 1)), total

    def expected(group, me):
        values = group.values()
        total = sum(max(v * round + i for i, v in group.items()) for round in range(3))
        return sum(v > 2 for v in values), 5 in values, 1 not in values, total

    check(body, expected, 1024, checked=checked)


class Sample(NamedTuple):
    flag: np.bool_
    small: np.int8
    half: np.float16
    wide: np.float64
    wave: np.complex64


def test_structs_of_every_kind_of_number_travel():
    def later(a, b):
        return b

    @fp.kernel
    def mirror(given, mirrored, last):
        i = fp.thread_idx.x
        mirrored[i] = fp.warp.shuffle_xor(given[i], 31)
        last[i] = fp.block.reduce(later, given[i])

    samples = [Sample(i % 3 == 0, -i, i / 4, i * 1e100, i - 2j * i) for i in range(64)]
    given = fp.asarray(samples)
    mirrored, last = fp.empty_like(given), fp.empty_like(given)
    mirror[1, 64](given, mirrored, last)
    assert mirrored.numpy().tolist() == given.numpy()[np.arange(64) ^ 31].tolist()
    assert last.numpy().tolist() == given.numpy()[[63] * 64].tolist()


def test_a_lane_outside_its_own_mask_raises():
    @fp.kernel
    def vote(out):
        out[0] = fp.warp.ballot(True, mask=0b01)

    out = fp.zeros(1, np.int64)
    with pytest.raises(ValueError, match="lane 1 is not in its own mask"):
        vote[1, 2](out)
        fp.synchronize()


def test_an_exclusive_scan_needs_a_first_value():
    def scan(a):
        a[0] = fp.block.scan(max, a[0], exclusive=True)

    assert "init=" in refused(scan, np.zeros(1), code="E0302").help


@fp.kernel
def rotate(a, b, stays, rounds):
    me = fp.block_idx.x * fp.block_dim.x * fp.block_dim.y * fp.block_dim.z + rank()
    if not stays[me]:
        return
    for round in range(rounds):
        b[me] = a[(me + 37) % len(a)] + 1
        fp.grid.sync()
        a[me] = b[me]
        if round == stays[me] - 1:
            return
        fp.grid.sync()


@pytest.mark.parametrize("block", [1, 45, (7, 3, 5)], ids=str)
def test_the_grid_barrier_with_threads_and_blocks_that_leave(block):
    threads, rounds = math.prod(np.atleast_1d(block)), 6
    sample = fp.zeros(1, np.int64)
    blocks = min(rotate.max_blocks(block, sample, sample, sample, rounds), 300)
    assert blocks >= 64
    # How many rounds each thread does. Whole blocks do none, and others two.
    stays = np.random.default_rng(3).integers(0, 20, (blocks, threads))
    stays[1::5], stays[2::7] = 0, 2
    stays = stays.ravel()
    expected = np.arange(stays.size) * 10
    a, b = fp.asarray(expected), fp.zeros(stays.size, np.int64)
    rotate[blocks, block](a, b, fp.asarray(stays), rounds)
    for round in range(rounds):
        expected = np.where(stays > round, np.roll(expected, -37) + 1, expected)
    np.testing.assert_array_equal(a.numpy(), expected)


def test_a_grid_that_cannot_be_resident_is_refused():
    a = fp.full(1, 1, np.int64)
    most = rotate.max_blocks(64, a, a, a, 1)
    with pytest.raises(fp.LaunchError, match=rf"{most + 1} blocks, and the limit is {most}, "):
        rotate[most + 1, 64](a, a, a, 1)


def test_a_thread_that_raises_before_a_grid_barrier_hangs_nobody():
    @fp.kernel
    def fail(out, culprit):
        if fp.global_idx.x == culprit:
            raise KeyError("gone")
        fp.grid.sync()
        fp.atomic.add(out, 0, 1)

    out = fp.zeros(1, np.int32)
    with pytest.raises(KeyError, match="gone"):
        fail[8, 64](out, 130)
        fp.synchronize()
    out[0] = 0
    fail[8, 64](out, -1)
    assert out.item() == 512
