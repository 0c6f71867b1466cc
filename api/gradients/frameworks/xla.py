"""A handler for XLA's foreign function interface, which hands each call to a Python function.

The structures are the leading fields of those in `xla/ffi/api/c_api.h`, version 0.1. Later versions
only append fields.
"""

import ctypes
import traceback
from collections.abc import Callable, Sequence
from ctypes import POINTER, Structure, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

_METADATA, _INTERNAL_ERROR, _VERSION = 1, 13, (0, 1)
_ERROR_CREATE, _STREAM_GET, _DEVICE_ORDINAL_GET = 0, 4, 17
"""Positions in the table of XLA's functions."""

Call = Callable[[Sequence[int], int | None, int | None], None]
"""Is given the addresses of the arguments and the results, and on a GPU its ordinal and stream."""


def _struct(*fields: tuple[str, Any]) -> Any:
    """Returns a structure that starts, as most do, with its size and a list of extensions."""
    start = [("size", c_size_t), ("extension", c_void_p)]
    return type("XlaStructure", (Structure,), {"_fields_": [*start, *fields]})


class _Extension(Structure):
    _fields_ = (("size", c_size_t), ("type", c_int), ("next", c_void_p), ("metadata", c_void_p))


class _Scalar(Structure):
    _fields_ = (("dtype", c_int), ("value", POINTER(c_int64)))


_Version = _struct(("major", c_int), ("minor", c_int))
_Buffer = _struct(("dtype", c_int), ("data", c_void_p))
_Buffers = _struct(("count", c_int64), ("types", c_void_p), ("items", POINTER(c_void_p)))
_Attributes = _struct(
    ("count", c_int64),
    ("types", c_void_p),
    ("names", c_void_p),
    ("items", POINTER(POINTER(_Scalar))),
)
_Api = _struct(("version", _Version), ("internal", c_void_p), ("functions", c_void_p * 18))
_Frame = _struct(
    *(("api", c_void_p), ("context", c_void_p), ("stage", c_int)),
    *(("arguments", _Buffers), ("results", _Buffers), ("attributes", _Attributes)),
)
_ErrorRequest = _struct(("message", c_char_p), ("code", c_int))
_StreamRequest = _struct(("context", c_void_p), ("answer", c_void_p))
_OrdinalRequest = _struct(("context", c_void_p), ("answer", c_int32))
_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)


class _Metadata(Structure):
    _fields_ = (("size", c_size_t), ("version", _Version), ("traits", ctypes.c_uint32))


calls: list[Call] = []
"""A custom call's one attribute is its position in this list."""


def _ask(frame: Any, function: int, request: Any) -> int | None:
    """Calls one of XLA's functions, and returns its error."""
    request.size = ctypes.sizeof(request)
    return _Function(_Api.from_address(frame.api).functions[function])(ctypes.addressof(request))


def _handle(address: int, *, is_on_a_gpu: bool) -> int | None:
    frame = _Frame.from_address(address)
    if (
        frame.extension
        and (extension := _Extension.from_address(frame.extension)).type == _METADATA
    ):
        metadata = _Metadata.from_address(extension.metadata)
        metadata.version.major, metadata.version.minor, metadata.traits = *_VERSION, 0
        return None
    stream, ordinal = _StreamRequest(context=frame.context), _OrdinalRequest(context=frame.context)
    if is_on_a_gpu and (
        error := _ask(frame, _STREAM_GET, stream) or _ask(frame, _DEVICE_ORDINAL_GET, ordinal)
    ):
        return error
    groups = frame.arguments, frame.results
    addresses = [
        _Buffer.from_address(each.items[at]).data or 0
        for each in groups
        for at in range(each.count)
    ]
    try:
        call = calls[int(frame.attributes.items[0].contents.value[0])]
        call(addresses, *((ordinal.answer, stream.answer or 0) if is_on_a_gpu else (None, None)))
    except BaseException as failure:  # nothing may unwind through XLA
        text = "".join(traceback.format_exception(failure)).encode(errors="replace")
        return _ask(frame, _ERROR_CREATE, _ErrorRequest(message=text, code=_INTERNAL_ERROR))
    return None


def _on_the_cpu(frame: int) -> int | None:
    return _handle(frame, is_on_a_gpu=False)


def _on_a_gpu(frame: int) -> int | None:
    return _handle(frame, is_on_a_gpu=True)


HANDLERS = {"cpu": _Function(_on_the_cpu), "CUDA": _Function(_on_a_gpu)}
"""By the name of JAX's platform."""
