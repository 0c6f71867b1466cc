"""Gives the native launcher the places of other libraries' arrays. See `arrays/layouts.py`."""

import ctypes
import functools
import struct
import sys
from typing import Any

import numpy as np

from ...core.types.arrays import CPU, describe
from ..arrays.base import DeviceArray
from ..arrays.layouts import ArrayLayout, Place, View, layout_of, layout_of_info
from ..backends import gpu_count
from ..interop.borrowed import is_exact_tensor
from .formats import Getter, Shared
from .shared_words import READERS, WORDS, offset_of, share

_MAX_LAYOUTS = 1024
_EXCHANGE_CAPSULE = b"dlpack_exchange_api"
_CURRENT_WORK_STREAM = 6
"""The word of a `DLPackExchangeAPI` of major version 1 that holds that function."""


def can_read(array: Any) -> bool:
    """Prepares the native launcher for arrays of this one's class, or returns False."""
    cls = array.__class__
    if DeviceArray in cls.__bases__:
        share(Shared.ARRAY, cls)
        return True
    if cls not in READERS:
        if cls is np.ndarray:
            READERS[cls] = _read_numpy, None, False, False
        elif is_exact_tensor(array):
            READERS[cls] = _read_tensor, _torch_getters(array), False, False
        elif cls is getattr(sys.modules.get("cupy"), "ndarray", None):
            READERS[cls] = _read_cupy, None, True, gpu_count() > 1
    return cls in READERS


def owner_of(array: Any) -> Any:
    """Returns the `owner` of an array that the native launcher has read."""
    if type(array) is View:
        array = array[0]
    if type(array) is np.ndarray:
        return array  # pyright: ignore[reportUnknownVariableType]
    info = describe(array)
    assert info
    return info.owner


def _stream_function(cls: type) -> int:
    """Returns the address of DLPack's `current_work_stream`, or 0 if the class has none."""
    capsule, api = getattr(cls, "__dlpack_c_exchange_api__", None), ctypes.pythonapi
    given = ctypes.py_object, ctypes.c_char_p
    if not ctypes.PYFUNCTYPE(ctypes.c_int, *given)(("PyCapsule_IsValid", api))(
        capsule, _EXCHANGE_CAPSULE
    ):
        return 0
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, *given)(("PyCapsule_GetPointer", api))(
        capsule, _EXCHANGE_CAPSULE
    )
    if ctypes.c_uint32.from_address(address).value != 1:
        return 0
    return ctypes.c_uint64.from_address(address + 8 * _CURRENT_WORK_STREAM).value


def _torch_getters(tensor: Any) -> bytes | None:
    """Returns the packed address of each `Getter`, or None if this PyTorch lacks one of them.

    DLPack's export is no substitute: it does not show a pending negation or conjugation, and with
    those tests added it takes twice as long.
    """
    library = ctypes.CDLL(sys.modules["torch"]._C.__file__)
    symbols = [
        f"aoti_torch_get_{each.name}"
        if each < Getter.is_neg
        else f"_ZN2at6native{len(each.name)}{each.name}ERKNS_6TensorE"
        for each in Getter
    ]
    if not all(hasattr(library, symbol) for symbol in symbols):
        return None
    try:
        WORDS[Shared.TENSOR_SLOT] = offset_of(tensor._cdata, tensor)
    except ValueError:
        return None
    addresses = [ctypes.cast(library[symbol], ctypes.c_void_p).value for symbol in symbols]
    return struct.pack(f"{len(addresses)}Q", *addresses)


def _read_numpy(array: Any) -> Place:
    address, readonly = array.ctypes.data, not array.flags.writeable
    return (
        address,
        layout_of(address, array.shape, array.strides, array.dtype, readonly, CPU),
        None,
        None,
    )


def _read_cupy(array: Any) -> Place:
    address, ordinal = array.data.ptr, array.data.device_id
    layout = layout_of(address, array.shape, array.strides, array.dtype, False, f"cuda:{ordinal}")
    return address, layout, _cupy_tracker(ordinal), None


@functools.cache
def _cupy_tracker(ordinal: int) -> tuple[Any, int]:
    return sys.modules["cupy"].cuda.get_current_stream, ordinal


_tensor_layouts: dict[tuple[Any, ...], tuple[ArrayLayout, Any]] = {}


def _read_tensor(tensor: Any) -> Place | None:
    """Returns None, or raises, for a tensor that `describe` would refuse or that is empty."""
    address, storage = tensor.data_ptr(), tensor.untyped_storage()
    if not (address and (start := storage.data_ptr())) or tensor.is_neg() or tensor.is_conj():
        return None
    key = tensor.dtype, tensor.device, tensor.shape, tensor.stride(), address & 15
    if (found := _tensor_layouts.get(key)) is None:
        info = describe(tensor)
        assert info
        tracker = None if info.device == CPU else _torch_tracker(tensor.get_device())
        if len(_tensor_layouts) >= _MAX_LAYOUTS:
            _tensor_layouts.clear()
        found = _tensor_layouts[key] = layout_of_info(info), tracker
    layout, tracker = found
    fits = layout.size and address + layout.end <= start + storage.nbytes()
    return (address, layout, tracker, None) if fits else None


@functools.cache
def _torch_tracker(ordinal: int) -> tuple[Any, int]:
    torch = sys.modules["torch"]
    function = _stream_function(torch.Tensor)
    return function or torch._C._cuda_getCurrentRawStream, ordinal
