"""Applies passes to a module, and turns whatever goes wrong in them into a `CompileError`."""

import linecache
import time
import traceback
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..core import settings
from ..core.errors import Error, refusal
from ..core.forking import COMPILING
from ..core.messages.diagnostics import Diagnostic, listing
from ..core.stack import deep_stack
from ..core.targets.target import Target
from ..dialects import module as header
from ..dialects.io.text import new_context, print_module
from ..dialects.io.verification import find_fault, is_kernel
from ..passes import LowerBuiltins
from ..passes.analysis.costs import cost_remarks
from ..passes.expand.collectives import ExpandCollectives
from ..passes.foreign import apply_checked
from ..passes.lower_builtins import builtins_in
from ..passes.tiles.remarks import tile_remarks
from .job import SavedIr, Stage
from .pass_lookup import instance_of, is_registered
from .pipeline import Pipeline, entries_of
from .registry import CONVERSION

Observer = Callable[[Stage], None]


class _ObserverError(Exception):
    """Wraps an `OSError` from an observer, so that it is not reported as a compiler fault."""


@contextmanager
def compiling(name: str, suspects: Iterable[str]) -> Generator[None]:
    """Holds the compiler's lock, and turns an unexpected exception into a `CompileError`."""
    try:
        with COMPILING, deep_stack():
            yield
    except Error:
        raise
    except _ObserverError as error:
        raise error.args[0] from None
    except RecursionError:
        message = f"`{name}` nests too deeply for this Python to compile it"
        raise refusal("E0105", message, "flatten its branches, expressions or calls") from None
    except Exception as error:
        if settings.debugging():
            raise
        help = "this is a fault in fencepost: please report it; FENCEPOST_DEBUG=1 shows more"
        notes = [traceback.format_exception_only(error)[0].strip()[:500]]
        if suspects := list(suspects):
            notes.append(f"the cause may lie in {listing(suspects)}")
        raise refusal("E0599", f"the compiler failed on `{name}`", help, *notes) from None


def suspects_in(source: Any, pipeline: Pipeline) -> Iterable[str]:
    """Yields the user's contributions that may explain an internal error."""
    if isinstance(source, SavedIr):
        yield "edits to the IR"
    for entry in entries_of(pipeline):
        if not is_registered(instance_of(entry)):
            yield f"the pass `{entry.name}`"


def let_errors_quote(text: str, file: str) -> None:
    """Makes text that is in no file available to diagnostics and tracebacks."""
    if file.startswith("<"):
        linecache.cache[file] = (
            0,
            None,
            text.removeprefix("\ufeff").splitlines(keepends=True),
            file,
        )


def is_target_fixed(module: ModuleOp) -> bool:
    return header.TARGET_FIXED in module.attributes or header.is_lowered(module)


def retarget(module: ModuleOp, target: Target) -> None:
    """Sets the module's target, or raises `CompileError` if the IR is committed to another."""
    if is_target_fixed(module) and (own := header.target_of(module)) is not target:
        raise refusal(
            "E0507",
            f"this IR has been legalized or lowered for {own.name}, and not for {target.name}",
            f"start from an earlier stage, or from one that was compiled for {target.name}",
        )
    if header.warp_size_of(module) not in (None, target.warp_size):
        raise refusal(
            "E0507",
            f"this IR was captured for warps of {header.warp_size_of(module)} lanes, and those of "
            f"{target.name} have {target.warp_size}",
            f"compile the Python function for {target.name}; MLIR's subgroups have 32 lanes",
        )
    header.set_target(module, target)


def run_passes(
    module: ModuleOp,
    passes: Iterable[Any],
    dialects: Iterable[Any],
    observers: list[Observer],
    started: float,
    *,
    explains: bool = False,
) -> list[Diagnostic]:
    """Applies each pass, verifies the IR after those that are not ours, and reports stages.

    Returns the passes' remarks. If it `explains`, those include what has been left slow.
    """
    context, costs = new_context(dialects), list[Diagnostic]()

    def finish_stage(name: str, *, trusted: bool) -> str:
        seconds = time.perf_counter() - started
        if trusted and settings.debugging() and is_kernel(module) and (fault := find_fault(module)):
            raise AssertionError(f"after {name}: {fault.message}")
        text = print_module(module) if observers else ""
        try:
            for observe in observers:
                observe(Stage(name, text, seconds))
        except OSError as error:
            raise _ObserverError(error) from None
        return text

    text = finish_stage("capture", trusted=True)
    for each in passes:
        if is_registered(each) and each.name != CONVERSION:
            require_kernel_dialect(module, each.name)
        trusted = is_registered(each) and not (
            isinstance(each, LowerBuiltins) and builtins_in(module)
        )
        if explains and each.name == "expand-tiles":
            costs += tile_remarks(module)
        if explains and each.name in ("expand-exceptions", "lower-to-llvm"):
            explains, costs = False, [*costs, *cost_remarks(module)]
        before = "" if trusted else text or print_module(module)
        started = time.perf_counter()
        if trusted:
            each.apply(context, module)
        else:
            costs += apply_checked(each, context, module, before)
        text = finish_stage(each.name, trusted=trusted)
    return costs


def passes_of(pipeline: Pipeline) -> list[Any]:
    """Returns the passes to run. One that a foreign pass could invalidate is told to be careful."""
    passes: list[Any] = [*map(instance_of, entries_of(pipeline))]
    last_foreign = max((at for at, each in enumerate(passes) if not is_registered(each)), default=0)
    return [
        ExpandCollectives(convergent=False)
        if at < last_foreign and each == ExpandCollectives()
        else each
        for at, each in enumerate(passes)
    ]


def require_kernel_dialect(module: ModuleOp, name: str) -> None:
    if header.is_lowered(module):
        message = f"`{name}` works on the kernel dialect, and the module is already lowered"
        raise refusal("E0505", message, "put it before `lower-to-llvm`")
    if not is_kernel(module):
        help = "start from a stage that `fencepost compile --emit capture` prints"
        raise refusal("E0507", f"`{name}` needs a kernel, and this module is not one", help)
