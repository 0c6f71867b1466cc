"""The base of the kernel dialect's ops, which prints and parses each from a one-line template.

xDSL's declarative format has to spell out the type of every operand, and array types are long
enough to obscure the op. Structured IR defines each value before its use, so the parser already
knows those types.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, ClassVar, Generic, Self, TypeVar, cast, overload

from xdsl.dialects.builtin import IntegerAttr, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, VariadicDef
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

_E = TypeVar("_E", bound=StrEnum)


class Keyword(property, Generic[_E]):
    """Exposes a string property of an op as a member of an enum, which can be read or assigned.

    It is a `property` because IRDL allows no other descriptor in an op.
    """

    def __init__(self, prop: str, enum: type[_E]) -> None:
        self.prop = prop
        self.enum = enum

    @overload
    def __get__(self, op: None, owner: type) -> Self: ...
    @overload
    def __get__(self, op: Operation, owner: type) -> _E: ...
    def __get__(self, op: Operation | None, owner: type) -> _E | Self:  # pyright: ignore[reportIncompatibleMethodOverride]
        if op is None:
            return self
        return self.enum(cast(StringAttr, op.properties[self.prop]).data)

    def __set__(self, op: Operation, value: _E | str) -> None:
        op.properties[self.prop] = StringAttr(self.enum(value).value)


@functools.cache
def _tokens(syntax: str) -> list[str]:
    return re.findall(r"[%$#?@]\w+|\w+|.", syntax)


class KernelOp(IRDLOperation):
    """An op whose text is its `SYNTAX`, then `: result types`, then any attributes.

    In `SYNTAX`, `%x` is an operand or a list of them, `$x` a property, `#x` an integer property,
    `@x` a keyword and `?x` a flag. Anything else is literal text. An op with regions has its own
    `print` and `parse`, and only the dialect reference uses its `SYNTAX`.
    """

    SYNTAX: ClassVar[str] = ""

    @classmethod
    def _template(cls) -> str:
        """Returns the part of `SYNTAX` that comes before the result types."""
        return cls.SYNTAX

    def _fill(
        self,
        operands: Sequence[SSAValue] = (),
        results: Sequence[Attribute] = (),
        regions: Sequence[Region] = (),
        **properties: Attribute | str | int | None,
    ) -> None:
        """Initialises the op, at a fifth of the cost of IRDL's checking constructor."""
        converted: dict[str, Attribute] = {}
        for name, value in properties.items():
            if isinstance(value, Attribute):
                converted[name] = value
            elif isinstance(value, str):
                converted[name] = StringAttr(str(value))
            elif value is True:
                converted[name] = UnitAttr()
            elif value is not None and value is not False:
                converted[name] = IntegerAttr(value, i64)
        Operation.__init__(
            self, operands=operands, result_types=results, regions=regions, properties=converted
        )

    def set_operand(self, name: str, value: SSAValue | Sequence[SSAValue]) -> None:
        """Replaces the operand, or the list of operands, that is called `name`."""
        given = {key: getattr(self, key) for key, _ in self.get_irdl_definition().operands}
        if name not in given:
            raise ValueError(f"`{self.name}` has no operand `{name}`; it has {', '.join(given)}")
        groups: Any = [
            [g] if isinstance(g, SSAValue) else g for g in (given | {name: value}).values()
        ]
        self.operands = [operand for group in groups for operand in group]

    def _verify_keywords(self) -> None:
        for token in _tokens(self.SYNTAX):
            if token[0] == "@":
                try:
                    getattr(self, token[1:])
                except ValueError as error:
                    raise VerifyException(str(error)) from None

    def print(self, printer: Printer) -> None:
        pending = "" if self.SYNTAX.startswith("(") else " "
        for token in _tokens(self._template()):
            name = token[1:]
            value: Any = getattr(self, name) if token[0] == "%" else self.properties.get(name)
            if token == " " or (token[0] in "%$?" and value in (None, ())):
                pending = pending or token * (token == " ")
                continue
            printer.print_string("" if token in ")]" else pending)
            pending = ""
            if token[0] == "%":
                values: Any = [value] if isinstance(value, SSAValue) else value
                printer.print_list(values, printer.print_ssa_value)
            elif token[0] == "$":
                printer.print_attribute(value)
            elif token[0] == "#":
                printer.print_int(value.value.data)
            elif token[0] == "@":
                printer.print_string(value.data)
            else:
                printer.print_string(token.lstrip("?"))
        print_tail(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        definition = cls.get_irdl_definition()
        operand_defs = dict(definition.operands)
        operands: dict[str, list[SSAValue]] = {}
        properties: dict[str, Attribute] = {}
        for token in _tokens(cls._template()):
            name = token[1:]
            if token[0] == "%":
                many = isinstance(operand_defs[name], VariadicDef)
                operands[name] = parse_values(parser) if many else [parse_value(parser)]
            elif token[0] == "$":
                properties[name] = parser.parse_attribute()
            elif token[0] == "#":
                properties[name] = IntegerAttr(parser.parse_integer(), i64)
            elif token[0] == "@":
                enum: Any = getattr(cls, name).enum
                properties[name] = StringAttr(str(parser.parse_str_enum(enum)))
            elif token[0] == "?":
                if parser.parse_optional_keyword(name):
                    properties[name] = UnitAttr()
            elif token != " ":
                parser.parse_characters(token)
        results, attributes = parse_tail(parser)
        return cls.create(
            operands=[value for name in operand_defs for value in operands[name]],
            result_types=results,
            properties=properties,
            attributes=attributes,
        )


def print_tail(printer: Printer, op: Operation) -> None:
    """Prints the result types and the attributes."""
    if op.results:
        printer.print_string(" : ")
        printer.print_list(op.result_types, printer.print_attribute)
    printer.print_op_attributes(op.attributes, print_keyword=True)


def parse_tail(parser: Parser) -> tuple[list[Attribute], Mapping[str, Attribute]]:
    """Parses what `print_tail` prints."""
    results: list[Attribute] = []
    if parser.parse_optional_punctuation(":"):
        results += parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
    attributes = parser.parse_optional_attr_dict_with_keyword()
    return results, attributes.data if attributes else {}


def _parse_optional_value(parser: Parser) -> SSAValue | None:
    operand = parser.parse_optional_unresolved_operand()
    if operand is None:
        return None
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"%{operand.operand_name} is not defined here", operand.span)
    return values[operand.index]


def parse_value(parser: Parser) -> SSAValue:
    """Parses a value that is already defined."""
    return parser.expect(lambda: _parse_optional_value(parser), "expected a value")


def parse_values(parser: Parser) -> list[SSAValue]:
    """Parses a comma-separated list of values that are already defined. It may be empty."""
    values = parser.parse_optional_undelimited_comma_separated_list(
        lambda: _parse_optional_value(parser), lambda: parse_value(parser)
    )
    return values or []


def require(condition: object, message: str) -> None:
    """Fails verification unless `condition` holds."""
    if not condition:
        raise VerifyException(message)
