"""The 8-bit floats agree with ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from support import quiet_numpy

import fencepost as fp
from fencepost.runtime.interop.dlpack import import_array

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.parametrize("type", [fp.float8_e4m3fn, fp.float8_e5m2]),
]


def every(type):
    return np.arange(256, dtype=np.uint8).view(type)


def assert_same(found, expected):
    assert found.dtype == expected.dtype
    found, expected = (np.where(np.isnan(x), np.nan, np.float64(x)) for x in (found, expected))
    np.testing.assert_array_equal(found.view(np.int64), expected.view(np.int64))


def with_neighbours(numbers, type):
    x = np.r_[numbers, -numbers].astype(type)
    return np.r_[x, np.nextafter(x, type(np.inf)), np.nextafter(x, type(-np.inf))]


def test_conversions_round_as_ml_dtypes_does(type):
    values = np.unique(np.float64(every(type)))[:-1]
    with quiet_numpy():
        ties = np.r_[
            values, (values[1:] + values[:-1]) / 2, 464, 61440, 1e38, 1e-40, np.inf, np.nan
        ]
        # Some versions of ml_dtypes round a float64 twice, so float32 gives the answer for both.
        expected = with_neighbours(ties, np.float32).astype(type)
        for wide in np.float32, np.float64:
            assert_same(fp.map(type, fp.asarray(with_neighbours(ties, wide))).numpy(), expected)
        assert_same(fp.map(np.float32, fp.asarray(every(type))).numpy(), np.float32(every(type)))


def test_arithmetic_is_rounded_to_the_type(type):
    def compute(a, b):
        return a + b, a * b, -a, a * 1.5 + type(0.3), np.maximum(a, b), a < b, a * np.float32(b)

    a, b = (x.ravel() for x in np.meshgrid(every(type), every(type)[1::2]))
    with quiet_numpy():
        expected = compute(a, b)
        expected = (*expected[:3], a * type(1.5) + type(0.3), *expected[4:])
    for found, wanted in zip(fp.map(compute, *map(fp.asarray, (a, b))), expected, strict=True):
        assert_same(found.numpy(), wanted)


def test_nextafter_steps_in_the_narrow_type(type):
    for each in type, np.float16:
        a, b = (x.ravel().astype(each) for x in np.meshgrid(every(type), every(type)[::7]))
        a, b = a[a != b], b[a != b]  # NumPy's versions differ on which of two zeros they give
        with quiet_numpy():
            assert_same(fp.map(np.nextafter, *map(fp.asarray, (a, b))).numpy(), np.nextafter(a, b))


def test_it_serves_wherever_a_number_does(type, each_path, capsys):
    @fp.kernel
    def use(a, x, out):
        cells, i = fp.shared(4, type), fp.thread_idx.x
        cells[i] = fp.warp.shuffle(a[i], 3 - i, mask=15)
        fp.block.sync()
        fp.atomic.add(out, 0, cells[i])
        fp.atomic.max(out, 1, x)
        if i == 0:
            out[2], out[3] = np.finfo(type).max, fp.bitcast(fp.bitcast(x, np.uint8), type)
            print(cells[0], int(x))

    for x in 2, 3, 6:
        use[1, 4](fp.asarray(np.array([1, 1, 1, 2], type)), type(x), out := fp.zeros(4, type))
        assert np.float64(out.numpy()).tolist() == [5, x, ml_dtypes.finfo(type).max, x]
        assert capsys.readouterr().out == f"{type(2)!s} {x}\n"


def test_pytorch_shares_its_arrays(type, device):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    tensor = torch.tensor([0.5, -3.0, 96.0], device=device).to(getattr(torch, type.__name__))
    doubled = fp.map(lambda x: 2 * x, tensor)
    assert torch.from_dlpack(doubled).dtype == tensor.dtype
    assert torch.from_dlpack(doubled).float().tolist() == [1, -6, 192]
    assert import_array(tensor).dtype == type


def test_whole_arrays_are_summed_in_float32(type):
    ones = fp.asarray(np.ones(96, type))
    assert fp.reduce(np.add, ones).item() == 96
    assert_same(fp.scan(np.add, ones).numpy(), np.arange(1.0, 97).astype(type))
