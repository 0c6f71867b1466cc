"""The record of memory that another library owns."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import LaunchError
from ..current_stream import DeviceStream


class BorrowedMemory(NamedTuple):
    """The `owner` of an array whose memory belongs to another library. `keeper` keeps it alive."""

    keeper: object
    dtype: np.dtype[Any]
    get_stream: Callable[[], DeviceStream] | None = None
    """Returns the library's current stream. If None, the memory is ready on the legacy stream."""
    get_handle: Callable[[], int] | None = None
    """Returns just that stream's handle, which is faster.

    It is set only for a library whose allocator is stream-ordered: one that reuses freed memory
    only after the work that is on that stream.
    """
    has_moved: Callable[[], bool] | None = None
    """Returns whether the library has freed or moved the memory, which `keeper` may not prevent."""


def require_unmoved(owners: Iterable[Any]) -> None:
    """Raises `LaunchError` if borrowed memory has been freed or moved since it was described.

    An `fp.Array` or a graph may use a description long after it was made.
    """
    for owner in owners:
        if type(owner) is BorrowedMemory and owner.has_moved and owner.has_moved():
            raise LaunchError(
                "the library that owns this array has since freed or moved its memory, as PyTorch "
                "does in `resize_` and `share_memory_`\n"
                "help: call `fp.asarray`, or record the graph, again after that"
            )


def is_exact_tensor(value: object) -> bool:
    """Whether `value` is PyTorch's own tensor or parameter, since a subclass may do anything."""
    torch = sys.modules.get("torch")
    return torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter)
