"""What the threads of a block do together."""

from .device_only import device_only

__all__ = ["sync"]


def sync() -> None:
    """Waits for every live thread of the block, and makes their earlier writes visible.

    A thread that has returned counts as arrived.
    """
    raise device_only("block.sync")
