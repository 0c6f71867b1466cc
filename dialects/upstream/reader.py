"""The pieces from which `syntax.py` reads an op's custom syntax."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    DenseArrayBase,
    IndexType,
    UnitAttr,
    i32,
    i64,
)
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineExpr, AffineMap
from xdsl.parser import Parser
from xdsl.parser.affine_parser import AffineParser

from ..io.syntax import parse_value

_T = TypeVar("_T")

INDEX = IndexType()
PARENS, SQUARE, BARE = Parser.Delimiter.PAREN, Parser.Delimiter.SQUARE, Parser.Delimiter.NONE
_OPERATORS = {
    "*": AffineBinaryOpKind.Mul,
    "mod": AffineBinaryOpKind.Mod,
    "floordiv": AffineBinaryOpKind.FloorDiv,
    "ceildiv": AffineBinaryOpKind.CeilDiv,
}


class SemiAffineParser(AffineParser):
    """Also takes products and quotients of two symbols, which xDSL's own parser refuses."""

    def _create_binop_expr(self, lhs: AffineExpr, rhs: AffineExpr, binop: Any) -> AffineExpr:
        if binop.text == "-":
            negated = AffineBinaryOpExpr(AffineBinaryOpKind.Mul, rhs, AffineExpr.constant(-1))
            return AffineBinaryOpExpr(AffineBinaryOpKind.Add, lhs, negated)
        return AffineBinaryOpExpr(_OPERATORS.get(binop.text, AffineBinaryOpKind.Add), lhs, rhs)

    def parse_over_values(self, parse_value: Callable[[], AffineExpr | None]) -> AffineExpr:
        return self._parse_affine_expr(parse_value)


class Reader:
    """Collects the parts of one op, under the names that they have in MLIR's generic form."""

    def __init__(self, parser: Parser) -> None:
        self.p = parser
        self.operands: list[SSAValue] = []
        self.results: list[Attribute] = []
        self.properties: dict[str, Attribute] = {}
        self.attributes: dict[str, Attribute] = {}
        self.regions: list[Region] = []

    def has(self, text: str) -> bool:
        """Skips a keyword or punctuation if it is next, and returns whether it was."""
        return self.p.parse_optional_characters(text) is not None

    def expect(self, *texts: str) -> None:
        for text in texts:
            self.p.parse_characters(text)

    def is_next(self, text: str) -> bool:
        return self.p._current_token.text.startswith(text)  # pyright: ignore[reportPrivateUsage]

    def flag(self, keyword: str, name: str = "") -> None:
        if self.has(keyword):
            self.properties[name or keyword] = UnitAttr()

    def listed(self, delimiter: Parser.Delimiter, read: Callable[[], _T]) -> list[_T]:
        return self.p.parse_comma_separated_list(delimiter, read)

    def value(self) -> SSAValue:
        self.operands.append(value := parse_value(self.p))
        return value

    def values(self, delimiter: Parser.Delimiter = BARE) -> list[SSAValue]:
        """Reads a list. A bare one may be missing, and a value that starts a line is a result."""
        text, at = self.p.lexer.input.content, self.p.pos
        starts_a_line = text[max(0, at - 4096) : at].rstrip(" \t").endswith("\n")
        is_missing = delimiter is BARE and (starts_a_line or not self.is_next("%"))
        return [] if is_missing else self.listed(delimiter, self.value)

    def numbers_or_values(self, name: str, delimiter: Parser.Delimiter) -> int:
        """Reads a list such as `(4, %n)`, and returns the number of its values."""

        def read() -> int:
            return (self.value() and DYNAMIC_INDEX) if self.is_next("%") else self.p.parse_integer()

        self.properties[name] = DenseArrayBase.from_list(i64, found := self.listed(delimiter, read))
        return found.count(DYNAMIC_INDEX)

    def segments(self, *sizes: int) -> None:
        self.properties["operandSegmentSizes"] = DenseArrayBase.from_list(i32, sizes)

    def dictionary(self) -> None:
        self.attributes |= self.p.parse_optional_attr_dict()

    def types(self) -> list[Attribute]:
        """Reads any attributes, and then any types after a colon, whatever joins them."""
        self.dictionary()
        found: list[Attribute] = []
        while any(map(self.has, (",", "->", "to", "into") if found else (":",))):
            found.append(self.p.parse_type())
        return found

    def arrow(self) -> None:
        """Reads the types of any results, after `->`."""
        if self.has("->"):
            self.results += self.listed(PARENS if self.is_next("(") else BARE, self.p.parse_type)

    def names(self) -> list[Parser.Argument]:
        """Reads a list of a region's indices, such as `(%i, %j)`."""
        found = self.listed(PARENS, lambda: self.p.parse_argument(expect_type=False))
        return [name.resolve(INDEX) for name in found]

    def carried(self) -> list[Parser.Argument]:
        """Reads any `iter_args(%x = %first) -> (type)`."""

        def read() -> Parser.Argument:
            name = self.p.parse_argument(expect_type=False)
            self.expect("=")
            return name.resolve(self.value().type)

        found = self.listed(PARENS, read) if self.has("iter_args") else []
        self.arrow()
        return found

    def region(self, arguments: Iterable[Parser.Argument] | None = None) -> None:
        self.regions.append(self.p.parse_region(None if arguments is None else [*arguments]))

    def applied(self, name: str) -> int:
        """Reads a map or a set with its operands, as in `#map(%i)[%n]`, and returns their count."""
        self.properties[name] = self.p.parse_attribute()
        return len(self.values(PARENS) + (self.values(SQUARE) if self.is_next("[") else []))

    def expression(self, symbols: list[SSAValue]) -> AffineExpr:
        """Reads an affine expression of values, each of which becomes a symbol."""

        def read() -> AffineExpr | None:
            if self.has("symbol"):
                symbols.extend(self.listed(PARENS, lambda: parse_value(self.p)))
            elif self.is_next("%"):
                symbols.append(parse_value(self.p))
            else:
                return None
            return AffineExpr.symbol(len(symbols) - 1)

        return SemiAffineParser(self.p._parser_state).parse_over_values(read)  # pyright: ignore[reportPrivateUsage]

    def set_map(self, name: str, symbols: list[SSAValue], results: Iterable[AffineExpr]) -> None:
        self.properties[name] = AffineMapAttr(AffineMap(0, len(symbols), tuple(results)))
        self.operands += symbols
