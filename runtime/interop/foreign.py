"""The arrays and streams of other libraries. None of those libraries is imported here."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import LaunchError
from ...core.forking import lazy_import
from ...core.types.arrays import CPU, ArrayInfo, describe_memory
from ...core.types.value_types import dense_strides
from ..arrays.strides import byte_range
from ..cuda import driver
from ..device import Queue

PER_THREAD = 2
"""`CU_STREAM_PER_THREAD`, the one handle by which each thread names a stream of its own."""


class Borrowed(NamedTuple):
    """Memory that another library owns."""

    keeper: object
    dtype: np.dtype[Any]
    queue: Callable[[], Queue] | None = None
    """Finds the stream that the library is working on. If None, it is ready on the legacy one."""
    handle: Callable[[], int] | None = None
    """Finds its handle, if the library reuses the memory only after the work that is on it."""
    has_moved: Callable[[], bool] | None = None
    """Tells if the library has freed or moved the memory, which `keeper` cannot always prevent."""


def require_unmoved(owners: Iterable[Any]) -> None:
    """For memory that was described some time ago, as that of an `fp.Array` or of a graph was."""
    for owner in owners:
        if type(owner) is Borrowed and owner.has_moved and owner.has_moved():
            raise LaunchError(
                "the library that owns this array has since freed or moved its memory, as PyTorch "
                "does in `resize_` and `share_memory_`\n"
                "help: call `fp.asarray`, or record the graph, again after that"
            )


def queue_of(stream: Any) -> Queue | None:
    """None unless it is a stream of PyTorch, CuPy, Numba, cuda.core or the like."""
    if _is_instance(stream, "cupy.cuda.stream", "_BaseStream"):
        return _cupy_queue(stream, lambda: stream.ptr)
    if _is_instance(stream, "torch.cuda", "Stream") and _is_pooled(stream):
        return Queue(stream.cuda_stream, stream)
    if hasattr(stream, "__cuda_stream__"):
        return _transient(stream, lambda: int(stream.__cuda_stream__()[1]))
    has_handle = type(getattr(stream, "cuda_stream", None)) is int
    return _transient(stream, lambda: stream.cuda_stream) if has_handle else None


def _transient(keeper: object, find_handle: Callable[[], int]) -> Queue:
    return Queue(find_handle(), keeper, find_handle=find_handle)


def _is_pooled(stream: Any) -> bool:
    """PyTorch never destroys the streams of its pool. The id of any other is its handle."""
    return stream.stream_id != stream.cuda_stream


def _cupy_queue(stream: Any, find_handle: Callable[[], int]) -> Queue:
    """A stream that CuPy made lives as long as its object does."""
    is_wrapper = getattr(stream, "_foreign_stream_ref", None) is not None
    is_own = _is_instance(stream, "cupy.cuda.stream", "Stream") and not is_wrapper
    is_lasting = is_own and stream.ptr != PER_THREAD
    return Queue(stream.ptr, stream) if is_lasting else _transient(stream, find_handle)


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_plain_tensor(value: object) -> bool:
    """Whether it is one of PyTorch's own, since a subclass may do anything."""
    torch = sys.modules.get("torch")
    return torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter)


def describe(value: Any) -> ArrayInfo | None:
    """`value` has `__dlpack__` or `__cuda_array_interface__`."""
    if _is_instance(value, "torch", "Tensor"):
        return _describe_tensor(value)
    if _is_instance(value, "cupy", "ndarray"):
        ordinal = value.device.id
        owner = Borrowed(value, value.dtype, *_cupy_stream(ordinal))
        layout = value.data.ptr, value.shape, value.strides, value.dtype
        return describe_memory(*layout, False, f"cuda:{ordinal}", owner)
    is_jax = _is_instance(value, "jax", "Array")
    if _is_instance(value, "jax.core", "Tracer"):
        raise _refusal(value, "it has no memory inside `jax.jit`", "launch outside of `jax.jit`")
    if is_jax and value.is_deleted():
        raise _refusal(value, "it has been deleted or donated", "pass the array that replaced it")
    if not is_jax and (interface := getattr(value, "__cuda_array_interface__", None)):
        return _describe_interface(value, interface)
    if not hasattr(value, "__dlpack__"):
        return None
    dlpack: Any = lazy_import(".dlpack", __package__)
    try:
        capsule, *layout, readonly, device = dlpack.take(value)
    except BufferError as error:
        raise _refusal(value, str(error), "pass a plain array of numbers on one device") from None
    address, shape, strides, dtype = layout
    owner = Borrowed((value, capsule), dtype)
    return describe_memory(address, shape, strides, dtype, readonly or is_jax, device, owner)


def _refusal(value: object, reason: str, help: str) -> LaunchError:
    return LaunchError(
        f"a kernel cannot take this `{type(value).__name__}`: {reason}\nhelp: {help}"
    )


@functools.cache
def _torch_stream(ordinal: int) -> tuple[Callable[[], Queue], Callable[[], int]]:
    # As Triton and PyTorch's own compiler do: `torch.cuda.current_stream` takes microseconds.
    torch, pooled = sys.modules["torch"], {0}
    handle = functools.partial(torch._C._cuda_getCurrentRawStream, ordinal)

    def find() -> Queue:
        if (found := handle()) not in pooled:
            if not _is_pooled(torch.cuda.current_stream(ordinal)):
                return _transient(None, handle)
            pooled.add(found)
        return Queue(found)

    return find, handle


@functools.cache
def _cupy_stream(ordinal: int) -> tuple[Callable[[], Queue], Callable[[], int]]:
    current = functools.partial(sys.modules["cupy"].cuda.get_current_stream, ordinal)

    def handle() -> int:
        found = current().ptr
        return 0 if found == driver.LEGACY_STREAM else found

    return lambda: _cupy_queue(current(), handle), handle


@functools.cache
def _torch_dtype(dtype: object) -> np.dtype[Any] | None:
    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        return np.dtype(lazy_import("ml_dtypes").bfloat16)
    is_numpy = issubclass(getattr(np, name, object), np.generic)
    return np.dtype(name) if is_numpy else None


def _describe_tensor(tensor: Any) -> ArrayInfo:
    """Not through DLPack, which is slower and refuses a tensor that requires a gradient."""
    place, dtype = tensor.device, _torch_dtype(tensor.dtype)
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        raise _refusal(tensor, "its elements are not strided", "pass `t.to_dense()`")
    if tensor.is_conj() or tensor.is_neg():
        help = "pass `t.resolve_conj().resolve_neg()`"
        raise _refusal(tensor, "its memory holds other values than it shows", help)
    if dtype is None:
        raise _refusal(tensor, f"its dtype is {tensor.dtype}", "convert it, or pass a `view`")
    storage, start, size = _storage_of(tensor, place)
    address = tensor.data_ptr() if start else 0
    strides = [step * dtype.itemsize for step in tensor.stride()]
    device = CPU if place.type == CPU else f"cuda:{place.index}"
    streams = (None, None) if device == CPU else _torch_stream(place.index)

    def has_moved() -> bool:
        return storage.data_ptr() != start or storage.nbytes() < size

    # The storage too, since `t.data = ...` and `layer.half()` give the tensor another.
    owner = Borrowed((tensor, storage), dtype, *streams, has_moved if start else None)
    info = describe_memory(address, tensor.shape, strides, dtype, False, device, owner)
    end = address + tensor.nbytes if tensor.is_contiguous() else byte_range(info)[1]
    if start and end > start + size:
        help = "give the storage its size back first, with `t.untyped_storage().resize_(...)`"
        raise _refusal(tensor, f"its storage has only {size:,} bytes", help)
    return info


def _storage_of(tensor: Any, place: Any) -> tuple[Any, int, int]:
    """Returns the storage, its address and its bytes. A tensor with no elements needs none.

    `tensor.data_ptr()` does not tell: without memory, that of a slice is its offset.
    """
    if place.type in (CPU, "cuda"):
        if not tensor.numel():
            return None, 0, 0
        try:
            storage = tensor.untyped_storage()
            if storage.device == place and (start := storage.data_ptr()):
                return storage, start, storage.nbytes()
        except RuntimeError:  # for the tensors of `torch.func`, and subclasses that wrap others
            pass
    help = (
        "pass a real tensor on the CPU or a GPU, whose storage has not been freed; under "
        "`torch.compile` or `torch.func`, launch inside a custom op"
    )
    raise _refusal(tensor, f"it has no memory that a kernel can reach, on {place}", help)


def _describe_interface(value: Any, interface: dict[str, Any]) -> ArrayInfo:
    if interface.get("mask") is not None:
        raise _refusal(value, "it has a mask", "pass its data and its mask as two arrays")
    (address, readonly), shape = interface["data"], tuple(interface["shape"])
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and "descr" in interface:
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    strides = interface.get("strides") or dense_strides(shape, dtype.itemsize)
    ordinal = driver.gpu_of(address) if address else 0
    if ordinal is None or (not address and 0 not in shape):
        reason = f"no GPU has memory at {address or 0:#x}"
        reason += "" if driver.gpu_count() else f", since {driver.why_no_gpu()}"
        raise _refusal(value, reason, "pass a live GPU array")

    # Both are read again at each use: the exporter may have dropped its stream or its buffer since.
    def find_handle() -> int:
        return value.__cuda_array_interface__.get("stream") or 0

    def has_moved() -> bool:
        return value.__cuda_array_interface__["data"][0] != address

    queue = None if interface.get("stream") is None else lambda: _transient(value, find_handle)
    owner = Borrowed(value, dtype, queue, has_moved=has_moved)
    return describe_memory(address or 0, shape, strides, dtype, readonly, f"cuda:{ordinal}", owner)
