"""Turns the ops that have no derivative into one `CompileError`."""

from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...core.errors import CompileError
from ...core.messages.diagnostics import Diagnostic
from ...dialects.call_graph import CallGraph
from ...dialects.reporting import diagnose

Fault = tuple[Operation, str, str]
"""An op, the message about it, and the help."""


def refuse(faults: Iterable[Fault]) -> None:
    """Raises a `CompileError` if there are any faults."""
    if not (found := list(faults)):
        return
    module = found[0][0].get_toplevel_object()
    assert isinstance(module, ModuleOp)
    graph = CallGraph(module)
    by_line: dict[object, Diagnostic] = {}
    for op, message, help in found:
        error = diagnose(graph, op, "E0411", message, help)
        by_line.setdefault(error.span and (error.span.file, error.span.line), error)
    raise CompileError(by_line.values())
