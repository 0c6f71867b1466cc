"""Makes a module smaller for as long as a test holds of its text, for `fencepost reduce`."""

from collections.abc import Callable, Sequence
from typing import cast

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator

from ..dialects import module as header
from ..dialects.attributes import number_type_for
from ..dialects.builder import Builder
from ..dialects.call_graph import ops_in
from ..dialects.effects import is_speculable
from ..dialects.io.text import print_module
from ..dialects.io.verification import find_fault
from ..dialects.ops.arrays import IndexOp
from ..dialects.ops.control import BlockOp, ForOp, IfOp, LoopOp
from ..dialects.ops.functions import CallOp, FuncOp
from .inline import inline_call

_Edit = Callable[[Operation], None]


def size_of(module: ModuleOp) -> int:
    return len(ops_in(module.body.block))


def _stand_in(op: Operation, result: SSAValue, *, prefers_operands: bool) -> SSAValue | None:
    alike = [operand for operand in op.operands if operand.type == result.type]
    varying = [x for x in alike if not isinstance(x.owner, arith.ConstantOp)]
    number = number_type_for(result.type)
    module = cast(ModuleOp, op.get_toplevel_object())
    can_be_constant = number and number.kind != "c" and not header.is_lowered(module)
    if can_be_constant and not (prefers_operands and alike):
        return Builder.before(op).constant(1, result.type)
    return next(iter(varying or alike), None)


def _remover(*, prefers_operands: bool) -> _Edit:
    def remove(op: Operation) -> None:
        used = [result for result in op.results if result.first_use]
        if isinstance(op, IndexOp) and used:  # without its check, the failure may become a crash
            return
        values = {x: _stand_in(op, x, prefers_operands=prefers_operands) for x in used}
        if all(values.values()):
            Rewriter.replace_op(op, [], [values.get(result) for result in op.results])

    return remove


def _unwrapper(position: int) -> _Edit:
    """Returns an edit that puts a region's ops, run once, in the place of their branch or loop."""

    def unwrap(op: Operation) -> None:
        if isinstance(op, CallOp) and not position:
            inline_call(op)
        elif isinstance(op, IfOp | ForOp | LoopOp | BlockOp) and position < len(op.regions):
            block = op.regions[position].block
            given = (
                [op.start, *op.initial] if isinstance(op, ForOp) else op.operands[: len(block.args)]
            )
            if (last := block.last_op) and tuple(last.operand_types) == tuple(op.result_types):
                Rewriter.inline_block(block, InsertPoint.before(op), given)
                Rewriter.replace_op(op, [], last.operands)
                Rewriter.erase_op(last)

    return unwrap


def _has_regions(op: Operation) -> bool:
    return isinstance(op, CallOp) or bool(op.regions)


_EDITS: Sequence[tuple[_Edit, Callable[[Operation], bool]]] = (
    (_remover(prefers_operands=True), lambda _: True),
    (_unwrapper(0), _has_regions),
    (_unwrapper(1), lambda op: len(op.regions) > 1),
    (_remover(prefers_operands=False), lambda op: bool(op.results and op.operands)),
)


def _candidates(module: ModuleOp, applies: Callable[[Operation], bool]) -> list[Operation]:
    return [
        op
        for op in ops_in(module.body.block)
        if op.parent_op() is not module and not op.has_trait(IsTerminator)
        if applies(op) and not isinstance(op, arith.ConstantOp)
    ]


def _remove_unused(module: ModuleOp) -> None:
    """Also merges equal constants, of which the edits leave many."""
    for function in [op for op in module.ops if isinstance(op, FuncOp)]:
        constants, first = dict[object, SSAValue](), function.body.block
        for op in reversed(ops_in(first)):
            if is_speculable(op) and not any(result.first_use for result in op.results):
                Rewriter.erase_op(op)
            elif isinstance(op, arith.ConstantOp):
                op.detach()
                Rewriter.insert_op(op, InsertPoint.at_start(first))
                if (kept := constants.setdefault(str(op.value), op.result)) is not op.result:
                    Rewriter.replace_op(op, [], [kept])
    called = {op.callee_name for op in ops_in(module.body.block) if isinstance(op, CallOp)}
    for op in [op for op in module.ops if isinstance(op, FuncOp)]:
        if not (op.entry or op.sym_name.data in called):
            Rewriter.erase_op(op)


def shrink(module: ModuleOp, holds: Callable[[str], bool]) -> ModuleOp:
    """Returns a module for which `holds` is true, and which no single edit makes smaller.

    Each kind of edit is tried on halves of the ops, then on quarters, and so on. Only valid IR
    that is smaller than the best so far is tested, and no text twice.
    """
    failed, size = set[str](), -1
    while size != (size := size_of(module)):
        for edit, applies in _EDITS:
            count = len(_candidates(module, applies))
            while count:
                end = len(_candidates(module, applies))
                while end > 0:
                    trial = module.clone()
                    for op in reversed(_candidates(trial, applies)[max(0, end - count) : end]):
                        edit(op)
                    _remove_unused(trial)
                    is_smaller = size_of(trial) < size_of(module) and not find_fault(trial)
                    if is_smaller and (text := print_module(trial)) not in failed:
                        module = trial if holds(text) else module
                        failed.add(text)
                    end = min(end - count, len(_candidates(module, applies)))
                count //= 2
    return module
