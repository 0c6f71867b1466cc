"""Renders the HTML report. Its contents are embedded as JSON, and never interpreted as markup."""

import ast
import html
import json
import re
from collections import Counter
from collections.abc import Iterable
from importlib import resources
from typing import Any

from ...core.messages.diagnostics import path_in_assembly
from ...core.targets.resources import resources_in
from ..job import Artifact
from .diff import changes
from .listing import (
    Line,
    Place,
    assembly_lines,
    count_ops,
    ir_lines,
    llvm_lines,
)


def render(artifact: Artifact) -> str:
    """Returns the report as one self-contained HTML page."""
    folder = resources.files(__name__.rpartition(".")[0])
    parts = {
        "title": html.escape(f"{artifact.name} for {artifact.target.name}"),
        "style": folder.joinpath("page.css").read_text("utf-8"),
        "script": folder.joinpath("page.js").read_text("utf-8"),
        # `<` is escaped so that nothing in the data can close its `<script>` element.
        "data": json.dumps(_page_data(artifact), separators=(",", ":")).replace("<", "\\u003c"),
    }
    template = folder.joinpath("page.html").read_text("utf-8")
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], template)


def _page_data(artifact: Artifact) -> dict[str, Any]:
    """Returns the data that `page.js` displays. Stages with the same IR share one listing."""
    listings = {stage.ir: ir_lines(stage.ir, artifact.sources) for stage in artifact.stages}
    llvm, assembly = llvm_lines(artifact.llvm_ir), assembly_lines(artifact.asm)
    used = {place for lines in listings.values() for line in lines for place in line.places}
    source, numbers = _source_rows(artifact, used)

    def rows(lines: Iterable[Line]) -> list[Any]:
        return [[text, [numbers[p] for p in places if p in numbers]] for text, places in lines]

    stages: list[dict[str, Any]] = []
    positions = {ir: position for position, ir in enumerate(listings)}
    for stage, earlier in zip(artifact.stages, (None, *artifact.stages), strict=False):
        lines, before = listings[stage.ir], listings[(earlier or stage).ir]
        counts = count_ops(lines)
        growth = Counter(counts)
        growth.subtract(count_ops(before))
        stages.append(
            {
                "name": stage.name,
                "seconds": stage.seconds,
                "listing": positions[stage.ir],
                "ops": counts.total(),
                "growth": sorted(
                    (pair for pair in growth.items() if pair[1]), key=lambda p: -abs(p[1])
                ),
                "changes": None if lines is before else changes(before, lines),
            }
        )
    taken = resources_in(artifact.assembler_log)
    return {
        "kernel": artifact.name,
        "target": artifact.target.name,
        "language": artifact.target.assembly.upper() or "Assembly",
        "resources": taken and taken._asdict(),
        "source": source,
        "stages": stages,
        "listings": [rows(lines) for lines in listings.values()],
        "llvm": rows(llvm),
        "assembly": rows(assembly),
    }


def _source_rows(
    artifact: Artifact, used: set[Place]
) -> tuple[list[dict[str, Any]], dict[Place, int]]:
    """Returns the rows of the Python pane, and the index of the row for each source line.

    The rows hold the functions that the kernel reaches, under a heading for each file.
    """
    rows: list[dict[str, Any]] = []
    numbers: dict[Place, int] = {}
    for short, path in artifact.sources.items():
        file, text = path_in_assembly(path), artifact.source_lines[path]
        wanted = {line for name, line in used if name == file}
        rows += [{"file": short, "path": path}] * bool(wanted)
        previous = 0
        for line in sorted(_with_their_functions("".join(text), wanted)):
            numbers[file, line] = len(rows)
            remarks = [
                f"{remark.code}: {remark.message}; {remark.help}"
                for remark in artifact.remarks
                if remark.span and (remark.span.file, remark.span.line) == (path, line)
            ]
            shown = text[line - 1].rstrip() if 0 < line <= len(text) else "(the source is gone)"
            row = {"line": line, "text": shown, "gap": 0 < previous < line - 1, "remarks": remarks}
            rows.append(row)
            previous = line
    return rows, numbers


def _with_their_functions(text: str, lines: set[int]) -> set[int]:
    """Returns `lines`, with all the lines of each function whose `def` is among them.

    The rest of the file is left out of the report, since users may share that with others.
    """
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):
        return lines
    shown = set(lines)
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and node.lineno in lines:
            first = min(part.lineno for part in (node, *node.decorator_list))
            shown.update(range(first, (node.end_lineno or 0) + 1))
    return shown
