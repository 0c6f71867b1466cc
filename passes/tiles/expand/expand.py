"""`expand-tiles`: replaces each op on tiles with the code of one thread."""

from dataclasses import dataclass
from typing import Any, NoReturn

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ....core.errors import CompileError
from ....core.types.value_types import Space
from ....dialects import module as header
from ....dialects.attributes import array_type
from ....dialects.builder import Builder
from ....dialects.call_graph import CallGraph
from ....dialects.ops.arrays import AllocOp, padded_bytes
from ....dialects.ops.control import ancestors
from ....dialects.ops.threads import BarrierOp
from ....dialects.ops.vectors import CommitCopiesOp, WaitCopiesOp
from ....dialects.reporting import diagnose
from ....dialects.tiles import ops as tile
from ....dialects.tiles.layouts import InRegisters, InShared
from ....dialects.tiles.tensor_cores import AsyncFenceOp, WaitProductsOp
from ....dialects.tiles.types import is_tile, tile_type
from ...analysis.launch import LaunchFacts
from ...scalars.simplify import simplify
from ..alignment import Alignment
from ..assign import assign_layouts
from ..hazards import Hazards, require_all_threads
from ..pipeline import PIPELINED
from ..products import instruction_of
from . import accesses, conversion, elementwise, joins, reductions
from .agreement import layout_fault
from .arena import ALIGNMENT, Arena
from .products import Product
from .threads import Registers, ThreadCode, has_async_readers

_SMALLER = "use smaller tiles or a narrower dtype"
_OR_STAGES = ", or give `pipeline-tiles` fewer `stages`"
_IN_SHARED = "a product's operands lie in shared memory, and so does a tile whose layout changes"


@dataclass(frozen=True)
class ExpandTiles(ModulePass):
    """Replaces the `tile` dialect with loops over local arrays, shuffles, barriers and products.

    The result does not depend on the layouts, apart from the order in which floats are added. A
    product runs on tensor cores if its layouts are theirs, and is a plain loop otherwise. Barriers
    make each access of a tile follow and precede all other accesses of the block to its array.
    """

    name = "expand-tiles"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        expand_tiles(CallGraph(op))


def expand_tiles(graph: CallGraph) -> bool:
    """Runs the pass, after `assign-layouts` if need be, and returns whether there were tiles."""
    if not any(isinstance(op, tile.TileOp) for op in graph.all_ops()):
        return False
    assign_layouts(module := graph.module)
    with LaunchFacts(module) as launch:
        _Expansion(CallGraph(module), launch).run()
    simplify(module)
    return True


class _Expansion:
    def __init__(self, graph: CallGraph, launch: LaunchFacts) -> None:
        self._graph, self._ops = graph, graph.ops[graph.entry]
        self._target, self._tiling = header.target_of(graph.module), header.tiling_of(graph.module)
        for function, ops in graph.ops.items():
            for op in (op for op in ops if any(map(is_tile, (*op.operands, *op.results)))):
                if not function.entry:
                    self._refuse(
                        op,
                        "E0503",
                        "a tile is used in a helper that was not inlined",
                        "keep the `inline` pass in the pipeline",
                    )
                if fault := layout_fault(op, self._target, self._tiling.threads):
                    self._refuse(op, "E0507", fault, "let `assign-layouts` choose the layouts")
        self._hazards = Hazards(graph, launch)
        self._guarded = {op for op in self._ops if self._needs_all_threads(op)}
        self._alignment, top = Alignment(launch, self._target), Builder.before(self._ops[0])
        top.location = graph.entry.location
        self._code = ThreadCode(top, self._target, self._tiling.threads)
        self._arena = Arena(top, self._ops, has_async_users=self._target.has_tensor_maps)
        self._held: dict[SSAValue, Any] = {}
        """For each tile, its `Registers` or its array in shared memory."""

    def _refuse(self, op: Operation, code: str, message: str, help: str, *notes: str) -> NoReturn:
        raise CompileError([diagnose(self._graph, op, code, message, help, notes)])

    def _needs_all_threads(self, op: Operation) -> bool:
        is_fast = isinstance(op, tile.DotOp) and instruction_of(
            op, self._target, self._tiling.threads
        )
        if not (is_fast or isinstance(op, tile.ItemOp)):
            return False
        is_covered = any(PIPELINED in each.attributes for each in ancestors(op))
        return not is_covered and self._hazards.may_lack_threads(op)

    def run(self) -> None:
        code, users = self._code, list[Operation]()
        for op in self._ops:
            if isinstance(op, tile.TileOp) or any(map(is_tile, (*op.operands, *op.results))):
                code.ir = Builder.before(op)
                users.append(op)
                if isinstance(op, tile.TileOp):
                    self._with_barriers(op)
                else:
                    self._held |= joins.joined_tiles(code, op)
                    joins.pass_on(code, op, self._held)
                self._require_room(op)
        for op in reversed(users):
            if isinstance(op, tile.TileOp):
                op.detach()
                op.drop_all_references()
            else:
                op.operands = [value for value in op.operands if not is_tile(value)]
        joins.remove_joined_tiles([op for op in users if isinstance(op, joins.STRUCTURED)])
        size = self._arena.size + -self._arena.size % 16
        header.set_tiling(self._graph.module, self._tiling._replace(shared_bytes=size))
        header.set_warp_size(self._graph.module, self._target.warp_size)

    def _require_room(self, op: Operation) -> None:
        target, size = self._target, self._arena.size
        if self._arena.grown_by is op:
            arrays = (array_type(x.result) for x in self._ops if isinstance(x, AllocOp))
            own = sum(padded_bytes(type) for type in arrays if type.space is Space.SHARED)
            if (total := size + own + -own % ALIGNMENT) > target.max_block_bytes:
                message = f"here the block needs {total:,} bytes of shared memory"
                limit = f"{target.name} has {target.max_block_bytes:,}"
                self._refuse(
                    op,
                    "E0405",
                    f"{message}, and {limit}",
                    _SMALLER + _OR_STAGES * isinstance(op, tile.ScratchOp),
                    _IN_SHARED,
                )
        if self._code.local_bytes > target.max_local_bytes:
            amount = f"more than {target.max_local_bytes:,} bytes of tiles"
            message = f"each of {self._tiling.threads} threads would hold {amount}"
            self._refuse(op, "E0405", message, f"{_SMALLER}, or launch larger blocks")

    def _with_barriers(self, op: Operation) -> None:
        ir = self._code.ir
        if op in self._guarded:
            require_all_threads(ir, self._tiling.threads)
        may_access = isinstance(op, tile.TileAccessOp | tile.MapOp)
        if may_access and self._hazards.follows_a_rival(op):
            ir.add(BarrierOp())
        precedes_a_thread = may_access and self._hazards.precedes_a_thread(op)
        held = self._expand(op)
        if precedes_a_thread:
            ir.add(BarrierOp())
        for result in op.results:
            if is_tile(result):
                self._held[result] = held
            else:
                result.replace_all_uses_with(held)

    def _expand(self, op: Operation) -> Any:
        """Inserts the code for an op, and returns what stands for its result."""
        code, arena = self._code, self._arena
        given = [self._held[value] for value in op.operands if is_tile(value)]
        match op:
            case tile.TileAccessOp():
                return self._access(op, *given)
            case tile.MapOp():
                return elementwise.map_elements(code, op, given)
            case tile.ArangeOp():
                return elementwise.arange(code, op)
            case tile.RelabelOp() if isinstance(own := given[0], Registers):
                return own._replace(bits=tuple(map(op.renaming().__getitem__, own.bits)))
            case tile.TileReduceOp():
                return reductions.reduce(code, op, given[0], arena)
            case tile.ItemOp():
                return given[0].get(code.ir, [])[0]
            case tile.DotOp():
                return self._dot(op, Product(code, op, *given))
            case tile.ConvertOp() if isinstance(tile_type(op.result).layout, InShared):
                memory = arena.allocate(code.ir, op, tile_type(op.result).nbytes)
                conversion.to_shared(code, op, given[0], memory)
                return self._published(memory)
            case tile.ConvertOp():
                return conversion.to_registers(code, op, given[0], arena)
            case tile.ScratchOp():
                return arena.allocate(code.ir, op, array_type(op.result).nbytes)
            case tile.StoredOp():
                return op.memory
            case tile.CompleteOp():
                code.ir.add(WaitProductsOp(0, [given[0].array]))
                return given[0]
            case _:  # the transpose of a tile in shared memory
                return given[0]

    def _access(self, op: tile.TileAccessOp, *given: Registers) -> Registers | SSAValue | None:
        code, most = self._code, self._alignment.vector_length(op)
        if isinstance(op, tile.TileWriteOp):
            return accesses.write(code, op, given[0], most)
        if isinstance(op, tile.FetchOp):
            accesses.fetch(code, op, op.memory, most)
            return None
        assert isinstance(op, tile.TileLoadOp)
        if isinstance(op.accessed.layout, InRegisters):
            return accesses.load(code, op, most)
        memory = self._arena.allocate(code.ir, op, op.accessed.nbytes)
        if accesses.fetch(code, op, memory, most):
            code.ir.add(CommitCopiesOp())
            code.ir.add(WaitCopiesOp(0))
        return self._published(memory)

    def _published(self, memory: SSAValue) -> SSAValue:
        """Makes what each thread has written to shared memory visible to the whole block."""
        if has_async_readers(self._target):
            self._code.ir.add(AsyncFenceOp())
        self._code.ir.add(BarrierOp())
        return memory

    def _dot(self, op: tile.DotOp, product: Product) -> Registers:
        if (instruction := instruction_of(op, self._target, self._tiling.threads)) is None:
            return product.plainly()
        return product.by_groups(instruction) if instruction.warps > 1 else product.by_warps()
