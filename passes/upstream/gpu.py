"""Converts the ops of `gpu` that a kernel's threads run."""

import re
from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, i64
from xdsl.ir import Block, Operation, SSAValue

from ...core.abi.templates import hole, literal
from ...core.targets.geometry import Axis, Coordinate
from ...core.types.value_types import sized
from ...dialects.ops.collectives import CollectiveReduceOp, CollectiveShuffleOp, ThreadGroup
from ...dialects.ops.control import YieldOp
from ...dialects.ops.messages import PrintOp
from ...dialects.ops.numbers import FloorDivOp
from ...dialects.ops.threads import BarrierOp, CoordinateOp
from ...dialects.ops.warps import LaneOp
from ...dialects.upstream.parser import name_of
from ..gradients.exchanges import flat_position
from .converter import Converter, part, rule, word
from .numbers import REDUCTIONS, combined

WARP_SIZE = 32
"""The lanes of a subgroup. A module that depends on them says so, and suits no wider target."""
_PLACEHOLDER = re.compile(r"%([-+ #0]*)(\d*)(\.\d+)?(?:hh?|ll?|z)?([diuxXoeEfFgG%])|%")


@rule("gpu", "thread_id block_id block_dim grid_dim global_id")
def _coordinate(c: Converter, op: Operation) -> SSAValue:
    c.uses_threads = True
    coordinate = Coordinate(re.sub("_id$", "_idx", name_of(op).removeprefix("gpu.")))
    return c.ir.value(CoordinateOp(coordinate, Axis(word(part(op, "dimension")))))


@rule("gpu", "lane_id subgroup_size subgroup_id num_subgroups")
def _subgroup(c: Converter, op: Operation) -> SSAValue:
    ir, name, c.uses_threads, c.uses_warps = c.ir, name_of(op), True, True
    if name in ("gpu.lane_id", "gpu.subgroup_size"):
        return ir.value(LaneOp()) if name == "gpu.lane_id" else ir.constant(WARP_SIZE)
    position, count = flat_position(ir, Coordinate.THREAD_IDX, Coordinate.BLOCK_DIM)
    if name == "gpu.num_subgroups":
        position = ir.apply(arith.AddiOp, count, ir.constant(WARP_SIZE - 1))
    return ir.value(FloorDivOp(position, ir.constant(WARP_SIZE)))


@rule("gpu", "barrier")
def _barrier(c: Converter, op: Operation) -> None:
    c.uses_threads = True
    c.ir.add(BarrierOp())


@rule("gpu", "shuffle")
def _shuffle(c: Converter, op: Operation) -> Sequence[SSAValue]:
    """The first `width` lanes take part. A lane whose source is not among them keeps its value."""
    ir, (value, *rest), c.uses_threads, c.uses_warps = c.ir, c.all(op.operands), True, True
    source, width = (ir.resize(x, i64, signed=True) for x in rest)
    lane, mode = ir.value(LaneOp()), word(part(op, "mode"))
    if mode != "idx":
        cls = {"xor": arith.XOrIOp, "up": arith.SubiOp, "down": arith.AddiOp}[mode]
        source = ir.apply(cls, lane, source)
    width = ir.apply(arith.MinUIOp, width, ir.constant(WARP_SIZE))
    mask = ir.invert(ir.apply(arith.ShLIOp, ir.constant(-1), width))
    source = ir.select(is_valid := ir.compare("ult", source, width), source, lane)
    return ir.value(CollectiveShuffleOp([value], source, mask)), is_valid


@rule("gpu", "all_reduce subgroup_reduce")
def _reduce(c: Converter, op: Operation) -> SSAValue:
    if part(op, "cluster_size"):
        c.refuse("a reduction in clusters cannot be converted", "use `gpu.shuffle`")
    ir, value, c.uses_threads = c.ir, c[op.operands[0]], True
    with ir.inside(Block(arg_types=[value.type] * 2)) as body:
        if kind := part(op, "op"):
            suffix = "i" if isinstance(value.type, IntegerType) else "f"
            name = REDUCTIONS.get(word(kind), word(kind) + suffix)
            ir.add(YieldOp([combined(ir, name, *body.args)]))
        else:
            ir.add(YieldOp(c.inline(op.regions[0], body.args)))
    group = ThreadGroup.BLOCK if name_of(op) == "gpu.all_reduce" else ThreadGroup.WARP
    c.uses_warps |= group is ThreadGroup.WARP
    return ir.value(CollectiveReduceOp(group, [value], body))


@rule("gpu", "printf")
def _print(c: Converter, op: Operation) -> None:
    text, values, template, end = part(op, "format").data, c.all(op.operands), "", 0
    rest = iter(values)
    for match in _PLACEHOLDER.finditer(text):
        template, end = template + literal(text[end : match.start()]), match.end()
        flags, width, precision, kind = match.groups("")
        if kind == "%":
            template += "%"
            continue
        if not kind or (value := next(rest, None)) is None:
            c.refuse("this format does not fit its values", "give one number for each `%d` or `%f`")
        type, is_integer = c.scalar_type(value.type), kind in "diuxXo"
        if is_integer != isinstance(value.type, IntegerType):
            c.refuse(f"`{match[0]}` cannot print a `{value.type}`", "use `%d` or `%f`")
        type = sized("u", type.size) if kind in "uxXo" else type
        spec = "<" * ("-" in flags) + "".join(x for x in "+ #0" if x in flags) + width + precision
        template += hole(type, spec=spec + ("d" if kind in "iu" else kind))
    c.ir.add(PrintOp(template + literal(text[end:]), values))
