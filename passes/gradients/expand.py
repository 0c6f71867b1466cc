"""`expand-gradients`: replaces each `fp.grad` with the code that computes it."""

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...core.types.value_types import Space
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.cleanup import remove_unused
from ...dialects.ops.arrays import AllocOp, LoadOp
from ...dialects.ops.control import YieldOp
from ...dialects.ops.derivatives import DerivativeOp, GradientOp, StopGradientOp
from ...dialects.ops.messages import CheckOp
from ...dialects.traits import Cooperates
from ..scalars.simplify import remove_uncalled
from .exchanges import new_array
from .faults import Fault, refuse
from .flows import Activity
from .forward import activity_in, flatten, has_effects, remove_rules, tidy
from .liveness import Liveness, prune
from .memory import Memory, Root
from .refusals import refuse_active_ops
from .reverse.numbers import adjoint_type, converted
from .reverse.saving import Saved, Stack, new_stack
from .reverse.shadows import Shadows, allocate_shadows
from .reverse.stand_ins import choose_stand_ins
from .reverse.sweep import ReverseSweep
from .reverse.undoing import plan_undoing
from .single_exits import SingleExits
from .variables import terminator, zero_of

SAVED_VALUES = 1024
"""How many values of one type `fp.grad` can save in loops whose length is not a constant."""
_RAN_OUT = f"`fp.grad` can save {SAVED_VALUES} values of one type from loops, and needs {{int}}"
_RAN_OUT_HELP = "keep the loop's state in variables and not in an array, or use `fp.Tape`"


@dataclass(frozen=True)
class ExpandGradients(ModulePass):
    """Replaces each `kernel.gradient` with a forward and a reverse sweep of its body.

    It then removes the rules of `fp.custom_vjp` and `fp.stop_gradient`, so `differentiate` has to
    come before it.
    """

    name = "expand-gradients"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if has_derivatives(op):
            expand_gradients(op)
            remove_rules(ops_in(op.body.block))
            remove_uncalled(CallGraph(op))
            remove_unused(op.body.block)


def has_derivatives(module: ModuleOp) -> bool:
    return any(isinstance(op, DerivativeOp | StopGradientOp) for op in ops_in(module.body.block))


def expand_gradients(module: ModuleOp) -> None:
    """Expands every gradient, starting with those that others are taken of."""
    graph = CallGraph(module)
    for function in graph.callees_first():
        for op in reversed([op for op in graph.ops[function] if isinstance(op, GradientOp)]):
            _expand(module, op)


def _expand(module: ModuleOp, op: GradientOp) -> None:
    flatten(CallGraph(module), old := op.body.block)
    ir = Builder(body := Block(arg_types=old.arg_types), op.location)
    (result,) = SingleExits(old, Memory(ops_in(old), {}), ir, prints=True).copy(body.args)
    ir.location = op.location
    ir.add(YieldOp([result]))
    op.body.erase_block(old, safe_erase=False)
    op.body.add_block(body)
    tidy(body)

    activity = activity_in(body, {}, (), lambda _: (body.args, [result]))
    memory = activity.memory
    outer = {x for x in (*memory.readers, *memory.writers) if not _is_own(x, memory)}
    refuse(_faults(activity, outer))
    # Arrays from outside may overlap, so a write to any of them may change all.
    changing = memory.changing() | (outer if outer & memory.writers.keys() else set[Root]())
    refuse_active_ops(activity, changing)
    if (undoing := plan_undoing(body, memory, 0)).old_values:
        activity = activity_in(body, {}, (), lambda _: (body.args, [result]))
        memory = activity.memory
    forward, saved, ir = list(body.ops)[:-1], Saved(body), Builder.before(terminator(body))
    shadows = Shadows(
        ir,
        activity,
        allocate_shadows(ir, activity, choose_stand_ins(activity, (), (), ()).wide),
        set(),
    )
    sweep = ReverseSweep(ir, activity, shadows, saved, changing, undoing)
    end = ir.constant(1, adjoint_type(result.type))
    sweep.run(forward, adjoints := {result: end} if result in activity else {})
    found = [
        converted(ir, adjoints[x], x.type) if x in adjoints else zero_of(ir, x.type)
        for x in body.args
    ]
    terminator(body).operands = found
    own = [x for region in memory.writers.keys() - changing - outer for x in memory.writers[region]]
    for each in dict.fromkeys(own):
        if outer.isdisjoint(memory.roots(each.operands[:1])):
            Rewriter.erase_op(each)

    saved.keep(_liveness(body, memory.ops, saved).__contains__)
    assert isinstance(end.owner, Operation)
    saved.push_and_pop(_stacks(body, saved, Builder.before(end.owner)))
    prune(body, _liveness(body, memory.ops, None).__contains__)
    last = terminator(body)
    Rewriter.inline_block(body, InsertPoint.before(op), op.values)
    Rewriter.replace_op(op, [], list(last.operands))
    Rewriter.erase_op(last)


def _is_own(root: Root, memory: Memory) -> bool:
    return (
        not isinstance(root, str)
        and isinstance(root.owner, AllocOp)
        and root.owner in memory.position
    )


def _faults(activity: Activity, outer: set[Root]) -> Iterable[Fault]:
    memory = activity.memory
    for op in memory.ops:
        if op.has_trait(Cooperates):
            message = "the function of an `fp.grad` cannot work with other threads"
            yield op, message, "call this outside the function, or use `fp.Tape` on the kernel"
    is_read = not outer.isdisjoint(
        region for region in memory.readers if memory.plain_readers(region)
    )
    for op in (op for region in outer for op in memory.writers.get(region, ())):
        if is_read and op in activity.varied:
            message = "the function of an `fp.grad` keeps a value in an array that it did not make"
            yield (
                op,
                message,
                "make the array inside it, or store the `fp.stop_gradient` of the value",
            )


def _liveness(body: Block, forward: Iterable[Operation], saved: Saved | None) -> Liveness:
    ops = ops_in(body)
    memory = Memory(ops, {})
    live = Liveness(ops, memory, saved.placeholders if saved else {})
    own = {
        op for root, writers in memory.writers.items() if _is_own(root, memory) for op in writers
    }
    visible = {
        op
        for root, writers in memory.writers.items()
        if not _is_own(root, memory)
        for op in writers
    }
    kept = (op for op in forward if op in memory.position and has_effects(op) and op not in own)
    live.add(
        [
            *kept,
            *visible,
            *(op for op in ops if isinstance(op, CheckOp)),
            *terminator(body).operands,
        ]
    )
    return live


def _stacks(body: Block, saved: Saved, between: Builder) -> dict[Attribute, Stack]:
    """Makes the stacks in local memory, and checks them `between` the two sweeps."""
    assert body.first_op is not None
    ir, stacks = Builder.before(body.first_op), dict[Attribute, Stack]()
    for type, depth in saved.depths().items():
        capacity = SAVED_VALUES if depth is None else max(depth, 1)
        array = new_array(ir, type, (capacity,), Space.LOCAL)
        stacks[type] = stack = new_stack(ir, array, [], ir.constant(capacity))
        if depth is None:
            size = between.value(LoadOp(stack.size, []))
            fits = between.compare("sle", size, capacity)
            between.add(CheckOp(fits, MemoryError, [_RAN_OUT], [size], _RAN_OUT_HELP))
    return stacks
