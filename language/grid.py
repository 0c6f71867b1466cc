"""Collective operations over all the threads of a launch."""

from .device_only import device_only

__all__ = ["sync"]


def sync() -> None:
    """Waits for every live thread of the launch, and makes their earlier writes visible.

    All blocks have to be resident at once, so the grid may have at most `k.max_blocks(block, ...)`
    blocks.
    """
    raise device_only("grid.sync")
