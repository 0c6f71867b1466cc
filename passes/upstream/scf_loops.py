"""Lets xDSL's own passes on `scf` work on a kernel, and says where a stock pass cannot apply."""

import re
from collections.abc import Generator
from contextlib import contextmanager

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, ModuleOp, UnitAttr, i64
from xdsl.ir import Attribute, Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.traits import OptionalSymbolOpInterface

from ...core.messages.diagnostics import Diagnostic
from ...dialects.builder import Builder, constant_value, integer_attribute
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.effects import is_exact
from ...dialects.ops.control import ContinueOp, ForOp, IfOp, LoopOp, YieldOp
from ...dialects.ops.threads import SpinOp
from ...dialects.reporting import diagnose
from ..loops.unroll import runs_every_iteration

_ON_LOOPS = ("licm", "scf-for-loop-flatten", "scf-for-loop-range-folding", "scf-for-loop-unroll")
_ON_BRANCHES = ("control-flow-hoist",)
_ON_OTHER_DIALECTS = re.compile(r"\b(scf|affine|memref|linalg|stencil|gpu|loops?)\b")
_KEEPS = "keeps_checks"
"""Marks an op that gives an `scf` op an effect. xDSL would drop one that only holds checks."""
_NO_LOOP_HELP = "the pass takes a `for` loop that counts up and runs every iteration to its end"
_NO_OPS_HELP = "run it before `convert-to-kernel`, on IR in MLIR's own dialects"


def _obstacle(op: Operation) -> str:
    """Returns why a loop or a branch has no counterpart in `scf`, or else nothing."""
    if isinstance(op, LoopOp):
        return "it is a `while` loop"
    blocks = [region.block for region in op.regions]
    # xDSL takes these for safe anywhere, but one may trap, and the other rests on earlier checks.
    for each in (each for block in blocks for each in block.ops):
        if (isinstance(each, arith.RemSIOp) and (constant_value(each.rhs) or 0) < 1) or is_exact(
            each
        ):
            return f"its `{each.name}` must stay where it is"
    if not isinstance(op, ForOp):
        return "" if all(isinstance(x.last_op, YieldOp) for x in blocks) else "it ends early"
    if not (op.ascending or (constant_value(op.step) or 0) > 0):
        return "its step may be negative"
    return "" if runs_every_iteration(op, ops_in(blocks[0])) else "it has a `break` or a `continue`"


def _replace(op: Operation, cls: type[Operation], end: type[Operation]) -> Operation:
    """Replaces an op and its terminators by ones of other classes, with the same parts."""
    for last in filter(None, (region.block.last_op for region in op.regions)):
        new = end.create(operands=last.operands, location=last.location)
        Rewriter.replace_op(last, new)
    regions = [op.detach_region(region) for region in [*op.regions]]
    new = cls.create(
        operands=op.operands,
        result_types=op.result_types,
        attributes=op.attributes,
        regions=regions,
        location=op.location,
    )
    Rewriter.replace_op(op, new)
    return new


@contextmanager
def as_scf(instance: ModulePass, module: ModuleOp, remarks: list[Diagnostic]) -> Generator[None]:
    """If a pass is one of xDSL's on `scf`, gives it the kernel's loops or branches in that form."""
    name, is_stock = instance.name, type(instance).__module__.startswith("xdsl.")
    if not (is_stock and name in (*_ON_LOOPS, *_ON_BRANCHES)):
        if is_stock and _ON_OTHER_DIALECTS.search(name) and (graph := CallGraph(module)):
            message = (
                f"`{name}` works on ops of MLIR's own dialects, and a kernel has none of those"
            )
            remarks.append(diagnose(graph, graph.entry, "R0111", message, _NO_OPS_HELP))
        yield
        return
    graph, kinds = CallGraph(module), (ForOp, LoopOp) if name in _ON_LOOPS else (IfOp,)
    obstacles = {op: _obstacle(op) for op in graph.all_ops() if isinstance(op, kinds)}
    for op, reason in obstacles.items():
        if reason and name in _ON_LOOPS:
            message = f"`{name}` cannot apply to this loop, since {reason}"
            remarks.append(diagnose(graph, op, "R0111", message, _NO_LOOP_HELP))
    flags: dict[tuple[object, ...], dict[str, Attribute]] = {}
    for op in (op for op, reason in obstacles.items() if not reason):
        new = _replace(op, scf.ForOp if isinstance(op, ForOp) else scf.IfOp, scf.YieldOp)
        flags[new, *new.operands] = op.properties
        for block in (block for region in new.regions for block in region.blocks):
            if block.first_op and any(x.has_trait(OptionalSymbolOpInterface) for x in block.ops):
                Builder.before(block.first_op).add(SpinOp()).attributes[_KEEPS] = UnitAttr()
    yield
    for op in ops_in(module.body.block):
        if _KEEPS in op.attributes:
            Rewriter.erase_op(op)
        elif isinstance(op, scf.ForOp):  # the old promises hold only for the old bounds
            kept = flags.get((op, *op.operands), {"ascending": UnitAttr()})
            _replace(op, ForOp, ContinueOp).properties.update(kept)
        elif isinstance(op, scf.IfOp):
            _replace(op, IfOp, YieldOp)
        elif isinstance(op, arith.ConstantOp) and isinstance(op.result.type, IndexType):
            op.properties["value"] = integer_attribute(constant_value(op.result) or 0, 64)
            Rewriter.replace_value_with_new_type(op.result, i64)
