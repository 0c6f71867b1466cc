"""Runs a job: capture, the pipeline, then LLVM."""

import gc
import os
import sys
import threading
import time
import traceback
from collections.abc import Generator
from contextlib import contextmanager

from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from ..core import settings
from ..core.diagnostics import Diagnostic, listing, suggestion
from ..core.errors import CompileError, Error, refusal
from ..core.targets import CPU_TARGET, Target
from ..dialects.module import layout_of, set_target
from ..dialects.text import new_context, print_module
from ..frontend.capture import Captured, capture
from ..lowering.facts import facts_of, is_lowered
from ..lowering.families import FAMILIES
from ..lowering.lower_to_llvm import LowerToLlvm
from ..passes import Inline, LegalizeAtomics, LimitRecursion, MarkSpins, RemoveChecks, Validate
from ..passes.validate import find_errors
from .job import Artifact, Job, Stage
from .pipeline import Pipeline

PASSES = {
    cls.name: cls
    for cls in (
        Validate,
        MarkSpins,
        Inline,
        LimitRecursion,
        RemoveChecks,
        LegalizeAtomics,
        LowerToLlvm,
    )
}

_EXTRA_FRAMES = 50_000
"""The front end recurses as deeply as the source nests, which `core.limits` bounds."""

_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire,
    after_in_parent=_lock.release,
    after_in_child=_lock._at_fork_reinit,  # pyright: ignore
)


@contextmanager
def _compiling() -> Generator[None]:
    with _lock:
        limit, collecting = sys.getrecursionlimit(), gc.isenabled()
        sys.setrecursionlimit(limit + _EXTRA_FRAMES)
        # IR is a large cyclic graph that stays alive, so collecting meanwhile only costs time.
        gc.disable()
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
            if collecting:
                gc.enable()


def run(job: Job) -> Artifact:
    """Compiles a job, or raises `CompileError`."""
    try:
        with _compiling():
            return _run(job)
    except Error:
        raise
    except RecursionError:
        message = f"`{job.function.__name__}` nests too deeply for this Python to compile it"
        raise refusal("E0105", message, "flatten its branches, expressions or calls") from None
    except Exception as error:
        if settings.debugging():
            raise
        raise refusal(
            "E0599",
            f"the compiler failed on `{job.function.__name__}`",
            "this is a fault in fencepost: please report it; FENCEPOST_DEBUG=1 shows more",
            traceback.format_exception_only(error)[0].strip()[:500],
        ) from None


def _run(job: Job) -> Artifact:
    started = time.perf_counter()
    captured = capture(job.function, job.arguments, job.options)
    module, context = captured.module, new_context()
    if captured.errors:
        raise CompileError(_all_errors(job, captured))
    target = job.target if isinstance(job.target, Target) else job.target(captured.interface)
    set_target(module, target)
    stages: list[Stage] = []

    def finish_stage(name: str) -> None:
        seconds = time.perf_counter() - started
        if settings.debugging():
            module.verify()
        if job.readable:
            stages.append(Stage(name, print_module(module), seconds))

    finish_stage("capture")
    for each in _passes(job.pipeline):
        started = time.perf_counter()
        each.apply(context, module)
        finish_stage(each.name)
    if not is_lowered(module):
        raise refusal("E0505", "the pipeline did not lower the kernel", "end it in `lower-to-llvm`")
    facts = facts_of(module)
    machine = FAMILIES[target.family].generate(module, target, facts, job.readable)
    return Artifact(
        name=job.function.__name__,
        symbol=facts.symbol,
        target=target,
        options=job.options,
        layout=layout_of(module),
        interface=captured.interface,
        sites=facts.sites,
        prints=facts.prints,
        recursive=facts.recursive,
        assembler_log=machine.log,
        binary=machine.binary,
        no_binary_reason=machine.reason,
        asm=machine.asm,
        llvm_ir=machine.llvm_ir,
        stages=tuple(stages),
        remarks=captured.remarks,
    )


def _passes(pipeline: Pipeline) -> list[ModulePass]:
    passes: list[ModulePass] = []
    try:
        for spec in parse_pipeline(str(pipeline)):
            if spec.name not in PASSES:
                help = suggestion(spec.name, PASSES) or f"the passes are {listing(PASSES, 'and')}"
                raise refusal("E0505", f"there is no pass `{spec.name}`", help)
            passes.append(PASSES[spec.name].from_spec(spec))
    except (ValueError, ArgSpecParseError) as error:
        help = 'options are separated by spaces: "legalize-atomics{loads=cmpxchg stores=exchange}"'
        raise refusal("E0505", "a pass has bad options", help, str(error).strip()) from None
    return passes


def _all_errors(job: Job, captured: Captured) -> list[Diagnostic]:
    """The front end's errors, and those that validation finds in what it did capture."""
    set_target(captured.module, job.target if isinstance(job.target, Target) else CPU_TARGET)
    errors = [*captured.errors, *find_errors(captured.module)]

    def outermost_line(error: Diagnostic) -> int:
        span = error.calls[-1].span if error.calls else error.span
        return span.line if span else 0

    return sorted(errors, key=outermost_line)
