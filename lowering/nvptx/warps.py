"""Warp operations, tensor cores and asynchronous copies in PTX."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import IntegerAttr, i32, i64
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.hints import isa

from ...core.targets.geometry import WARP_SIZE
from ...core.types.value_types import ScalarType
from ...dialects.attributes import bits_of
from ..backend import ThreadContext, WarpOpKind, match_by_ballots
from ..emitter import Emitter
from .atomics import PtxAtomics

_LANE = "llvm.nvvm.read.ptx.sreg.laneid"


def _maker(value: SSAValue) -> Operation | Block:
    """Returns the op that gives the low byte of `value`, looking through changes of width."""
    while isinstance(value.owner, llvm.TruncOp | llvm.ZExtOp | llvm.SExtOp):
        if bits_of((narrower := value.owner.operands[0]).type) < 8:
            break
        value = narrower
    return value.owner


def _relative_source(source: SSAValue) -> tuple[str, int] | None:
    """Returns the mode and operand of a `shfl` that itself computes `lane ^ n` or `lane - n`.

    Neither LLVM nor ptxas finds these. Where `lane - n` is negative, the op's result is undefined.
    """
    if not isinstance(op := _maker(source), llvm.XOrOp | llvm.SubOp):
        return None
    lane, amount = map(_maker, op.operands)
    is_lane = isinstance(lane, llvm.CallIntrinsicOp) and lane.intrin.data == _LANE
    if not (is_lane and isinstance(amount, llvm.ConstantOp) and isa(amount.value, IntegerAttr)):
        return None
    mode, n = "bfly" if isinstance(op, llvm.XOrOp) else "up", amount.value.value.data
    return (mode, n) if 0 <= n < WARP_SIZE else None


def _shuffle(e: Emitter, mask: SSAValue, value: SSAValue, source: SSAValue) -> SSAValue:
    last = WARP_SIZE - 1
    if not (relative := _relative_source(source)):
        return e.call(
            "llvm.nvvm.shfl.sync.idx.i32", i32, mask, value, source, e.constant(last, i32)
        )
    mode, amount = relative
    text = f"shfl.sync.{mode}.b32 $0, $1, {amount}, {0 if mode == 'up' else last}, $2;"
    return e.assembly(text, "=r,r,r", i32, value, mask, convergent=True)


class PtxWarps(PtxAtomics, ABC):
    """The part of `NvptxBackend` that emits the instructions in which threads cooperate."""

    def lane(self, e: Emitter, context: ThreadContext) -> SSAValue:
        return e.resize(e.call(_LANE, i32), i64)

    def warp_operation(
        self, e: Emitter, context: ThreadContext, kind: WarpOpKind, *given: SSAValue
    ) -> SSAValue | None:
        self.need_ptx(62 if kind is WarpOpKind.ACTIVE else 60)
        match kind:
            case WarpOpKind.ACTIVE:
                return e.call("llvm.nvvm.activemask", i32)
            case WarpOpKind.SYNC:
                return e.call("llvm.nvvm.bar.warp.sync", None, *given)
            case WarpOpKind.BALLOT:
                return e.call("llvm.nvvm.vote.ballot.sync", i32, *given)
            case WarpOpKind.SHUFFLE:
                return _shuffle(e, *given)
            case WarpOpKind.MATCH if self.target.capability >= 70:
                return e.call("llvm.nvvm.match.any.sync.i32", i32, *given)
            case WarpOpKind.MATCH:
                mask, value = given
                return match_by_ballots(
                    e, value, lambda p: e.call("llvm.nvvm.vote.ballot.sync", i32, mask, p)
                )

    def barrier_count(self, e: Emitter, context: ThreadContext, value: SSAValue) -> SSAValue:
        self.need_ptx(60)
        return e.assembly("barrier.red.popc.u32 $0, 0, $1;", "=r,b", i32, value, convergent=True)

    def multiply_tiles(
        self,
        e: Emitter,
        element: ScalarType,
        a: Sequence[SSAValue],
        b: Sequence[SSAValue],
        tile: Sequence[SSAValue],
    ) -> Sequence[SSAValue]:
        halves = [e.resize(e.as_integer(half), i32) for half in (*a, *b)]
        pairs = zip(halves[::2], halves[1::2], strict=True)
        words = [e.binary(llvm.OrOp, low, e.binary(llvm.ShlOp, high, 16)) for low, high in pairs]
        return self.multiply_fragments(e, element, [*words, *tile])

    @abstractmethod
    def multiply_fragments(
        self, e: Emitter, element: ScalarType, values: Sequence[SSAValue]
    ) -> Sequence[SSAValue]: ...

    def copy_async(self, e: Emitter, target: SSAValue, source: SSAValue, size: int) -> None:
        cache = "cg" if size == 16 else "ca"  # only a 16-byte copy can bypass the L1 cache
        e.assembly(
            f"cp.async.{cache}.shared.global [$0], [$1], {size};", "l,l", None, target, source
        )

    def group_copies(self, e: Emitter, pending: int | None) -> None:
        ending = "commit_group" if pending is None else f"wait_group {pending}"
        e.assembly(f"cp.async.{ending};", "", None)
