"""Arrays that a kernel makes for itself."""

from typing import Any

from numpy.typing import NDArray

from .device_only import device_only


def shared(shape: int | tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """An uninitialised array that the threads of a block share.

    The shape must be known at compile time. Each place that calls it has one array, so a call in
    a loop gives the same memory every time.
    """
    raise device_only("shared")


def local(shape: int | tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """An uninitialised array that belongs to one thread.

    The shape must be known at compile time. Each place that calls it has one array, so a call in
    a loop gives the same memory every time.
    """
    raise device_only("local")
