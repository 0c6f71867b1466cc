"""Makes a *site*: the tuple that tells the native launcher the sizes and the stream of a launch."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

from ..current_stream import DeviceStream
from ..device import LaunchConfig

GRID_SIZES = struct.Struct("8q")
_MOST_SHARED_BYTES = (1 << 31) - 1
_NO_PLANS: list[Any] = []


def grid_site(
    plans: list[Any], config: LaunchConfig, slow_path: Callable[..., Any], may_wait: bool = True
) -> tuple[Any, ...]:
    """Returns the site of a launch with a grid and a block. See `formats.Site`."""
    geometry, stream, shared_bytes = config
    if 0 in geometry or shared_bytes > _MOST_SHARED_BYTES:
        plans, shared_bytes = _NO_PLANS, 0
    return plans, GRID_SIZES.pack(-1, *geometry, shared_bytes), stream, slow_path, may_wait


def shape_site(
    plans: list[Any],
    shape: Sequence[int],
    stream: DeviceStream | None,
    slow_path: Callable[..., Any],
    may_wait: bool = True,
) -> tuple[Any, ...]:
    """Returns the site of a launch over a shape."""
    if 0 in shape:
        plans, shape = _NO_PLANS, ()
    sizes = struct.pack(f"{len(shape) + 1}q", len(shape), *shape)
    return plans, sizes, stream, slow_path, may_wait
