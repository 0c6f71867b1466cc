"""Turns ops' locations into LLVM debug metadata, which becomes `.loc` lines in the assembly."""

from collections.abc import Mapping
from typing import Any

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from ...core.messages.diagnostics import Span, path_in_assembly
from ...dialects.call_graph import ops_in
from ...dialects.locations import frames_of
from ...dialects.module import sources_of
from .api import ir


def _function_starts(module: ModuleOp, sources: Mapping[str, str]) -> dict[str, Span]:
    """Returns the source position of each function that needs debug metadata, by symbol.

    A function that has no source, but calls one that has, is placed at line 0. LLVM aborts after
    inlining code with line information into a function without it.
    """
    starts: dict[str, Span] = {}
    callers: dict[str, list[str]] = {}
    for function in module.ops:
        if not (isinstance(function, llvm.FuncOp) and function.body.blocks):
            continue
        if frames := frames_of(function.location, "", sources):
            starts[function.sym_name.data] = frames[-1].span
            continue
        for op in (op for block in function.body.blocks for op in ops_in(block)):
            if isinstance(op, llvm.CallOp) and op.callee:
                callers.setdefault(op.callee.root_reference.data, []).append(function.sym_name.data)
    pending = list(starts)
    for name in pending:
        for caller in callers.get(name, ()):
            if caller not in starts:
                starts[caller] = Span(starts[name].file, 0, 0, 0)
                pending.append(caller)
    return starts


class LineInfo:
    """Builds a module's debug metadata. It holds only locations, so the code is not affected."""

    def __init__(self, exported: Any, module: ModuleOp) -> None:
        self._exported = exported
        self._sources = sources_of(module)
        self._function_starts = _function_starts(module, self._sources)
        self._unit: Any = None
        self._inlined: dict[tuple[str, str], Any] = {}
        self._locations: dict[tuple[int, int, int, int], Any] = {}

    def _file(self, path: str) -> Any:
        name = path_in_assembly(path)
        return self._exported.add_debug_info("DIFile", {"filename": name, "directory": ""})

    def _compile_unit(self, path: str) -> Any:
        fields = {
            "language": ir.DIToken("DW_LANG_Python"),
            "file": self._file(path),
            "producer": "fencepost",
            "isOptimized": True,
            # Any fuller kind would mark the PTX `debug`, and ptxas would then not optimise it.
            "emissionKind": ir.DIToken("DebugDirectivesOnly"),
            # Users' bitcode may ask for DWARF 5, and LLVM would abort on its name table.
            "nameTableKind": ir.DIToken("None"),
        }
        unit, int32 = self._exported.add_debug_info("DICompileUnit", fields, True), ir.IntType(32)
        self._exported.add_named_metadata("llvm.dbg.cu", unit)
        self._exported.add_named_metadata(
            "llvm.module.flags", [int32(2), "Debug Info Version", int32(3)]
        )
        return unit

    def _subprogram(self, name: str, path: str, line: int) -> Any:
        self._unit = self._unit or self._compile_unit(path)
        fields = {
            "name": name,
            "linkageName": name,
            "file": self._file(path),
            "line": line,
            "scopeLine": line,
            "type": self._exported.add_debug_info(
                "DISubroutineType", {"types": self._exported.add_metadata([])}
            ),
            "spFlags": ir.DIToken("DISPFlagDefinition"),
            "unit": self._unit,
        }
        return self._exported.add_debug_info("DISubprogram", fields, True)

    def _location(self, scope: Any, line: int, column: int, caller: Any = None) -> Any:
        # llvmlite's own cache would hash the whole chain of callers for each link of it.
        if (key := (id(scope), line, column, id(caller))) not in self._locations:
            fits = 0 <= line < 2**31 and 0 <= column < 2**16
            fields = {"line": line * fits, "column": column * fits, "scope": scope}
            self._locations[key] = self._exported.add_debug_info(
                "DILocation", fields | ({"inlinedAt": caller} if caller else {})
            )
        return self._locations[key]

    def add_function(self, op: llvm.FuncOp, function: Any) -> "FunctionLines | None":
        """Attaches a `DISubprogram` to the exported `function`, and returns its locations.

        Returns None for a function that has no source. When LLVM inlines such a function, its
        instructions take the location of the call.
        """
        start = self._function_starts.get(op.sym_name.data)
        if start is None:
            return None
        scope = self._subprogram(op.sym_name.data, start.file, start.line % 2**31)
        function.set_metadata("dbg", scope)
        return FunctionLines(self, scope, start.file, self._location(scope, start.line, 0))

    def location_of(self, location: Attribute, subprogram: Any, file: str) -> Any:
        """Returns an op's `DILocation`, with an `inlinedAt` for each inlined call, or None."""
        found = None
        for frame in reversed(frames_of(location, "", self._sources)):
            span, scope = frame.span, subprogram
            if found is not None:
                key = (frame.function.encode("ascii", "replace").decode(), span.file)
                scope = self._inlined.get(key) or self._subprogram(*key, 0)
                self._inlined[key] = scope
            elif span.file != file:
                fields = {"scope": subprogram, "file": self._file(span.file), "discriminator": 0}
                scope = self._exported.add_debug_info("DILexicalBlockFile", fields)
            found = self._location(scope, span.line, span.column, found)
        return found


class FunctionLines(dict[int, Any]):
    """Caches the `DILocation` of each op location in one function."""

    def __init__(self, info: LineInfo, scope: Any, file: str, start: Any) -> None:
        self._info, self._scope, self._file, self._start = info, scope, file, start

    def at(self, location: Attribute) -> Any:
        """Returns the metadata for `location`, or for the function's start if it has no source."""
        if id(location) not in self:  # hashing an attribute is slow, and ops share theirs
            self[id(location)] = (
                self._info.location_of(location, self._scope, self._file) or self._start
            )
        return self[id(location)]
