"""Encodes an artifact as a cache entry: compressed JSON, then the binary. It uses no pickles."""

import dataclasses
import json
import linecache
import zlib
from typing import Any, NamedTuple

from ...core.abi.assumptions import Assumptions
from ...core.abi.domain import Walk
from ...core.abi.layout import Layout, Parameter
from ...core.abi.status import Site
from ...core.abi.tiling import TensorMap, Tiling
from ...core.host.plans import Plan, Replay
from ...core.host.reads import Expectation
from ...core.messages.diagnostics import Diagnostic, Frame, Label, Span
from ...core.targets.target import find_target
from ...core.types.signatures import parse_type
from ..job import Artifact, Job, SavedIr, Stage

_DATACLASSES: dict[str, Any] = {cls.__name__: cls for cls in (Diagnostic, Frame, Label, Site, Span)}
_PLAIN_FIELDS = (
    *("symbol", "prints", "recursive", "cooperative", "spins", "shared_bytes"),
    *("assembler_log", "no_binary_reason", "asm", "llvm_ir", "back_end_times"),
)


class CacheEntry(NamedTuple):
    """A decoded entry. `artifact_of` turns it into an artifact, given the replay of its plan."""

    fields: dict[str, Any]
    binary: bytes

    @property
    def plan(self) -> Plan:
        return self.fields["plan"]

    @property
    def assumptions(self) -> Assumptions:
        return Assumptions(*map(tuple, self.fields["assumptions"]))

    @property
    def tiling(self) -> Tiling:
        threads, shared_bytes, *maps = self.fields["tiling"]
        return Tiling(threads, shared_bytes, tuple(map(TensorMap.parse, maps)))

    @property
    def layout(self) -> Layout:
        parameters = [Parameter(name, parse_type(type)) for name, type in self.fields["parameters"]]
        return Layout(
            tuple(parameters), self.fields["rank"], self.assumptions.computed, self.tiling
        )


def layouts_of(artifact_or_replay: Artifact | Replay) -> list[list[Any]]:
    """Returns the unit-stride axis, the alignment and the read-only flag of each array."""
    arrays = (
        r.expected for r in artifact_or_replay.interface.reads if r.check is Expectation.ARRAY
    )
    return [[type.unit_axis, type.alignment, type.readonly] for type in arrays]


def _to_json(found: Any, files: list[str]) -> Any:
    """Converts diagnostics and sites to JSON data.

    A source file is stored as its index in `files`, since the same code may be elsewhere next time.
    """
    if isinstance(found, Span) and found.file in files:
        return {"Span": [files.index(found.file), found.line, found.column, found.end]}
    if dataclasses.is_dataclass(found):
        parts = [getattr(found, field.name) for field in dataclasses.fields(found)]
        return {type(found).__name__: _to_json(parts, files)}
    return [_to_json(part, files) for part in found] if isinstance(found, list | tuple) else found  # pyright: ignore


def _from_json(found: Any, files: list[str]) -> Any:
    if isinstance(found, dict):
        ((name, parts),) = found.items()  # pyright: ignore
        first, *rest = _from_json(parts, files)
        return _DATACLASSES[name](
            files[first] if name == "Span" and type(first) is int else first, *rest
        )  # pyright: ignore
    return tuple(_from_json(part, files) for part in found) if isinstance(found, list) else found  # pyright: ignore


def encode(artifact: Artifact, plan: Plan, replay: Replay) -> bytes:
    fields = {name: getattr(artifact, name) for name in _PLAIN_FIELDS} | {
        "plan": plan,
        "name": artifact.name,
        "target": artifact.target.name,
        "layouts": layouts_of(artifact),
        "parameters": [(p.name, str(p.type)) for p in artifact.layout.parameters],
        "rank": artifact.layout.rank,
        "assumptions": artifact.assumptions,
        "walk": artifact.walk,
        "tiling": [*(tiling := artifact.layout.tiling)[:2], *map(str, tiling.tensor_maps)],
        "sites": _to_json(artifact.sites, replay.files),
        "remarks": _to_json(artifact.remarks, replay.files),
        "stages": artifact.stages,
        "sources": dict(artifact.sources),
    }
    text = zlib.compress(json.dumps(fields, separators=(",", ":")).encode(), 1)
    return len(text).to_bytes(8, "little") + text + (artifact.binary or b"")


def decode(payload: bytes) -> CacheEntry:
    """Raises `ValueError` if the payload is not an entry."""
    end = 8 + int.from_bytes(payload[:8], "little")
    try:
        return CacheEntry(json.loads(zlib.decompress(payload[8:end])), payload[end:])
    except zlib.error as error:
        raise ValueError(str(error)) from None


def artifact_of(entry: CacheEntry, replay: Replay, job: Job) -> Artifact:
    """Rebuilds an artifact from a cache entry and the objects that its plan found here."""
    fields, saved = entry.fields, job.source if isinstance(job.source, SavedIr) else None
    lines_of = saved.lines_of if saved else linecache.getlines
    sources: dict[str, str] = fields["sources"]
    return Artifact(
        **{name: fields[name] for name in _PLAIN_FIELDS},
        name=saved.name if saved else getattr(job.source, "__name__", ""),
        target=find_target(fields["target"]),
        options=job.options,
        layout=entry.layout,
        assumptions=entry.assumptions,
        walk=fields["walk"] and Walk(*fields["walk"]),
        interface=replay.interface,
        sites=_from_json(fields["sites"], replay.files),
        remarks=_from_json(fields["remarks"], replay.files),
        binary=entry.binary or None,
        stages=tuple(Stage(*stage) for stage in fields["stages"]),
        sources=sources,
        source_lines={path: lines_of(path) for path in sources.values() if job.readable},
    )
