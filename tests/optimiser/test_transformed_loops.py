"""Loops that the optimiser restructures give NumPy's results, and Python's exceptions."""

import numpy as np
import pytest
from support import instructions

import fencepost as fp

pytestmark = pytest.mark.usefixtures("each_kind_of_code")
RANDOM = np.random.default_rng(0).integers(0, 256, 9000).astype(np.uint8)


def changes(name, kernel, grid, block, *arguments):
    """Whether the pass changes the code of this launch on a GPU."""
    stages = kernel.compile_launch(grid, block, *arguments, target="sm_90").stages
    at = [stage.name for stage in stages].index(name)
    return stages[at].ir != stages[at - 1].ir


def count_bytes(data, counts):
    local = fp.shared(256, np.int32)
    for k in range(fp.thread_idx.x, 256, fp.block_dim.x):
        local[k] = 0
    fp.block.sync()
    for i in range(fp.global_idx.x, len(data), fp.global_dim.x):
        fp.atomic.add(local, data[i], 1, order="relaxed", scope="block")
    fp.block.sync()
    for k in range(fp.thread_idx.x, 256, fp.block_dim.x):
        fp.atomic.add(counts, k, local[k], order="relaxed")


def brighten(x, out):
    for i in range(fp.global_idx.x, len(x), fp.global_dim.x):
        if x[i] < 250:
            out[i] = x[i] + 1


@pytest.mark.parametrize(("grid", "block"), [(3, 32), (1, 48), (2, 24)])
def test_a_regrouped_loop_visits_each_element_once(grid, block):
    data, counting, brightening = fp.asarray(RANDOM), fp.kernel(count_bytes), fp.kernel(brighten)
    assert changes("regroup-loops", counting, grid, block, data, fp.zeros(256, np.int32))
    assert changes("regroup-loops", brightening, grid, block, RANDOM, RANDOM.copy())
    whole = 16 * grid * block
    for start, size in [(0, 9000), (0, whole - 1), (0, whole), (16, 2 * whole + 1), (3, 5000)]:
        part, counts = RANDOM[start : start + size], fp.zeros(256, np.int32)
        counting[grid, block](data[start : start + size], counts)
        assert np.array_equal(counts.numpy(), np.bincount(part, minlength=256))
        out = fp.zeros(size + 20, np.uint8)
        brightening[grid, block](data[start : start + size], out[:size])
        assert np.array_equal(out.numpy(), [*np.where(part < 250, part + 1, 0), *[0] * 20])


def own_number(x, out):
    for i in range(fp.thread_idx.x, len(x), 32):
        out[i] = x[i] // 8 + fp.thread_idx.x


def running_total(x, out):
    for i in range(fp.thread_idx.x + 32, len(x), 32):
        out[i] = out[i - 32] + x[i]


def read_back(x, out):
    for i in range(fp.thread_idx.x, len(x), 32):
        out[i] = x[i]
    out[fp.thread_idx.x] += out[fp.thread_idx.x + 32]


def some_return(x, out):
    if fp.thread_idx.x == 5:
        return
    for i in range(fp.thread_idx.x, len(x), 32):
        out[i] = x[i]


@pytest.mark.parametrize("function", [own_number, running_total, read_back, some_return])
def test_a_loop_that_could_tell_its_threads_apart_is_not_regrouped(function):
    x, out, expected = fp.asarray(RANDOM[:2048]), fp.zeros(2048, np.uint8), fp.zeros(2048, np.uint8)
    assert not changes("regroup-loops", fp.kernel(function), 1, 32, x, out)
    fp.kernel(function)[1, 32](x, out)
    plain = fp.Pipeline.parse("validate,inline,legalize-atomics,lower-to-llvm")
    fp.kernel(function, pipeline=plain)[1, 32](x, expected)
    assert np.array_equal(out.numpy(), expected.numpy())


def reverse_tiles(x, out, first):
    tile, t = fp.shared(32, np.int64), fp.thread_idx.x
    for start in range(first, len(x), 32):
        tile[t] = -1
        if start + t < len(x):
            tile[t] = x[start + t] + start
        fp.block.sync()
        out[start + t] = tile[31 - t]
        fp.block.sync()


@pytest.mark.parametrize(("size", "first"), [(100, 0), (96, 32), (5, 0), (40, 64)])
def test_prefetched_tiles(size, first):
    kernel, x, out = fp.kernel(reverse_tiles), np.arange(size), fp.zeros(128, int)
    assert changes("prefetch-loads", kernel, 1, 32, np.arange(100), np.zeros(128, int), 0)
    kernel[1, 32](fp.asarray(x), out, first)
    expected = np.zeros(128, int)
    for start in range(first, size, 32):
        tile = [*x[start : start + 32] + start, *[-1] * 32][:32]
        expected[start : start + 32] = tile[::-1]
    assert np.array_equal(out.numpy(), expected)


def test_a_loop_that_writes_what_it_will_read_is_not_prefetched():
    @fp.kernel
    def ripple(x, out):
        for start in range(0, len(x) - 31, 32):
            value = x[start + fp.thread_idx.x]
            fp.block.sync()
            out[start + 31 - fp.thread_idx.x] = value + 1
            fp.block.sync()

    a = fp.zeros(128, int)
    assert changes("prefetch-loads", ripple, 1, 32, a[:96], fp.zeros(128, int))
    ripple[1, 32](a[:96], a[32:])
    assert np.array_equal(a.numpy(), np.arange(128) // 32)


def run_length(x, bounds, out):
    at, end = bounds[0], bounds[1]
    while at < end and x[at] < 200:
        at += 1
    out[0] = at


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_hoisted_check_still_wraps_and_raises(dtype):
    kernel, out, expected = fp.kernel(run_length), fp.zeros(1, int), np.zeros(1, int)
    x = np.array([1, 2, 250, 3, 4, 5], np.uint8)
    assert changes("hoist-checks", kernel, 1, 1, x, np.zeros(2, dtype), expected)
    for bounds in np.array([(0, 6), (3, 6), (0, 99), (-3, 5), (9, 2), (-6, -5)], dtype):
        kernel[1, 1](fp.asarray(x), fp.asarray(bounds), out)
        run_length(x, bounds, expected)
        assert out.item() == expected.item()
    for bounds, index in (((3, 7), 6), ((-7, 0), -7)):
        with pytest.raises(IndexError, match=f"index {index} is out of bounds"):
            kernel[1, 1](fp.asarray(x), fp.asarray(np.array(bounds, dtype)), out)
            fp.synchronize()


def stores_on_one_side(x, a, b):
    i = fp.index()
    if x[i] > 0:
        a[i] = x[i]


def stores_on_both_sides(x, a, b):
    i = fp.index()
    if x[i] > 0:
        a[i] = x[i]
        if x[i] > 1:
            b[i] += 1
    else:
        b[i] = x[i] - 1


def returns_early(x, a, b):
    i = fp.index()
    if x[i] < 0:
        b[i] = 7
        return
    a[i] = x[i] * 2


def has_a_short_loop(x, a, b):
    i, total = fp.index(), np.float32(0)
    for k in range(3):
        total += x[i] * k
    a[i] = total


@pytest.mark.parametrize(
    "function", [stores_on_one_side, stores_on_both_sides, returns_early, has_a_short_loop]
)
def test_adjacent_indices_stay_together_through_branches_and_short_loops(function, monkeypatch):
    signs = [
        [(pattern >> lane & 1) * 4 - 1 - lane % 2 * 2 for lane in range(4)] for pattern in range(16)
    ]
    x = np.array([*np.ravel(signs), 2, 2, 2, 2, 1, -1, 3], np.float32)
    expected = x, np.zeros_like(x), np.zeros_like(x)
    arrays, over = [fp.asarray(each.copy()) for each in expected], fp.kernel(function).over(len(x))
    assert instructions(over.compile_launch(*arrays, target="sm_90").asm, r"st\.global\.v")
    over(*arrays)
    for i in range(len(x)):
        monkeypatch.setattr(fp, "index", lambda i=i: i)
        function(*expected)
    assert np.array_equal([each.numpy() for each in arrays], expected)


def test_a_loop_variable_is_not_narrowed_by_its_last_value():
    @fp.kernel
    def steps(x):
        value, count = x[0], 0
        while value != 0:
            value, count = value // 2, count + 1
        x[0] = count

    x = fp.asarray([2**40])
    steps[1, 1](x)
    assert x.item() == 41


def gather_three(indices, table, out):
    i = fp.thread_idx.x
    out[i] = table[indices[i]] + table[indices[i + 1]] + table[indices[i + 2]]


def test_loads_of_indices_start_together_and_the_first_bad_one_raises():
    kernel, table, out = fp.kernel(gather_three), fp.asarray(np.arange(9) * 10), fp.zeros(1, int)
    indices = fp.asarray([1, -2, 3])
    ir = kernel.compile_launch(1, 1, indices, table, out).stage("group-checks").ir
    assert ir.rindex("kernel.load %indices") < ir.index("kernel.index")
    kernel[1, 1](indices, table, out)
    assert out.item() == 110
    with pytest.raises(IndexError, match="index 77 is"):
        kernel[1, 1](fp.asarray([1, 77, 88]), table, out)
        fp.synchronize()


def test_a_load_stays_behind_the_check_that_puts_it_in_bounds():
    @fp.kernel
    def chase(indices, table, out, i):
        assert i >= 0
        assert i < len(indices)
        out[0] = table[indices[i]]

    ir = chase.compile(signature="int64[:], int64[:], int64[:], int").stage("group-checks").ir
    assert (
        ir.rindex("kernel.load %indices")
        > max(ir.rfind("kernel.check"), ir.rfind("kernel.raise"), 0)
        > 0
    )
