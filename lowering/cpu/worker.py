"""Emits the function of a worker thread, which claims blocks in order and runs their threads."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Attribute, SSAValue

from ...core.abi import cpu_launch
from ...core.abi.layout import Layout
from ...core.targets.geometry import MAX_THREADS, Coordinate
from ...core.targets.memory_model import Ordering, Scope, Update
from ...core.types.value_types import UINT64, Space
from ..backend import Access, Backend, ThreadContext
from ..emitter import POINTER, Emitter
from ..status import launch_failed
from .scheduler import Scheduler

# The CPU's part of a thread's context holds x, y and z of each coordinate, then the address of the
# shared memory, the limit of the stack, the dynamic shared memory with its size, and the board.
COORDINATES = (
    Coordinate.THREAD_IDX,
    Coordinate.BLOCK_IDX,
    Coordinate.BLOCK_DIM,
    Coordinate.GRID_DIM,
)
SHARED, STACK_LIMIT, DYNAMIC, DYNAMIC_BYTES, BOARD = range(12, 17)
OWN_CONTEXT = (*[i64] * 12, POINTER, i64, POINTER, i64, POINTER)


class Worker:
    """Builds a function that runs blocks: the worker, or the race checker's stepper.

    It takes the addresses of the kernel's parameters, the launch's words, and its own memory.
    """

    def __init__(
        self,
        name: str,
        backend: Backend,
        thread: Emitter,
        layout: Layout,
        slots: Sequence[Attribute],
    ) -> None:
        self.backend, self._thread = backend, thread
        _define_frame_size(backend, thread)
        e = self.e = Emitter(name, [POINTER] * 3, None)
        parameters, self.launch, self.memory = e.arguments
        status, token, *self._arguments = (
            e.load(e.offset(parameters, offset), type)
            for offset, type in zip(layout.offsets, [POINTER, i64, *slots], strict=True)
        )
        self.context = ThreadContext(status, token, ())
        self.grid = [e.load(e.word(self.launch, cpu_launch.GRID + axis)) for axis in range(3)]
        self._block = [e.load(e.word(self.launch, cpu_launch.BLOCK + axis)) for axis in range(3)]
        self.threads = e.times(e.times(self._block[0], self._block[1]), self._block[2])
        self.dynamic_bytes = e.load(e.word(self.launch, cpu_launch.DYNAMIC_BYTES))
        top = e.as_integer(e.call("llvm.frameaddress.p0", POINTER, e.constant(0, i32)))
        self._limit = e.binary(llvm.SubOp, top, cpu_launch.RECURSION_BYTES)

    def start_block(
        self,
        scheduler: Scheduler,
        position: Sequence[SSAValue],
        shared: SSAValue,
        dynamic: SSAValue,
        frames: SSAValue,
    ) -> None:
        """Runs each thread to its end, or until it first waits."""
        e, block, thread = self.e, self._block, self._thread
        size = e.call(cpu_launch.FRAME_SIZE, i64)
        if thread.result:
            scheduler.begin_block()
        with e.counting(block[2]) as z, e.counting(block[1]) as y, e.counting(block[0]) as x:
            given = [*self.context.values, x, y, z, *position, *block, *self.grid, shared]
            given += [self._limit, dynamic, self.dynamic_bytes, scheduler.board, *self._arguments]
            if thread.result:
                rank = e.plus(e.times(e.plus(e.times(z, block[1]), y), block[0]), x)
                given += [e.offset(scheduler.states, rank), e.offset(frames, e.times(rank, size))]
                e.store(e.word(scheduler.handles, rank), e.call(thread.name, POINTER, *given))
            else:
                e.call(thread.name, None, *given)

    def finish(self) -> str:
        """Defines the function, and returns its symbol."""
        self.e.ret()
        self.backend.define(self.e, exported=True)
        return self.e.name


def define_worker(
    backend: Backend, thread: Emitter, layout: Layout, slots: Sequence[Attribute], has_warps: bool
) -> str:
    """Defines `cpu_launch.WORKER` around the function `thread`, and returns its symbol."""
    worker = Worker(cpu_launch.WORKER, backend, thread, layout, slots)
    e, context, launch = worker.e, worker.context, worker.launch
    shared, board = e.stack(backend.shared_bytes, 64), e.stack(8 * cpu_launch.BOARD_WORDS)
    padded = e.plus(worker.dynamic_bytes, cpu_launch.FRAME_ALIGNMENT - 1)
    frames = e.offset(worker.memory, e.binary(llvm.AndOp, padded, -cpu_launch.FRAME_ALIGNMENT))
    threads = e.stack(MAX_THREADS), e.stack(8 * MAX_THREADS)
    scheduler = Scheduler(backend, e, context, launch, board, *threads)
    if has_warps:
        scheduler.clear_board()
    with _each_block(backend, e, context, launch, worker.grid) as position:
        worker.start_block(scheduler, position, shared, worker.memory, frames)
        if thread.result:
            scheduler.run(worker.threads, has_warps)
    return worker.finish()


def _define_frame_size(backend: Backend, thread: Emitter) -> None:
    """Defines the function that returns the bytes in a thread's coroutine frame."""
    e = Emitter(cpu_launch.FRAME_SIZE, [], i64)
    if thread.result:  # only a coroutine has a result
        zeros = [e.null() if a.type == POINTER else e.constant(0, a.type) for a in thread.arguments]
        size = e.plus(
            e.as_integer(e.call(thread.name, POINTER, *zeros)), cpu_launch.FRAME_ALIGNMENT - 1
        )
        e.ret(e.binary(llvm.AndOp, size, -cpu_launch.FRAME_ALIGNMENT))
    else:
        e.ret(e.constant(0))
    backend.define(e, exported=True)


@contextmanager
def _each_block(
    backend: Backend, e: Emitter, context: ThreadContext, launch: SSAValue, grid: Sequence[SSAValue]
) -> Generator[list[SSAValue]]:
    """Emits a loop that claims blocks until none is left or the launch fails. Yields the index."""
    total = e.times(e.times(grid[0], grid[1]), grid[2])
    chunk = e.load(e.word(launch, cpu_launch.CHUNK))
    address = e.word(launch, cpu_launch.NEXT_BLOCK)
    counter = Access(address, UINT64, Space.GLOBAL, Ordering.RELAXED, Scope.SYSTEM)
    with e.forever() as finished:
        first = backend.atomic_rmw(e, counter, Update.ADD, chunk)
        with e.when(e.compare("uge", first, total)):
            e.jump(finished)
        left = e.binary(llvm.SubOp, total, first)
        with e.counting(e.select(e.compare("ult", left, chunk), left, chunk)) as i:
            with e.when(launch_failed(backend, e, context)):
                e.jump(finished)
            rank = e.plus(first, i)
            row = e.binary(llvm.UDivOp, rank, grid[0])
            yield [
                e.binary(llvm.URemOp, rank, grid[0]),
                e.binary(llvm.URemOp, row, grid[1]),
                e.binary(llvm.UDivOp, row, grid[1]),
            ]
