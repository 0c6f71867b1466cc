"""Diagnostics about ops, which point at the user's source and never into the IR."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..core.errors import CompileError
from ..core.messages.diagnostics import Diagnostic
from .call_graph import CallGraph
from .locations import widened
from .ops.functions import function_of


def diagnose(
    graph: CallGraph, op: Operation, code: str, message: str, help: str, notes: Sequence[str] = ()
) -> Diagnostic:
    """Returns an error at the source location of `op`, with the calls that lead there."""
    function = function_of(op)
    frames = graph.frames(op, function) if function else []
    span = widened(frames[0].span) if frames else None
    return Diagnostic(code, message, help, span, notes=tuple(notes), calls=tuple(frames[1:]))


def error_at(op: Operation, message: str, help: str) -> CompileError:
    """Returns an error for a pass to raise. It shows the Python line of `op` and its callers."""
    module = op.get_toplevel_object()
    if not isinstance(module, ModuleOp):
        return CompileError([Diagnostic("E0508", message, help)])
    return CompileError([diagnose(CallGraph(module), op, "E0508", message, help)])
