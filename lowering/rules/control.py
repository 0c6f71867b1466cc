"""Rules for control flow, calls, exceptions and threads."""

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import UnitAttr, i32
from xdsl.ir import Block, Operation, SSAValue

from ...core import errors
from ...core.abi import tracing
from ...core.targets.geometry import Coordinate
from ...dialects.attributes import text_of
from ...dialects.builder import constant_value
from ...dialects.call_graph import ops_in
from ...dialects.ops import assembly, control, functions, messages, threads
from ...dialects.ops.over import OverExtentOp
from ...dialects.ops.tracing import TraceOp
from ...passes.analysis.waiting import is_idle
from .. import status
from ..emitter import ROLLED
from ..function import Check, Exits, Function, rule

_SHORT, _RUN = 16, 1 << 20
"""Iterations of a loop that is too short to poll for Ctrl-C, and between a long one's polls."""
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


def _leave_if_interrupted(f: Function) -> None:
    if f.backend.IS_INTERRUPTIBLE:
        with f.e.when(f.unlikely(status.was_interrupted(f.e, f.context))):
            f.leave(code=f.e.constant(status.FAILED, i32))


@rule(control.LoopOp)
def _loop(f: Function, op: control.LoopOp) -> Sequence[SSAValue]:
    head = f.block_for(op, op.initial.types)
    f.exits[op] = Exits(f.block_for(op, op.result_types), head, is_idle(op))
    if f.exits[op].is_idle:
        f.backend.begin_waiting(f.e, f.context)
    f.e.jump(head, *f.flat(op.initial))
    f.e.start(head)
    if not op.retry:
        _leave_if_interrupted(f)
    f.lower(op.body.block, head.args)
    return _after(f, op)


def _iterations_between_polls(f: Function, op: control.ForOp) -> int:
    """0 if the loop needs no poll. One in every iteration would keep LLVM from vectorising."""
    if not f.backend.IS_INTERRUPTIBLE:
        return 0
    known = [constant_value(bound) for bound in (op.start, op.stop)]
    length = abs(known[0] - known[1]) if known[0] is not None and known[1] is not None else _RUN
    if length <= _SHORT:
        return 0
    if any(isinstance(each, control.ForOp) for each in ops_in(op.body.block)):
        return 1
    return 0 if length < _RUN else _RUN if op.ascending else 1


@rule(control.ForOp)
def _for(f: Function, op: control.ForOp) -> Sequence[SSAValue]:
    e, run = f.e, _iterations_between_polls(f, op)
    start, end, step, initial = f[op.start], f[op.stop], f[op.step], f.flat(op.initial)
    head, body = (f.block_for(op, op.body.block.arg_types) for _ in range(2))
    after, latch = (f.block_for(op, op.result_types) for _ in range(2))
    f.exits[op] = Exits(after, latch)
    upward = None if op.ascending else e.compare("sgt", step, 0)

    def before(stop: SSAValue, index: SSAValue) -> SSAValue:
        below = e.compare("slt", index, stop)
        return e.select(upward, below, e.compare("sgt", index, stop)) if upward else below

    def has_more(stop: SSAValue) -> SSAValue:
        if op.no_overflow:
            return before(stop, following)
        # Compares the distance that is left with the step, since the next index might wrap.
        left = e.binary(llvm.SubOp, stop, index)
        more = e.compare("ugt", left, step)
        return e.select(upward, more, e.compare("ult", left, step)) if upward else more

    e.branch(before(end, start), head if run > 1 else body, after, [start, *initial], initial)
    stop = end
    if run > 1:  # an outer loop over runs of iterations
        e.start(head)
        runs = e.binary(llvm.UDivOp, e.binary(llvm.SubOp, end, head.args[0]), run)
        stop = e.select(e.compare("ugt", runs, step), e.plus(head.args[0], e.times(step, run)), end)
        e.jump(body, *head.args)
    e.start(body)
    if run == 1:
        _leave_if_interrupted(f)
    index, *carried = body.args
    is_batched = op.settled and f.backend.target.vector_bytes  # so unrolled already, or short
    # LLVM would keep a pointer for each copy of each access, and leave the loads no registers.
    is_strided = is_batched and constant_value(op.step) is None
    f.lower(op.body.block, [f.backend.hidden(e, index) if is_strided else index, *carried])
    e.location = op.location
    e.start(latch)
    following = e.plus(index, step, nsw=True)
    if run > 1:
        ended, more = Block(), Block()
        e.branch(has_more(stop), body, ended, [following, *latch.args])
        e.start(ended)
        e.branch(e.compare("ne", stop, end), more, after, [], latch.args)
        e.start(more)
        _leave_if_interrupted(f)
        e.jump(head, stop, *latch.args)
    else:
        again = e.branch(has_more(stop), body, after, [following, *latch.args], latch.args)
        if is_batched:
            again.attributes[ROLLED] = UnitAttr()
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
            if callee in unit.pieces:
                f.leave(code=code)
            else:
                f.pass_on(f.site(op), code)
    return results


@rule(messages.RaiseOp)
def _raise(f: Function, op: messages.ExceptionOp) -> None:
    f.fail(f.site(op, text_of(op.exception), op.templates, text_of(op.help)), f.words(op.values))


@rule(messages.CheckOp)
def _check(f: Function, op: messages.CheckOp) -> None:
    site = f.site(op, text_of(op.exception), op.templates, text_of(op.help))
    fails = f.e.compare("eq", f[op.condition], 0)
    f.checks.append(Check(fails, site, f.words(op.values), op.location))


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


@rule(OverExtentOp)
def _over_extent(f: Function, op: OverExtentOp) -> SSAValue:
    require_inlined(f, op)
    return f.extents[op.axis.value.data]


def report_deadlock(f: Function, op: Operation, message: str, help: str) -> None:
    """Raises here if the wait that has just ended could never have ended by itself."""
    if (is_deadlocked := f.backend.is_deadlocked(f.e, f.context)) is not None:
        with f.e.when(f.unlikely(is_deadlocked)):
            f.fail(
                f.site(op, f"{errors.__name__}.LaunchError", (f"deadlock: {message}",), help), []
            )


@rule(threads.BarrierOp)
def _barrier(f: Function, op: Operation) -> None:
    require_inlined(f, op)
    f.backend.barrier(f.e)


@rule(threads.SpinOp)
def _spin(f: Function, op: Operation) -> None:
    require_inlined(f, op)
    e = f.e
    repeat = op.next_op
    loop = repeat.target() if isinstance(repeat, control.ContinueOp) else None
    only_waits = loop is not None and f.exits[loop].is_idle
    if f.backend.give_way(e, is_idle=only_waits):
        if only_waits:
            help = (
                "blocks start in no promised order, so one may wait only for another that has begun"
            )
            report_deadlock(f, op, "every thread that is running waits, and none can go on", help)
        return
    if f.source not in f.unit.raising:
        return
    counter, zero = e.stack(4, 4), e.constant(0, i32)
    with e.in_prologue():
        e.store(counter, zero)
    count = e.plus(e.load(counter, i32), 1)
    e.store(counter, count)
    is_due = e.compare("eq", e.binary(llvm.URemOp, count, _POLL_EVERY), 0)
    with e.when(f.unlikely(is_due)), e.when(status.launch_failed(f.backend, e, f.context)):
        f.leave(code=e.constant(status.FAILED, i32))


@rule(TraceOp)
def _trace(f: Function, op: TraceOp) -> SSAValue | None:
    if not f.backend.target.can_trace:
        message = f"the race checker cannot run code for {f.backend.target.name}"
        f.unit.refuse(op, message, "leave `trace-accesses` to `with fp.check():`")
    site = f.site(op, tracing.SITE, help=text_of(op.event))
    return f.backend.trace(f.e, f.context, op.traced.kind, site, f.flat(op.words))


@rule(threads.StackRoomOp)
def _stack_room(f: Function, op: Operation) -> SSAValue:
    _leave_if_interrupted(f)
    return f.backend.stack_room(f.e, f.context)


@rule(assembly.AsmOp)
def _assembly(f: Function, op: assembly.AsmOp) -> Sequence[SSAValue]:
    if not f.backend.target.assembly:
        message = f"{f.backend.target.name} takes no inline assembly"
        f.unit.refuse(op, message, "ask `target_of(op).assembly`, and give this target plain ops")
    arguments = [f[argument] for argument in op.arguments]
    return f.backend.assembly(f.e, op.text, arguments, op.result_types, bool(op.pure))
