"""Reports the code that has no derivative, or whose derivative could come out wrong."""

from collections.abc import Collection, Iterator, Sequence

from xdsl.dialects import arith
from xdsl.ir import Block, Operation

from ...core.targets.memory_model import Update
from ...core.types.value_types import ScalarType, Space
from ...dialects.attributes import array_type, is_inexact
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.ops.arrays import AccessOp, DynamicSharedOp, LoadOp, StoreOp
from ...dialects.ops.atomics import (
    AtomicCmpxchgOp,
    AtomicLoadOp,
    AtomicOp,
    AtomicRmwOp,
    AtomicStoreOp,
    AtomicUpdateOp,
)
from ...dialects.ops.collectives import CollectiveOp
from ...dialects.ops.control import BlockOp, IfOp, TakesYield
from ...dialects.ops.derivatives import CustomVjpOp
from ...dialects.ops.foreign import AsmOp, ExternCallOp
from ...dialects.ops.functions import CallOp
from ...dialects.ops.warps import ActiveOp, MmaOp
from ...dialects.tiles.ops import (
    DotOp,
    ItemOp,
    MapOp,
    RelabelOp,
    TileAccessOp,
    TileLoadOp,
    TileOp,
    TileReduceOp,
    TileWriteOp,
)
from ..analysis.lifetimes import surviving_arrays
from ..analysis.waiting import waiting_loops
from .faults import Fault, refuse
from .flows import Activity, holds_inexact
from .liveness import Liveness
from .memory import Memory, Root, read_arrays, written_arrays
from .reverse.numbers import has_derivative
from .reverse.shadows import is_extreme
from .variables import Loop

OWN_RULE = "give it a derivative with `fp.custom_vjp`, or use `fp.stop_gradient` on what it takes"
_OWN_KERNEL = "move this to a kernel that writes no floats, or avoid it by `fp.custom_vjp`"
_STORE_INDICES = "let one kernel write only integers, such as places, and the next move the floats"
_LOAD_A_TILE = "read a number or load a tile before the call, or gather in another kernel"
_FROM_BITS = "a number that is computed from the bits of a float"
_TILE_OPS = (TileLoadOp, TileWriteOp, RelabelOp, TileReduceOp, ItemOp, DotOp)
_NAMES: dict[type[Operation], str] = {
    AsmOp: "inline assembly",
    ExternCallOp: "an external function",
    AtomicCmpxchgOp: "`compare_exchange`",
    AtomicUpdateOp: "an atomic update by a function",
    AtomicStoreOp: "an atomic store, of which any may be the last,",
    MmaOp: "`fp.warp.mma`",
    arith.BitcastOp: "a cast between a float and its bits",
}


def refuse_recursion(graph: CallGraph, calls: Sequence[CallOp]) -> None:
    cycles, reached = graph.cycles(), list(dict.fromkeys(map(graph.callee, calls)))
    for function in reached if cycles else ():
        for call in graph.calls[function]:
            if function in cycles and graph.callee(call) in cycles:
                refuse([(call, "a recursive function has no derivative", "write it as a loop")])
            reached += [graph.callee(call)] * (graph.callee(call) not in reached)


def refuse_control_flow(graph: CallGraph, block: Block) -> None:
    ops = ops_in(block)
    waits = set(waiting_loops(graph))
    faults = [
        (op, "a loop that waits on an atomic has no derivative", _OWN_KERNEL)
        for op in ops
        if op in waits
    ]
    message = "a derivative cannot follow an array that a later iteration of its loop still uses"
    help = "make two arrays before the loop, and swap them"
    faults += [(op, message, help) for op in surviving_arrays(ops)]
    for op in ops:
        if op.regions and not isinstance(op, IfOp | Loop | BlockOp | TakesYield):
            faults.append((op, f"`{op.name}` has no derivative", "lower it first"))
    refuse(faults)


def refuse_active_ops(activity: Activity, changing: Collection[Root]) -> None:
    refuse(fault for op in activity.memory.ops for fault in _faults(op, activity, changing))


def _faults(op: Operation, activity: Activity, changing: Collection[Root]) -> Iterator[Fault]:
    if isinstance(op, CustomVjpOp):
        yield from _rule_faults(op, activity, changing)
    elif isinstance(op, TileOp):
        yield from _tile_faults(op, activity, changing)
    elif not (activity.gives(op) or activity.writes(op)) or isinstance(op, IfOp | Loop):
        return
    elif isinstance(op, AccessOp):
        yield from _access_faults(op, activity)
    elif not (has_derivative(op) or isinstance(op, CollectiveOp)):
        name = _NAMES.get(type(op), f"`{op.name}`")
        if op.dialect_name() in ("arith", "math") and not any(map(is_inexact, op.operand_types)):
            name = _FROM_BITS
        yield op, f"{name} has no derivative", OWN_RULE


def _tile_faults(op: TileOp, activity: Activity, changing: Collection[Root]) -> Iterator[Fault]:
    memory = activity.memory
    if isinstance(op, MapOp):
        for inner in ops_in(op.body.block):
            regions = memory.regions(read_arrays(inner))
            if any(region in changing for region in regions):
                message = "this function of a tile's elements reads an array that the kernel writes"
                yield inner, f"{message}, and so cannot run again for a gradient", _LOAD_A_TILE
            elif regions and activity.gives(inner):
                message = (
                    "a function of a tile's elements cannot gather values that need a gradient"
                )
                yield inner, message, _LOAD_A_TILE
    elif activity.gives(op) or activity.writes(op):
        if isinstance(op, TileAccessOp):
            yield from _array_faults(op, op.accessed.element, activity)
        if isinstance(op, TileLoadOp) and op.fill in activity:
            yield op, "`fill` has no derivative", "choose that value with `np.where`"
        elif activity.gives(op) and not holds_inexact(op.results[0]):
            yield op, f"{_FROM_BITS} has no derivative", OWN_RULE
        elif not isinstance(op, _TILE_OPS):
            yield op, f"`{op.name}` has no derivative", "differentiate before `assign-layouts`"


def _array_faults(op: Operation, element: ScalarType, activity: Activity) -> Iterator[Fault]:
    """Yields the faults of an access that come from the memory which it touches."""
    memory = activity.memory
    for origin in memory.origins(op.operands[0]):
        own = array_type(origin).element
        if isinstance(origin.owner, DynamicSharedOp):
            message = "a derivative cannot follow values through dynamic shared memory"
            yield op, message, "use `fp.shared`"
        elif isinstance(own, ScalarType) and activity.holds(memory.root(origin)):
            parts = {x.part if x.kind == "c" else x for x in (own, element)}
            if own.kind not in "fc" and element.kind not in "fc":
                continue
            if len(parts) > 1:
                yield (
                    op,
                    f"a derivative cannot follow `{own}` that is viewed as `{element}`",
                    OWN_RULE,
                )


def _access_faults(op: AccessOp, activity: Activity) -> Iterator[Fault]:
    memory, element = activity.memory, op.element
    yield from _array_faults(op, element, activity)
    if isinstance(op, LoadOp | StoreOp) or (element.kind not in "fc" and not activity.gives(op)):
        return
    regions = memory.regions([op.array])
    if activity.gives(op) and any(region in memory.writers for region in regions):
        message = "the old value of an atomic has no derivative, since it depends on timing"
        yield op, message, "read the array after a barrier or in a later kernel; or " + OWN_RULE
    elif isinstance(op, AtomicRmwOp) and is_extreme(op):
        if not all(_has_one_winner(op, region, memory) for region in regions):
            message = (
                "the winner of this atomic is not known, since the array is used in other ways"
            )
            yield op, message, "give the result an array of its own, or use `fp.block.reduce`"
    elif isinstance(op, AtomicLoadOp) or getattr(op, "kind", None) in (Update.ADD, Update.SUB):
        return
    elif op.operands[-1] in activity or not isinstance(op, AtomicStoreOp | AtomicRmwOp):
        name = _NAMES.get(type(op), "an atomic exchange, of which any may be the last,")
        yield op, f"{name} has no derivative", OWN_RULE


def _has_one_winner(op: AtomicRmwOp, region: Root, memory: Memory) -> bool:
    """Returns whether the element still holds the extreme at the end, and nothing reads it earlier.

    In global memory nothing else may touch it, since only a rehearsal can find the extreme.
    """
    others = [x for x in memory.writers[region] if getattr(x, "kind", None) is not op.kind]
    readers = memory.plain_readers(region)
    if array_type(op.array).space in (Space.GLOBAL, Space.GENERIC):
        return not (others or readers)
    at, latest = memory.position, memory.latest
    return all(latest[x] < at[op] for x in others) and all(latest[op] < at[x] for x in readers)


def _rule_faults(
    op: CustomVjpOp, activity: Activity, changing: Collection[Root]
) -> Iterator[Fault]:
    memory = activity.memory
    if any(
        x in activity.varied and y in activity.useful
        for x, y in zip(op.computed, op.results, strict=True)
    ):
        message = "this function depends on a value that needs a gradient, and is not its argument"
        yield (
            op,
            message,
            "pass that value as an argument, so that the rule of `fp.custom_vjp` covers it",
        )
    inside = set(ops_in(op.body.block)) if activity.gives(op) else set[Operation]()
    for each in inside:
        shared = [x for x in memory.regions(read_arrays(each)) if x in changing]
        for region in (*shared, *memory.regions(written_arrays(each))):
            if isinstance(region, str) or not inside.issuperset(memory.writers[region]):
                message = "the rule of `fp.custom_vjp` uses an array that the kernel writes"
                yield each, message, "pass it the elements that it needs as arguments"


def refuse_chance(memory: Memory, live: Liveness) -> None:
    """Refuses a derived kernel that needs a result which its own run might not get again."""
    faults: list[Fault] = []
    for op in memory.ops:
        if any(result in live for result in op.results) and depends_on_timing(op, memory):
            what = _NAMES[AsmOp] if isinstance(op, AsmOp) else "this operation"
            message = f"the gradient needs the result of {what}, which may differ from run to run"
            help = "mark it `pure`" if isinstance(op, AsmOp) else _STORE_INDICES
            faults.append((op, message, help))
    refuse(faults)


def depends_on_timing(op: Operation, memory: Memory) -> bool:
    """Returns whether the results of `op` may differ between two launches with equal arguments."""
    if isinstance(op, AtomicOp):
        return any(region in memory.writers for region in memory.regions([op.array]))
    return isinstance(op, ActiveOp) or (isinstance(op, AsmOp) and not op.pure)
