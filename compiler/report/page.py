"""Renders the HTML report. Its contents are embedded as JSON, and never interpreted as markup."""

import ast
import html
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

from ...core.forking import COMPILING
from ...core.messages.diagnostics import Diagnostic, path_in_assembly
from ...core.python_syntax import parse_python
from ...core.targets.resources import resources_in
from ...core.targets.target import Target
from ...lowering.call_sites import commented_assembly
from ..job import Artifact, Failure, Stage
from .diff import changes
from .listing import (
    Line,
    Place,
    assembly_lines,
    count_ops,
    ir_lines,
    llvm_lines,
)

_USERS_DYNAMIC_MEMORY = re.compile(r"= kernel\.dynamic_shared(?![^\n]*\{tiles\})")


class _Compilation(NamedTuple):
    """What the page shows of any compile, whether it succeeded or not."""

    name: str
    target: Target | None
    stages: Sequence[Stage]
    sources: Mapping[str, str]
    source_lines: Mapping[str, Sequence[str]]
    remarks: Sequence[Diagnostic]


def render(artifact: Artifact) -> str:
    """Returns the report as one self-contained HTML page."""
    target, is_inlined = artifact.target, "inlinedAt" in artifact.llvm_ir
    with COMPILING:
        commented = commented_assembly(artifact.llvm_ir, artifact.asm, target) if is_inlined else ""
    code = llvm_lines(artifact.llvm_ir), assembly_lines(artifact.asm, commented)
    shown = _Compilation(*(getattr(artifact, name) for name in _Compilation._fields))
    back_end = [{"name": name, "seconds": seconds} for name, seconds in artifact.back_end_times]
    return _page(shown, *code, facts=_facts(artifact), backEnd=back_end, failure=None)


def render_failure(failure: Failure) -> str:
    """Returns the page for a compile that failed, with the stages up to there."""
    spans = [each.span for each in failure.errors if each.span]
    sources = {
        os.path.basename(x.file): x.file for x in spans if x.file not in failure.sources.values()
    }
    sources |= failure.sources
    lines = {path: failure.lines_of(path) for path in sources.values()}
    shown = _Compilation(
        failure.name, failure.target, failure.stages, sources, lines, failure.errors
    )
    names = (f"{name}:{x.line}" for x in spans for name, path in sources.items() if path == x.file)
    about = {
        "step": failure.step,
        "text": "\n\n".join(map(str, failure.errors)),
        "line": next(names, ""),
    }
    facts = [(failure.target.name, "")] if failure.target else []
    return _page(shown, [], [], facts=facts, backEnd=[], failure=about)


def _facts(artifact: Artifact) -> list[tuple[object, str]]:
    facts: list[tuple[object, str]] = [(artifact.target.name, "")]
    if taken := resources_in(artifact.assembler_log):
        facts += [(taken.registers, "registers"), (taken.spill_store_bytes, "bytes spilled")]
        facts.append((taken.stack_bytes, "bytes of stack"))
    shared = (
        taken.shared_bytes if taken else artifact.shared_bytes
    ) + artifact.layout.tiling.shared_bytes
    is_dynamic = any(_USERS_DYNAMIC_MEMORY.search(stage.ir) for stage in artifact.stages)
    return [
        *facts,
        (f"{shared:,}", "bytes shared" + ", plus what the launch asks for" * is_dynamic),
    ]


def _page(shown: _Compilation, llvm: list[Line], assembly: list[Line], **more: Any) -> str:
    folder, data = resources.files(__name__.rpartition(".")[0]), _page_data(shown, llvm, assembly)
    parts = {
        "title": html.escape(
            f"{shown.name} for {shown.target.name}" if shown.target else shown.name
        ),
        "style": folder.joinpath("page.css").read_text("utf-8"),
        "script": folder.joinpath("page.js").read_text("utf-8"),
        # `<` is escaped so that nothing in the data can close its `<script>` element.
        "data": json.dumps(data | more, separators=(",", ":")).replace("<", "\\u003c"),
    }
    template = folder.joinpath("page.html").read_text("utf-8")
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], template)


class _Tables:
    """Numbers the distinct chains of call sites and locations, which many lines share."""

    def __init__(self, numbers: Mapping[Place, int]) -> None:
        self._numbers = numbers
        self._known: dict[tuple[Place, ...], int] = {}
        self.chains: dict[tuple[int, int], int] = {(-1, 0): 0}
        self.locations: dict[str, int] = {}

    def chain_of(self, places: tuple[Place, ...]) -> int:
        if (chain := self._known.get(places)) is None:
            chain = 0
            for place in filter(self._numbers.__contains__, reversed(places)):
                chain = self.chains.setdefault((self._numbers[place], chain), len(self.chains))
            self._known[places] = chain
        return chain

    def rows(self, lines: Iterable[Line]) -> list[Any]:
        locations = self.locations
        return [
            (text, self.chain_of(places), locations.setdefault(location, len(locations)))
            for text, places, location in lines
        ]


def _page_data(shown: _Compilation, llvm: list[Line], assembly: list[Line]) -> dict[str, Any]:
    """Returns the data that `page.js` displays. Stages with the same IR share one listing."""
    listings = {ir: ir_lines(ir, shown.sources) for ir in dict.fromkeys(x.ir for x in shown.stages)}
    used = {
        x for each in {line.places for lines in listings.values() for line in lines} for x in each
    }
    used |= {(path_in_assembly(x.span.file), x.span.line) for x in shown.remarks if x.span}
    source, numbers = _source_rows(shown, used)
    tables = _Tables(numbers)
    for place, number in numbers.items():
        source[number]["chain"] = tables.chain_of((place,))

    stages: list[dict[str, Any]] = []
    positions = {ir: position for position, ir in enumerate(listings)}
    counts = {ir: count_ops(lines) for ir, lines in listings.items()}
    for stage, earlier in zip(shown.stages, (None, *shown.stages), strict=False):
        lines, before = listings[stage.ir], listings[(earlier or stage).ir]
        growth = Counter(counts[stage.ir])
        growth.subtract(counts[(earlier or stage).ir])
        stages.append(
            {
                "name": stage.name,
                "seconds": stage.seconds,
                "listing": positions[stage.ir],
                "ops": counts[stage.ir].total(),
                "growth": sorted(
                    (pair for pair in growth.items() if pair[1]), key=lambda p: -abs(p[1])
                ),
                "changes": None if lines is before else changes(before, lines),
            }
        )
    return {
        "kernel": shown.name,
        "language": (shown.target and shown.target.assembly.upper()) or "Assembly",
        "source": source,
        "used": {number: True for place, number in numbers.items() if place in used},
        "stages": stages,
        "listings": [tables.rows(lines) for lines in listings.values()],
        "llvm": tables.rows(llvm),
        "assembly": tables.rows(assembly),
        "chains": [*tables.chains],
        "locations": [*tables.locations],
    }


def _source_rows(
    shown: _Compilation, used: set[Place]
) -> tuple[list[dict[str, Any]], dict[Place, int]]:
    """Returns the rows of the source's pane, and the index of the row for each source line.

    The rows hold the functions that the kernel reaches, under a heading for each file.
    """
    rows: list[dict[str, Any]] = []
    numbers: dict[Place, int] = {}
    for short, path in shown.sources.items():
        file, text = path_in_assembly(path), shown.source_lines[path]
        wanted = {line for name, line in used if name == file}
        rows += [{"file": short, "path": path}] * bool(wanted)
        previous = 0
        for line in sorted(_with_their_functions("".join(text), wanted)):
            numbers[file, line] = len(rows)
            remarks = [
                f"{remark.code}: {remark.message}; {remark.help}"
                for remark in shown.remarks
                if remark.span and (remark.span.file, remark.span.line) == (path, line)
            ]
            code = text[line - 1].rstrip() if 0 < line <= len(text) else "(the source is gone)"
            row = {"line": line, "text": code, "gap": 0 < previous < line - 1, "remarks": remarks}
            rows.append(row | {"name": f"{short}:{line}"})
            previous = line
    return rows, numbers


def _with_their_functions(text: str, lines: set[int]) -> set[int]:
    """Returns `lines`, with all the lines of each function whose `def` is among them.

    The rest of the file is left out of the report, since users may share that with others.
    """
    try:
        nodes = list(ast.walk(parse_python(text)))
    except (SyntaxError, ValueError, RecursionError):
        return lines
    shown = set(lines)
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and node.lineno in lines:
            first = min(part.lineno for part in (node, *node.decorator_list))
            shown.update(range(first, (node.end_lineno or 0) + 1))
    return shown
