"""Splits IR, LLVM IR and assembly into lines, each with the Python lines that it came from."""

import functools
import posixpath
import re
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from ...core.messages.diagnostics import path_in_assembly

Place: TypeAlias = tuple[str, int]
"""A Python source line: its file, as `path_in_assembly` gives it, and its number."""

_STRING = r'"(?:[^"\\]|\\.)*"'
_STRING_OR_LOCATION = re.compile(rf"{_STRING}|( loc\()")
_FILE_AND_LINE = re.compile(r'"([^"]*)":(\d+):\d+')
_OP = re.compile(r'\s*(?:%[^=]*= )?"?([a-z_]\w*(?:\.\w+)+)(?! =)\b(?!\.)')
_METADATA = re.compile(r"^!(\d+) = (?:distinct )?!\w+\((.*)\)$", re.MULTILINE)
_FIELD = re.compile(rf"(\w+): !?({_STRING}|\w+)")
_DEBUG_REFERENCE = re.compile(r",? !dbg !(\d+)")
_DIRECTIVE_FILE = re.compile(r'^\s*\.file\s+(\d+) (?:"([^"]*)" )?"([^"]*)"', re.MULTILINE)
_DIRECTIVE_LINE = re.compile(r"\s*\.loc\s+(\d+) (\d+) (\d+)")
_CALL_SITE = re.compile(r" @\[ (.+?):(\d+)(?::\d+)?(?= @\[| \])")
_HIDDEN_ASSEMBLY = re.compile(
    r"\s*(\.file|\.cfi_|\.section\s+\.debug|\S*L_*tmp\d+:|// (begin|end) inline|$)"
)


class Line(NamedTuple):
    """A line of a listing. `places` is its source line, then the call sites it was inlined into."""

    text: str
    places: tuple[Place, ...] = ()
    location: str = ""
    """The `loc(...)` that followed the text."""


def ir_lines(ir: str, sources: Mapping[str, str]) -> list[Line]:
    """Returns the lines of a stage's IR, with each `loc(...)` moved from the text to `places`.

    `sources` maps the file names in those locations to paths.
    """
    paths = {name: path_in_assembly(path) for name, path in sources.items()}
    lines: list[Line] = []
    openers: list[list[int]] = []
    known: dict[str, tuple[Place, ...]] = {}
    for whole in ir.rstrip("\n").split("\n"):
        starts = (m.start() for m in _STRING_OR_LOCATION.finditer(whole) if m[1])
        cut = next(starts, len(whole)) if whole.endswith(")") else len(whole)
        text, location = whole[:cut], whole[cut:]
        if (places := known.get(location)) is None:
            found = _FILE_AND_LINE.findall(location)
            places = known[location] = tuple((paths.get(x) or str(x), int(n)) for x, n in found)
        # An op's location follows its last region, so it is copied to the lines that open regions.
        parts = openers.pop() if text.lstrip().startswith("}") and openers else []
        if text.endswith("{"):
            openers.append([*parts, len(lines)])
        else:
            for at in parts:
                lines[at] = lines[at]._replace(places=places)
        lines.append(Line(text, places, location))
    return lines


def count_ops(lines: list[Line]) -> Counter[str]:
    """Returns how often each op occurs, not counting the module and its attributes."""
    has_header = len(lines) > 1 and lines[0].text.endswith(" attributes {")
    first = next((at for at, x in enumerate(lines) if has_header and x.text.startswith("}")), 0)
    counts = Counter(match[1] for line in lines[first + 1 :] if (match := _OP.match(line.text)))
    # An `else` that only yields is not printed.
    hidden = counts["kernel.if"] - sum(line.text.lstrip().startswith("} else") for line in lines)
    return counts + Counter({"kernel.yield": hidden})


def llvm_lines(llvm_ir: str) -> list[Line]:
    """Returns the lines of LLVM IR without metadata, with places from the debug information."""
    nodes = {number: dict(_FIELD.findall(fields)) for number, fields in _METADATA.findall(llvm_ir)}

    @functools.cache
    def places_of(number: str | None) -> tuple[Place, ...]:
        places: list[Place] = []
        while node := nodes.get(number):
            file = nodes.get(node.get("file") or nodes.get(node.get("scope"), {}).get("file"), {})
            if int(node.get("line", 0)) and "filename" in file:
                places.append((file["filename"][1:-1], int(node["line"])))
            number = node.get("inlinedAt")
        return tuple(places)

    lines: list[Line] = []
    for text in llvm_ir.split("\n"):
        if not text.startswith(("!", "; Function Attrs", "; ModuleID", "source_filename")):
            reference = _DEBUG_REFERENCE.search(text)
            plain = re.sub(r"\s+; preds = .*", "", _DEBUG_REFERENCE.sub("", text))
            lines.append(Line(plain, places_of(reference and reference[1])))
    return lines


def _call_sites(commented: str) -> defaultdict[tuple[str, ...], deque[tuple[Place, ...]]]:
    """Returns the call sites of each `.loc` that has the same file, line and column, in order."""
    found = defaultdict[tuple[str, ...], deque[tuple[Place, ...]]](deque)
    for directive in filter(None, map(_DIRECTIVE_LINE.match, commented.split("\n"))):
        sites = _CALL_SITE.findall(directive.string)
        found[directive.groups()].append(tuple((file, int(line)) for file, line in sites))
    return found


def assembly_lines(assembly: str, commented: str = "") -> list[Line]:
    """Returns the lines of any target's assembly, with `.loc` directives turned into places.

    `commented` is the same code with LLVM's comments, which give the call sites of inlined code.
    """
    sites = _call_sites(commented)
    files = {m[1]: posixpath.join(m[2] or "", m[3]) for m in _DIRECTIVE_FILE.finditer(assembly)}
    lines: list[Line] = []
    places: tuple[Place, ...] = ()
    for text in assembly.split("\n"):
        if directive := _DIRECTIVE_LINE.match(text):
            places = ((files.get(directive[1], ""), int(directive[2])),) * (directive[2] != "0")
            places += queue.popleft() if (queue := sites[directive.groups()]) else ()
        elif "func_end" in text and text.endswith(":"):
            places = ()
        elif not _HIDDEN_ASSEMBLY.match(text):
            is_instruction = text.startswith("\t") and not text.startswith("\t.")
            shown = re.sub(r"(?<=\S)\s*\t", " ", text).expandtabs(2)
            lines.append(Line(shown, places if is_instruction else ()))
    return lines
