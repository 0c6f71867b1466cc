"""`expand-collectives`: replaces shuffles, reductions and scans with the library's code."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, var_operand_def, var_result_def
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...core import limits
from ...core.errors import CompileError
from ...core.settings import Options
from ...core.types.value_types import INT
from ...dialects import module as header
from ...dialects.attributes import number_type_for
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.cleanup import remove_unused
from ...dialects.effects import effects_of, is_speculable
from ...dialects.io.syntax import KernelOp
from ...dialects.ops.arrays import IndexOp
from ...dialects.ops.collectives import (
    CollectiveOp,
    CollectiveScanOp,
    CollectiveShuffleOp,
    CombiningOp,
)
from ...dialects.ops.control import BlockOp, IfOp, LeaveOp, YieldOp
from ...dialects.ops.failure import AbandonOp, RecordExceptionOp
from ...dialects.ops.functions import CallOp, FuncOp, ReturnOp
from ...dialects.ops.messages import CheckOp, RaiseOp
from ...dialects.ops.threads import GridBarrierOp, SpinOp
from ...dialects.reporting import diagnose
from ...dialects.traits import MayRaise
from ...frontend.instantiate import LibraryArgument, instantiate
from ...frontend.library import block_collectives as library
from ...frontend.library.collectives import shuffle
from ..analysis.memory_limits import memory_faults
from ..analysis.uniformity import Uniformity, UniformityAnalysis
from ..inline import inline_everything


@dataclass(frozen=True)
class ExpandCollectives(ModulePass):
    """Replaces each shuffle, reduction and scan with ballots, 32-bit shuffles and barriers.

    The code that it inserts is in `frontend/library/collectives.py` and `block_collectives.py`,
    captured for the op's types and the target's warp size. Wherever that code combines two values,
    it gets a copy of the op's body.

    A reduction or a scan gets shorter code if every thread of the block is known to reach it, and
    its body only computes. That code combines values in the same order. A later pass that adds a
    `return` or a check would make it wrong, so by default it is used only if no foreign pass
    follows. `convergent` overrides that.
    """

    name = "expand-collectives"

    convergent: bool | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        expand_collectives(CallGraph(op), convergent=self.convergent is not False)


def expand_collectives(graph: CallGraph, *, convergent: bool = True) -> bool:
    """Expands the collectives of the graph's module, and returns whether there were any."""
    found = [op for op in graph.all_ops() if isinstance(op, CollectiveOp)]
    if not found:
        return False
    module = graph.module
    target, options = header.target_of(module), header.options_of(module)
    chooser = _Chooser(graph, convergent)
    expansions = {op: _expansion(*chooser.call_for(op), options, target.warp_size) for op in found}
    _limit_growth(graph, expansions)
    for op in reversed(found):  # one in the body of another is expanded before that body is copied
        _replace(op, expansions[op].code, target.warp_size)
    header.set_warp_size(module, target.warp_size)
    # The collectives of a block bring shared arrays, which `validate` could not count.
    if faults := list(memory_faults(CallGraph(module), target)):
        raise CompileError(faults)
    return True


@irdl_op_definition
class _CombineOp(KernelOp):
    """Marks where an expansion calls the combining function. No pass leaves one in a module."""

    name = "kernel.collective.combine"

    values = var_operand_def()
    outputs = var_result_def()

    def __init__(self, values: Sequence[SSAValue]) -> None:
        self._fill(values, [value.type for value in values[: len(values) // 2]])


class _Expansion(NamedTuple):
    """Library code that takes a mask and the op's other operands, and returns the op's results."""

    code: Block
    size: int
    combines: int


_BRANCHES = frozenset([IfOp, BlockOp, YieldOp, LeaveOp, CallOp, ReturnOp])
_COMMUTATIVE = frozenset(
    [
        arith.AddfOp,
        arith.MulfOp,
        arith.AddiOp,
        arith.MuliOp,
        arith.AndIOp,
        arith.OrIOp,
        arith.XOrIOp,
    ]
)
_FAILED = frozenset([AbandonOp, RecordExceptionOp])
"""The ops by which a thread fails that do not declare `MayRaise`."""


def _is_harmless(op: Operation) -> bool:
    """Returns whether `op` itself ends, and has no effect, even if its operands are undefined."""
    return type(op) in _BRANCHES or is_speculable(op)


def _may_commute(op: Operation) -> bool:
    return type(op) in _BRANCHES or type(op) in _COMMUTATIVE


class _Chooser:
    """Chooses the function of the library for each collective of a module."""

    def __init__(self, graph: CallGraph, convergent: bool) -> None:
        self._graph, self._convergent = graph, convergent
        self._violators: dict[Callable[[Operation], bool], set[FuncOp]] = {}

    def call_for(self, op: CollectiveOp) -> tuple[Any, tuple[LibraryArgument, ...]]:
        """Returns the function that does what `op` does, and its arguments' types."""
        types = tuple(filter(None, map(number_type_for, op.values.types)))
        if isinstance(op, CollectiveShuffleOp):
            return shuffle, (INT, types, INT)
        assert isinstance(op, CombiningOp)
        is_harmless = self._holds_throughout(op, _is_harmless)
        arguments: tuple[LibraryArgument, ...] = INT, _CombineOp, types
        if isinstance(op, CollectiveScanOp):
            general, convergent = library.SCAN, library.CONVERGENT_SCAN
            arguments += types if op.initial else None, bool(op.exclusive)
        else:
            general, convergent = library.REDUCE, library.CONVERGENT_REDUCE
            # Either answer is correct. A block needs each warp's total in only one lane.
            prefers_butterfly = op.group == "warp" and self._holds_throughout(op, _may_commute)
            arguments += (is_harmless and not prefers_butterfly,)
        if self._convergent and is_harmless and not op.mask and self._uniformity.is_convergent(op):
            return convergent[op.group], (*arguments, self._may_fail)
        if isinstance(op, CollectiveScanOp) and op.group == "block":
            arguments += (is_harmless,)
        return general[op.group], arguments

    @functools.cached_property
    def _uniformity(self) -> UniformityAnalysis:
        return UniformityAnalysis(self._graph)

    @functools.cached_property
    def _may_fail(self) -> bool:
        """Whether an exception can end some threads of a block and leave others running."""
        if self._graph.cycles():  # `limit-recursion` may not have added its check yet
            return True
        ops = self._graph.all_ops()
        failing = [op for op in ops if type(op) in _FAILED or MayRaise in effects_of(op)]
        # A thread that waits also ends once a thread of another block has raised.
        waits = any(isinstance(op, SpinOp | GridBarrierOp) for op in ops)
        return any(waits or not self._fails_together(op) for op in failing)

    def _fails_together(self, op: Operation) -> bool:
        """Returns whether `op` is a check that all threads of a block pass, or all fail."""
        analysis = self._uniformity
        agree = all(analysis.of(operand) >= Uniformity.BLOCK for operand in op.operands)
        return isinstance(op, CheckOp | IndexOp | RaiseOp) and agree and analysis.is_convergent(op)

    def _holds_throughout(self, op: CombiningOp, test: Callable[[Operation], bool]) -> bool:
        """Returns whether all ops in the body and its callees pass `test`, with no recursion."""
        graph = self._graph
        if test not in self._violators:
            recursive = graph.cycles()
            self._violators[test] = graph.reaching(
                lambda x: not test(x) or (isinstance(x, CallOp) and graph.callee(x) in recursive)
            )
        return all(
            graph.callee(x) not in self._violators[test] if isinstance(x, CallOp) else test(x)
            for x in ops_in(op.body.block)
        )


@functools.lru_cache(maxsize=64)
def _expansion(
    function: Any, arguments: tuple[LibraryArgument, ...], options: Options, warp_size: int
) -> _Expansion:
    module = instantiate(function, arguments, options, warp_size)
    code = inline_everything(module).body.block
    remove_unused(code)
    ops = ops_in(code)
    return _Expansion(code, len(ops), sum(isinstance(op, _CombineOp) for op in ops))


def _limit_growth(graph: CallGraph, expansions: dict[CollectiveOp, _Expansion]) -> None:
    """Refuses expansions that would copy too many ops, before any of them is made."""
    sizes: dict[Operation, int] = {}
    total = 0
    for op, expansion in reversed(expansions.items()):
        body = ops_in(op.body.block) if isinstance(op, CombiningOp) else []
        sizes[op] = expansion.size + expansion.combines * sum(sizes.get(x, 1) for x in body)
        total += sizes[op]
        if total > limits.INLINED_OPS:
            message = f"expanding the collectives would copy more than {limits.INLINED_OPS:,} ops"
            help = "unroll less: a loop over `range` has only one copy of its body"
            raise CompileError([diagnose(graph, op, "E0105", message, help)])


def _replace(op: CollectiveOp, code: Block, warp_size: int) -> None:
    mask = op.mask or Builder.before(op).constant(2**warp_size - 1)
    others = [op.lane] if isinstance(op, CollectiveShuffleOp) else []
    others += op.initial if isinstance(op, CollectiveScanOp) else []
    copy = _copy_of(code, [mask, *op.values, *others])
    ops = ops_in(copy)
    for each in ops:
        each.location = op.location
    for combine in (each for each in ops if isinstance(each, _CombineOp)):
        _substitute(combine, _copy_of(op.regions[0].block, combine.values))
    _substitute(op, copy)


def _copy_of(block: Block, arguments: Sequence[SSAValue]) -> Block:
    mapping = dict[SSAValue, SSAValue](zip(block.args, arguments, strict=True))
    return Block([op.clone(mapping) for op in block.ops])


def _substitute(op: Operation, block: Block) -> None:
    """Replaces `op` with the ops of `block`, whose terminator gives the results."""
    terminator = block.last_op
    assert terminator is not None
    results = list(terminator.operands)
    Rewriter.erase_op(terminator)
    Rewriter.inline_block(block, InsertPoint.before(op))
    Rewriter.replace_op(op, [], results)
