"""Runs a job: captures the kernel or parses saved IR, applies the passes, then generates code."""

import dataclasses
import linecache
import time
from contextlib import suppress
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..core import settings
from ..core.abi.assumptions import Symbols
from ..core.abi.tiling import Tiling
from ..core.errors import CompileError, refusal
from ..core.forking import COMPILING, lazy_import
from ..core.host.reads import Expectation, Interface, ReadLog
from ..core.host.untraced_code import CodeWatcher
from ..core.messages.diagnostics import Diagnostic
from ..core.stack import deep_stack
from ..core.targets.geometry import WARP_SIZE
from ..core.targets.target import CPU_TARGET, Target
from ..core.types.results import ResultType
from ..dialects import module as header
from ..dialects.call_graph import ops_in
from ..dialects.io.parsing import parse_module
from ..dialects.ops.foreign import AsmOp
from ..dialects.tiles.ops import DotOp, TileOp
from ..frontend import pass_helpers
from ..frontend.capture import Captured, capture
from ..lowering.facts import facts_of
from ..lowering.families import FAMILIES
from ..passes.gradients.expand import ExpandGradients, has_derivatives
from ..passes.lower_builtins import builtins_in
from ..passes.validate import find_errors
from .cache.files import Store
from .cache.libraries import DiskLibraryCache
from .declared_parameters import read_constants, read_parameters
from .dump import Dump
from .job import Artifact, Failure, Job, LaunchExample, SavedIr, Stage
from .pass_lookup import instance_of, is_registered
from .pass_runner import (
    Observer,
    compiling,
    is_target_fixed,
    let_errors_quote,
    passes_of,
    retarget,
    run_passes,
    suspects_in,
)
from .pipeline import Pipeline, entries_of

_IMPLEMENTS_BUILDER_CALL = pass_helpers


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


def captured_module(job: Job) -> ModuleOp:
    """Captures a job whose target is known, with the rules that its derivative needs."""
    assert isinstance(job.target, Target)
    if isinstance(job.source, SavedIr):
        given = _from_text(job.source)
    else:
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
