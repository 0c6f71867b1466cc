"""Decides which loads of tiles can start ahead of their iteration, and says why others cannot.

`pipeline-tiles` acts on these answers, and the remark R0113 shows them.
"""

from typing import NamedTuple

from xdsl.ir import Operation
from xdsl.traits import RecursiveMemoryEffect

from ...core.types.value_types import Space
from ...dialects import traits
from ...dialects.attributes import array_type
from ...dialects.call_graph import ops_in
from ...dialects.effects import effects_of
from ...dialects.ops.control import ExitOp, ForOp
from ...dialects.ops.functions import ReturnOp
from ...dialects.tiles.layouts import InShared
from ...dialects.tiles.ops import TileLoadOp
from ..loops.unroll import runs_every_iteration
from .fuse import is_zero
from .hazards import Hazards
from .rings import computed_by

_HARMLESS = {
    *(traits.Reads, traits.Writes, traits.Allocates, traits.Atomic, traits.Calls, traits.Prints),
    *(traits.OrdersMemory, traits.Synchronizes, traits.Cooperates, traits.MayRaise),
    *(traits.LeavesRegion, traits.Loops, RecursiveMemoryEffect),
}
"""These leave out inline assembly, and the user's own asynchronous copies."""


class Obstacle(NamedTuple):
    reason: str
    help: str


def is_staged(op: Operation) -> bool:
    """Returns whether an op loads a tile straight into shared memory."""
    return isinstance(op, TileLoadOp) and isinstance(op.accessed.layout, InShared)


def obstacle_in_body(loop: ForOp) -> Obstacle | None:
    """Returns what rules out a loop by the ops of its body alone."""
    ops = ops_in(loop.body.block)
    exits = (op.target() if isinstance(op, ExitOp) else loop for op in ops)
    leaves = not all(target and loop.is_ancestor(target) for target in exits)
    if leaves or not runs_every_iteration(loop, ops) or any(isinstance(x, ReturnOp) for x in ops):
        return Obstacle("the loop may end early", "keep `break` and `continue` out of the loop")
    if not all(effects_of(op) <= _HARMLESS for op in ops):
        reason = "the loop has inline assembly, or asynchronous copies of its own"
        return Obstacle(reason, "move those out of the loop")
    if any(is_staged(op) and op.parent_op() is not loop for op in ops):
        reason = "an inner loop or a branch has such loads too"
        return Obstacle(reason, "put all loads directly in the innermost loop")
    return None


def obstacle_of_exceptions(loop: ForOp, hazards: Hazards) -> Obstacle | None:
    """Returns an obstacle if a thread can raise inside a loop, with copies still in flight."""
    if any(map(hazards.may_fail, ops_in(loop.body.block))):
        reason = "the loop may raise an exception"
        return Obstacle(reason, "move checks and indexing out of the loop")
    return None


def obstacle_of_load(op: TileLoadOp, loop: ForOp, hazards: Hazards) -> Obstacle | None:
    """Returns what keeps one load, directly in a loop, in its own iteration."""
    if not is_staged(op):
        if not is_zero(op.fill):
            return Obstacle("asynchronous copies can fill only with zeros", "leave `fill` at 0")
        return Obstacle(
            "the threads convert, transpose or reuse the tile in their registers",
            "multiply it as it is, by a tile of its own type; keep 8-bit operands adjacent along "
            "the depth",
        )
    if array_type(op.array).space is not Space.GLOBAL:
        return Obstacle("the array is not in global memory", "load from an argument of the kernel")
    if computed_by(loop, op.operands[:-1]) is None:
        reason = "its place depends on memory, or on a variable that the loop changes"
        return Obstacle(reason, "compute the start from the loop's index")
    if hazards.follows_a_rival(op):
        reason = "the kernel may write the same memory before the load"
        return Obstacle(reason, "write the results to an array that does not overlap this one")
    return None
