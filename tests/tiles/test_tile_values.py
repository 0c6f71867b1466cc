"""Tiles give what NumPy gives, on every device."""

import dataclasses

import numpy as np
import pytest
from random_tiles import run_seed
from support import assert_same, example, quickly, quiet_numpy, thinned

import fencepost as fp

RNG = np.random.default_rng(0)
EXAMPLES = ["linear_layer", "normalise", "attention"]


def results_of(kernel, *arrays, threads=64, blocks=1):
    given = [fp.asarray(a.copy()) for a in arrays]
    fp.kernel(kernel)[blocks, threads](*given)
    return [a.numpy() for a in given]


@pytest.mark.parametrize("seed", thinned(range(48), 12))
def test_random_programs_agree_with_numpy(seed, each_kind_of_code):
    run_seed(seed)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_agree_with_float64(name, capsys, device):
    example(f"tiles/{name}")["main"]()
    assert "with float64" in capsys.readouterr().out


FUNCTIONS = [
    lambda t, u: (t + u, t / u, t**2, -t // 2, t % 3, t > u, np.where(t < 0, u, 1.5)),
    lambda t, u: (t.sum(), t.max(), t.mean(), (t > 0).any(), (t > 0).all(), (t > 0).sum()),
    lambda t, u: (t.sum(0), t.min(1, keepdims=True), np.max(t, axis=-1), t.mean(axis=(0,))),
    lambda t, u: (t.T, t[None], t[..., None], u[:, None] * u, t.astype(np.int8), np.zeros_like(t)),
    lambda t, u: (np.ones_like(t), t.clip(0, 2), np.expand_dims(u, 1), np.broadcast_to(u, (3, 16))),
    lambda t, u: (
        t.astype(np.float32).view(np.int32),
        np.clip(t, -1, 1),
        abs(t),
        np.isnan(t),
        np.sqrt(t * t),
        np.maximum(t, u),
    ),
]


@pytest.mark.parametrize("dtype", quickly([np.float32, np.int16, np.float16], [np.float32]))
@pytest.mark.parametrize("function", FUNCTIONS)
def test_values_shapes_and_dtypes_are_numpys(function, dtype, device):
    a, b = RNG.integers(-8, 9, (6, 16)).astype(dtype), RNG.integers(1, 5, 16).astype(dtype)
    expected = [np.asarray(x) for x in function(a, b)]
    outputs = tuple(fp.zeros(x.shape or 1, x.dtype) for x in expected)
    kinds = tuple((x.shape, x.dtype) for x in expected)

    @fp.kernel
    def apply(a, b, outputs):
        results = function(fp.tile.load(a, (0, 0), (6, 16)), fp.tile.load(b, 0, 16))
        for at in fp.static_range(len(results)):
            found, (shape, type) = results[at], kinds[at]
            assert found.dtype == type
            if shape:
                assert found.shape == shape
                fp.tile.store(outputs[at], (0,) * len(shape), found)
            elif fp.thread_idx.x == 37:
                outputs[at][0] = found

    apply[1, 64](fp.asarray(a), fp.asarray(b), outputs)
    for found, wanted in zip(outputs, expected, strict=True):
        assert_same(found.numpy().reshape(wanted.shape), wanted)


def test_extremes_keep_a_nan_and_ignore_the_padding(device):
    def extremes(a, highest, lowest):
        t = fp.tile.load(a, (0, 0), (3, 100))
        fp.tile.store(highest, 0, t.max(axis=1))
        fp.tile.store(lowest, 0, (-t).min(axis=1))

    a = -RNG.uniform(1, 2, (3, 100)).astype(np.float32)
    a[1, 77] = np.nan
    _, highest, lowest = results_of(extremes, a, *np.zeros((2, 3), np.float32))
    assert_same(highest, a.max(1))
    assert_same(lowest, (-a).min(1))


def test_a_shared_divisor_gives_the_correctly_rounded_quotient(each_kind_of_code):
    def divide(a, divisors, out):
        row = fp.block_idx.x
        fp.tile.store(out, (row, 0), fp.tile.load(a, (row, 0), 1024) / divisors[row])

    a = RNG.integers(0, 2**32, (400, 1024), np.uint32).view(np.float32)
    a[::2] = RNG.normal(size=(200, 1024))
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 1e-38, 3e38, 1.9999999, 1e-30, 1e30]
    a[::4, ::97], divisors = special, a[:, 5].copy()
    divisors[:44] = np.repeat(special, 4)
    *_, out = results_of(divide, a, divisors, np.empty_like(a), blocks=len(a))
    with quiet_numpy():
        assert_same(out, a / divisors[:, None])


def test_what_lies_outside_the_array_is_filled_and_not_written(device):
    @fp.kernel
    def move(a, out, row, column):
        t = fp.tile.load(a, (row, column), (8, 8), fill=-1)
        fp.tile.store(out, (0, 0), t)
        fp.tile.store(a, (row, column), t + 100)

    for row, column in (0, 0), (-3, 2), (4, -7), (2**62, 0), (-(2**63), 2**63 - 4), (0, 2**32):
        whole = np.arange(63, dtype=np.int32).reshape(7, 9)
        given, out, expected = (
            fp.asarray(whole.copy()),
            fp.zeros((8, 8), np.int32),
            np.full((8, 8), -1),
        )
        move[1, 32](given[1:6, 1:7], out, row, column)
        for i, j in np.ndindex(8, 8):
            if 0 <= row + i < 5 and 0 <= column + j < 6:
                expected[i, j] = whole[1 + row + i, 1 + column + j]
                whole[1 + row + i, 1 + column + j] += 100
        assert np.array_equal(out.numpy(), expected)
        assert np.array_equal(given.numpy(), whole)


@fp.kernel
def split_product(a, b, c):
    total = fp.tile.zeros((64, 32), np.float32)
    for k in range(32 * fp.block_idx.x, len(b), 32 * fp.grid_dim.x):
        total += fp.tile.load(a, (0, k), (64, 32)) @ fp.tile.load(b, (k, 0), (32, 32))
    fp.tile.atomic_add(c, (0, 0), total)


@pytest.mark.parametrize("depth", quickly([0, 8, 1000], [0, 1000]))
def test_blocks_add_their_products_atomically(depth, device):
    a, b = (RNG.integers(-3, 4, shape).astype(np.float16) for shape in ((60, depth), (depth, 24)))
    split_product[3, 128](fp.asarray(a), fp.asarray(b), c := fp.zeros((60, 24), np.float32))
    assert np.array_equal(c.numpy(), np.float32(a) @ np.float32(b))


def test_float32_products_keep_all_their_digits(device):
    a, b = RNG.normal(size=(2, 32, 32)).astype(np.float32)
    split_product[1, 128](fp.asarray(a), fp.asarray(b), c := fp.zeros((32, 32), np.float32))
    np.testing.assert_allclose(c.numpy(), np.float64(a) @ b, atol=2e-5)


@dataclasses.dataclass
class Moments:
    total: fp.tile.Tile
    count: int


def include(moments, t):
    return Moments(moments.total + t, moments.count + 1)


def test_tiles_pass_through_helpers_structs_and_while_loops(device):
    def mean_until_negative(a, out):
        moments = Moments(fp.tile.zeros(40), 0)
        while (t := fp.tile.load(a, (moments.count, 0), 40, -1)).min() >= 0:
            moments = include(moments, t)
        fp.tile.store(out, 0, moments.total / moments.count)

    a = RNG.integers(0, 9, (7, 40)).astype(float)
    a[5, 33] = -1
    assert np.array_equal(results_of(mean_until_negative, a, np.zeros(40))[1], a[:5].mean(0))


def running_products(a, zero):
    """Some of these sums may be updated in place, and others are still needed."""
    p, q, r = zero + 1, zero + 2, zero + 3
    again = zero + 4
    for i in range(3):
        inner = again
        for _ in range(i):
            inner = inner + a @ a
            r = r + a @ a
        p, q = q + a @ a, p + inner
        if q.sum() > 10**6:
            break
    return p + 2 * q + 3 * r


def test_a_product_overwrites_only_the_sums_that_are_not_needed_again(device):
    def kernel(a, out):
        zero = fp.tile.zeros((64, 64), np.float32)
        fp.tile.store(out, (0, 0), running_products(fp.tile.load(a, (0, 0), (64, 64)), zero))

    a = np.random.default_rng(0).integers(-2, 3, (64, 64)).astype(np.float32)
    fp.kernel(kernel)[1, 128](fp.asarray(np.float16(a)), out := fp.zeros((64, 64), np.float32))
    assert np.array_equal(out.numpy(), running_products(a, 0 * a))


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_narrow_elements_keep_their_order_when_a_layout_changes(dtype, each_kind_of_code):
    def kernel(a, out):
        t = fp.tile.load(a, (0, 0, 0), (8, 8, 32))
        fp.tile.store(out, (0, 0, 0), t - 2 * t.transpose(1, 0, 2))

    a = np.random.default_rng(0).integers(-40, 40, (8, 8, 32)).astype(dtype)
    fp.kernel(kernel)[1, 64](fp.asarray(a), out := fp.zeros(a.shape, dtype))
    assert np.array_equal(out.numpy(), a - 2 * a.transpose(1, 0, 2))


def test_tiles_and_threads_share_memory_without_a_barrier(device):
    @fp.kernel
    def mix(a, table, out):
        own, cells, i = fp.dynamic_shared(np.float32), fp.shared(64, np.float32), fp.thread_idx.x
        own[i] = cells[63 - i] = a[i]
        t = fp.tile.load(cells, 0, 64) + fp.tile.load(own, 0, 64).sum()
        fp.tile.store(cells, 0, fp.tile.map(lambda x, at: x * table[at % 3], t, fp.tile.arange(64)))
        out[i] = cells[(i + 33) % 64] + own[i] + len(own)

    a, table = np.arange(64, dtype=np.float32), np.float32([1, 2, 4])
    mix[1, 64, None, 400](fp.asarray(a), fp.asarray(table), out := fp.zeros(64, np.float32))
    expected = np.roll((a[::-1] + a.sum()) * table[np.arange(64) % 3], -33) + a + 100
    assert np.array_equal(out.numpy(), expected)


def test_a_gather_is_ordered_with_the_writes_of_threads(device):
    def reverse(x, out):
        x[fp.thread_idx.x] = fp.thread_idx.x
        fp.tile.store(out, 0, fp.tile.map(lambda i: x[63 - i], fp.tile.arange(64)))
        x[fp.thread_idx.x] = -1

    assert results_of(reverse, *np.zeros((2, 64), int))[1].tolist() == [*range(63, -1, -1)]


MIXED = [(np.uint8, np.int8), (fp.float8_e4m3fn, fp.float8_e5m2), (fp.bfloat16, fp.float8_e4m3fn)]


@pytest.mark.parametrize("types", quickly(MIXED, MIXED[:1]))
def test_a_product_of_two_types_is_exact(types, device):
    def multiply(a, b, c):
        fp.tile.store(
            c, (0, 0), fp.tile.load(a, (0, 0), (64, 32)) @ fp.tile.load(b, (0, 0), (32, 16))
        )

    a, b = np.full((64, 32), 240, types[0]), np.full((32, 16), -112, types[1])
    assert (results_of(multiply, a, b, np.zeros((64, 16)), threads=128)[2] == 240 * -112 * 32).all()


def test_a_function_of_elements_raises_but_never_for_the_padding(device):
    def gather(places, table, out):
        at = fp.tile.load(places, 0, 5) - 10
        fp.tile.store(out, 0, fp.tile.map(lambda i: table[i], at))

    table, out = np.arange(3.0), np.zeros(5)
    assert results_of(gather, np.array([12, 11, 10, 9, 8]), table, out)[2].tolist() == [
        2,
        1,
        0,
        2,
        1,
    ]
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        results_of(gather, np.array([12, 11, 13, 9, 8]), table, out)


def test_a_thread_that_raises_before_a_product_does_not_hang_the_block(device):
    def multiply(a, flags, c):
        assert flags[fp.thread_idx.x] == 0
        total = fp.tile.zeros((64, 64), np.float32)
        for k in range(0, len(a), 64):
            total += fp.tile.load(a, (0, k), (64, 64)) @ fp.tile.load(a, (k, 0), (64, 64))
        fp.tile.store(c, (0, 0), total)

    a, c = np.ones((512, 512), np.float16), np.zeros((64, 64), np.float32)
    for thread in 0, 77:
        with pytest.raises(AssertionError):
            results_of(multiply, a, np.arange(128) == thread, c, threads=128)
    assert (results_of(multiply, a, np.zeros(128, bool), c, threads=128)[2] == 512).all()
