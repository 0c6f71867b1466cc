"""Rules for what a kernel tells the host: exceptions, output, and the race checker's events."""

from xdsl.ir import Operation, SSAValue

from ...core.abi import tracing
from ...dialects.attributes import text_of
from ...dialects.ops import failure
from ...dialects.ops.messages import PrintOp
from ...dialects.ops.tracing import TraceOp
from .. import status
from ..function import FunctionLowering, rule


@rule(failure.LaunchFailedOp)
def _launch_failed(f: FunctionLowering, op: Operation) -> SSAValue:
    if f.backend.target.is_interruptible:  # its polls are in hot loops
        return status.launch_failed_volatile(f.e, f.context)
    return status.launch_failed(f.backend, f.e, f.context)


@rule(failure.RaiseSiteOp)
def _raise_site(f: FunctionLowering, op: failure.RaiseSiteOp) -> SSAValue:
    f.raise_sites += 1
    details = text_of(op.exception), op.templates, text_of(op.help)
    return _site_number(f, op, f.unit.add_site(text_of(op.function), op.place, *details))


@rule(failure.CallSiteOp)
def _call_site(f: FunctionLowering, op: failure.CallSiteOp) -> SSAValue:
    return _site_number(f, op, f.unit.add_site(text_of(op.function), op.place))


def _site_number(f: FunctionLowering, op: Operation, number: int) -> SSAValue:
    """One opaque number keeps a failing path from being empty, so the others are constants."""
    if isinstance(op.next_op, failure.SiteOp):
        return f.e.constant(number, op.results[0].type)
    return f.backend.site_number(f.e, number)


@rule(failure.RecordExceptionOp)
def _record_exception(f: FunctionLowering, op: failure.RecordExceptionOp) -> SSAValue:
    return status.record_exception(f.backend, f.e, f.context, f[op.site], f.flat(op.words))


@rule(failure.RecordCallOp)
def _record_call(f: FunctionLowering, op: failure.RecordCallOp) -> None:
    status.record_call(f.backend, f.e, f.context, f[op.site], f[op.status])


@rule(PrintOp)
def _print(f: FunctionLowering, op: PrintOp) -> None:
    site = f.site(op, templates=op.templates)
    status.record_output(f.backend, f.e, f.context, site, f.words(op.values))


@rule(TraceOp)
def _trace(f: FunctionLowering, op: TraceOp) -> SSAValue | None:
    if not f.backend.target.can_trace:
        message = f"the race checker cannot run code for {f.backend.target.name}"
        f.unit.refuse(op, message, "leave `trace-accesses` to `with fp.check():`")
    site = f.site(op, tracing.SITE, help=text_of(op.event))
    return f.backend.trace(f.e, f.context, op.traced, site, f.flat(op.words))
