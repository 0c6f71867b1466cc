"""Arrays and streams of NumPy, PyTorch, CuPy and JAX, and of anything with their protocols."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest
from ordering_kernels import LONG, add, slowly_add

import fencepost as fp
from fencepost.runtime.interop import dlpack

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:this launch runs on the CPU"),
]


class Wrapped:
    """An array that has DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Legacy(Wrapped):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("wrap", [Wrapped, Legacy])
@pytest.mark.parametrize("dtype", [np.uint8, fp.bfloat16, np.complex64])
def test_dlpack_in_both_directions(wrap, dtype):
    data = np.arange(12).reshape(3, 4).astype(dtype)
    a = fp.asarray(data)
    add[1, 3](wrap(a[:, 1]), wrap(a[:, 3]))
    data[:, 1] += data[:, 3]
    np.testing.assert_array_equal(a.numpy(), data)
    view = fp.asarray(wrap(a[1:]), copy=False)
    view[0] = wrap(a[2])
    assert (view.dtype, view.device, a.numpy()[1].tolist()) == (dtype, a.device, data[2].tolist())


def test_a_capsule_keeps_the_memory_and_says_what_is_read_only(device):
    view = fp.asarray(Wrapped(fp.full(4, 7, np.int64)), copy=False)
    gc.collect()
    litter = [fp.zeros(4, np.int64) for _ in range(8)]
    assert (view.numpy().tolist(), litter[0].size) == ([7] * 4, 4)
    frozen = Wrapped(fp.asarray(np.broadcast_to(np.ones(2), 2), device="cpu", copy=False))
    with pytest.raises(fp.CompileError, match="read-only"):
        add[1, 2](frozen, frozen)
    with pytest.raises(BufferError, match="negative strides"):
        view[::-1].__dlpack__()
    assert np.from_dlpack(view[::-1], device="cpu", copy=True).tolist() == [7] * 4


def test_numpy_shares_an_array_on_the_cpu():
    a = fp.zeros(3, device="cpu")
    np.from_dlpack(a)[1] = 5
    np.from_dlpack(a, copy=True)[2] = 6
    assert a.numpy().tolist() == [0, 5, 0]
    assert np.from_dlpack(fp.zeros((4, 0), device="cpu")).shape == (4, 0)


def test_tensors_go_in_and_come_back_without_copies(torch, device):
    for dtype in (torch.float32, torch.bfloat16, torch.int16, torch.complex64):
        base = torch.arange(24, device=device).reshape(4, 6).to(dtype)
        expected = base.clone()
        expected[::2, 1] += expected[1, 3:5]
        add[1, 2](base[::2, 1], base[1, 3:5])
        assert torch.equal(base, expected)
        ours = fp.asarray(base.T, copy=False)
        back = torch.from_dlpack(ours)
        assert (back.data_ptr(), back.stride(), back.dtype) == (base.data_ptr(), (1, 6), dtype)
    weight = torch.nn.Parameter(torch.ones(2, device=device))
    add[1, 2](weight, weight)
    assert weight.tolist() == [2, 2]
    assert fp.empty_like(weight).device == ours.device
    add[0, 1](torch.empty(0, device=device), torch.empty(0, device=device))


def test_tensors_that_no_kernel_can_take(torch, device):
    wave = torch.ones(2, dtype=torch.complex64, device=device)
    for tensor, reason in [
        (wave.conj(), "resolve_conj"),
        (wave.real.to_sparse(), "to_dense"),
        (wave.real.to(torch.float8_e5m2fnuz), "float8_e5m2fnuz"),
        (torch.ones(2, device="meta"), "no memory"),
    ]:
        with pytest.raises(fp.LaunchError, match=reason):
            add[1, 2](tensor, tensor)


@pytest.mark.usefixtures("on_gpu")
def test_a_launch_in_a_pytorch_side_stream(torch):
    t, ours = torch.ones(2, dtype=torch.int64, device="cuda"), fp.full(2, 1, np.int64)
    slowly_add[1, 2](t, t, 0)
    add[1, 2](t, t)
    torch.cuda.synchronize()
    slowly_add[1, 2](ours, ours, 3 * LONG)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        t *= 10
        slowly_add[1, 2](t, ours, LONG)
        assert (t * 2).tolist() == [84, 84]
        slowly_add[1, 2](ours, t, LONG)
    add[1, 2](ours, ours)
    assert ours.numpy().tolist() == [88, 88]


@pytest.mark.usefixtures("on_gpu")
def test_a_dlpack_array_that_went_along_to_a_side_stream(torch):
    t, other = (
        torch.ones(2, dtype=torch.int64, device="cuda"),
        torch.ones(2, dtype=torch.int64, device="cuda"),
    )
    add[1, 2](t, t)
    slowly_add[1, 2](t, t, 0)
    wrapped = fp.asarray(Wrapped(other))
    with torch.cuda.stream(torch.cuda.Stream()):
        slowly_add[1, 2](wrapped, t, LONG)
        add[1, 2](wrapped, wrapped)
    assert wrapped.numpy().tolist() == [10, 10]


def test_a_launch_in_a_cupy_side_stream(cupy):
    c = cupy.ones(2, np.int64)
    slowly_add[1, 2](c, c, 0)
    assert (c * 1).tolist() == [2, 2]
    with cupy.cuda.Stream(non_blocking=True) as stream:
        slowly_add[1, 2](c, c, LONG)
        c *= 10
        slowly_add[1, 2, stream](c, c, LONG)
        assert (c * 2).tolist() == [160, 160]


def test_arrays_of_two_libraries_on_two_streams(torch, cupy):
    t, c = torch.ones(2, dtype=torch.int64, device="cuda"), cupy.ones(2, np.int64)
    slowly_add[1, 2](t, c, 0)
    assert (c * 1).tolist() == [1, 1]
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        slowly_add[1, 2](c, c, 3 * LONG)
        slowly_add[1, 2](t, c, LONG)
        c *= 0
        assert t.tolist() == [4, 4]


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize("wrap", [lambda t: t, Wrapped], ids=["tensor", "dlpack"])
def test_a_foreign_temporary_outlives_its_kernel(torch, wrap):
    a, stream = fp.zeros(2, np.int64), fp.Stream()
    slowly_add[1, 2](a, a, 0)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.full((2,), -1, device="cuda")
        slowly_add[1, 2, stream](a, wrap(torch.full((2,), 5, device="cuda")), 3 * LONG)
        litter = [torch.full((2,), -1, device="cuda") for _ in range(8)]
    assert (a.numpy().tolist(), len(litter)) == ([5, 5], 8)


@pytest.mark.usefixtures("on_gpu")
def test_an_export_waits_for_our_work_and_outlives_the_array(torch):
    a = fp.full(2, 3, np.int64)
    slowly_add[1, 2](a, a, 0)
    torch.ones(2, dtype=torch.int64, device="cuda").clone()
    slowly_add[1, 2, fp.Stream()](a, a, LONG)
    with torch.cuda.stream(torch.cuda.Stream()):
        t = torch.from_dlpack(a)
        torch.cuda._sleep(100_000_000)
        result = t.clone()
    del a, t
    litter = [fp.zeros(2, np.int64) for _ in range(8)]
    fp.synchronize()
    assert (result.tolist(), len(litter)) == ([12, 12], 8)


@pytest.mark.usefixtures("on_gpu")
def test_pytorch_captures_launches_in_its_graphs(torch):
    t, ours = torch.ones(2, dtype=torch.int64, device="cuda"), fp.full(2, 100, np.int64)
    add[1, 2](t, t)
    graph, failing, dropped = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), fp.zeros(9)
    with torch.cuda.graph(graph):
        add[1, 2](t, ours)
        del dropped
        t *= 2
    with torch.cuda.graph(failing):
        add[1, 3](t, t)
    assert t.tolist() == [2, 2]
    graph.replay()
    graph.replay()
    assert t.tolist() == [608, 608]
    fp.synchronize()
    failing.replay()
    with pytest.raises(IndexError):
        fp.synchronize()


def test_cupy_arrays_and_streams_in_both_directions(cupy):
    c = cupy.arange(10)
    add[1, 3](c[8:1:-3], c[:2:1].repeat(2))
    assert c.tolist() == [0, 1, 3, 3, 4, 5, 6, 7, 8, 9]
    a = fp.asarray(c)
    for back in (cupy.asarray(a), cupy.from_dlpack(a)):
        assert back.data.ptr == c.data.ptr
    with fp.Graph() as graph:
        add[1, 10](c, a)
    graph.launch(cupy.cuda.Stream(non_blocking=True))
    assert a.numpy()[9] == 18


def test_the_cuda_array_interface(cupy):
    def only_interface(array, **changes):
        interface = array.__cuda_array_interface__ | changes
        return SimpleNamespace(__cuda_array_interface__=interface, array=array)

    c = cupy.ones(2, np.int64)
    add[1, 2](c, c)
    assert c.tolist() == [2, 2]
    with cupy.cuda.Stream(non_blocking=True) as stream:
        slowly_add[1, 2](c, c, LONG)
        wrapped = only_interface(c)
    add[1, 2](wrapped, wrapped)
    assert c.get(stream=stream).tolist() == [8, 8]
    with pytest.raises(fp.CompileError, match="read-only"):
        add[1, 2](only_interface(c, data=(c.data.ptr, True)), c)
    with pytest.raises(fp.LaunchError, match="no GPU has memory"):
        add[1, 2](only_interface(c, data=(np.ones(2).ctypes.data, False)), c)

    @fp.kernel
    def measure(a, out):
        out[0] = 10 * len(a) + a.shape[1]

    measure[1, 1](only_interface(c, data=(0, False), shape=(4, 0), strides=None), c)
    assert c[0] == 40


def test_jax_arrays_are_read_only(device):
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    x = jax.device_put(np.arange(4, dtype=np.float32), jax.devices(device)[0]) * 2
    a = fp.full(4, 1, np.float32)
    add[1, 4](a, x)
    assert jax.numpy.from_dlpack(a).tolist() == [1, 3, 5, 7]
    with pytest.raises(fp.CompileError, match=r"`target`.*read-only"):
        add[1, 4](x, a)
    with pytest.raises(fp.LaunchError, match=r"jax\.jit"):
        jax.jit(lambda traced: add[1, 4](a, traced))(x)
    if device != "cpu":
        shared = jax.numpy.from_dlpack(a)
        assert shared.unsafe_buffer_pointer() == a.__cuda_array_interface__["data"][0]


@pytest.mark.usefixtures("on_gpu")
def test_a_stream_of_cuda_core():
    core = pytest.importorskip("cuda.core", reason="cuda.core is not installed")
    (gpu := core.Device()).set_current()
    a, stream = fp.full(2, 1, np.int64), gpu.create_stream()
    slowly_add[1, 2](a, a, LONG)
    slowly_add[1, 2, stream](a, a, LONG)
    host = fp.pinned(2, np.int64)
    fp.copy(host, a, stream)
    stream.sync()
    assert host.tolist() == [4, 4]


def test_capsules_are_as_dlpack_h_says():
    def opened(array, **options):
        capsule = array.__dlpack__(max_version=(1, 0), **options)
        managed = dlpack._open(capsule)
        return managed.flags, managed.tensor.data

    a = fp.zeros((2, 3))
    (flags, data), (copied, elsewhere) = opened(a), opened(a, copy=True)
    assert (flags, copied) == (0, 2) and 0 != data != elsewhere
    assert opened(a[:0]) == (0, 0)
    assert fp.asarray(Wrapped(a[:0])).shape == (0, 3)


@pytest.mark.parametrize(
    ("field", "value", "match"),
    [("bits", 24, "cannot use the dtype"), ("flags", 2, "read-only"), ("data", 0, "no memory")],
)
def test_capsules_that_a_kernel_must_not_write(field, value, match):
    class Altered(Wrapped):
        def __dlpack__(self, **options):
            managed = dlpack._open(capsule := super().__dlpack__(**options))
            setattr(managed if field == "flags" else managed.tensor, field, value)
            return capsule

    a = fp.zeros(2, np.int32)
    with pytest.raises(fp.Error, match=match):
        add[1, 2](Altered(a), a)
