"""Parses text into a verified module. Each error points at its place in the text."""

import os
import re
from collections.abc import Iterable
from typing import Any, NoReturn
from urllib.parse import quote

from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import (
    FileLineColLoc,
    IntAttr,
    IntegerAttr,
    LocationAttr,
    ModuleOp,
    StringAttr,
)
from xdsl.ir import Dialect, Operation, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.utils.exceptions import ParseError

from ...core import limits
from ...core.errors import CompileError
from ...core.forking import COMPILING
from ...core.messages.diagnostics import Diagnostic, Span, suggestion
from ...core.stack import deep_stack
from ..llvm_ext import STORE_ORDERING
from ..module import FORMAT_VERSION, VERSION, set_sources, set_version, sources_of, target_of
from .text import new_context
from .verification import find_fault, is_kernel

_STRING_OR_COMMENT = r'"(?:[^"\\\n]|\\.)*+"|//[^\n]*'
_VALID_STRING = r'"(?:[^"\\\n\v\f]|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"'
_NOTABLE = re.compile(
    # xDSL's lexer takes exponential time to refuse any other string.
    rf'{_VALID_STRING}|(?P<quote>")|//[^\n]*'
    rf"|->|(?P<open>[(\[{{<])|(?P<close>[)\]}}>])"
    rf"|{re.escape(VERSION)}\s*=\s*(?P<version>[^\s,:}}]+)"
    # For these, a short text can make xDSL use a great deal of time or memory.
    r"|(?P<wide>(?<![\w%^@.$-])[su]?i[0-9]{5,})"
    r"|(?P<costly>(?<![\w%^@.$-])dense(?=\s*<)|[#!][\w.$]++\s*=(?!=))"
)
_SEQ_CST = IntegerAttr(7, 64)
_SYNTAX_HELP = "compare it with a stage that `fencepost compile --emit capture` prints"


class LocatingParser(Parser):
    """Records where each op starts in the text, and which ops were written without a location."""

    def __init__(self, context: Context, text: str, name: str) -> None:
        super().__init__(context, text, name)
        self.starts: dict[Operation, int] = {}
        self.unlocated: list[Operation] = []
        self.early_uses: dict[str, tuple[int, int]] = {}
        """The text span of the first use of each value that was not yet defined."""
        self.help = _SYNTAX_HELP
        """The help for the error that ends the parse."""
        self._location_end = -1

    def resolve_operand(self, operand: UnresolvedOperand, type: Any) -> SSAValue[Any]:
        name = operand.operand_name
        if name not in self.ssa_values and name not in self.forward_ssa_references:
            self.early_uses[name] = operand.span.start, operand.span.end
        return super().resolve_operand(operand, type)

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        self.starts[op] = start
        # Some of xDSL's ops print a property as an attribute. Move it back, or it would be ignored.
        if op.attributes and isinstance(op, IRDLOperation):
            for name in [n for n in op.attributes if n in op.get_irdl_definition().properties]:
                op.properties[name] = op.attributes.pop(name)
        if isinstance(op, llvm.StoreOp) and STORE_ORDERING in op.attributes:
            op.properties["ordering"] = op.attributes[STORE_ORDERING]
        if self._location_end != self.pos:
            self.unlocated.append(op)
        return op

    def parse_optional_location(self) -> LocationAttr | None:
        location = super().parse_optional_location()
        if location is not None:
            self._location_end = self.pos
        return location

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if found := self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack):
            return found
        hint = suggestion(name, (op.name for op in self.ctx.loaded_ops))
        if "." not in name:
            hint = "this does not look like IR; for Python, use `fencepost compile`"
        hint = hint or "if it is your own, import or `--load` the file that defines it"
        start = self.lexer.input.content.rfind(name, 0, self.pos)
        self.raise_error(f"there is no op `{name}`: {hint}", start, start + len(name))


class IrText:
    """The text of a module, normalised for xDSL's lexer, and the errors that point into it."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        if len(text) > limits.IR_SIZE:
            self.fail(0, f"the IR has more than {limits.IR_SIZE:,} characters", "unroll less")
        if not self.text.isascii():  # xDSL would take such a string for bytes
            self.text = re.sub(_STRING_OR_COMMENT, _percent_encoded, self.text).replace("\xa0", " ")

    def fail(self, start: int, message: str, help: str, end: int = 0) -> NoReturn:
        span = Span.within(self.text, start, end or start + 1, self.name)
        raise CompileError([Diagnostic("E0507", message, help, span)]) from None

    def check_limits(self, *, is_upstream: bool = False) -> None:
        """Refuses text of an unknown format version, and text that would be too costly to parse."""
        depth = 0
        for match in _NOTABLE.finditer(self.text):
            depth = max(0, depth + bool(match["open"]) - bool(match["close"]))
            if depth > limits.IR_NESTING:
                message = f"brackets nest more than {limits.IR_NESTING} deep here"
                self.fail(match.start(), message, "move the inner part into a function")
            if match["quote"]:
                message = "this string does not end on its line, or has an unknown escape"
                self.fail(match.start(), message, _SYNTAX_HELP)
            if match["wide"] or (match["costly"] and not is_upstream):
                message = "aliases, dense attributes and integers this wide have no use in a kernel"
                self.fail(match.start(), message, _SYNTAX_HELP, match.end())
            if match["version"] not in (None, *map(str, range(1, FORMAT_VERSION + 1))):
                message = f"this IR is of format version {match['version'][:20]}"
                help = f"this fencepost reads versions up to {FORMAT_VERSION}: upgrade it"
                self.fail(match.start(), message, help, match.end())

    def parse(
        self, context: Context, cls: type[LocatingParser] = LocatingParser
    ) -> tuple[ModuleOp, LocatingParser]:
        """Returns the unverified module and its parser. Any failure becomes a `CompileError`."""
        parser = None
        try:
            parser = cls(context, self.text, self.name)
            return parser.parse_module(), parser
        except ParseError as error:
            start, end, message = error.span.start, error.span.end, error.msg
        except RecursionError:
            start, end, message = parser.pos if parser else 0, 0, "this nests too deeply"
        except Exception as error:  # xDSL builds attributes and ops while it parses
            start, end, message = parser.pos if parser else 0, 0, str(error) or repr(error)
            start = len(self.text[:start].rstrip()) - 1
        if parser and message.startswith("values used but not defined"):
            missing = next(iter(parser.forward_ssa_references))
            start, end = parser.early_uses.get(missing, (0, 0))
            self.fail(start, f"%{missing} is not defined here", parser.help, end)
        message = " ".join(message.split())[:400].replace("{first_char}", "this character")
        if message.strip() == "in block definition":  # xDSL's whole message for a stray token
            message = "expected an op, or the `}` that ends this region"
        if not self.text[start:].strip():
            self.fail(start, f"the IR ends too soon: {message}", "see whether it was cut short")
        self.fail(max(0, start), message, parser.help if parser else _SYNTAX_HELP, end)


def _percent_encoded(match: re.Match[str]) -> str:
    return re.sub(r"[^\0-\x7f]+", lambda m: quote(m[0], errors="surrogatepass"), match[0])


def parse_module(text: str, name: str = "<ir>", dialects: Iterable[Dialect] = ()) -> ModuleOp:
    """Parses and verifies a module. Raises a `CompileError` that points into the text.

    An op that is written without a location gets its position in the text, with `name` as the file
    name. `dialects` are any further xDSL dialects that the text uses.
    """
    source = IrText(text, name)
    source.check_limits()
    with COMPILING, deep_stack():
        module, parser = source.parse(new_context(dialects))
        fault = find_fault(module)
    if fault:
        start = parser.starts.get(fault.op, 0)
        start = max(start, source.text.find(fault.attribute, start))
        source.fail(start, fault.message, _SYNTAX_HELP, len(source.text))
    if VERSION in module.attributes:
        set_version(module)  # passes may add what an earlier version lacks
    if parser.unlocated and is_kernel(module):
        locate(module, {op: parser.starts[op] for op in parser.unlocated}, source)
    if is_kernel(module) and target_of(module).family != "nvptx":
        _order_stores(parser.starts)
    return module


def _order_stores(ops: Iterable[Operation]) -> None:
    """Makes seq_cst each volatile store that has no ordering.

    Text of format version 1 may spell an atomic store as merely volatile, so its ordering is
    unknown.
    """
    for op in (op for op in ops if isinstance(op, llvm.StoreOp) and op.volatile_):
        if not (STORE_ORDERING in op.attributes or (op.ordering and op.ordering.value.data)):
            op.properties["ordering"] = _SEQ_CST


def locate(module: ModuleOp, starts: dict[Operation, int], source: IrText) -> None:
    """Gives each of these ops its position in the text as its location."""
    if not (starts := {op: start for op, start in starts.items() if op is not module}):
        return
    sources = sources_of(module)
    short = re.sub(r"[^A-Za-z0-9_.<>-]", "_", os.path.basename(source.name))
    while sources.setdefault(short, source.name) != source.name:
        short += "'"
    set_sources(module, sources)
    file, line, seen = StringAttr(short), 1, 0
    for op, start in sorted(starts.items(), key=lambda item: item[1]):
        line, seen = line + source.text.count("\n", seen, start), start
        column = start - source.text.rfind("\n", 0, start)
        op.location = FileLineColLoc(file, IntAttr(line), IntAttr(column))
