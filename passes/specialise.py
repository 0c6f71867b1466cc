"""`specialise`: uses the constants and the layout of the launch that a kernel is compiled for."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, i1
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ..core.abi.assumptions import Symbols
from ..core.targets.geometry import Coordinate
from ..core.types.value_types import ArrayType
from ..dialects import module as header
from ..dialects.builder import Builder, constant_value
from ..dialects.call_graph import CallGraph, ops_in
from ..dialects.ops.arrays import DisjointOp
from ..dialects.ops.control import ForOp, LoopOp
from ..dialects.ops.numbers import FloorDivOp
from ..dialects.ops.threads import CoordinateOp, GridBarrierOp, GridStateOp
from .analysis.aliasing import ArrayOrigins
from .analysis.launch import LaunchFacts
from .loops.unroll import LONGEST_LOOP, MOST_UNROLLED_OPS
from .scalars.simplify import simplify

_ARITHMETIC = (
    *(arith.AddiOp, arith.SubiOp, arith.MuliOp, arith.ShRSIOp, FloorDivOp),
    *(arith.ExtSIOp, arith.MinSIOp, arith.MaxSIOp),
)
_SHORT_AXIS, _SHORT_STRIDE = 16, 4096
_MOST_STEPS = 32
"""The most ops that are examined behind the bounds of one loop."""


@dataclass(frozen=True)
class Specialise(ModulePass):
    """Fixes the block's size, short loops and short axes, and assumes that arrays are disjoint.

    A launch describes itself in the module only if its pipeline has this pass. Later passes make
    assumptions of their own from that description.
    """

    name = "specialise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if header.LAUNCH not in op.attributes:
            return
        graph = CallGraph(op)
        ops = graph.all_ops()
        # `k.max_blocks` says how many blocks fit at once, which has to be true for every launch.
        if any(isinstance(each, GridBarrierOp | GridStateOp) for each in ops):
            del op.attributes[header.LAUNCH]
            return
        with LaunchFacts(op) as launch:
            origins = ArrayOrigins(op, launch)
            origins.assume_disjoint()
            apart = [
                x for x in ops if isinstance(x, DisjointOp) and origins.are_disjoint(*x.operands)
            ]
            names = [launch.name_of(each.results[0]) for each in ops if _is_block_size(each)]
            for loop in (each for each in ops if isinstance(each, ForOp)):
                names += _lengths_to_fix(loop, launch)
            layout = header.layout_of(op)
            of_parameter = Symbols(layout).of_parameter
            for parameter, type in layout.parameters:
                if isinstance(type, ArrayType) and launch.can_name(name := of_parameter[parameter]):
                    names += _short_axes(name, type, launch)
            fixed = {name: launch.assume_constant(name) for name in names if name}
        constants = {name: value for name, value in fixed.items() if value is not None}
        for each in apart:
            each.result.replace_all_uses_with(Builder.before(each).constant(1, i1))
        if constants or apart:
            _substitute(graph, launch, constants)
            simplify(op)


def _is_block_size(op: Operation) -> bool:
    return isinstance(op, CoordinateOp) and op.coordinate is Coordinate.BLOCK_DIM


def _short_axes(name: str, type: ArrayType, launch: LaunchFacts) -> list[str]:
    """Returns the extents and strides that describe the small vectors or matrices in an array.

    In an array of shape `(n, 3)` those are the 3 and the stride of the first axis.
    """
    found: list[str] = []
    for axis in reversed(range(1, type.ndim)) if type.unit_axis == type.ndim - 1 else ():
        extent, stride = f"{name}.shape[{axis}]", f"{name}.strides[{axis - 1}]"
        is_short = launch.lies_within(extent, 1, _SHORT_AXIS)
        if not (is_short and launch.lies_within(stride, 0, _SHORT_STRIDE)):
            break
        found += extent, stride
    return found


def _inputs(value: SSAValue) -> set[SSAValue]:
    """Returns the values, other than constants, from which simple arithmetic computes `value`."""
    pending, found = [value], set[SSAValue]()
    for _ in range(_MOST_STEPS):
        if not pending:
            break
        if isinstance(op := (each := pending.pop()).owner, _ARITHMETIC):
            pending += op.operands
        else:
            found.add(each)
    return {x for x in (*found, *pending) if constant_value(x) is None}


def _lengths_to_fix(loop: ForOp, launch: LaunchFacts) -> list[str]:
    """Returns the launch's values that, as constants, would make `loop` one to unroll."""
    start, stop, step = (_inputs(bound) for bound in (loop.start, loop.stop, loop.step))
    names = {value: launch.name_of(value) for value in start | stop | step}
    # Any other input has to be in both bounds, as in `range(i - r, i + r + 1)`.
    if not all(name or (x in start and x in stop) for x, name in names.items()):
        return []
    wanted = sorted({name for name in names.values() if name})
    if not wanted or not all(launch.lies_within(x, -LONGEST_LOOP, LONGEST_LOOP) for x in wanted):
        return []
    body = ops_in(loop.body.block)
    if any(isinstance(op, LoopOp) for op in body):
        return []
    longest = MOST_UNROLLED_OPS // len(body)
    return wanted if all(launch.lies_within(x, -longest, longest) for x in wanted) else []


def _substitute(graph: CallGraph, launch: LaunchFacts, constants: dict[str, int]) -> None:
    top = graph.entry.body.block
    values: list[SSAValue] = [*top.args, *(x for op in graph.all_ops() for x in op.results)]
    for value in values:
        if (name := launch.name_of(value)) in constants:
            place = value.owner if isinstance(value.owner, Operation) else top.first_op
            assert place is not None and name is not None
            value.replace_all_uses_with(Builder.before(place).constant(constants[name], value.type))
