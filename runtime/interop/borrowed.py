"""The record of memory that another library owns."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import LaunchError
from ..device import DeviceStream


class BorrowedMemory(NamedTuple):
    """Memory that another library owns."""

    keeper: object
    dtype: np.dtype[Any]
    get_stream: Callable[[], DeviceStream] | None = None
    """Finds the stream that the library is working on. If None, it is ready on the legacy one."""
    get_handle: Callable[[], int] | None = None
    """Finds its handle, if the library reuses the memory only after the work that is on it."""
    has_moved: Callable[[], bool] | None = None
    """Tells if the library has freed or moved the memory, which `keeper` cannot always prevent."""


def require_unmoved(owners: Iterable[Any]) -> None:
    """For memory that was described some time ago, as that of an `fp.Array` or of a graph was."""
    for owner in owners:
        if type(owner) is BorrowedMemory and owner.has_moved and owner.has_moved():
            raise LaunchError(
                "the library that owns this array has since freed or moved its memory, as PyTorch "
                "does in `resize_` and `share_memory_`\n"
                "help: call `fp.asarray`, or record the graph, again after that"
            )


def is_exact_tensor(value: object) -> bool:
    """Whether it is one of PyTorch's own, since a subclass may do anything."""
    torch = sys.modules.get("torch")
    return torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter)
