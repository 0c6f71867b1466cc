"""`pipeline-tiles`: loads the operands of a loop's products several iterations ahead."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...core.types.value_types import Space
from ...dialects import module as header
from ...dialects import traits
from ...dialects.attributes import array_type
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.effects import effects_of, is_speculable
from ...dialects.ops.arrays import AllocOp, IndexOp, padded_bytes
from ...dialects.ops.control import ForOp
from ...dialects.tiles.layouts import InShared
from ...dialects.tiles.ops import DotOp, TileLoadOp, TransposeOp
from ...dialects.tiles.types import is_tile, tile_type
from ..analysis.flow import carried_values
from ..analysis.launch import LaunchFacts
from ..gradients.memory import parameters_in
from ..gradients.variables import trips
from ..loops.unroll import trip_count
from .alignment import Alignment
from .box_copies import box_copy_for
from .expand.arena import ALIGNMENT, MOST_KEPT, lifetime_ends
from .expand.conversion import scratch_bytes
from .fuse import has_layouts, tile_ops
from .hazards import Hazards, require_all_threads
from .obstacles import is_staged, obstacle_in_body, obstacle_of_exceptions, obstacle_of_load
from .products import instruction_of
from .rings import EngineRing, Ring, fill_by_threads

PIPELINED = "pipelined"
"""An attribute of a loop whose loads run ahead. No thread can end inside it."""
_MOST_STAGES, _ENOUGH_STAGES, _LIMIT = 4, 3, 16


@dataclass(frozen=True)
class PipelineTiles(ModulePass):
    """Gives the loads that a loop's products read from shared memory a ring of `stages` buffers.

    The loop has to run all its iterations and raise nothing, and a load's place has to follow from
    the loop's index. The copy engine fills the buffers if the target has one, and if the launch's
    arrays are aligned to 16 bytes. Otherwise the threads do, by asynchronous copies.

    By default there are up to four stages, but only three if two blocks then fit a multiprocessor.
    """

    name = "pipeline-tiles"

    stages: int | None = None

    def __post_init__(self) -> None:
        if self.stages is not None and not 1 <= self.stages <= _LIMIT:
            raise ValueError(f"`stages` is from 1 to {_LIMIT}, not {self.stages}")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (header.target_of(op).vector_bytes and has_layouts(tile_ops(op))):
            return
        with LaunchFacts(op) as launch:
            _Pipeliner(op, launch, self.stages).run()


def _is_inside(value: SSAValue, loop: ForOp) -> bool:
    return loop.is_ancestor(value.owner)


def _hoist_invariants(loop: ForOp) -> None:
    """Moves what is the same in each iteration in front of the loop, bounds checks too.

    A check stays if the loop writes before it, since those writes precede its exception.
    """
    has_written = False
    for op in list(loop.body.block.ops):
        has_written |= any(
            effects_of(x) & {traits.Writes, traits.Prints, traits.Calls} for x in op.walk()
        )
        is_check = isinstance(op, IndexOp) and not has_written
        if (is_speculable(op) or is_check) and not any(_is_inside(x, loop) for x in op.operands):
            if is_check:  # a loop of no iterations checks nothing
                ir = Builder.before(loop)
                runs = ir.compare("ne", trips(ir, loop.start, loop.stop, loop.step), 0)
                pairs = zip(op.operands, (0, 1), strict=True)
                op.operands = [ir.select(runs, x, ir.constant(other)) for x, other in pairs]
            op.detach()
            Rewriter.insert_op(op, InsertPoint.before(loop))


class _Pipeliner:
    def __init__(self, module: ModuleOp, launch: LaunchFacts, stages: int | None) -> None:
        self._module, self._launch, self._stages = module, launch, stages
        self._target, self._threads = header.target_of(module), header.tiling_of(module).threads

    def run(self) -> None:
        graph = CallGraph(self._module)
        around = {op.parent_op(): None for op in graph.ops[graph.entry] if is_staged(op)}
        loops = [op for op in around if isinstance(op, ForOp) and self._has_a_plain_body(op)]
        for loop in loops:
            _hoist_invariants(loop)
        graph = CallGraph(self._module)
        hazards = Hazards(graph, self._launch)
        plans = [(x, *self._plan(x, graph, hazards), hazards.may_lack_threads(x)) for x in loops]
        for loop, loads, stages, may_lack_threads in plans:
            if loads and stages > 1:
                if may_lack_threads:
                    require_all_threads(Builder.before(loop), self._threads)
                self._pipeline(loop, loads, stages, parameters_in(graph))

    def _has_a_plain_body(self, loop: ForOp) -> bool:
        """Returns whether a loop runs to its end, and is the innermost one with such loads."""
        is_due = PIPELINED not in loop.attributes and trip_count(loop) not in (0, 1)
        return is_due and not obstacle_in_body(loop)

    def _plan(
        self, loop: ForOp, graph: CallGraph, hazards: Hazards
    ) -> tuple[list[TileLoadOp], int]:
        """Returns the loads that can run ahead, and the number of buffers for each."""
        if obstacle_of_exceptions(loop, hazards):
            return [], 0
        loads = [
            op
            for op in loop.body.block.ops
            if isinstance(op, TileLoadOp) and not obstacle_of_load(op, loop, hazards)
        ]
        each = sum(load.accessed.nbytes for load in loads) or 1
        others, whole = _other_bytes(loop, loads, graph), self._target.max_block_bytes
        two_blocks = (whole // 2 - others) // each
        stages = two_blocks if two_blocks >= _ENOUGH_STAGES else (whole - others) // each
        return loads, self._stages or min(stages, _MOST_STAGES)

    def _pipeline(
        self, loop: ForOp, loads: list[TileLoadOp], stages: int, names: dict[SSAValue, str]
    ) -> None:
        target, threads = self._target, self._threads
        dots = [op for op in ops_in(loop.body.block) if isinstance(op, DotOp)]
        instructions = [instruction_of(op, target, threads) for op in dots]
        alignment = Alignment(self._launch, target)
        wanted = loads if target.has_tensor_maps and all(instructions) else []
        copies = [x for load in wanted if (x := box_copy_for(load, self._launch, alignment, names))]
        is_in_groups = len(dots) == 1 and all(each and each.warps > 1 for each in instructions)
        running = (
            dots[0] if is_in_groups and stages > 2 and _can_run_on(dots[0], loop, loads) else None
        )
        loop.attributes[PIPELINED] = loop.settled = UnitAttr()
        ring = Ring(loop, loads, stages)
        if len(copies) < len(loads):
            return fill_by_threads(ring, target)
        tiling = header.tiling_of(self._module)
        maps = tuple(dict.fromkeys([*tiling.tensor_maps, *(copy.map for copy in copies)]))
        header.set_tiling(self._module, tiling._replace(tensor_maps=maps))
        numbered = [(copy, maps.index(copy.map)) for copy in copies]
        return EngineRing(ring, numbered, threads // target.warp_size).fill(running)


def _can_run_on(dot: DotOp, loop: ForOp, loads: list[TileLoadOp]) -> bool:
    """Returns whether nothing in the loop needs a product to have ended."""
    carried, uses = list(carried_values(loop)), list(dot.result.uses)
    if not (dot.parent_op() is loop and dot.sums in carried and dot.sums.has_one_use()):
        return False
    if [(use.operation, use.index) for use in uses] != [
        (loop.body.block.last_op, carried.index(dot.sums))
    ]:
        return False
    for factor in (dot.a, dot.b):
        tile = factor
        while isinstance(tile.owner, TransposeOp):
            tile = tile.owner.tile
        is_steady = tile.owner in loads or not _is_inside(tile, loop)
        if not (is_steady and isinstance(tile_type(tile).layout, InShared)):
            return False
    return True


def _other_bytes(loop: ForOp, loads: list[TileLoadOp], graph: CallGraph) -> int:
    """Returns a bound on the shared memory that is in use during a loop, apart from its loads'."""
    ops = graph.ops[graph.entry]
    inside, start = set(ops_in(loop.body.block)), ops.index(loop)
    ends, total, passing = lifetime_ends(ops), ALIGNMENT, 0
    for at, op in enumerate(ops):
        if isinstance(op, AllocOp) and array_type(op.result).space is Space.SHARED:
            total += padded_bytes(array_type(op.result))
        elif op in ends and op not in loads and (op in inside or at < start < ends[op]):
            total += tile_type(op.results[0]).nbytes if is_tile(op.results[0]) else 0
        elif at < start + len(inside) + 1:
            passing = max(
                passing, scratch_bytes(op) if op in inside else min(scratch_bytes(op), MOST_KEPT)
            )
    return total + (passing and passing + MOST_KEPT + ALIGNMENT)
