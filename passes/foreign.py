"""Runs a pass that is not fencepost's own, and reports its exceptions and any invalid IR."""

import inspect
import itertools
import os
import re
import shlex
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..core.errors import CompileError
from ..core.host.libraries import is_versioned
from ..core.messages.diagnostics import Diagnostic, Span
from ..dialects import module as header
from ..dialects.builtin_ops import DEFINED
from ..dialects.call_graph import ops_in
from ..dialects.io.verification import Fault, find_fault, is_kernel
from ..dialects.locations import frames_of
from .options import text_of_pass
from .upstream.scf_loops import as_scf


def apply_checked(
    instance: ModulePass, context: Context, module: ModuleOp, before: str
) -> list[Diagnostic]:
    """Applies the pass to `module`, whose text is `before`, and verifies what it leaves.

    Returns remarks on where one of xDSL's own passes could not apply.
    """
    parameters, remarks = _parameter_names(module), list[Diagnostic]()
    is_ours = is_kernel(module) and not header.is_lowered(module)
    try:
        with as_scf(instance, module, remarks) if is_ours else nullcontext():
            instance.apply(context, module)
    except CompileError:
        raise
    except Exception as error:
        summary = " ".join(f"{type(error).__name__}: {error}".split())[:400]
        span = _users_line(error)
        raise _failure(instance, before, f"raised {summary}", span, "raised here") from error
    fault = find_fault(module)
    if not fault and _parameter_names(module)[: len(parameters)] != parameters:
        fault = Fault(module, "it removed or renamed parameters of the kernel")
    if fault:
        span = _source_line(module, fault.op)
        what = f"left bad IR: {fault.message}"
        raise _failure(
            instance, before, what, span, "the IR came from here", *_describe_op(fault.op)
        )
    if is_kernel(module) and not header.is_lowered(module):
        _fill_in_locations(module)
    return remarks


def _parameter_names(module: ModuleOp) -> list[str]:
    return [text.partition(":")[0].strip() for text in header.texts_of(module, header.PARAMETERS)]


def _describe_op(op: Operation | None) -> list[str]:
    """Describes an op by its name and types, since its own printer may fail on invalid IR."""
    if op is None or isinstance(op, ModuleOp):
        return []
    given, results = (", ".join(str(v.type) for v in each) for each in (op.operands, op.results))
    return [f"the op is `{op.name} : ({given}) -> ({results})`"[:400]]


def _users_line(error: BaseException) -> Span | None:
    """Returns the innermost line of the traceback that is in the user's code, if any."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not is_versioned(frame.f_globals.get("__name__", "")):
            span = Span(frame.f_code.co_filename, line, 1, 1)
            indent = len(span.text) - len(span.text.lstrip())
            return replace(span, column=indent + 1, end=len(span.text) + 1)
    return None


def _source_line(module: ModuleOp, op: Operation | None) -> Span | None:
    """Returns the kernel's source line for `op`, or else for a following or enclosing op."""
    try:
        sources = header.sources_of(module)
    except CompileError:
        return None
    while op is not None and op is not module:
        if frames := frames_of(op.location, "", sources):
            return frames[0].span
        op = op.next_op or op.parent_op()
    return None


def _fill_in_locations(module: ModuleOp) -> None:
    """Gives each run of ops without a location that of a related op.

    xDSL's builders leave the location of a new op unknown.
    """
    for function in module.ops:
        if isinstance(function.location, UnknownLoc):  # we generated it, so it has no source
            continue
        for owner in (
            function,
            *(op for r in function.regions for b in r.blocks for op in ops_in(b)),
        ):
            for block in (block for region in owner.regions for block in region.blocks):
                for is_new, group in itertools.groupby(block.ops, _has_no_location):
                    if is_new:
                        _locate_run(list(group), owner)


def _has_no_location(op: Operation) -> bool:
    return isinstance(op.location, UnknownLoc)


def _locate_run(run: list[Operation], owner: Operation) -> None:
    """Copies a location to a run of adjacent new ops.

    It comes from the first that exists of: an op that uses the run's results, the next op if it
    shares an operand with the run, the previous op if it shares a value, the next op, and the
    enclosing op.
    """
    before, after, members = run[0].prev_op, run[-1].next_op, set(run)
    users = (use.operation for op in run for result in op.results for use in result.uses)
    user = next((op for op in users if op not in members and not _has_no_location(op)), None)
    used = {value for op in run for value in op.operands}
    follows = before if before and used & {*before.operands, *before.results} else None
    leads = after if after and used & {*after.operands} else None
    for op in run:
        op.location = (user or leads or follows or after or owner).location


def _failure(
    instance: ModulePass, before: str, what: str, span: Span | None, label: str, *notes: str
) -> CompileError:
    """Returns the error for a faulty pass, after saving its input so that it can be run again."""
    message = f"the pass `{instance.name}` {what}"
    try:
        folder = tempfile.mkdtemp(prefix="fencepost-")
        path = Path(folder, f"before-{instance.name}.mlir")
        path.write_text(before, encoding="utf-8")
    except OSError as error:
        help = "set TMPDIR to a folder that can be written, to have its input saved"
        notes += (f"the last good IR could not be saved: {error}",)
        return CompileError([Diagnostic("E0506", message, help, span, label, notes=notes)])
    methods = [type(instance).apply]
    methods += [op.lower for name, op in DEFINED.items() if re.search(rf" {name}\W", before)]  # pyright: ignore
    files = dict(_files_to_load(methods))
    loads = [word for file in files for word in ("--load", file)]
    command = shlex.join(["fencepost", "opt", str(path), *loads, "-p", text_of_pass(instance)])
    notes += (f"the last good IR is saved in {path}",)
    notes += tuple(dict.fromkeys(filter(None, files.values())))
    return CompileError(
        [Diagnostic("E0506", message, f"reproduce it with: {command}", span, label, notes=notes)]
    )


def _files_to_load(methods: list[Any]) -> Iterator[tuple[str, str]]:
    """Yields the file to `--load` for each user's method, and what the user must do first."""
    for method in map(inspect.unwrap, methods):
        namespace = getattr(method, "__globals__", {})
        if namespace and not is_versioned(namespace.get("__name__", "")):
            file = method.__code__.co_filename
            if not os.path.isfile(file):
                yield "my_passes.py", "first save the class, with its imports, as my_passes.py"
            elif "<locals>" in method.__qualname__:
                yield os.path.abspath(file), "first move the class to the top level of its file"
            else:
                yield os.path.abspath(file), ""
