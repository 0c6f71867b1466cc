"""`fp.Array` and the functions that make one."""

import numpy as np
import pytest
from support import assert_same

import fencepost as fp

pytestmark = pytest.mark.usefixtures("device")

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def test_attributes_are_numpys(device):
    a = fp.asarray(CUBE)[:, ::-1, 1::2]
    expected = CUBE[:, ::-1, 1::2]
    for name in ("shape", "strides", "ndim", "size", "dtype"):
        assert getattr(a, name) == getattr(expected, name)
    assert (len(a), a.device) == (2, {"cpu": "cpu", "cuda": "cuda:0"}[device])
    assert repr(a[0, 0]) == f"fp.Array([ 9., 11.], dtype=float32, device={a.device!r})"


def test_host_data_is_copied_both_ways():
    host = CUBE.copy()
    a = fp.asarray(host)
    host[...] = 0
    a.numpy()[...] = 0
    assert_same(a.numpy(), CUBE)
    assert fp.asarray(a) is a


def test_copy_false_shares_or_refuses(device):
    host = np.zeros(3)
    fp.asarray(host, device="cpu", copy=False)[1] = 5
    assert host.tolist() == [0, 5, 0]
    with pytest.raises(ValueError, match="without a copy"):
        fp.asarray(host, np.float32, copy=False)


def test_conversion_and_copy_on_the_device():
    a = fp.asarray(CUBE)
    converted, copied = fp.asarray(a[:, 1], np.int8), fp.asarray(a, copy=True)
    a[...] = -1
    assert_same(converted.numpy(), CUBE[:, 1].astype(np.int8))
    assert_same(fp.asarray(copied, device="cpu").numpy(), CUBE)


def test_assignment_broadcasts_and_may_overlap():
    a, expected = fp.asarray(CUBE), CUBE.copy()
    for array in (a, expected):
        array[0, :, ::2] = [7, 8]
        array[1, 2] = 0.5
        array[..., 1:] = array[..., :-1]
    assert_same(a.numpy(), expected)
    with pytest.raises(ValueError, match="broadcast"):
        a[0] = [1, 2, 3]


def test_reshape_and_view_share_memory():
    a = fp.zeros(6, np.int32)
    a.reshape(2, -1)[1, 0] = -1
    assert a.view(np.uint16).numpy().tolist() == [0] * 6 + [65535] * 2 + [0] * 4
    with pytest.raises(ValueError, match="copy"):
        a.reshape(2, 3)[:, :2].reshape(4)


def test_creation():
    assert_same(fp.zeros((2, 0)).numpy(), np.zeros((2, 0)))
    assert_same(fp.full((2, 3), 7, np.uint8).numpy(), np.full((2, 3), 7, np.uint8))
    assert (float(fp.full((), 2.5)), int(fp.asarray([3]))) == (2.5, 3)
    turned = fp.asarray(CUBE).T
    assert np.array_equal(turned.numpy(), CUBE.T) and turned.nbytes == CUBE.nbytes
    assert np.array_equal(fp.zeros_like(turned).numpy(), np.zeros_like(CUBE.T))
    like = fp.empty_like(fp.asarray(CUBE)[0], np.int8)
    assert (like.shape, like.dtype) == ((3, 4), np.int8)
    with pytest.raises(ValueError, match="negative"):
        fp.empty((2, -1))


LAYOUTS = [
    CUBE,
    np.asfortranarray(CUBE),
    CUBE.transpose(1, 2, 0),
    CUBE.T[::-1, ::2],
    CUBE[:, :1].T,
    CUBE[:1].transpose(2, 0, 1),
    np.broadcast_to(CUBE[0].T, (2, 4, 3)),
]


@pytest.mark.parametrize("model", LAYOUTS, ids=lambda model: str(model.strides))
def test_an_array_like_another_has_its_order_in_memory(model):
    for given in (model, fp.asarray(model, device="cpu", copy=False)):
        for dtype in (None, np.int16):
            made, expected = fp.zeros_like(given, dtype), np.zeros_like(model, dtype)
            assert made.strides == fp.empty_like(given, dtype).strides == expected.strides
            assert_same(made.numpy(), expected)


def test_a_copy_between_two_arrays_in_fortran_order():
    host = np.asfortranarray(CUBE)
    fp.copy(a := fp.empty_like(host), host)
    assert_same(a.numpy(), CUBE)
    with pytest.raises(ValueError, match="target is not contiguous, in the order of the other"):
        fp.copy(a, CUBE)


def test_iteration_is_along_the_first_axis():
    assert [row.numpy().tolist() for row in fp.asarray(CUBE)] == CUBE.tolist()
    with pytest.raises(TypeError, match="iteration over a 0-d array"):
        iter(fp.zeros(()))


def test_shapes_are_taken_as_by_numpy():
    assert fp.zeros(np.array(3)).shape == (3,)
    deepest = fp.full((1,) * 63 + (2,), 7)
    assert deepest.T.numpy().ravel().tolist() == [7, 7]
    with pytest.raises(ValueError, match="65 axes, and the limit is 64"):
        fp.empty((1,) * 65)


def test_a_sparse_view_of_a_large_array():
    host = np.arange(300_000).reshape(300, 1000)
    assert_same(fp.asarray(host)[::-1, 7].numpy(), host[::-1, 7])


@pytest.mark.parametrize(
    ("data", "message"),
    [(np.zeros(2, ">f4"), "big-endian"), (np.array([None]), "object"), (["a"], "string")],
)
def test_dtypes_that_no_device_holds(data, message):
    with pytest.raises(TypeError, match=message):
        fp.asarray(data)


def test_running_out_of_memory_is_survived():
    with pytest.raises(MemoryError):
        fp.empty(2**50, np.uint8)
    assert fp.full(1, 3).item() == 3


def test_what_is_not_supported_is_an_error():
    a = fp.zeros(3)
    for misuse in (lambda: a + 1, lambda: np.ones(3) * a, lambda: a == a, lambda: a[[0, 1]]):
        with pytest.raises(TypeError, match=r"fp\.Array"):
            misuse()
    with pytest.raises(IndexError):
        a[3]
