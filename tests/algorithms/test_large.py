"""Past 2**31 elements, and on the arrays of other libraries. These need a GPU."""

import numpy as np
import pytest
from views import assert_same_bits, keys, stable_order

import fencepost as fp

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.compiles_once]


def test_more_than_2_to_the_31_elements():
    size = 2**31 + 2**20 + 5

    @fp.kernel
    def fill(a):
        a[fp.index()] = fp.index() % 251

    a = fp.empty(size, np.uint8)
    fill.over(size)(a)
    assert np.array_equal(a[-9:].numpy(), np.arange(size - 9, size) % 251)
    fp.map(lambda x: x + 1, a, out=a)
    rounds, rest = divmod(size, 251)
    assert fp.reduce(np.add, a).item() == rounds * 251 * 126 + rest * (rest + 1) // 2
    columns = fp.reduce(np.add, a[: rounds * 251].reshape(rounds, 251), axis=0)
    assert np.array_equal(columns.numpy(), np.arange(1, 252) * rounds)
    a[...] = 1
    running = fp.scan(np.add, a, dtype=np.uint32)
    step = 1_000_003
    assert np.array_equal(running[::-step].numpy(), np.arange(size, 0, -step))


def test_sorts_filters_and_segments_of_more_than_2_to_the_31_elements():
    size = 2**31 + 2**20 + 5
    a = fp.map(lambda i: np.uint16(i * 7 % 60_000), fp.arange(size, dtype=np.uint32))
    a[-2] = 60_000
    assert fp.argmax(a).item() == size - 2
    assert fp.flatnonzero(fp.map(lambda x: x == 60_000, a)).numpy().tolist() == [size - 2]
    total, bounds = fp.reduce(np.add, a).item(), fp.asarray([0, 5, size - 3, size])
    sums, last = fp.reduce(np.add, a, segments=bounds).numpy(), a[-3:].numpy()
    assert sums.tolist() == [70, total - 70 - last.sum(), last.sum()]
    assert np.array_equal(
        fp.scan(np.add, a, segments=bounds)[-4:].numpy(), [sums[1], *last.cumsum()]
    )
    kept = fp.filter(None, a)
    assert fp.reduce(np.add, kept).item() == total and len(kept) > 2**31
    del kept

    ordered, order = fp.sort(a), fp.argsort(a)
    assert fp.reduce(np.logical_and, (ordered, order), transform=lambda x, i: x == a[i])
    neighbours = ordered[:-1], order[:-1], ordered[1:], order[1:]
    assert fp.reduce(np.logical_and, neighbours, transform=lambda x, i, y, j: (x, i) < (y, j))
    del order, neighbours
    assert fp.searchsorted(ordered, 60_000).item() == size - 1
    assert np.array_equal(fp.unique(a).numpy(), np.arange(60_001))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_many_sorts_and_filters_on_a_full_gpu_agree_with_numpy(dtype):
    host = keys(5_000_001, dtype)
    a, order = fp.asarray(host), stable_order(host)
    for _ in range(10):
        assert_same_bits(fp.argsort(a), order)
        assert_same_bits(fp.sort(a), host[order])
        assert_same_bits(fp.filter(lambda x: x > 0, a), host[host > 0])
        assert_same_bits(
            fp.filter(lambda x: x > 0, a[:3_000_000]), host[:3_000_000][host[:3_000_000] > 0]
        )


def test_many_scans_of_structs_agree_with_numpy():
    """Their totals go by release and acquire, which only a full GPU puts to the test."""
    x = np.random.default_rng(0).integers(0, 1000, 1 << 24)
    a, expected = fp.asarray(x + 1j * x[::-1]), fp.asarray(np.cumsum(x + 1j * x[::-1]))
    for _ in range(50):
        assert fp.reduce(np.logical_and, fp.map(np.equal, fp.scan(np.add, a), expected)).item()


def test_tensors_on_a_side_stream():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    with torch.cuda.stream(torch.cuda.Stream()):
        t = torch.arange(3000 * 2000, device="cuda").reshape(3000, 2000) % 7
        out = torch.empty(3000, dtype=torch.int64, device="cuda")
        fp.reduce(np.add, fp.map(np.square, t.T), axis=0, out=out)
        assert torch.equal(out, t.square().sum(1))
        assert torch.equal(torch.from_dlpack(fp.scan(np.add, t)), t.flatten().cumsum(0))
        for _ in range(4):
            t += 1
            assert torch.equal(
                torch.from_dlpack(fp.argsort(t, axis=0)), t.argsort(dim=0, stable=True)
            )
            assert torch.equal(torch.from_dlpack(fp.filter(lambda x: x > 5, t)), t[t > 5])


def test_a_mix_of_devices_names_each_argument():
    with pytest.raises(fp.LaunchError, match=r"`args\[0\]` is on cuda:0, `args\[1\]` is on cpu"):
        fp.map(max, fp.zeros(2), np.zeros(2))
