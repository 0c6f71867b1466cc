"""Reads IR for `fp.load_ir` and `fencepost opt`, and converts from and to MLIR's own dialects."""

import re
import time
import warnings
from collections.abc import Iterable
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..core.messages.diagnostics import Diagnostic
from ..core.targets.target import Target
from ..dialects import module as header
from ..dialects.io.parsing import parse_module
from ..dialects.io.text import print_module
from ..dialects.io.verification import is_kernel
from ..dialects.locations import frames_of
from ..dialects.ops.functions import FuncOp
from ..dialects.upstream.parser import is_upstream, parse_upstream
from ..lowering.facts import facts_of
from ..lowering.upstream_text import upstream_text
from ..passes.upstream.parallel import serial_loop
from . import pass_runner
from .job import SavedIr
from .pass_lookup import instance_of, is_registered
from .pipeline import Pipeline, entries_of
from .pipeline_entry import Entry
from .registry import CONVERSION

_CONVERTS = Entry(CONVERSION, CONVERSION, None)
_NEEDS_OUR_PARSER = re.compile(r"\bgpu\.func\b|^[ \t]*[#!]\w+\s*=", re.MULTILINE)
_SERIAL = (
    "this parallel loop runs in one thread; to give each iteration a thread, make the loop all "
    "that its function does, loads included, with no results, and with bounds that follow from the "
    "arguments"
)


def text_of_module(module: object) -> str | None:
    """Returns the text of an xDSL `ModuleOp`, or None for any other object."""
    return (
        print_module(module, locations=is_kernel(module)) if isinstance(module, ModuleOp) else None
    )


def split_at_conversion(pipeline: Pipeline) -> tuple[Pipeline, Pipeline]:
    """Returns the passes for MLIR's own dialects, which end in the conversion, and the others."""
    entries, names = entries_of(pipeline), pipeline.names
    if CONVERSION not in names:
        return Pipeline((_CONVERTS,)), pipeline
    count = names.index(CONVERSION) + 1
    return Pipeline(entries[:count]), Pipeline(entries[count:])


def read_ir(
    text: str, file: str, dialects: Iterable[Any], pipeline: Pipeline
) -> tuple[SavedIr, Pipeline]:
    """Parses and verifies IR, or raises `CompileError`. Returns the passes still to run too."""
    dialects, conversion = tuple(dialects), None
    pass_runner.let_errors_quote(text, file)
    if is_upstream(text):
        conversion, pipeline = split_at_conversion(pipeline)
        with pass_runner.compiling(file, pass_runner.suspects_in(None, conversion)):
            module = parse_upstream(text, file, dialects)
            pass_runner.run_passes(module, pass_runner.passes_of(conversion), dialects, [], 0)
            converted = print_module(module)
        _warn_if_serial(module)
    else:
        module, converted = parse_module(text, file, dialects), ""
    if not is_kernel(module):
        pass_runner.require_kernel_dialect(module, "fp.load_ir")
    entries = (op.display_name for op in module.ops if isinstance(op, FuncOp) and op.entry)
    shape = header.layout_of(module), header.texts_of(module, header.SHAPE)
    saved = SavedIr(
        text,
        file,
        dialects,
        name=facts_of(module).name if header.is_lowered(module) else next(entries),
        signature=header.signature_of(module),
        options=header.options_of(module),
        target=header.target_of(module),
        target_is_fixed=pass_runner.is_target_fixed(module),
        is_lowered=header.is_lowered(module),
        has_assumptions=any(header.assumptions_of(module)),
        converted=converted,
        conversion=conversion,
        shape=shape if header.SHAPE in module.attributes else None,
    )
    return saved, pipeline


def _warn_if_serial(module: ModuleOp) -> None:
    if loop := serial_loop(module):
        for frame in frames_of(loop.location, "", header.sources_of(module))[:1]:
            warnings.warn_explicit(_SERIAL, RuntimeWarning, frame.span.file, frame.span.line)


def transform(
    text: str,
    file: str,
    dialects: Iterable[Any],
    pipeline: Pipeline,
    target: Target | None,
    observer: pass_runner.Observer,
) -> list[Diagnostic]:
    """Runs passes on IR text, which need not be a kernel, and passes each stage to `observer`.

    IR in MLIR's own dialects is converted just before the first of fencepost's passes. With none
    of those, it is converted first if xDSL alone could not read it. Returns the passes' remarks.
    """
    started, entries = time.perf_counter(), [*entries_of(pipeline)]
    pass_runner.let_errors_quote(text, file)
    ours = [at for at, entry in enumerate(entries) if is_registered(instance_of(entry))]
    with pass_runner.compiling(file, ["edits to the IR", *pass_runner.suspects_in(None, pipeline)]):
        if is_upstream(text) and (ours or _NEEDS_OUR_PARSER.search(text)):
            module = parse_upstream(text, file, dialects)
            if CONVERSION not in pipeline.names:
                entries.insert(ours[0] if ours else 0, _CONVERTS)
        else:
            module = parse_module(text, file, dialects)
        if target:
            pass_runner.retarget(module, target)
        return pass_runner.run_passes(
            module, pass_runner.passes_of(Pipeline(tuple(entries))), dialects, [observer], started
        )


def upstream_text_of(lowered: str) -> str:
    """Returns the text of a lowered stage in MLIR's own `llvm` dialect."""
    with pass_runner.compiling("the lowered module", ()):
        return upstream_text(parse_module(lowered))
