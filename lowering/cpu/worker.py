"""The function that each worker thread runs: it claims blocks in order, and runs their threads."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i8, i32, i64
from xdsl.ir import Attribute, SSAValue

from ...core import cpu_launch
from ...core.geometry import MAX_THREADS, Coordinate
from ...core.layout import Layout
from ...core.memory_model import Ordering, Scope, Update
from ...core.types import UINT64, Space
from ..backend import Access, Backend, Context
from ..emitter import POINTER, Emitter
from ..status import launch_failed

# A thread's context: x, y and z of each coordinate, its shared memory, and where its stack ends.
COORDINATES = (
    Coordinate.THREAD_IDX,
    Coordinate.BLOCK_IDX,
    Coordinate.BLOCK_DIM,
    Coordinate.GRID_DIM,
)
SHARED, STACK_LIMIT = 12, 13
OWN_CONTEXT = (*[i64] * 12, POINTER, i64)

# A coroutine's state. They are bits, so that `or` sums up a block.
DONE, AT_BARRIER, SPINNING = 0, 1, 2


def define_worker(
    backend: Backend,
    thread: Emitter,
    layout: Layout,
    slots: Sequence[Attribute],
    shared_bytes: int,
    is_coroutine: bool,
) -> str:
    _define_frame_size(backend, thread, is_coroutine)
    e = Emitter(cpu_launch.WORKER, [POINTER] * 3, None)
    parameters, launch, frames = e.arguments
    status, token, *arguments = (
        e.load(e.offset(parameters, offset), type)
        for offset, type in zip(layout.offsets, [POINTER, i64, *slots], strict=True)
    )
    context = Context(status, token, ())
    grid = [e.load(e.word(launch, cpu_launch.GRID + axis)) for axis in range(3)]
    block = [e.load(e.word(launch, cpu_launch.BLOCK + axis)) for axis in range(3)]
    shared = e.stack(shared_bytes, 64)
    top = e.as_integer(e.call("llvm.frameaddress.p0", POINTER, e.constant(0, i32)))
    limit = e.binary(llvm.SubOp, top, cpu_launch.RECURSION_BYTES)
    states, handles = e.stack(MAX_THREADS), e.stack(8 * MAX_THREADS)
    size = e.call(cpu_launch.FRAME_SIZE, i64)

    with _each_block(backend, e, context, launch, grid) as position:
        with e.counting(block[2]) as z, e.counting(block[1]) as y, e.counting(block[0]) as x:
            given = [status, token, x, y, z, *position, *block, *grid, shared, limit, *arguments]
            if is_coroutine:
                rank = e.plus(e.times(e.plus(e.times(z, block[1]), y), block[0]), x)
                given += [e.offset(states, rank), e.offset(frames, e.times(rank, size))]
                e.store(e.word(handles, rank), e.call(thread.name, POINTER, *given))
            else:
                e.call(thread.name, None, *given)
        if is_coroutine:
            count = e.times(e.times(block[0], block[1]), block[2])
            _schedule(backend, e, context, count, states, handles)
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


def _schedule(
    backend: Backend,
    e: Emitter,
    context: Context,
    count: SSAValue,
    states: SSAValue,
    handles: SSAValue,
) -> None:
    """Resumes a block's threads in turn until all are done. A barrier opens when none spins."""
    summary, rounds = e.stack(1, 1), e.stack(8, 8)
    e.store(rounds, e.constant(0))
    with e.forever() as finished:
        e.store(summary, e.constant(DONE, i8))
        with e.counting(count) as rank:
            state = e.load(e.offset(states, rank), i8)
            e.store(summary, e.binary(llvm.OrOp, e.load(summary, i8), state))
        waiting = e.load(summary, i8)
        with e.when(e.compare("eq", waiting, DONE)):
            e.jump(finished)
        with e.when(launch_failed(backend, e, context)):
            e.ret()
        spins = e.compare("uge", waiting, SPINNING)
        with e.when(spins):
            # What they wait for may be on a worker that the system has taken off its core.
            e.store(rounds, e.plus(e.load(rounds), 1))
            with e.when(e.compare("eq", e.binary(llvm.URemOp, e.load(rounds), 1024), 0)):
                backend.external(e, "sched_yield", i32)
        wanted = e.select(spins, e.constant(SPINNING, i8), AT_BARRIER)
        with e.counting(count) as rank:
            is_due = e.compare("eq", e.load(e.offset(states, rank), i8), wanted)
            with e.when(is_due):
                e.call("llvm.coro.resume", None, e.load(e.word(handles, rank), POINTER))
