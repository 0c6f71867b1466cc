"""Describes the arrays of other libraries. None of those libraries is imported here."""

import functools
import sys
from typing import Any

import numpy as np

from ...core.errors import LaunchError
from ...core.forking import lazy_import
from ...core.types.arrays import CPU, ArrayInfo, describe_memory
from ...core.types.value_types import ML_FLOATS, dense_strides
from ..arrays.strides import byte_range
from ..backends import gpu_count, gpu_of, why_no_gpu
from .borrowed import BorrowedMemory
from .foreign_streams import (
    cupy_stream_getters,
    is_instance_of,
    torch_stream_getters,
    transient_stream,
)


def describe_foreign(value: Any) -> ArrayInfo | None:
    """Describes an object that has `__dlpack__` or `__cuda_array_interface__`.

    Returns None if it turns out to offer neither. Raises `LaunchError` for an array whose memory a
    kernel cannot use.
    """
    if is_instance_of(value, "torch", "Tensor"):
        return _describe_tensor(value)
    if is_instance_of(value, "cupy", "ndarray"):
        ordinal = value.device.id
        owner = BorrowedMemory(value, value.dtype, *cupy_stream_getters(ordinal))
        layout = value.data.ptr, value.shape, value.strides, value.dtype
        return describe_memory(*layout, False, f"cuda:{ordinal}", owner)
    is_jax = is_instance_of(value, "jax", "Array")
    if is_instance_of(value, "jax.core", "Tracer"):
        raise _refusal(value, "it has no memory inside `jax.jit`", "launch outside of `jax.jit`")
    if is_jax and value.is_deleted():
        raise _refusal(value, "it has been deleted or donated", "pass the array that replaced it")
    if not is_jax and (interface := getattr(value, "__cuda_array_interface__", None)):
        return _describe_interface(value, interface)
    if not hasattr(value, "__dlpack__"):
        return None
    dlpack: Any = lazy_import(".dlpack", __package__)
    try:
        capsule, *layout, readonly, device = dlpack.import_array(value)
    except BufferError as error:
        raise _refusal(value, str(error), "pass a plain array of numbers on one device") from None
    address, shape, strides, dtype = layout
    owner = BorrowedMemory((value, capsule), dtype)
    return describe_memory(address, shape, strides, dtype, readonly or is_jax, device, owner)


def _refusal(value: object, reason: str, help: str) -> LaunchError:
    return LaunchError(
        f"a kernel cannot take this `{type(value).__name__}`: {reason}\nhelp: {help}"
    )


@functools.cache
def _torch_dtype(dtype: object) -> np.dtype[Any] | None:
    name = str(dtype).removeprefix("torch.")
    if name in ML_FLOATS:
        return ML_FLOATS[name].dtype
    is_numpy = issubclass(getattr(np, name, object), np.generic)
    return np.dtype(name) if is_numpy else None


def _describe_tensor(tensor: Any) -> ArrayInfo:
    """Describes a PyTorch tensor. DLPack is slower, and refuses one that requires a gradient."""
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
    streams = (None, None) if device == CPU else torch_stream_getters(place.index)

    def has_moved() -> bool:
        return storage.data_ptr() != start or storage.nbytes() < size

    # The storage is kept too, since `t.data = ...` and `layer.half()` give the tensor a new one.
    owner = BorrowedMemory((tensor, storage), dtype, *streams, has_moved if start else None)
    info = describe_memory(address, tensor.shape, strides, dtype, False, device, owner)
    end = address + tensor.nbytes if tensor.is_contiguous() else byte_range(info)[1]
    if start and end > start + size:
        help = "give the storage its size back first, with `t.untyped_storage().resize_(...)`"
        raise _refusal(tensor, f"its storage has only {size:,} bytes", help)
    return info


def _storage_of(tensor: Any, place: Any) -> tuple[Any, int, int]:
    """Returns a tensor's storage, with its address and size in bytes. An empty tensor needs none.

    `tensor.data_ptr()` cannot show that memory is missing, since a slice then gives its offset.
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
    """Describes an array by its `__cuda_array_interface__`."""
    if interface.get("mask") is not None:
        raise _refusal(value, "it has a mask", "pass its data and its mask as two arrays")
    (address, readonly), shape = interface["data"], tuple(interface["shape"])
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and "descr" in interface:
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    strides = interface.get("strides") or dense_strides(shape, dtype.itemsize)
    ordinal = gpu_of(address) if address else 0
    if ordinal is None or (not address and 0 not in shape):
        reason = f"no GPU has memory at {address or 0:#x}"
        reason += "" if gpu_count() else f", since {why_no_gpu()}"
        raise _refusal(value, reason, "pass a live GPU array")

    # Each use reads the interface again, since the exporter may have dropped its stream or buffer.
    def find_handle() -> int:
        return value.__cuda_array_interface__.get("stream") or 0

    def has_moved() -> bool:
        return value.__cuda_array_interface__["data"][0] != address

    get_stream = (
        None if interface.get("stream") is None else lambda: transient_stream(value, find_handle)
    )
    owner = BorrowedMemory(value, dtype, get_stream, has_moved=has_moved)
    return describe_memory(address or 0, shape, strides, dtype, readonly, f"cuda:{ordinal}", owner)
