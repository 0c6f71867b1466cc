"""Rules for control flow, calls, exceptions and threads."""

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i32
from xdsl.ir import Block, Operation, SSAValue

from ..core.geometry import Coordinate
from ..dialects import assembly, control, functions, messages, threads
from ..dialects.attributes import text_of
from . import status
from .function import Exits, Function, rule

_POLL_EVERY = 256
"""A waiting thread looks at the failure flag this seldom, so that a lock stays as fast."""


def _after(f: Function, op: Operation) -> Sequence[SSAValue]:
    after = f.exits.pop(op).after
    f.e.location = op.location
    f.e.start(after)
    return after.args


@rule(control.IfOp)
def _if(f: Function, op: control.IfOp) -> Sequence[SSAValue]:
    f.exits[op] = Exits(f.block_for(op, op.result_types))
    blocks = Block(), Block()
    f.e.branch(f[op.condition], *blocks)
    for block, region in zip(blocks, op.regions, strict=True):
        f.e.start(block)
        f.lower(region.block)
    return _after(f, op)


@rule(control.BlockOp)
def _block(f: Function, op: control.BlockOp) -> Sequence[SSAValue]:
    f.exits[op] = Exits(f.block_for(op, op.result_types))
    f.lower(op.body.block)
    return _after(f, op)


@rule(control.LoopOp)
def _loop(f: Function, op: control.LoopOp) -> Sequence[SSAValue]:
    head = f.block_for(op, op.initial.types)
    f.exits[op] = Exits(f.block_for(op, op.result_types), head)
    f.e.jump(head, *f.flat(op.initial))
    f.e.start(head)
    f.lower(op.body.block, head.args)
    return _after(f, op)


@rule(control.ForOp)
def _for(f: Function, op: control.ForOp) -> Sequence[SSAValue]:
    e = f.e
    start, stop, step, initial = f[op.start], f[op.stop], f[op.step], f.flat(op.initial)
    body = f.block_for(op, op.body.block.arg_types)
    after, latch = (f.block_for(op, op.result_types) for _ in range(2))
    f.exits[op] = Exits(after, latch)
    upward = None if op.ascending else e.compare("sgt", step, 0)

    def before_stop(index: SSAValue) -> SSAValue:
        below = e.compare("slt", index, stop)
        return e.select(upward, below, e.compare("sgt", index, stop)) if upward else below

    e.branch(before_stop(start), body, after, [start, *initial], initial)
    e.start(body)
    f.lower(op.body.block, body.args)
    e.location = op.location
    e.start(latch)
    index = body.args[0]
    following = e.plus(index, step, nsw=True)
    if op.no_overflow:
        more = before_stop(following)
    else:
        # Compares the distance that is left with the step, since the next index might wrap.
        left = e.binary(llvm.SubOp, stop, index)
        more = e.compare("ugt", left, step)
        more = e.select(upward, more, e.compare("ult", left, step)) if upward else more
    e.branch(more, body, after, [following, *latch.args], latch.args)
    return _after(f, op)


@rule(control.YieldOp, control.BreakOp, control.LeaveOp, control.ContinueOp)
def _exit(f: Function, op: control.ExitOp) -> None:
    target = op.target()
    assert target is not None
    exits = f.exits[target]
    repeat = exits.repeat if isinstance(op, control.ContinueOp) else None
    f.e.jump(repeat or exits.after, *f.flat(op.values))


@rule(control.UnreachableOp)
def _unreachable(f: Function, op: Operation) -> None:
    f.e.add(llvm.UnreachableOp())


@rule(control.UndefinedOp)
def _undefined(f: Function, op: control.UndefinedOp) -> Sequence[SSAValue]:
    return [f.e.undefined(type) for type in f.unit.flat_types(op, op.result_types)]


@rule(functions.ReturnOp)
def _return(f: Function, op: functions.ReturnOp) -> None:
    f.leave(f.flat(op.values))


@rule(functions.ArgumentOp)
def _argument(f: Function, op: functions.ArgumentOp) -> Sequence[SSAValue]:
    return f.parameters[op.parameter_name]


@rule(functions.CallOp)
def _call(f: Function, op: functions.CallOp) -> Sequence[SSAValue]:
    e, unit = f.e, f.unit
    callee = unit.graph.callee(op)
    handed = [part for name in unit.parameters[callee] for part in f.parameters[name]]
    arguments = [*f.context.values, *f.flat(op.arguments), *handed]
    packed = e.call(unit.symbol(callee), unit.result_type(callee), *arguments)
    results = e.unpack(packed) if packed else []
    if callee in unit.raising:
        code = results.pop(0)
        with e.when(f.unlikely(e.compare("ne", code, status.OK))):
            f.pass_on(f.site(op), code)
    return results


@rule(messages.RaiseOp)
def _raise(f: Function, op: messages.ExceptionOp) -> None:
    f.fail(f.site(op, text_of(op.exception), op.templates, text_of(op.help)), f.words(op.values))


@rule(messages.CheckOp)
def _check(f: Function, op: messages.CheckOp) -> None:
    with f.e.when(f.unlikely(f.e.compare("eq", f[op.condition], 0))):
        _raise(f, op)


@rule(messages.PrintOp)
def _print(f: Function, op: messages.PrintOp) -> None:
    site = f.site(op, templates=op.templates)
    status.record_output(f.backend, f.e, f.context, site, f.words(op.values))


@rule(threads.CoordinateOp)
def _coordinate(f: Function, op: threads.CoordinateOp) -> SSAValue:
    def basic(name: Coordinate) -> SSAValue:
        return f.backend.coordinate(f.e, f.context, name, op.axis)

    if op.coordinate is Coordinate.GLOBAL_DIM:
        return f.e.times(basic(Coordinate.GRID_DIM), basic(Coordinate.BLOCK_DIM), nsw=True)
    if op.coordinate is Coordinate.GLOBAL_IDX:
        first = f.e.times(basic(Coordinate.BLOCK_IDX), basic(Coordinate.BLOCK_DIM), nsw=True)
        return f.e.plus(first, basic(Coordinate.THREAD_IDX), nsw=True)
    return basic(op.coordinate)


def require_inlined(f: Function, op: Operation) -> None:
    if not f.source.entry:
        message = f"`{op.name}` is still in a helper, and only the kernel itself can hold one"
        f.unit.refuse(op, message, "keep the `validate` and `inline` passes in the pipeline")


@rule(threads.BarrierOp)
def _barrier(f: Function, op: Operation) -> None:
    require_inlined(f, op)
    f.backend.barrier(f.e)


@rule(threads.SpinOp)
def _spin(f: Function, op: Operation) -> None:
    require_inlined(f, op)
    e = f.e
    if f.backend.give_way(e) or f.source not in f.unit.raising:
        return
    counter, zero = e.stack(4, 4), e.constant(0, i32)
    with e.in_prologue():
        e.store(counter, zero)
    count = e.plus(e.load(counter, i32), 1)
    e.store(counter, count)
    is_due = e.compare("eq", e.binary(llvm.URemOp, count, _POLL_EVERY), 0)
    with e.when(f.unlikely(is_due)), e.when(status.launch_failed(f.backend, e, f.context)):
        f.leave()


@rule(threads.StackRoomOp)
def _stack_room(f: Function, op: Operation) -> SSAValue:
    return f.backend.stack_room(f.e, f.context)


@rule(assembly.AsmOp)
def _assembly(f: Function, op: assembly.AsmOp) -> Sequence[SSAValue]:
    if not f.backend.target.assembly:
        message = f"{f.backend.target.name} takes no inline assembly"
        f.unit.refuse(op, message, "ask `target_of(op).assembly`, and give this target plain ops")
    arguments = [f[argument] for argument in op.arguments]
    return f.backend.assembly(f.e, op.text, arguments, op.result_types, bool(op.pure))
