"""DLPack capsules, in both directions. The layouts are those of `dlpack.h`, version 1."""

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ...core.types.arrays import CPU
from ...core.types.value_types import BFLOAT16, FLOAT8_E4M3FN, FLOAT8_E5M2, ML_FLOATS, dense_strides

HOST, CUDA, PINNED, MANAGED = 1, 2, 3, 13
_DTYPES = {
    (code, 8 * size): np.dtype(f"{kind}{size}")
    for code, kind, sizes in (
        (0, "i", (1, 2, 4, 8)),
        (1, "u", (1, 2, 4, 8)),
        (2, "f", (2, 4, 8)),
        (5, "c", (8, 16)),
        (6, "b", (1,)),
    )
    for size in sizes
}
_ML_CODES = {BFLOAT16: 4, FLOAT8_E4M3FN: 10, FLOAT8_E5M2: 12}
"""The codes of the types that NumPy's own DLPack does not know."""
_ML_TYPES = {(code, type.bits): type for type, code in _ML_CODES.items()}
_READ_ONLY, _IS_COPIED = 1, 2


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> Any:
    """Returns the managed tensor in a capsule. One from before DLPack 1 gets flags of 0.

    The capsule is not marked as consumed, so it still frees the tensor when it is collected.
    """
    name = _name_of(capsule)
    if name == b"dltensor":
        return SimpleNamespace(tensor=_DLTensor.from_address(_pointer_in(capsule, name)), flags=0)
    managed = _DLManagedTensorVersioned.from_address(_pointer_in(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise BufferError(f"the array uses DLPack {managed.major}, and fencepost knows version 1")
    return managed


class ImportedArray(NamedTuple):
    """An array that came through DLPack. Its memory is valid as long as `capsule` lives."""

    capsule: object
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    readonly: bool
    device: str


def import_array(array: Any) -> ImportedArray:
    """Borrows an array's memory. On a GPU, the legacy default stream waits until it is ready."""
    kind, ordinal = array.__dlpack_device__()
    if kind not in (HOST, PINNED, CUDA, MANAGED):
        raise BufferError(f"the array is on DLPack device type {int(kind)}, not the CPU or CUDA")
    on_gpu = kind in (CUDA, MANAGED)
    stream = 1 if on_gpu else None
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:  # a producer from before version 1
        capsule = array.__dlpack__(stream=stream)
    tensor, flags = (managed := _open(capsule)).tensor, managed.flags
    if tensor.lanes == 1 and (tensor.code, tensor.bits) in _ML_TYPES:
        dtype = _ML_TYPES[tensor.code, tensor.bits].dtype
    elif tensor.lanes == 1 and (tensor.code, tensor.bits) in _DTYPES:
        dtype = _DTYPES[tensor.code, tensor.bits]
    else:
        name = getattr(array, "dtype", f"with DLPack code {tensor.code}")
        raise BufferError(f"kernels cannot use the dtype {name}")
    shape = tuple(tensor.shape[: tensor.ndim])
    if not tensor.data and 0 not in shape:
        raise BufferError("it has elements, but no memory")
    if tensor.strides:
        strides = tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim])
    else:
        strides = dense_strides(shape, dtype.itemsize)
    address, device = tensor.data + tensor.byte_offset, f"cuda:{ordinal}" if on_gpu else CPU
    # A copy counts as read-only, since what a kernel wrote to it would be lost.
    return ImportedArray(
        capsule, address, shape, strides, dtype, bool(flags & (_READ_ONLY | _IS_COPIED)), device
    )


def device_of(name: str) -> tuple[int, int]:
    """Returns DLPack's device type and id for the name of a device."""
    return (HOST, 0) if name == CPU else (CUDA, int(name.partition(":")[2]))


def export_array(
    layout: Any, device: str, max_version: tuple[int, int] | None, *, is_copy: bool
) -> object:
    """Returns a capsule for the memory that the NumPy array `layout` points to, on any device.

    NumPy makes the capsule, since its deleter is safe in any thread and while Python exits.
    """
    if layout.size and any(
        n > 1 and s < 0 for n, s in zip(layout.shape, layout.strides, strict=True)
    ):
        raise BufferError("other libraries cannot take negative strides; pass a copy")
    type = ML_FLOATS.get(layout.dtype.name)
    capsule = (layout.view(f"u{type.size}") if type else layout).__dlpack__(max_version=max_version)
    tensor = (managed := _open(capsule)).tensor
    managed.flags |= _IS_COPIED * is_copy
    tensor.data *= bool(layout.size)  # an empty tensor must have a null pointer
    tensor.device_type, tensor.device_id = device_of(device)
    if type:
        tensor.code = _ML_CODES[type]
    return capsule
