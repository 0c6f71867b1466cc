"""The function that each worker thread runs: it claims blocks in order, and runs their threads."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Attribute, SSAValue

from ...core import cpu_launch
from ...core.geometry import Coordinate
from ...core.layout import Layout
from ...core.memory_model import Ordering, Scope, Update
from ...core.types import UINT64, Space
from ..backend import Access, Backend, Context
from ..emitter import POINTER, Emitter
from ..status import launch_failed
from .scheduler import BOARD_WORDS, Scheduler

# A thread's context: x, y and z of each coordinate, its shared memory, where its stack ends, its
# dynamic shared memory with its size, and the board that it shares with the scheduler.
COORDINATES = (
    Coordinate.THREAD_IDX,
    Coordinate.BLOCK_IDX,
    Coordinate.BLOCK_DIM,
    Coordinate.GRID_DIM,
)
SHARED, STACK_LIMIT, DYNAMIC, DYNAMIC_BYTES, BOARD = range(12, 17)
OWN_CONTEXT = (*[i64] * 12, POINTER, i64, POINTER, i64, POINTER)


def define_worker(
    backend: Backend,
    thread: Emitter,
    layout: Layout,
    slots: Sequence[Attribute],
    is_coroutine: bool,
    has_warps: bool,
) -> str:
    _define_frame_size(backend, thread, is_coroutine)
    e = Emitter(cpu_launch.WORKER, [POINTER] * 3, None)
    parameters, launch, dynamic = e.arguments
    status, token, *arguments = (
        e.load(e.offset(parameters, offset), type)
        for offset, type in zip(layout.offsets, [POINTER, i64, *slots], strict=True)
    )
    context = Context(status, token, ())
    grid = [e.load(e.word(launch, cpu_launch.GRID + axis)) for axis in range(3)]
    block = [e.load(e.word(launch, cpu_launch.BLOCK + axis)) for axis in range(3)]
    shared = e.stack(backend.shared_bytes, 64)
    top = e.as_integer(e.call("llvm.frameaddress.p0", POINTER, e.constant(0, i32)))
    limit = e.binary(llvm.SubOp, top, cpu_launch.RECURSION_BYTES)
    dynamic_bytes, board = (
        e.load(e.word(launch, cpu_launch.DYNAMIC_BYTES)),
        e.stack(8 * BOARD_WORDS),
    )
    padded = e.plus(dynamic_bytes, cpu_launch.FRAME_ALIGNMENT - 1)
    frames = e.offset(dynamic, e.binary(llvm.AndOp, padded, -cpu_launch.FRAME_ALIGNMENT))
    scheduler = Scheduler(backend, e, context, launch, board)
    if has_warps:
        scheduler.clear_board()
    states, handles = scheduler.states, scheduler.handles
    size = e.call(cpu_launch.FRAME_SIZE, i64)

    with _each_block(backend, e, context, launch, grid) as position:
        if is_coroutine:
            scheduler.begin_block()
        with e.counting(block[2]) as z, e.counting(block[1]) as y, e.counting(block[0]) as x:
            given = [status, token, x, y, z, *position, *block, *grid, shared, limit]
            given += [dynamic, dynamic_bytes, board, *arguments]
            if is_coroutine:
                rank = e.plus(e.times(e.plus(e.times(z, block[1]), y), block[0]), x)
                given += [e.offset(states, rank), e.offset(frames, e.times(rank, size))]
                e.store(e.word(handles, rank), e.call(thread.name, POINTER, *given))
            else:
                e.call(thread.name, None, *given)
        if is_coroutine:
            count = e.times(e.times(block[0], block[1]), block[2])
            scheduler.run(count, has_warps)
    e.ret()
    backend.define(e, exported=True)
    return e.name


def _define_frame_size(backend: Backend, thread: Emitter, is_coroutine: bool) -> None:
    e = Emitter(cpu_launch.FRAME_SIZE, [], i64)
    if is_coroutine:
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
    backend: Backend, e: Emitter, context: Context, launch: SSAValue, grid: Sequence[SSAValue]
) -> Generator[list[SSAValue]]:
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
