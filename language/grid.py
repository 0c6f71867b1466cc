"""What all the threads of a launch do together."""

from .device_only import device_only

__all__ = ["sync"]


def sync() -> None:
    """Waits for every live thread of the launch, and makes their earlier writes visible.

    All blocks then have to be resident at once, so the grid is at most `k.max_blocks(block, ...)`.
    """
    raise device_only("grid.sync")
