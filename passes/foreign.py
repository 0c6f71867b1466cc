"""Runs a pass that is not ours, and says what it did wrong."""

import inspect
import os
import re
import shlex
import sys
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..core.diagnostics import Diagnostic, Span
from ..core.errors import CompileError
from ..dialects import module as header
from ..dialects.builtin_ops import DEFINED
from ..dialects.call_graph import ops_in
from ..dialects.locations import frames_of
from ..dialects.verification import Fault, find_fault, is_kernel
from .options import text_of_pass

_LIBRARIES = ("xdsl", __name__.partition(".")[0])


def apply_checked(instance: ModulePass, context: Context, module: ModuleOp, before: str) -> None:
    """Applies the pass to `module`, whose text is `before`, and verifies what it leaves."""
    parameters = header.texts_of(module, header.PARAMETERS)
    try:
        instance.apply(context, module)
    except CompileError:
        raise
    except Exception as error:
        summary = " ".join(f"{type(error).__name__}: {error}".split())[:400]
        span = _users_line(error)
        raise _failure(instance, before, f"raised {summary}", span, "raised here") from error
    fault = find_fault(module)
    if not fault and header.texts_of(module, header.PARAMETERS)[: len(parameters)] != parameters:
        fault = Fault(module, "it changed the kernel's parameters; only `add_argument` may")
    if fault:
        span = _source_line(module, fault.op)
        what = f"left bad IR: {fault.message}"
        raise _failure(instance, before, what, span, "the IR came from here")
    if is_kernel(module) and not header.is_lowered(module):
        _share_locations(module)


def _users_line(error: BaseException) -> Span | None:
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            span = Span(frame.f_code.co_filename, line, 1, 1)
            indent = len(span.text) - len(span.text.lstrip())
            return replace(span, column=indent + 1, end=len(span.text) + 1)
    return None


def _source_line(module: ModuleOp, op: Operation | None) -> Span | None:
    try:
        sources = header.sources_of(module)
    except CompileError:
        return None
    while op is not None and op is not module:
        if frames := frames_of(op.location, "", sources):
            return frames[0].span
        op = op.next_op or op.parent_op()
    return None


def _share_locations(module: ModuleOp) -> None:
    """xDSL's builders give a new op no location, so it takes that of a user or a neighbour."""
    for op in reversed(ops_in(module.body.block)):
        if isinstance(op.location, UnknownLoc):
            users = (use.operation for result in op.results for use in result.uses)
            nearby = (*users, op.next_op, op.parent_op())
            known = (o.location for o in nearby if o and not isinstance(o.location, UnknownLoc))
            function = op.parent_op()
            while function and function.parent_op() is not module:
                function = function.parent_op()
            if function and not isinstance(function.location, UnknownLoc):
                op.location = next(known, function.location)


def _failure(
    instance: ModulePass, before: str, what: str, span: Span | None, label: str
) -> CompileError:
    message = f"the pass `{instance.name}` {what}"
    try:
        folder = tempfile.mkdtemp(prefix="fencepost-")
        path = Path(folder, f"before-{instance.name}.mlir")
        path.write_text(before, encoding="utf-8")
    except OSError as error:
        help = "set TMPDIR to a folder that can be written, to have its input saved"
        notes = (f"the last good IR could not be saved: {error}",)
        return CompileError([Diagnostic("E0506", message, help, span, label, notes=notes)])
    methods = [type(instance).apply]
    methods += [op.lower for name, op in DEFINED.items() if re.search(rf" {name}\W", before)]  # pyright: ignore
    homes = dict(_homes(methods))
    loads = [word for home in homes for word in ("--load", home)]
    command = shlex.join(["fencepost", "opt", str(path), *loads, "-p", text_of_pass(instance)])
    notes = (f"the last good IR is saved in {path}",)
    if not all(homes.values()):
        notes += ("`--load` finds only classes at the top level of a file: move yours there",)
    return CompileError(
        [Diagnostic("E0506", message, f"reproduce it with: {command}", span, label, notes=notes)]
    )


def _homes(methods: list[Any]) -> Iterator[tuple[str, bool]]:
    """What `--load` needs for each user's method, and whether it would find the class there."""
    for method in map(inspect.unwrap, methods):
        namespace = getattr(method, "__globals__", {})
        name = namespace.get("__name__", "")
        if name.partition(".")[0] not in _LIBRARIES and namespace:
            file = method.__code__.co_filename
            in_package = "." in name and name in sys.modules
            findable = os.path.isfile(file) and "<locals>" not in method.__qualname__
            yield name if in_package else os.path.abspath(file), findable
