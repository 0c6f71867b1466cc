"""Finds and stores compiled kernels.

A kernel's entries lie in one group, whose name is a hash of its code, its options and an outline of
its arguments. Each entry's file name says what else it was compiled for, so listing the group's
folder serves as the index.
"""

import dataclasses
import json
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...core.abi.assumptions import Symbols
from ...core.forking import lazy_import
from ...core.host.fingerprints import UnportableError, digest, of_function
from ...core.host.guards import MixedDevicesError
from ...core.host.plans import Replay, Roots, make_plan, replay
from ...core.targets.target import CPU_TARGET, TARGETS, Target, nvidia_target
from ...core.types.arrays import describe_if_supported
from ...core.types.signatures import Known
from ..job import Artifact, Job, SavedIr
from ..pipeline import entries_of
from .entries import CacheEntry, artifact_of, decode, encode, layouts_of
from .files import Store
from .tools import tool_versions

LAUNCH, VARIANT, READABLE, PRECOMPILED = "launch", "variant", "readable", "precompiled"


class _EntryName(NamedTuple):
    """The parts of an entry's file name."""

    plan: str
    found: str
    """The digest of what the plan's reads found."""
    target: str
    tools: str
    kind: str
    """`LAUNCH`, `READABLE`, `VARIANT` with a digest of its assumptions, or `PRECOMPILED` with a
    rank: 0 is fastest, higher is more general."""
    layouts: str

    def __str__(self) -> str:
        return ".".join(self)


def _cpu_host() -> Any:
    return lazy_import("...lowering.cpu.host", __package__)  # a GPU needs no llvmlite


def _roots(job: Job) -> Roots:
    arguments = [x.value if isinstance(x, Known) else x for x in job.arguments.values()]
    passes = [entry.instance for entry in entries_of(job.pipeline) if entry.instance]
    return Roots(job.source, arguments, passes)


def _outline(argument: Any) -> Any:
    """Returns a rough description of an argument. It keeps groups small, so few plans are tried."""
    if isinstance(argument, types.FunctionType):
        return of_function(argument)
    if array := describe_if_supported(argument):
        return array.type.element.name, array.type.ndim
    if type(argument) is tuple:
        return [type(item).__name__ for item in argument[:8] if not describe_if_supported(item)]  # pyright: ignore
    return argument.__class__.__name__


def _group_name(job: Job) -> str:
    roots, tools = _roots(job), tool_versions("cpu")
    outlines = [_outline(argument) for argument in roots.arguments]
    if isinstance(saved := job.source, SavedIr):  # the file's name is in the code's locations
        code = saved.converted or saved.text, saved.file, saved.forgets_launch
    else:  # only capture needs the domain: IR has its own
        code = of_function(roots.kernel), job.domain
    return digest(code, outlines, job.options, str(job.pipeline), tools)


def _entry_name(
    plan: str, found: Replay, job: Job, target: Target, kind: str, layouts: Any
) -> _EntryName:
    if kind == READABLE:  # its text has paths, and shows which values a signature made constants
        layouts = layouts, found.files, [isinstance(x, Known) for x in job.arguments.values()]
    label = target.name.replace(":", "=")
    return _EntryName(
        plan, found.digest, label, _tools_digest(target), kind, digest(layouts, length=12)
    )


def _tools_digest(target: Target) -> str:
    host = _cpu_host().identity() if target is CPU_TARGET else None
    return digest(tool_versions(target.family), host, length=12)


def _runs_on(compiled: Target, device: Target) -> bool:
    if compiled.family != device.family:
        return False
    most = _cpu_host().level() if device is CPU_TARGET else device.capability
    return compiled.runs_on(most)


class _Group:
    """One kernel's entries: their names by plan, and their contents, which are read on demand."""

    def __init__(self, store: Store, job: Job) -> None:
        self.store, self.name = store, _group_name(job)
        self._entries: dict[_EntryName, CacheEntry | None] = {}
        self.plans: dict[str, list[_EntryName]] = {}
        for parts in (name.split(".") for name in store.names(self.name)):
            if len(parts) == len(_EntryName._fields):
                self.plans.setdefault(parts[0], []).append(_EntryName(*parts))

    def entry(self, name: _EntryName) -> CacheEntry | None:
        if name not in self._entries:
            payload = self.store.read(self.name, str(name))
            self._entries[name] = None if payload is None else decode(payload)
        return self._entries[name]


def find(store: Store, job: Job) -> Artifact | None:
    """Returns the job's artifact from the cache, or None. A launch may get a precompiled one."""
    group = _Group(store, job)
    for plan, names in group.plans.items():
        sample = next(filter(None, map(group.entry, sorted(names, key=lambda n: n.kind))), None)
        found = sample and replay(sample.plan, _roots(job))
        if not (found and (names := [name for name in names if name.found == found.digest])):
            continue
        job.found.clear()
        job.found.update(enumerate(found.objects))
        try:
            target = job.target if isinstance(job.target, Target) else job.target(found.interface)
        except MixedDevicesError:  # another plan may take the host's arrays by value
            continue
        layouts = layouts_of(found)
        kind = READABLE if job.readable else LAUNCH
        forms = layouts, _with_threads(layouts, job)
        exact = [_entry_name(plan, found, job, target, kind, each) for each in forms]
        for name in (name for each in exact for name in _variants(names, each, job)):
            entry = group.entry(name)
            if entry and _suits(entry, found, job):
                store.note_use(group.name, str(name))
                return artifact_of(entry, found, job)
        others = list[_EntryName]() if job.readable else _precompiled(names, target)
        for name in [*(each for each in exact if each in names and not job.launch), *others]:
            entry = group.entry(name)
            is_covered = entry and all(map(_covers, entry.fields["layouts"], layouts))
            if entry and is_covered and entry.tiling.suits(job.threads):
                store.note_use(group.name, str(name))
                return artifact_of(entry, found, job)
    return None


def _with_threads(layouts: Any, job: Job) -> Any:
    """Returns what stands for the arrays' layouts in the name of an entry that has tiles."""
    return layouts, job.threads


def _variant_prefix(job: Job) -> str:
    return f"{VARIANT}{int(bool(job.launch and job.launch.may_fix_constants))}-"


def _variants(names: list[_EntryName], general: _EntryName, job: Job) -> list[_EntryName]:
    """Returns the entries that differ from `general` only in being for some particular launch."""
    own = (name for name in names if job.launch and name.kind.startswith(_variant_prefix(job)))
    return sorted(name for name in own if name._replace(kind=general.kind) == general)


def _suits(entry: CacheEntry, found: Replay, job: Job) -> bool:
    """Whether compiling for the job's launch would give the code of this entry."""
    assert job.launch
    layout, (conditions, _, observed) = entry.layout, entry.assumptions
    # A pass may have added parameters, which the launch gives by keyword and no condition names.
    values = job.launch.values(found.interface, layout, job.found)
    return values is not None and Symbols(layout).compile([*conditions, *observed])(values) == ()


def _precompiled(names: list[_EntryName], device: Target) -> Iterator[_EntryName]:
    """Yields the precompiled entries that run on the device, best first."""
    ranked: list[tuple[Any, _EntryName]] = []
    for name in names:
        target = TARGETS.get(name.target.replace("=", ":"))
        if target and name.kind.startswith(PRECOMPILED) and _runs_on(target, device):
            is_own = target is device or (device is CPU_TARGET and _cpu_host().is_model(target))
            order = (not is_own, -target.capability, name.kind)
            ranked += [(order, name)] * (name.tools == _tools_digest(target))
    return (name for _, name in sorted(ranked))


def _covers(compiled: list[Any], actual: list[Any]) -> bool:
    """Whether code that was compiled for one array layout can take an array of the other."""
    (axis, alignment, readonly), (own_axis, own_alignment, is_readonly) = compiled, actual
    return axis in (None, own_axis) and alignment <= own_alignment and readonly >= is_readonly


def _finds_numpy_arrays(job: Job) -> bool:
    """Whether capture found a NumPy array other than the job's own examples."""
    examples = set(map(id, job.arguments.values()))
    return any(type(x) is np.ndarray and id(x) not in examples for x in job.found.values())


def files_for(
    job: Job, artifact: Artifact, rank: int | None = None
) -> list[tuple[str, str, bytes]]:
    """Returns the group, name and payload of each file to store; none if it is unportable."""
    try:
        plan, found = make_plan(artifact.interface, _roots(job))
    except (UnportableError, RecursionError):
        return []
    label, layouts = digest(json.dumps(plan), length=12), layouts_of(artifact)
    layouts = _with_threads(layouts, job) if artifact.layout.tiling.threads else layouts
    target = artifact.target
    if target.newest_capability and callable(job.target):  # a lookup knows only the device's
        target = nvidia_target(target.capability) or target
    asm = "" if artifact.target.family == "cpu" else artifact.asm  # a driver may want the PTX
    bare = dataclasses.replace(artifact, stages=(), llvm_ir="", asm=asm)
    kinds = {LAUNCH if rank is None else f"{PRECOMPILED}{rank}": bare}
    if job.launch:
        kinds = {_variant_prefix(job) + digest(list(artifact.assumptions), length=12): bare}
    if job.readable and artifact.target.family != "cpu" and _finds_numpy_arrays(job):
        kinds = {}  # a launch takes those by value, and this code may take their addresses
    kinds |= {READABLE: artifact} if job.readable else {}
    return [
        (
            _group_name(job),
            str(_entry_name(label, found, job, target, kind, layouts)),
            encode(each, plan, found),
        )
        for kind, each in kinds.items()
    ]
