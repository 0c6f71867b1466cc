"""Runs a job: captures the kernel or parses saved IR, applies the passes, then generates code."""

import dataclasses
import linecache
import time
import traceback
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..core import settings
from ..core.abi.assumptions import Symbols
from ..core.abi.tiling import Tiling
from ..core.errors import CompileError, Error, refusal
from ..core.forking import COMPILING, lazy_import
from ..core.host.reads import Expectation, Interface, ReadLog
from ..core.host.untraced_code import CodeWatcher
from ..core.messages.diagnostics import Diagnostic, listing
from ..core.stack import deep_stack
from ..core.targets.geometry import WARP_SIZE
from ..core.targets.target import CPU_TARGET, Target
from ..core.types.results import ResultType
from ..dialects import module as header
from ..dialects.call_graph import ops_in
from ..dialects.io.parsing import parse_module
from ..dialects.io.text import new_context, print_module
from ..dialects.io.verification import find_fault, is_kernel
from ..dialects.ops.foreign import AsmOp
from ..dialects.tiles.ops import DotOp, TileOp
from ..frontend import pass_helpers
from ..frontend.capture import Captured, capture
from ..lowering.facts import facts_of
from ..lowering.families import FAMILIES
from ..passes import LowerBuiltins
from ..passes.analysis.costs import cost_remarks
from ..passes.expand.collectives import ExpandCollectives
from ..passes.foreign import apply_checked
from ..passes.gradients.expand import ExpandGradients, has_derivatives
from ..passes.lower_builtins import builtins_in
from ..passes.tiles.remarks import tile_remarks
from ..passes.validate import find_errors
from .cache.files import Store
from .cache.libraries import DiskLibraryCache
from .declared_parameters import read_constants, read_parameters
from .dump import Dump
from .job import Artifact, Failure, Job, LaunchExample, SavedIr, Stage
from .pass_lookup import instance_of, is_registered
from .pipeline import Pipeline, entries_of
from .registry import CONVERSION

_IMPLEMENTS_BUILDER_CALL = pass_helpers
Observer = Callable[[Stage], None]


class _Input(NamedTuple):
    """A module to compile, with the reads that connect it to host objects."""

    module: ModuleOp
    log: ReadLog
    parameters: dict[str, int]
    exceptions: dict[str, type[BaseException]]
    remarks: tuple[Diagnostic, ...] = ()
    result: ResultType | None = None

    @property
    def interface(self) -> Interface:
        return Interface(tuple(self.log.reads), self.parameters, self.exceptions, self.result)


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


def run(job: Job) -> Artifact:
    """Compiles a job, or raises `CompileError`."""
    name = name_of(job)
    dump = Dump(folder, name) if (folder := settings.dump_folder()) else None
    observers = [each for each in (job.observer, dump and dump.stage) if each]
    with compiling(name, suspects_in(job.source, job.pipeline)):
        if isinstance(job.source, SavedIr):
            let_errors_quote(job.source.text, job.source.file)
        artifact = _run(dataclasses.replace(job, readable=True) if dump else job, name, observers)
    if dump:
        dump.machine_code(artifact)
    return artifact


def check(job: Job) -> Interface:
    """Runs a job up to the LLVM dialect, past which no kernel is refused, to get its reads."""
    with compiling(name_of(job), suspects_in(job.source, job.pipeline)):
        return _lower(job, []).interface


def prepare_library(target: Target, store: Store) -> int:
    """Puts the target's device library in the cache, and returns how many functions it has."""
    with COMPILING, deep_stack():
        return FAMILIES[target.family].prepare_library(DiskLibraryCache(store, strict=True))


def name_of(job: Job) -> str:
    return job.source.name if isinstance(job.source, SavedIr) else job.source.__name__


def _lower(job: Job, observers: list[Observer], modules: list[ModuleOp] | None = None) -> _Input:
    """Builds the job's module and runs its pipeline, which must end in the LLVM dialect.

    The module is added to `modules` as soon as it has a target.
    """
    started = time.perf_counter()
    saved = job.source if isinstance(job.source, SavedIr) else None
    given = _from_text(saved) if saved else _from_python(job)
    module = given.module
    job.found.clear()
    job.found.update(enumerate(() if saved else given.log.objects))
    retarget(module, job.target if isinstance(job.target, Target) else job.target(given.interface))
    _fit_the_device(job, given)
    if modules is not None:
        modules.append(module)
    if isinstance(job.source, SavedIr) and job.source.forgets_launch:
        module.attributes.pop(header.LAUNCH, None)
    if job.launch:
        _describe_launch(given, job.launch, job.found)

    users = [e.instance for e in entries_of(job.pipeline) if not is_registered(instance_of(e))]
    captured = dict(header.layout_of(module).parameters)
    watch = CodeWatcher([*users, *{type(op): None for op in builtins_in(module)}])
    explains = job.readable and job.launch is not None
    dialects = saved.dialects if saved else ()
    passes = passes_of(job.pipeline)
    if ExpandGradients.name not in job.pipeline.names and has_derivatives(module):
        passes.insert(0, ExpandGradients())  # no other pass knows of these ops
    costs = run_passes(module, passes, dialects, observers, started, explains=explains)
    if not header.is_lowered(module):
        raise refusal("E0505", "the pipeline did not lower the kernel", "end it in `lower-to-llvm`")
    watch.record(given.log)
    for name, declared in header.layout_of(module).parameters:
        if captured.get(name, declared) != declared:  # `set_parameter_type` has changed it
            read = given.log.reads[given.parameters[name]]
            read.check, read.expected = Expectation.DECLARED, declared
    job.found.update(enumerate(() if saved else given.log.objects))
    added = [p for p in header.layout_of(module).parameters if p.name not in given.parameters]
    names = [p.name for p in added]
    given.parameters.update(read_parameters(given.log, added, header.signature_of(module), names))
    return given._replace(remarks=(*given.remarks, *costs))


def _fit_the_device(job: Job, given: _Input) -> None:
    """Gives tiles the size of the launch's blocks, and a launch all the instructions of its GPU."""
    module = given.module
    if is_target_fixed(module):
        return
    classes = set(map(type, ops_in(module.body.block)))
    if job.threads and any(issubclass(cls, TileOp) for cls in classes):
        header.set_tiling(module, Tiling(job.threads))
    # The assembly of `k.compile` keeps running on later GPUs, as released programs may expect.
    has_assembly = AsmOp in classes and (job.launch or not job.readable)
    if (DotOp in classes or has_assembly) and job.specific_target and callable(job.target):
        header.set_target(module, job.specific_target(given.interface) or header.target_of(module))


def _describe_launch(given: _Input, launch: LaunchExample, found: dict[int, Any]) -> None:
    """Puts the launch's values in the module, where the passes find them."""
    module, layout = given.module, header.layout_of(given.module)
    if (values := launch.values(given.interface, layout, found)) is not None:
        named = dict(zip(Symbols(layout).names, values, strict=True))
        header.set_launch(module, named | {header.MAY_FIX_CONSTANTS: int(launch.may_fix_constants)})


def _run(job: Job, name: str, observers: list[Observer]) -> Artifact:
    stages, modules = list[Stage](), list[ModuleOp]()
    lines_of = job.source.lines_of if isinstance(job.source, SavedIr) else linecache.getlines
    try:
        given = _lower(job, [stages.append, *observers] if job.readable else observers, modules)
        module, started = given.module, time.perf_counter()
        facts, target = facts_of(module), header.target_of(module)
        machine = FAMILIES[target.family].generate(
            module, target, facts, job.readable, DiskLibraryCache(Store())
        )
    except CompileError as error:
        if job.readable:
            steps = "capture", *job.pipeline.names, "LLVM"
            step = steps[min(len(stages), len(steps) - 1)]
            _offer_a_report(error, Failure(name, None, step, stages, {}, lines_of, ()), modules)
        raise
    times = [("LLVM", time.perf_counter() - started - machine.assembler_seconds)]
    times += [("assembler", machine.assembler_seconds)] * bool(machine.assembler_seconds)
    return Artifact(
        name=name,
        symbol=facts.symbol,
        target=target,
        options=header.options_of(module),
        layout=header.layout_of(module),
        walk=header.walk_of(module),
        interface=given.interface,
        sites=facts.sites,
        prints=facts.prints,
        recursive=facts.recursive,
        cooperative=facts.cooperative,
        spins=facts.spins,
        assumptions=header.assumptions_of(module),
        shared_bytes=facts.shared_bytes,
        assembler_log=machine.log,
        binary=machine.binary,
        no_binary_reason=machine.reason,
        asm=machine.asm,
        llvm_ir=machine.llvm_ir,
        stages=tuple(stages),
        sources=(sources := header.sources_of(module)),
        source_lines={path: lines_of(path) for path in sources.values() if job.readable},
        remarks=given.remarks,
        back_end_times=times,
        portable=given.log.portable,
    )


def _offer_a_report(error: CompileError, failure: Failure, modules: list[ModuleOp]) -> None:
    with suppress(CompileError):  # the failing pass may have damaged the module's attributes
        for module in modules:
            failure = failure._replace(
                target=header.target_of(module), sources=header.sources_of(module)
            )
    whole = failure._replace(errors=error.diagnostics)

    def render() -> str:
        return lazy_import(".report.page", __package__).render_failure(whole)

    error.__fencepost_page__ = render


def let_errors_quote(text: str, file: str) -> None:
    """Makes text that is in no file available to diagnostics and tracebacks."""
    if file.startswith("<"):
        linecache.cache[file] = (
            0,
            None,
            text.removeprefix("\ufeff").splitlines(keepends=True),
            file,
        )


def captured_module(job: Job) -> ModuleOp:
    """Captures a job whose target is known, with the rules that its derivative needs."""
    assert isinstance(job.target, Target)
    given = _from_python(job, is_for_a_gradient=True)
    job.found.update(enumerate(given.log.objects))
    retarget(given.module, job.target)
    return given.module


def apply_passes(module: ModuleOp, pipeline: Pipeline, observers: list[Observer]) -> None:
    """Applies just these passes, to a module that is going to be differentiated."""
    run_passes(module, passes_of(pipeline), (), observers, time.perf_counter())


def _from_python(job: Job, *, is_for_a_gradient: bool = False) -> _Input:
    lanes = job.target.warp_size if isinstance(job.target, Target) else WARP_SIZE
    is_for_a_gpu = isinstance(job.target, Target) and job.target.family != CPU_TARGET.family
    # `k.compile` keeps a slot for each NumPy array, which stands for one that a C program passes.
    takes_tables = is_for_a_gpu and bool(job.launch or not job.readable)
    given = job.arguments, job.options, job.array_types, job.domain, lanes
    flags = {"takes_tables": takes_tables, "is_for_a_gradient": is_for_a_gradient}
    captured = capture(job.source, *given, **flags)  # pyright: ignore[reportArgumentType]
    if captured.errors:
        raise CompileError(_all_errors(job, captured))
    return _Input(
        captured.module,
        captured.log,
        captured.parameters,
        captured.exceptions,
        captured.remarks,
        captured.result,
    )


def _all_errors(job: Job, captured: Captured) -> list[Diagnostic]:
    """Returns the front end's errors and those that validation finds, in source order."""
    header.set_target(captured.module, job.target if isinstance(job.target, Target) else CPU_TARGET)
    errors = [*captured.errors, *find_errors(captured.module)]

    def outermost_line(error: Diagnostic) -> int:
        span = error.calls[-1].span if error.calls else error.span
        return span.line if span else 0

    return sorted(errors, key=outermost_line)


def _from_text(saved: SavedIr) -> _Input:
    text, is_text, log = saved.converted or saved.text, saved.module is None, ReadLog()
    module = parse_module(text, saved.file, saved.dialects) if is_text else saved.module.clone()
    log.portable = saved.is_cacheable
    named = {*header.texts_of(module, header.BY_KEYWORD), *header.texts_of(module, header.ADDED)}
    read_constants(log, header.texts_of(module, header.CONSTANTS), saved.signature)
    parameters = read_parameters(log, header.layout_of(module).parameters, saved.signature, named)
    return _Input(module, log, parameters, {})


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
