"""The CPU's `Backend`. A kernel whose threads wait for each other becomes an LLVM coroutine."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i1, i8, i32, i64
from xdsl.ir import Attribute, Block, SSAValue

from ...core.abi import cpu_launch
from ...core.abi.layout import Layout
from ...core.abi.tracing import Traced
from ...core.settings import Options
from ...core.targets.geometry import Axis, Coordinate
from ...core.targets.target import Target
from ...dialects import llvm_ext
from ..backend import ThreadContext, WarpOpKind
from ..emitter import POINTER, Emitter
from ..llvm_atomics import LlvmAtomics
from . import scheduler, stepper, worker
from .half_floats import define_conversions, uses_half_floats


def _on_board(e: Emitter, context: ThreadContext, word: SSAValue | int) -> SSAValue:
    """Returns the address of a word that the block's threads share with their scheduler."""
    return e.word(context.own[worker.BOARD], word)


def _rank(e: Emitter, context: ThreadContext) -> SSAValue:
    """Returns the thread's linear index in its block."""
    (x, y, z), (width, height) = context.own[:3], context.own[6:8]
    return e.plus(e.times(e.plus(e.times(z, height), y), width), x)


class CpuBackend(LlvmAtomics):
    """Lowers a thread to a function, which `worker.py` or `stepper.py` calls for each thread."""

    OWN_CONTEXT: ClassVar[Sequence[Attribute]] = worker.OWN_CONTEXT

    HEAVIEST_FUNCTION = 6_000

    def __init__(self, target: Target, options: Options) -> None:
        super().__init__(target, options)
        self._has_warps = self._is_traced = False
        self._warp_operations = 0
        self._suspended: Block | None = None
        """In a coroutine, the block that returns to the worker."""

    def begin_kernel(self, name: str, slots: Sequence[Attribute], cooperates: bool) -> Emitter:
        arguments = [*self.context_types(), *slots]
        if not cooperates:
            return Emitter(f"fp.{name}", arguments, None)
        # A coroutine also takes the addresses of its state and its frame. It returns its handle,
        # since LLVM drops every store to the frame unless the handle is used. When it is called
        # with a null frame, it returns the size of a frame instead.
        e = Emitter(f"fp.{name}", [*arguments, POINTER, POINTER], POINTER)
        token, frame = llvm_ext.TokenType(), e.arguments[-1]
        identity = e.call("llvm.coro.id", token, e.constant(16, i32), e.null(), e.null(), e.null())
        with e.when(e.compare("eq", e.as_integer(frame), 0)):
            e.ret(e.make(llvm.IntToPtrOp, POINTER, e.call("llvm.coro.size.i64", i64)))
        handle = e.call("llvm.coro.begin", POINTER, identity, frame)
        body, self._suspended = Block(), Block()
        e.jump(body)
        e.start(self._suspended)
        e.call(
            "llvm.coro.end", None, handle, e.constant(0, i1), e.make(llvm_ext.NoneTokenOp, token)
        )
        e.ret(handle)
        e.start(body)
        return e

    def is_coroutine(self, e: Emitter) -> bool:
        return self._suspended is not None  # the kernel is lowered after all its helpers

    def end_thread(self, e: Emitter) -> None:
        if self._suspended is None:
            e.ret()
        else:
            e.store(e.arguments[-2], e.constant(cpu_launch.DONE, i8))
            e.jump(self._suspended)

    def _suspend(self, e: Emitter, state: int) -> None:
        """Stores what the thread waits for, and returns to the scheduler until it is resumed."""
        assert self._suspended is not None
        e.store(e.arguments[-2], e.constant(state, i8))
        none = e.make(llvm_ext.NoneTokenOp, llvm_ext.TokenType())
        outcome, resumed = e.call("llvm.coro.suspend", i8, none, e.constant(0, i1)), Block()
        e.branch(e.compare("eq", outcome, 0), resumed, self._suspended)
        e.start(resumed)

    def finish_kernel(self, e: Emitter, layout: Layout, slots: Sequence[Attribute]) -> str:
        is_coroutine = self._suspended is not None
        self.define(
            e, "presplitcoroutine" if is_coroutine else "alwaysinline"
        ).location = e.location
        if uses_half_floats(self.symbols.values()):
            define_conversions(self)
        if self._is_traced:
            return stepper.define_stepper(self, e, layout, slots)
        return worker.define_worker(self, e, layout, slots, self._has_warps)

    def trace(
        self,
        e: Emitter,
        context: ThreadContext,
        event: Traced,
        site: int,
        words: Sequence[SSAValue],
    ) -> SSAValue | None:
        self._is_traced = True
        board = context.own[worker.BOARD]
        return stepper.trace(self, e, board, _rank(e, context), event, site, words)

    def coordinate(
        self, e: Emitter, context: ThreadContext, name: Coordinate, axis: Axis
    ) -> SSAValue:
        return context.own[3 * worker.COORDINATES.index(name) + axis.position]

    def shared_memory(self, e: Emitter, context: ThreadContext, size: int) -> SSAValue:
        offset = self.shared_bytes
        self.shared_bytes += size + -size % 16
        return e.offset(context.own[worker.SHARED], offset)

    def dynamic_shared_memory(
        self, e: Emitter, context: ThreadContext
    ) -> tuple[SSAValue, SSAValue]:
        return context.own[worker.DYNAMIC], context.own[worker.DYNAMIC_BYTES]

    def barrier(self, e: Emitter) -> None:
        self._suspend(e, cpu_launch.AT_BARRIER)

    def barrier_count(self, e: Emitter, context: ThreadContext, value: SSAValue) -> SSAValue:
        tally = _on_board(e, context, cpu_launch.TALLY)
        e.store(tally, e.plus(e.load(tally), e.resize(value, i64)))
        self.barrier(e)
        return e.load(_on_board(e, context, cpu_launch.COUNT))

    def lane(self, e: Emitter, context: ThreadContext) -> SSAValue:
        return e.binary(llvm.AndOp, _rank(e, context), self.target.warp_size - 1)

    def warp_operation(
        self, e: Emitter, context: ThreadContext, kind: WarpOpKind, *given: SSAValue
    ) -> SSAValue | None:
        self._has_warps = True
        rank, values = _rank(e, context), [e.resize(value, i64) for value in given]
        # `ACTIVE` has no mask to wait for, so it resumes the lanes that are at this very call.
        # Each call has its own key, so that lanes at different calls deadlock and do not exchange
        # wrong values.
        self._warp_operations += 1
        operation = 0 if kind is WarpOpKind.SYNC else self._warp_operations
        mask = values[0] if values else e.constant(0)
        key = e.plus(mask, operation << 32)
        e.store(_on_board(e, context, e.plus(rank, cpu_launch.MASKS)), mask)
        e.store(_on_board(e, context, e.plus(rank, cpu_launch.KEYS)), key)
        own = values[1] if len(values) > 1 else key
        e.store(_on_board(e, context, e.plus(rank, cpu_launch.VALUES)), own)
        self._suspend(e, cpu_launch.IN_WARP)

        def seen(lane: SSAValue) -> SSAValue:
            return e.load(_on_board(e, context, e.plus(lane, cpu_launch.SEEN)))

        if kind is WarpOpKind.SYNC:
            return None
        if kind is WarpOpKind.SHUFFLE:
            return seen(e.binary(llvm.AndOp, values[2], self.target.warp_size - 1))
        if kind is WarpOpKind.BALLOT:
            return e.load(_on_board(e, context, cpu_launch.VOTES))
        members = e.load(_on_board(e, context, cpu_launch.MEMBERS))
        if kind is WarpOpKind.ACTIVE:
            return members
        same = scheduler.lanes_where(
            e, e.constant(self.target.warp_size), lambda lane: e.compare("eq", seen(lane), own)
        )
        return e.binary(llvm.AndOp, same, members)

    def yield_thread(self, e: Emitter, *, is_idle: bool) -> None:
        self._suspend(e, cpu_launch.IDLE if is_idle else cpu_launch.SPINNING)

    def begin_waiting(self, e: Emitter, context: ThreadContext) -> None:
        e.store(_on_board(e, context, cpu_launch.PROGRESS), e.constant(1))

    def is_deadlocked(self, e: Emitter, context: ThreadContext) -> SSAValue:
        return e.compare("ne", e.load(_on_board(e, context, cpu_launch.GIVE_UP)), 0)

    def stack_room(self, e: Emitter, context: ThreadContext) -> SSAValue:
        here = e.call("llvm.frameaddress.p0", POINTER, e.constant(0, i32))
        return e.compare("ugt", e.as_integer(here), context.own[worker.STACK_LIMIT])

    def math_symbol(self, name: str, bits: int) -> str:
        return name + "f" * (bits == 32)
