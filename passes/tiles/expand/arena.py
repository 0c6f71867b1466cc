"""Places tiles and scratch memory in the launch's dynamic shared memory."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from ....core.types.value_types import UINT8
from ....dialects.builder import Builder
from ....dialects.ops.arrays import OF_TILES, DynamicSharedOp, ViewOp
from ....dialects.ops.control import ForOp, LoopOp, ancestors
from ....dialects.ops.threads import BarrierOp
from ....dialects.tiles.layouts import InShared, padded
from ....dialects.tiles.ops import (
    ConvertOp,
    ScratchOp,
    StoredOp,
    TileLoadOp,
    TransposeOp,
    bytes_type,
)
from ....dialects.tiles.tensor_cores import AsyncFenceOp
from ....dialects.tiles.types import tile_type

ALIGNMENT = 1024
"""The pattern in which a matrix's chunks are permuted repeats after at most this many bytes."""
MOST_KEPT = 1024
"""This many bytes of small buffers are never reused, since reuse costs a barrier."""


def lifetime_ends(ops: Sequence[Operation]) -> dict[Operation, int]:
    """Maps each op that gives something in new shared memory to the position of its last use."""
    position = {op: at for at, op in enumerate(ops)}
    ends: dict[Operation, int] = {}
    for op in ops:
        is_a_tile = isinstance(op, TileLoadOp | ConvertOp)
        if isinstance(op, ScratchOp) or (
            is_a_tile and isinstance(tile_type(op.results[0]).layout, InShared)
        ):
            users, ends[op] = [op], position[op]
            for user in users:
                if user is op or isinstance(user, ViewOp | StoredOp | TransposeOp):
                    users += [use.operation for use in user.results[0].uses]
                # A use in a loop that the op is not in lasts until the op after that loop.
                last = [user, *(x for x in ancestors(user) if not x.is_ancestor(op))][-1]
                ends[op] = max(ends[op], position[last.next_op or last] - (last is user))
    return ends


class _Buffer(NamedTuple):
    start: int
    stop: int
    end: int
    """The position of the last op that uses it."""


class Arena:
    """Hands out memory in program order, and reuses that of buffers whose last use has passed."""

    def __init__(self, top: Builder, ops: Sequence[Operation], *, has_async_users: bool) -> None:
        self._top, self._has_async_users = top, has_async_users
        self._position, self._ends = {op: at for at, op in enumerate(ops)}, lifetime_ends(ops)
        self._buffers: list[_Buffer] = []
        self._memory: SSAValue | None = None
        self._kept = 0
        self.size = 0
        self.grown_by: Operation | None = None
        """The op whose buffer ends last."""

    def allocate(self, ir: Builder, op: Operation, size: int) -> SSAValue:
        """Returns memory for `op`, after a barrier if some thread may still be reading it."""
        now = self._position[op]
        end = self._ends.get(op, now)
        if self._kept + size <= MOST_KEPT:
            self._kept, end = self._kept + size, len(self._position)
        self._buffers = sorted(each for each in self._buffers if each.end >= now)
        start, alignment = 0, min(ALIGNMENT, max(16, padded(size)))
        for each in self._buffers:
            if start + size > each.start:
                start = max(start, each.stop + -each.stop % alignment)
        self._buffers.append(_Buffer(start, start + size, end))
        if start < self.size or any(isinstance(each, ForOp | LoopOp) for each in ancestors(op)):
            if self._has_async_users and isinstance(op, ScratchOp):
                ir.add(AsyncFenceOp())
            ir.add(BarrierOp())
        if start + size > self.size:
            self.size, self.grown_by = start + size, op
        layout = [ir.constant(size), ir.constant(1)]
        return ir.value(ViewOp(self._whole(), ir.constant(start), layout, bytes_type(size)))

    def room(self, op: Operation) -> int:
        """Returns how much `op` can take behind all buffers in use, without growing the memory."""
        used = max((x.stop for x in self._buffers if x.end >= self._position[op]), default=0)
        return self.size - used - -used % ALIGNMENT

    def _whole(self) -> SSAValue:
        if self._memory is None:
            op = self._top.add(DynamicSharedOp(UINT8))
            op.attributes[OF_TILES] = UnitAttr()
            op.result.name_hint, self._memory = "tiles", op.result
        return self._memory
