"""Diagnostics about ops, which point at the user's source and never into the IR."""

from collections.abc import Sequence

from xdsl.ir import Operation

from ..core.diagnostics import Diagnostic
from .call_graph import CallGraph
from .functions import FuncOp
from .locations import widened


def diagnose(
    graph: CallGraph, op: Operation, code: str, message: str, help: str, notes: Sequence[str] = ()
) -> Diagnostic:
    """An error at the source of `op`, with the calls that lead there."""
    function: Operation | None = op
    while function is not None and not isinstance(function, FuncOp):
        function = function.parent_op()
    frames = graph.frames(op, function) if function else []
    span = widened(frames[0].span) if frames else None
    return Diagnostic(code, message, help, span, notes=tuple(notes), calls=tuple(frames[1:]))
