"""Wraps the streams of other libraries. None of those libraries is imported here."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..current_stream import LEGACY_HANDLE, PER_THREAD_HANDLE, DeviceStream


def foreign_stream(stream: Any) -> DeviceStream | None:
    """Wraps a stream of PyTorch, CuPy, Numba, cuda.core or the like. Otherwise it returns None."""
    if is_instance_of(stream, "cupy.cuda.stream", "_BaseStream"):
        return _wrap_cupy_stream(stream, lambda: stream.ptr)
    if is_instance_of(stream, "torch.cuda", "Stream") and _is_pooled(stream):
        return DeviceStream(stream.cuda_stream, stream)
    if hasattr(stream, "__cuda_stream__"):
        return transient_stream(stream, lambda: int(stream.__cuda_stream__()[1]))
    has_handle = type(getattr(stream, "cuda_stream", None)) is int
    return transient_stream(stream, lambda: stream.cuda_stream) if has_handle else None


def transient_stream(keeper: object, find_handle: Callable[[], int]) -> DeviceStream:
    """Wraps a stream whose handle `keeper` cannot keep valid; see `DeviceStream.find_handle`."""
    return DeviceStream(find_handle(), keeper, find_handle=find_handle)


def _is_pooled(stream: Any) -> bool:
    """Whether a stream is from PyTorch's pool, and so is never destroyed.

    Any other stream has its handle for its id.
    """
    return stream.stream_id != stream.cuda_stream


def _wrap_cupy_stream(stream: Any, find_handle: Callable[[], int]) -> DeviceStream:
    """A stream that CuPy itself made lives as long as its object does. Any other is transient."""
    is_wrapper = getattr(stream, "_foreign_stream_ref", None) is not None
    is_own = is_instance_of(stream, "cupy.cuda.stream", "Stream") and not is_wrapper
    is_lasting = is_own and stream.ptr != PER_THREAD_HANDLE
    return DeviceStream(stream.ptr, stream) if is_lasting else transient_stream(stream, find_handle)


def is_instance_of(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class of a library that may not have been imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


@functools.cache
def torch_stream_getters(ordinal: int) -> tuple[Callable[[], DeviceStream], Callable[[], int]]:
    """Returns functions that give PyTorch's current stream on this GPU, and just its handle."""
    # `torch.cuda.current_stream` takes microseconds. Triton and Inductor use this call too.
    torch, pooled = sys.modules["torch"], {0}
    handle = functools.partial(torch._C._cuda_getCurrentRawStream, ordinal)

    def find() -> DeviceStream:
        if (found := handle()) not in pooled:
            if not _is_pooled(torch.cuda.current_stream(ordinal)):
                return transient_stream(None, handle)
            pooled.add(found)
        return DeviceStream(found)

    return find, handle


@functools.cache
def cupy_stream_getters(ordinal: int) -> tuple[Callable[[], DeviceStream], Callable[[], int]]:
    """Returns functions that give CuPy's current stream on this GPU, and just its handle."""
    current = functools.partial(sys.modules["cupy"].cuda.get_current_stream, ordinal)

    def handle() -> int:
        found = current().ptr
        return 0 if found == LEGACY_HANDLE else found

    return lambda: _wrap_cupy_stream(current(), handle), handle
