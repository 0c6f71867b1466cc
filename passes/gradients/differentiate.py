"""`differentiate`: turns a kernel into the one that computes its vector-Jacobian product."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, i1
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.abi.layout import Parameter
from ...core.errors import refusal
from ...core.messages.diagnostics import listing
from ...core.targets.geometry import Coordinate
from ...core.targets.memory_model import Ordering, Scope, Update
from ...core.types.value_types import (
    BOOL,
    INT64,
    ArrayType,
    ParameterType,
    ScalarType,
    Space,
    holds_floats,
)
from ...dialects import module as header
from ...dialects.attributes import array_type, ir_type, number_type_for
from ...dialects.builder import Builder, name_value
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.ops.arrays import AllocOp, ExtentOp, LoadOp
from ...dialects.ops.atomics import AtomicRmwOp
from ...dialects.ops.collectives import CollectiveOp
from ...dialects.ops.functions import ArgumentOp, FuncOp, ReturnOp
from ...dialects.ops.messages import CheckOp
from ...dialects.ops.over import OverExtentOp, OverIndexOp
from ...dialects.ops.threads import GridBarrierOp
from ...dialects.tiles.ops import TileOp
from ...dialects.traits import Cooperates
from ..analysis.uniformity import Uniformity, UniformityAnalysis
from ..validate import Validate
from .convergence import Convergence
from .exchanges import Exchanges, flat_position, new_array, stays_an_op
from .expand import expand_gradients
from .faults import refuse
from .flows import Activity, Flows
from .forward import activity_in, flatten, remove_rules, tidy
from .liveness import Liveness, is_in_a_rule, prune
from .memory import Memory, Root, parameters_in
from .refusals import refuse_active_ops, refuse_chance
from .reverse.ownership import owned_roots
from .reverse.reloading import plan_reloading
from .reverse.saving import Saved, Stack, new_stack
from .reverse.shadows import Shadows, allocate_shadows, is_extreme
from .reverse.stand_ins import choose_stand_ins, own_stripe, shadow_type, with_stripes
from .reverse.sweep import ReverseSweep, synchronizes
from .reverse.undoing import plan_undoing
from .single_exits import SingleExits
from .variables import terminator
from .with_tiles import order_threads_around_tiles, refuse_saved_tiles, refuse_unequal_threads

_MOST_LOCAL_BYTES = 2048
"""A thread keeps its stacks in local memory if they are known to be no larger than this."""
_RAN_OUT = "the gradient's scratch memory holds {int} values for each thread, and one needs {int}"


class AddedNames(NamedTuple):
    """The names of the parameters that `differentiate` adds. The first two are prefixes."""

    adjoint: str
    scratch: str
    depths: str
    rehearses: str


def added_names(parameters: Iterable[str]) -> AddedNames:
    """Returns names that differ from those of the kernel's own parameters."""
    taken, adjoint, other = list(parameters), "d_", "vjp_"
    while any(name.startswith((adjoint, other)) for name in taken):
        adjoint, other = f"d{adjoint}", f"v{other}"
    return AddedNames(adjoint, f"{other}scratch_", f"{other}depths", f"{other}rehearses")


@dataclass(frozen=True)
class Differentiate(ModulePass):
    """Derives the kernel that takes the adjoints of its outputs to those of its inputs.

    Each array in `adjoints` gains a parameter with the same layout: `d_x` for `x`. The derived
    kernel takes the other arguments as the kernel found them, and may overwrite those that it also
    reads. `aliased` lists the arrays that share memory with another, and `broadcast` those whose
    own elements do. Threads differ only along the first `axes` of x, y and z, and those of one
    block along the first `block_axes`.

    An adjoint into which many threads add may have elements and strides of twice the size. That is
    so for 16-bit floats, and for the arrays of float32 in `crowded`. Those of `crowded` and `small`
    may also have a further axis in front, whose length is a power of two. The caller sums along it.

    A kernel with an atomic minimum or maximum, or with scratch memory, is launched twice. The first
    launch is a *rehearsal* of the forward sweep, which finds the extremes and the scratch's depth.
    """

    name = "differentiate"

    adjoints: tuple[str, ...] = ()
    aliased: tuple[str, ...] = ()
    broadcast: tuple[str, ...] = ()
    axes: int = 3
    block_axes: int = 3
    crowded: tuple[str, ...] = ()
    small: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        types = dict(header.layout_of(op).parameters)
        arrays = [name for name, type in types.items() if isinstance(type, ArrayType)]
        for name in (*self.adjoints, *self.aliased, *self.broadcast):
            if name not in arrays:
                help = f"its arrays are {listing(arrays, 'and')}" if arrays else "it has none"
                raise refusal("E0505", f"the kernel has no array `{name}` to differentiate", help)
        expand_gradients(op)
        _Derivation(self, op, types).run()
        refuse_unequal_threads(op)
        Validate().apply(ctx, op)


def _forward_sweep(module: ModuleOp) -> FuncOp:
    """Leaves the module with one function, which is in normal form, and returns it."""
    graph = CallGraph(module)
    entry = graph.entry
    flatten(graph, old := entry.body.block)
    for function in graph.ops.keys() - {entry}:
        Rewriter.erase_op(function)
    graph = CallGraph(module)
    if any(isinstance(op, TileOp) for op in graph.ops[entry]):
        order_threads_around_tiles(graph)
        graph = CallGraph(module)
    cooperating = [op for op in graph.ops[entry] if op.has_trait(Cooperates)]
    analysis = UniformityAnalysis(graph) if cooperating else None
    levels = {op: analysis.of_control(op) for op in cooperating if analysis}
    is_divergent = Uniformity.THREAD in levels.values()
    message = "a grid's barrier has a derivative only if no thread returns before any barrier"
    refuse(
        (op, message, "end the kernel here, and launch another")
        for op, level in levels.items()
        if isinstance(op, GridBarrierOp) and (is_divergent or level < Uniformity.LAUNCH)
    )
    memory = Memory(graph.ops[entry], parameters_in(graph))
    ir, lanes = (
        Builder(Block(arg_types=old.arg_types), entry.location),
        header.target_of(module).warp_size,
    )
    for copy, original in zip(ir.block.args, old.args, strict=True):
        copy.name_hint = original.name_hint
    if cooperating:
        header.set_warp_size(module, lanes)
    copier = (
        Convergence(old, memory, ir, lanes)
        if is_divergent
        else SingleExits(old, memory, ir, prints=False)
    )
    copier.copy(ir.block.args)
    ir.location = entry.location
    ir.add(ReturnOp())
    entry.body.erase_block(old, safe_erase=False)
    entry.body.add_block(ir.block)
    tidy(ir.block)
    return entry


class _Derivation:
    """One run of the pass."""

    def __init__(
        self, options: Differentiate, module: ModuleOp, types: dict[str, ParameterType]
    ) -> None:
        self._options, self._module, self._types = options, module, types
        self._names = added_names(types)
        self._entry = _forward_sweep(module)
        self._body = self._entry.body.block
        self._outputs: set[Root] = {self._names.adjoint + name for name in options.adjoints}
        self._outputs.add(self._names.depths)

    def _ends(self, flows: Flows) -> tuple[Iterable[Hashable], Iterable[Hashable]]:
        given = flows.contents(self._options.adjoints)
        return given, [each for each in given if each.region in flows.memory.writers]

    def _activity(self) -> Activity:
        names = parameters_in(CallGraph(self._module))
        return activity_in(self._body, names, self._options.aliased, self._ends)

    def _add_parameter(self, name: str, type: ParameterType) -> SSAValue:
        module, first = self._module, self._body.first_op
        header.set_parameters(module, [*header.layout_of(module).parameters, Parameter(name, type)])
        header.set_texts(module, header.ADDED, [*header.texts_of(module, header.ADDED), name])
        assert first is not None
        name_value(value := Builder.before(first).value(ArgumentOp(name, ir_type(type))), name)
        return value

    def run(self) -> None:
        activity, options = self._activity(), self._options
        collectives = [
            x for x in activity.memory.ops if isinstance(x, CollectiveOp) and activity.gives(x)
        ]
        if expanded := [op for op in collectives if not stays_an_op(op)]:
            exchanges = Exchanges(self._body)
            for op in expanded:
                exchanges.expand(op)
            activity = self._activity()
        memory = activity.memory
        changing = memory.changing()
        refuse_active_ops(activity, changing)
        self._require_adjoints(activity)
        reloads = plan_reloading(self._body, memory)
        undoing = plan_undoing(self._body, memory, options.block_axes, [x.tile for x in reloads])
        if undoing.old_values:
            memory = (activity := self._activity()).memory

        ir = Builder.before(terminator(self._body))
        rank = header.rank_of(self._module)
        axes = options.axes if rank is None else rank
        owned = owned_roots(memory, axes, [*options.aliased, *options.broadcast])
        wide, striped = choose_stand_ins(activity, owned, options.crowded, options.small)
        arrays = allocate_shadows(ir, activity, wide)
        for name in options.adjoints:
            type = self._types[name]
            assert isinstance(type, ArrayType)
            type = shadow_type(type, is_wide=name in wide)
            whole = with_stripes(type) if name in striped else type
            shadow = self._add_parameter(self._names.adjoint + name, whole)
            shadow = own_stripe(ir, shadow, type) if name in striped else shadow
            arrays.update({name: shadow} if activity.holds(name) else {})
        forward, saved = [op for op in memory.ops if op.parent is self._body], Saved(self._body)
        ranked = {
            x
            for x, ops in memory.writers.items()
            if any(is_extreme(op) and activity.writes(op) for op in ops)
        }
        sweep = ReverseSweep(
            ir, activity, Shadows(ir, activity, arrays, owned), saved, changing, undoing, reloads
        )
        # The tiles get twins for now, so that reading one does not keep the forward sweep alive.
        twins = {x.tile: ir.value(AllocOp(array_type(x.tile))) for x in reloads}
        with ir.when(pending := ir.constant(1, i1)):
            sweep.run(forward, {}, twins)
        reverse = terminator(self._body).prev_op
        assert reverse is not None

        # The reverse sweep reads the arrays as the launch found them, unless they are `changing`.
        kept = {op for region in changing | ranked for op in memory.writers[region]}
        for op in {op: None for ops in memory.writers.values() for op in ops if op not in kept}:
            Rewriter.erase_op(op)
        live = self._liveness(saved)
        refuse_chance(memory, live)
        saved.keep(live.__contains__)
        refuse_saved_tiles(saved.kept_by_loops())
        stacks = self._stacks(saved)
        saved.push_and_pop(stacks)
        scratch = [stack for stack in stacks.values() if stack.thread]
        if scratch or any(isinstance(region, str) for region in ranked):
            pending.replace_all_uses_with(self._rehearse(Builder.before(reverse), scratch))
        remove_rules(ops_in(self._body))
        prune(self._body, (live := self._liveness(None)).__contains__)
        for tile, twin in twins.items():
            if tile in live and twin in live:
                assert isinstance(twin.owner, Operation)
                Rewriter.replace_op(twin.owner, [], [tile])

    def _require_adjoints(self, activity: Activity) -> None:
        """Refuses a derivative that passes through memory which has no shadow."""
        memory = activity.memory
        for name, type in self._types.items():
            if holds_floats(type) and activity.holds(name) and name not in self._options.adjoints:
                message = f"a derivative passes through `{name}`, which has no adjoint"
                writers = memory.writers.get(memory.region(name), [self._entry])
                refuse([(writers[0], message, "give it an adjoint of zeros")])

    def _liveness(self, saved: Saved | None) -> Liveness:
        ops = ops_in(self._body)
        memory = Memory(ops, parameters_in(CallGraph(self._module)), self._options.aliased)
        live = Liveness(ops, memory, saved.placeholders if saved else {}, ignores_rules=True)
        live.add(op for name in self._outputs for op in memory.writers.get(name, ()))
        live.add(
            op
            for op in ops
            if (isinstance(op, CheckOp) or synchronizes(op)) and not is_in_a_rule(op)
        )
        return live

    def _stacks(self, saved: Saved) -> dict[Attribute, Stack]:
        """Makes a stack for each type that loops save: in local memory, or else in a parameter."""
        depths, stacks = saved.depths(), dict[Attribute, Stack]()
        elements = {type: x for type in depths if (x := number_type_for(type))}
        sizes = [
            _MOST_LOCAL_BYTES + 1 if n is None else n * elements[x].size for x, n in depths.items()
        ]
        is_local = sum(sizes) <= _MOST_LOCAL_BYTES
        for type, depth in depths.items():
            element = elements[type]
            first = self._body.first_op
            assert first is not None
            ir = Builder.before(first)
            if is_local:
                array = new_array(ir, type, (depth or 1,), Space.LOCAL)
                stacks[type] = new_stack(ir, array, [], ir.constant(depth or 1))
            else:
                array = self._add_parameter(self._names.scratch + element.name, _plain(element, 2))
                stacks[type] = new_stack(
                    ir, array, [self._thread(ir)], ir.value(ExtentOp(array, 0))
                )
        return stacks

    def _thread(self, ir: Builder) -> SSAValue:
        """Inserts code for a number that each thread, or each index of the shape, has to itself."""
        if (rank := header.rank_of(self._module)) is None:
            return flat_position(ir, Coordinate.GLOBAL_IDX, Coordinate.GLOBAL_DIM)[0]
        number = ir.constant(0)
        for axis in range(rank):
            number = ir.apply(arith.MuliOp, number, ir.value(OverExtentOp(axis)))
            number = ir.apply(arith.AddiOp, number, ir.value(OverIndexOp(axis)))
        return number

    def _rehearse(self, ir: Builder, scratch: Sequence[Stack]) -> SSAValue:
        """Inserts the end of the forward sweep, and returns whether the reverse sweep follows."""
        rehearses = self._add_parameter(self._names.rehearses, BOOL)
        depths = self._add_parameter(self._names.depths, _plain(INT64, 1)) if scratch else None
        for at, stack in enumerate(scratch):
            assert depths is not None
            size = ir.value(LoadOp(stack.size, []))
            fits = ir.compare("sle", size, stack.capacity)
            with ir.when(ir.invert(fits)):
                where = depths, [ir.constant(at)]
                ir.add(AtomicRmwOp(Update.MAX, *where, size, Ordering.RELAXED, Scope.DEVICE))
            allowed = ir.apply(arith.OrIOp, fits, rehearses)
            help = "run the gradient once outside the graph, on input whose loops are the longest"
            ir.add(CheckOp(allowed, MemoryError, [_RAN_OUT], [stack.capacity, size], help))
        return ir.invert(rehearses)


def _plain(element: ScalarType, ndim: int) -> ArrayType:
    return ArrayType(element, (None,) * ndim, None, element.alignment, False)
