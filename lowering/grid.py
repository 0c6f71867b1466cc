"""The barrier of a whole grid, at which threads and blocks that have returned count as arrived.

One word of the status block counts the blocks that have arrived, those that have left for good, and
the times that the barrier has opened. One thread speaks for each block.
"""

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i1, i32
from xdsl.ir import Block, Operation, SSAValue

from ..core.abi import status as words
from ..core.targets.geometry import Axis, Coordinate
from ..core.targets.memory_model import Ordering, Scope, Update
from ..core.types.value_types import UINT32, UINT64, Space
from ..dialects.ops.threads import GridBarrierOp
from . import status
from .backend import Access
from .function import Function, rule
from .rules.control import require_inlined

_FIELD_BITS = 24
_ARRIVED, _LEFT, _OPENED = 1, 1 << _FIELD_BITS, 1 << 2 * _FIELD_BITS


class GridBarrier:
    """Make it at the top of a kernel that has such a barrier."""

    def __init__(self, f: Function) -> None:
        e, backend = f.e, f.backend
        self._f = f
        counters = backend.shared_memory(e, f.context, 8)
        self._living, self._ticket = (
            Access(e.offset(counters, at), UINT32, Space.SHARED, Ordering.RELAXED, Scope.DEVICE)
            for at in (0, 4)
        )
        state = e.word(f.context.status, words.GRID_BARRIER)
        self._state = Access(state, UINT64, Space.GLOBAL, Ordering.RELAXED, Scope.DEVICE)
        self._round, self._failed = e.stack(4, 4), e.stack(4, 4)
        self._blocks = self._over_axes(Coordinate.GRID_DIM, llvm.MulOp)
        self._exit: Block | None = None
        e.store(self._round, e.constant(0, i32))
        with e.when(e.compare("eq", self._over_axes(Coordinate.THREAD_IDX, llvm.OrOp), 0)):
            e.store(counters, e.resize(self._over_axes(Coordinate.BLOCK_DIM, llvm.MulOp), i32))
            e.store(self._ticket.address, e.constant(0, i32))
        backend.barrier(e)

    def _over_axes(self, name: Coordinate, combine: type[Operation]) -> SSAValue:
        f = self._f
        x, y, z = (f.backend.coordinate(f.e, f.context, name, axis) for axis in Axis)
        return f.e.binary(combine, f.e.binary(combine, x, y), z)

    def _fence(self) -> None:
        self._f.backend.fence(self._f.e, Ordering.ACQ_REL, Scope.DEVICE)

    def _report(self, event: int) -> SSAValue:
        """Counts this block, and opens the barrier if it was the last. Gives the state before."""
        e, backend = self._f.e, self._f.backend
        self._fence()
        before = backend.atomic_rmw(e, self._state, Update.ADD, e.constant(event))
        after = e.plus(before, event)
        arrived = e.binary(llvm.AndOp, after, _LEFT - 1)
        left = e.binary(llvm.AndOp, e.binary(llvm.LShrOp, after, _FIELD_BITS), _LEFT - 1)
        with e.when(e.compare("eq", e.plus(arrived, left), self._blocks)):
            self._fence()
            change = e.binary(llvm.SubOp, e.constant(_OPENED), arrived)
            backend.atomic_rmw(e, self._state, Update.ADD, change)
        return before

    def wait(self) -> None:
        f, e, backend = self._f, self._f.e, self._f.backend
        backend.barrier(e)
        round = e.plus(e.load(self._round, i32), 1)
        e.store(self._round, round)
        e.store(self._failed, e.constant(0, i32))
        with e.when(
            e.compare("ne", backend.atomic_rmw(e, self._ticket, Update.EXCHANGE, round), round)
        ):
            opened = e.binary(llvm.LShrOp, self._report(_ARRIVED), 2 * _FIELD_BITS)
            with e.forever() as over:
                now = e.binary(llvm.LShrOp, backend.atomic_load(e, self._state), 2 * _FIELD_BITS)
                with e.when(e.compare("ne", now, opened)):
                    e.jump(over)
                with e.when(status.launch_failed(backend, e, f.context)):
                    e.store(self._failed, e.constant(1, i32))
                    e.jump(over)
                backend.give_way(e, is_idle=True)
            self._fence()
        failures = backend.barrier_count(e, f.context, e.resize(e.load(self._failed, i32), i1))
        with e.when(e.compare("ne", failures, 0)):
            backend.end_thread(e)

    def leave(self) -> None:
        """Ends the thread. The last of a block tells the others not to wait for it."""
        e, backend = self._f.e, self._f.backend
        is_new, self._exit = self._exit is None, self._exit or Block()
        e.jump(self._exit)
        if is_new:
            e.start(self._exit)
            self._fence()
            living = backend.atomic_rmw(e, self._living, Update.ADD, e.constant(-1, i32))
            with e.when(e.compare("eq", living, 1)):
                self._report(_LEFT)
            backend.end_thread(e)


@rule(GridBarrierOp)
def _grid_barrier(f: Function, op: Operation) -> None:
    require_inlined(f, op)
    assert f.grid is not None
    f.grid.wait()
