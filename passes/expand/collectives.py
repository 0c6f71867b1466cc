"""`expand-collectives`: replaces shuffles, reductions and scans with the library's code."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.context import Context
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
from ...dialects.io.syntax import KernelOp
from ...dialects.ops.collectives import (
    CollectiveOp,
    CollectiveScanOp,
    CollectiveShuffleOp,
    CombiningOp,
)
from ...dialects.reporting import diagnose
from ...frontend.instantiate import LibraryArgument, instantiate
from ...frontend.library import collectives as library
from ..analysis.memory_limits import memory_faults
from ..inline import inline_everything


@dataclass(frozen=True)
class ExpandCollectives(ModulePass):
    """Replaces each shuffle, reduction and scan with ballots, 32-bit shuffles and barriers.

    The code that it inserts is `frontend/library/collectives.py`, captured for the op's types and
    the target's warp size. Wherever that code combines two values, it gets a copy of the op's body.
    """

    name = "expand-collectives"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        expand_collectives(CallGraph(op))


def expand_collectives(graph: CallGraph) -> bool:
    """Expands the collectives of the graph's module, and returns whether there were any."""
    found = [op for op in graph.all_ops() if isinstance(op, CollectiveOp)]
    if not found:
        return False
    module = graph.module
    target, options = header.target_of(module), header.options_of(module)
    expansions = {op: _expansion(*_library_call(op), options, target.warp_size) for op in found}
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


def _library_call(op: CollectiveOp) -> tuple[Any, tuple[LibraryArgument, ...]]:
    """The function of the library that does what `op` does, and its arguments' types."""
    types = tuple(filter(None, map(number_type_for, op.values.types)))
    if isinstance(op, CollectiveShuffleOp):
        return library.shuffle, (INT, types, INT)
    assert isinstance(op, CombiningOp)
    if isinstance(op, CollectiveScanOp):
        initial = types if op.initial else None
        return library.SCAN[op.group], (INT, _CombineOp, types, initial, bool(op.exclusive))
    return library.REDUCE[op.group], (INT, _CombineOp, types)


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
