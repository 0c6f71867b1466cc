"""Dynamic shared memory, launch bounds, bits, vectors, tensor cores and random numbers."""

import re

import numpy as np
import pytest
from support import INTEGERS, instructions, refused, same_as_python

import fencepost as fp

on_each_device = pytest.mark.usefixtures("device")


@fp.kernel
def reverse(a, size):
    tile = fp.dynamic_shared(a.dtype)
    size[0] = len(tile)
    row = a[fp.block_idx.x]
    for i in range(fp.thread_idx.x, len(row), fp.block_dim.x):
        tile[i] = row[i]
    fp.block.sync()
    for i in range(fp.thread_idx.x, len(row), fp.block_dim.x):
        row[i] = tile[len(row) - 1 - i]


@on_each_device
@pytest.mark.parametrize("length", [3, 6144, 8000])
def test_dynamic_shared_memory_also_above_48_kib(length):
    data = np.arange(5.0 * length).reshape(5, length)
    a, size = fp.asarray(data), fp.zeros(1, np.int64)
    reverse[5, 96, None, 8 * length + 7](a, size)
    np.testing.assert_array_equal(a.numpy(), data[:, ::-1])
    assert size.item() == length


@on_each_device
def test_too_little_and_too_much_dynamic_memory():
    a, size = fp.zeros((1, 4)), fp.zeros(1, np.int64)
    with pytest.raises(IndexError, match="tile"):
        reverse[1, 4, 0, 24](a, size)
        fp.synchronize()
    with pytest.raises(fp.LaunchError, match=r"1,000,000 bytes of dynamic .* limit for both is \d"):
        reverse[1, 4, None, 1_000_000](a, size)
    with pytest.raises(fp.LaunchError, match="at least 0, not -1"):
        reverse[1, 4, None, -1]
    reverse[1, 4, None, 32](a, size)
    assert size.item() == 4


@on_each_device
def test_dynamic_memory_divides_into_arrays_beside_static_ones():
    @fp.kernel
    def divide(out):
        memory, own = fp.dynamic_shared(np.uint8), fp.shared(3, np.int8)
        wide, narrow = memory[:32].view(np.float64), memory[32:].view(np.int16)
        i = fp.thread_idx.x
        wide[i], narrow[i], own[i % 3] = i / 2, -i, 5
        fp.block.sync()
        out[i] = wide[3 - i] * 100 + narrow[3 - i] + int(own[0]) * len(narrow) * 1000

    out = fp.zeros(4)
    divide[1, 4, None, 48](out)
    assert out.numpy().tolist() == [40147, 40098, 40049, 40000]


@on_each_device
def test_launch_bounds():
    @fp.kernel(max_threads=128, min_blocks=4)
    def count(out):
        fp.atomic.add(out, 0, 1)

    out = fp.zeros(1, np.int32)
    with pytest.raises(
        fp.LaunchError, match=r"has 129 threads, .* is 128, which is its `max_threads`"
    ):
        count[1, 129](out)
    count[2, (8, 4, 4)](out)
    assert out.item() == 256
    ptx = count.compile(out, target="sm_90").asm
    assert re.search(r"\.maxntid 128\b", ptx)
    assert ".minnctapersm 4" in ptx


@on_each_device
def test_more_threads_than_the_registers_allow(device):
    @fp.kernel(checked=False)
    def hungry(a):
        held = [a[fp.thread_idx.x, k] for k in fp.static_range(60)]
        fp.block.sync()
        for k in fp.static_range(60):
            a[fp.thread_idx.x, k] = held[59 - k]

    if device == "cpu":
        pytest.skip("the CPU has no limit on registers")
    data = np.arange(1024 * 60.0).reshape(1024, 60)
    a = fp.asarray(data)
    with pytest.raises(
        fp.LaunchError, match=r"has 1024 threads, .* is \d+, since each needs \d+ reg"
    ):
        hungry[1, 1024](a)
    hungry.options(max_threads=1024)[1, 1024](a)
    np.testing.assert_array_equal(a.numpy(), data[:, ::-1])


@on_each_device
def test_bit_counts():
    @fp.kernel
    def count(arrays, out):
        for k, a in enumerate(arrays):
            x = a[fp.thread_idx.x]
            cell = out[k, fp.thread_idx.x]
            cell[0], cell[1], cell[2] = fp.leading_zeros(x), fp.trailing_zeros(x), x.bit_count()

    arrays = [np.array([0, 1, 6, 96, np.iinfo(t).max, np.iinfo(t).min], t) for t in INTEGERS]
    out = fp.zeros((len(arrays), 6, 3), np.int64)
    count[1, 6](tuple(map(fp.asarray, arrays)), out)
    for a, found in zip(arrays, out.numpy().tolist(), strict=True):
        texts = [np.binary_repr(x, 8 * a.itemsize) for x in a]
        zeros = [[len(t) - len(t.lstrip("0")), len(t) - len(t.rstrip("0"))] for t in texts]
        assert found == [[*z, x.bit_count()] for z, x in zip(zeros, a, strict=True)]


@on_each_device
def test_bitcast():
    def casts(x, h, n):
        return (
            fp.bitcast(x, np.uint32),
            fp.bitcast(h, np.int16),
            fp.bitcast(n, np.float64),
            fp.bitcast(fp.bitcast(x, np.int32) + 1, np.float32),
        )

    same_as_python(casts, np.float32(-1.5), np.float16(-0.0), 0x4009_21FB_5444_2D18)
    refused(lambda a: fp.bitcast(a[0], np.int32), np.zeros(1), code="E0303")


@fp.kernel
def mirror_vectors(a, out, start, count: fp.Const[int]):
    i = start + fp.global_idx.x * count
    fp.store_vector(out, i, fp.load_vector(a, i, count)[::-1])


@on_each_device
@pytest.mark.parametrize(
    ("dtype", "count"),
    [(np.float32, 4), (np.float64, 2), (np.float16, 8), (np.uint8, 16), (np.int16, 2)],
)
def test_vectors_are_single_accesses(dtype, count):
    data = np.arange(8 * count).astype(dtype)
    out = fp.zeros(len(data), dtype)
    mirror_vectors[2, 4](fp.asarray(data), out, 0, count)
    np.testing.assert_array_equal(out.numpy(), data.reshape(8, count)[:, ::-1].ravel())
    ptx = mirror_vectors.options(checked=False).compile(data, data, 0, count, target="sm_90").asm
    assert len(instructions(ptx, r"(ld|st)\.global")) == 2


@on_each_device
def test_a_bad_vector_raises_instead_of_faulting():
    a = fp.zeros(10, np.float32)
    for array, start, kind, text in [
        (a, 1, ValueError, "not aligned to 16 bytes"),
        (a[1:], 0, ValueError, "not aligned to 16 bytes"),
        (a, 8, IndexError, "11"),
        (a[::2], 0, ValueError, "strided"),
    ]:
        with pytest.raises(kind, match=text):
            mirror_vectors[1, 1](array, a, start, 4)
            fp.synchronize()


@fp.kernel
def sum_tiles(a, out):
    tiles, i = fp.shared((2, 128), np.float32), fp.thread_idx.x
    fp.copy_async(tiles, (0, 4 * i), a, (0, 4 * i), 4)
    fp.commit_copies()
    total = np.float32(0)
    for k in range(len(a)):
        if k + 1 < len(a):
            fp.copy_async(tiles, ((k + 1) % 2, 4 * i), a, (k + 1, 4 * i), 4)
        fp.commit_copies()
        fp.wait_copies(1)
        fp.block.sync()
        total += tiles[k % 2, 127 - i]
        fp.block.sync()
    out[i] = total


@on_each_device
def test_asynchronous_copies_fill_a_double_buffer():
    data = np.random.default_rng(1).integers(0, 99, (9, 128)).astype(np.float32)
    out = fp.zeros(32, np.float32)
    sum_tiles[1, 32](fp.asarray(data), out)
    np.testing.assert_array_equal(out.numpy(), data.sum(0)[:95:-1])


@fp.kernel
def multiply(a, b, c):
    tile = fp.warp.mma(a[:, :16], b[:16])
    fp.warp.store_tile(c, fp.warp.mma(a[:, 16:], b[16:], tile))


@on_each_device
@pytest.mark.parametrize("dtype", [np.float16, fp.bfloat16])
def test_tensor_cores(dtype):
    rng = np.random.default_rng(2)
    a, b = (rng.integers(-9, 9, shape).astype(dtype) for shape in [(16, 32), (8, 32)])
    c = fp.zeros((16, 8), np.float32)
    transposed = fp.asarray(np.ascontiguousarray(b.T))
    multiply[1, (8, 2, 2)](fp.asarray(a), transposed, c)
    np.testing.assert_array_equal(c.numpy(), a.astype(np.float32) @ b.T.astype(np.float32))
    with pytest.raises(ValueError, match="all 32 lanes"):
        multiply[1, 31](fp.asarray(a), transposed, c)
        fp.synchronize()


@pytest.mark.parametrize(("target", "count"), [("sm_75", 0), ("sm_80", 2)])
def test_special_instructions_are_used_where_they_exist(target, count):
    halves, floats = np.zeros((2, 2), np.float16), np.zeros((2, 2), np.float32)
    assert (
        len(instructions(multiply.compile(halves, halves, floats, target=target).asm, "mma"))
        == count
    )
    copies = instructions(
        sum_tiles.compile(floats, floats[0], target=target).asm, r"cp\.async\.c[ag]"
    )
    assert bool(copies) == bool(count)


@pytest.mark.parametrize("target", ["sm_60", "sm_75"])
def test_what_older_gpus_do_without_those_instructions(gpu, target):
    @fp.kernel
    def group(a, out):
        i = fp.thread_idx.x
        out[0, i], out[1, i] = fp.warp.match_any(a[i]), fp.block.scan(max, a[i])

    def launch(kernel, threads, *arrays):
        moved = [*map(fp.asarray, arrays)]
        kernel.compile(*moved, target=target)[1, threads](*moved)
        return moved[-1].numpy()

    a = np.random.default_rng(0).integers(0, 9, (16, 128)).astype(np.float32)
    left, right = a[:, :32].astype(np.float16), a[:8, 32:64].T.astype(np.float16)
    product = launch(multiply, 32, left, right, np.zeros((16, 8), np.float32))
    np.testing.assert_array_equal(product, left.astype(np.float32) @ right)
    np.testing.assert_array_equal(launch(sum_tiles, 32, a, a[0, :32]), a.sum(0)[:95:-1])
    row = a[0, :27]
    masks = [sum(1 << int(j) for j in np.flatnonzero(row == x)) for x in row]
    found = launch(group, 27, row, np.zeros((2, 27), np.int64))
    assert found.tolist() == [masks, np.maximum.accumulate(row).tolist()]


@pytest.mark.compiles_once
def test_inline_assembly(device):
    @fp.kernel
    def flip(a):
        low, high = fp.asm("mov.b64 {%0, %1}, %2;", (np.uint32, np.uint32), a[0], pure=True)
        a[1] = fp.asm("brev.b32 %0, %1;", np.uint32, low) + high
        fp.asm("st.global.u64 [%0], %1;", None, a[2:], np.uint64(9))

    a = fp.asarray(np.array([5 << 32 | 3, 0, 0], np.uint64))
    if device == "cpu":
        with pytest.raises(fp.CompileError, match="assembly"):
            flip[1, 1](a)
        assert "brev.b32" in flip.compile(a, target="sm_90").asm
    else:
        flip[1, 1](a)
        assert a.numpy()[1:].tolist() == [0xC000_0005, 9]


# Known answers from the Random123 library of D. E. Shaw Research: (key, counter, result).
PHILOX = [
    ((0, 0), (0, 0, 0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 4, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0xA4093822, 0x299F31D0),
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@on_each_device
def test_philox_gives_the_published_answers():
    @fp.kernel
    def draw(given, out):
        for k, word in enumerate(fp.random.bits(given[0], given[1], given[2])):
            out[k] = word

    for key, counter, expected in PHILOX:
        given, out = np.array(key + counter, np.uint32).view(np.uint64), fp.zeros(4, np.uint32)
        draw[1, 1](fp.asarray(given), out)
        assert tuple(out.numpy()) == fp.random.bits(*given) == expected


@on_each_device
def test_seeds_are_ints_modulo_64_bits():
    @fp.kernel
    def draw(out, seed):
        out[0] = fp.random.bits(seed, 0)[0]

    out = fp.zeros(1, np.uint32)
    draw[1, 1](out, -2)
    for seed in (-2, np.int8(-2), np.uint64(2**64 - 2), 2**100 - 2):
        assert fp.random.bits(seed, 0)[0] == out.item()
    with pytest.raises(TypeError, match="are integers"):
        draw[1, 1](out, 0.2)
        fp.synchronize()
    with pytest.raises(TypeError, match="float32"):
        fp.random.normal(1, 2, dtype=int)
    with pytest.raises(ValueError, match="an int from 1"):
        fp.random.integer(1, 2, below=2.5)


@on_each_device
def test_random_numbers_match_the_host_and_their_distributions():
    def draws(i):
        return (
            float(fp.random.uniform(42, i)),
            float(fp.random.uniform(42, i, 1, np.float64)),
            float(fp.random.integer(42, i, 2, below=6)),
            float(fp.random.normal(42, i, 3)),
        )

    @fp.kernel
    def fill(out):
        for k, value in enumerate(draws(fp.global_idx.x)):
            out[k, fp.global_idx.x] = value

    out = fp.empty((4, 400 * 256))
    fill[400, 256](out)
    found, expected = out.numpy(), np.array([draws(i) for i in range(50)]).T
    np.testing.assert_array_equal(found[:3, :50], expected[:3])
    np.testing.assert_allclose(found[3, :50], expected[3], atol=1e-5)
    assert 0 <= found[:2].min() < found[:2].max() < 1
    np.testing.assert_allclose(found.mean(1), [0.5, 0.5, 2.5, 0], atol=0.02)
    np.testing.assert_allclose(found.var(1), [1 / 12, 1 / 12, 35 / 12, 1], rtol=0.02)
