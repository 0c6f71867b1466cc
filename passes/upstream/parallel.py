"""Turns a function's outermost parallel loops into a launch over a shape."""

from collections.abc import Mapping
from typing import cast

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, i1
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...core import limits
from ...core.abi.assumptions import MAX_LENGTH, Symbols
from ...dialects import module as header
from ...dialects.builder import Builder, constant_value
from ...dialects.effects import is_speculable
from ...dialects.ops.arrays import ExtentOp, IndexOp, LoadOp, TableOp
from ...dialects.ops.control import ForOp
from ...dialects.ops.functions import FuncOp
from ...dialects.ops.messages import CheckOp
from ...dialects.ops.numbers import FloorDivOp, FloorModOp
from ...dialects.ops.over import OverExtentOp, OverIndexOp
from ..gradients.variables import trips
from ..tiles.alignment import through_views

PARALLEL = "parallel"
"""An attribute of a loop whose iterations may run at the same time."""
_DEPTH = 12
_ON_THE_HOST: dict[type[Operation], str] = {
    arith.AddiOp: "({0} + {1})",
    arith.SubiOp: "({0} - {1})",
    arith.MuliOp: "{0} * {1}",
    arith.MinSIOp: "min({0}, {1})",
    arith.MaxSIOp: "max({0}, {1})",
    arith.ExtSIOp: "{0}",
    arith.SelectOp: "({2} + {0} * ({1} - {2}))",
    FloorDivOp: "floor_div({0}, {1})",
    FloorModOp: "({0} - {1} * floor_div({0}, {1}))",
}
_ON_BOOLS: dict[type[Operation], str] = {arith.ExtUIOp: "{0}", arith.AndIOp: "{0} * {1}"}
_TESTS = {"eq": "({0} == {1})", "ne": "(not {0} == {1})", "slt": "(not {0} >= {1})"}


def _on_the_host(value: SSAValue, names: Mapping[SSAValue, str], depth: int = _DEPTH) -> str | None:
    """Returns an expression on the launch's arguments for an integer, if there is one."""
    op = (value := through_views(value)).owner
    if (known := constant_value(value)) is not None or value in names:
        return names.get(value, f"({known})" if (known or 0) < 0 else str(known))
    if isinstance(op, ExtentOp) and op.array in names:
        return f"{names[op.array]}.shape[{op.axis.value.data}]"
    if isinstance(op, Block) or not (depth and op.operands):
        return None
    form = (_ON_BOOLS if op.operands[-1].type == i1 else _ON_THE_HOST).get(type(op))
    if isinstance(op, arith.CmpiOp):
        form = _TESTS.get(arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data])
    parts = [_on_the_host(x, names, depth - 1) for x in op.operands] if form else [None]
    text = form.format(*parts) if form and all(parts) else None
    return text if text and len(text) < MAX_LENGTH // 5 else None


def _can_be_repeated(op: Operation) -> bool:
    """A load from an argument cannot be, since the loop may write there through another."""
    is_constant = isinstance(op, LoadOp) and isinstance(op.array.owner, TableOp)
    return is_constant or is_speculable(op) or isinstance(op, CheckOp | IndexOp) or not op.next_op


def _only_loop(block: Block) -> ForOp | None:
    """Returns the parallel loop that does all of a block's work, if there is one."""
    loop, *others = [op for op in block.ops if not _can_be_repeated(op)] or [None]
    is_alone = isinstance(loop, ForOp) and not (others or loop.results)
    return cast(ForOp, loop) if is_alone and loop and PARALLEL in loop.attributes else None


def _extent(loop: ForOp, length: str, names: Mapping[SSAValue, str]) -> str:
    """Returns an expression for the number of threads that a loop of some length gets.

    An empty loop gets one if a check before it fails, so that the exception is still raised.
    """
    extent, conditions, op = f"max(0, {length})", dict[str, None](), loop
    while op := op.prev_op:
        if isinstance(op, CheckOp) and (condition := _on_the_host(op.condition, names)):
            conditions[condition] = None
            if len(longer := f"max((not {' * '.join(conditions)}), {length})") > MAX_LENGTH:
                break
            extent = longer
    return extent


def launch_over_a_shape(module: ModuleOp, entry: FuncOp) -> None:
    """Gives each iteration of the nest a thread, and records how the host finds the shape."""
    block, shape = entry.body.block, list[str]()
    layout = header.layout_of(module)
    known, pairs = Symbols(layout).of_parameter, zip(block.args, layout.parameters, strict=True)
    names: dict[SSAValue, str] = {x: known[own.name] for x, own in pairs if own.name in known}
    while (loop := _only_loop(block)) and len(shape) < limits.RANK:
        start, stop, step = bounds = [_on_the_host(x, names) for x in loop.operands]
        if None in bounds:
            break
        length = f"{stop}" if start == "0" else f"{stop} - {start}"
        length = length if step == "1" else f"floor_div({length} - 1, {step}) + 1"
        ir, axis = Builder.before(loop), len(shape)
        shape.append(_extent(loop, length, names))
        wanted, given = trips(ir, *loop.operands), ir.value(OverExtentOp(axis))
        message = f"axis {axis} of the launch's shape is {{int}}, and this loop has {{int}} steps"
        help = "call the kernel as a function, which finds the shape by itself"
        ir.add(CheckOp(ir.compare("eq", given, wanted), ValueError, message, [given, wanted], help))
        offset = ir.apply(arith.MuliOp, ir.value(OverIndexOp(axis)), loop.step)
        body, index = loop.body.block, ir.apply(arith.AddiOp, loop.start, offset)
        body.erase_op(body.ops.last)  # pyright: ignore[reportArgumentType]
        Rewriter.inline_block(body, InsertPoint.before(loop), [index])
        Rewriter.erase_op(loop)
    header.set_texts(module, header.SHAPE, shape)
    if shape:
        header.set_rank(module, len(shape))


def serial_loop(module: ModuleOp) -> Operation | None:
    """Returns a parallel loop of a function that runs in a single thread, if there is one."""
    is_serial = header.SHAPE in module.attributes and header.rank_of(module) is None
    return next((op for op in module.walk() if PARALLEL in op.attributes and is_serial), None)
