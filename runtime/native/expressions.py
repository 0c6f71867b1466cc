"""Translates the conditions of `core/abi/assumptions.py` to programs for the native launcher."""

import ast
import struct
from collections.abc import Sequence

from ...core.abi.assumptions import Symbols
from ...core.abi.layout import STATUS_SLOTS, Layout, slot_codes
from ...core.python_syntax import parse_python
from ...core.types.value_types import ArrayType
from .formats import MOST_OPERANDS, Op

_BINARY: dict[object, Op] = {
    ast.Add: Op.ADD,
    ast.Sub: Op.SUBTRACT,
    ast.Mult: Op.MULTIPLY,
    ast.LtE: Op.AT_MOST,
    ast.Eq: Op.EQUAL,
    "min": Op.MIN,
    "max": Op.MAX,
    "floor_div": Op.FLOOR_DIV,
    "divides": Op.DIVIDES,
}


class UnsupportedError(Exception):
    """The native launcher cannot take some part of a kernel, which then keeps to the slow path."""


def program_for(layout: Layout, condition: str, computed: Sequence[str]) -> list[int]:
    """Returns a program that tests `condition`, and then stores each computed slot."""
    translator = _Translator(layout)
    program = [*translator.code(_parse(condition), 1), Op.REQUIRE, 0]
    first = len(layout.offsets) - (layout.rank or 0) - len(computed)
    for text, offset in zip(computed, layout.offsets[first:], strict=False):
        match node := _parse(text):
            case ast.Call(ast.Name("multiplier"), [a, b]):  # its result may need all 64 bits
                program += translator.binary(Op.MULTIPLIER, a, b, 1)
            case _:
                program += translator.code(node, 1)
        program += Op.STORE, offset
    return [*program, Op.END, 0]


def _parse(text: str) -> ast.expr:
    try:
        return parse_python(text, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise UnsupportedError from None


def _joined(op: Op, parts: Sequence[list[int]]) -> list[int]:
    """Returns the code for `and` or `or`."""
    code = parts[-1]
    for part in reversed(parts[:-1]):
        code = [*part, op, len(code), *code]
    return code


class _Translator:
    def __init__(self, layout: Layout) -> None:
        symbols, first = Symbols(layout), len(STATUS_SLOTS)
        self._values: dict[str, list[int]] = {}
        for name, slot in zip(symbols.names, symbols.slots, strict=False):
            code, offset = layout.codes[first + slot], layout.offsets[first + slot]
            if code.islower() or name.endswith(".address"):
                self._values[name] = [Op.SLOT, offset, struct.calcsize(code)]
        for at, name in enumerate(symbols.names[len(symbols.slots) :]):
            self._values[name] = [Op.SIZE, at]
        self._arrays: dict[str, list[int]] = {}
        for name, type in layout.parameters:
            if isinstance(type, ArrayType):
                unit_axis = -1 if type.unit_axis is None else type.unit_axis
                facts = [layout.offsets[first], type.ndim, type.element.size, unit_axis]
                self._arrays[symbols.of_parameter[name]] = facts
            first += len(slot_codes(type))

    def _of_array(self, op: Op, node: ast.expr) -> list[int]:
        if (facts := self._arrays.get(ast.unparse(node))) is None:
            raise UnsupportedError
        return [op, *facts]

    def binary(self, op: Op, a: ast.expr, b: ast.expr, depth: int) -> list[int]:
        return [*self.code(a, depth + 1), *self.code(b, depth + 1), op, 0]

    def code(self, node: ast.expr, depth: int) -> list[int]:
        """Returns code that pushes the value of `node`. `depth` bounds the stack's height."""
        if depth > MOST_OPERANDS - 4:
            raise UnsupportedError
        match node:
            case ast.Constant(int(number)) if number < 1 << 63:
                return [Op.CONSTANT, number]
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))) if number <= 1 << 63:
                return [Op.CONSTANT, -number]
            case ast.UnaryOp(ast.USub(), operand):
                return self.binary(Op.SUBTRACT, ast.Constant(0), operand, depth)
            case ast.UnaryOp(ast.Not(), operand):
                return [*self.code(operand, depth + 1), Op.NOT, 0]
            case ast.BoolOp(op, values):
                parts = [self.code(each, depth + 1) for each in values]
                return _joined(Op.AND if isinstance(op, ast.And) else Op.OR, parts)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _BINARY:
                return self.binary(_BINARY[type(op)], a, b, depth)
            case ast.Compare(a, [ast.LtE(), ast.LtE()], [b, c]):
                return _joined(
                    Op.AND, [self.binary(Op.AT_MOST, *x, depth) for x in ((a, b), (b, c))]
                )
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, arguments, depth)
            case ast.Name() | ast.Attribute() | ast.Subscript() if (
                ast.unparse(node) in self._values
            ):
                return self._values[ast.unparse(node)]
            case _:
                raise UnsupportedError

    def _call(self, name: str, arguments: list[ast.expr], depth: int) -> list[int]:
        def compare(high: ast.expr, op: Op, low: ast.expr) -> list[int]:
            return [*self._of_array(Op.HIGH, high), *self._of_array(Op.LOW, low), op, 0]

        match name, arguments:
            case _, [a, b] if name in _BINARY:
                return self.binary(_BINARY[name], a, b, depth)
            case "ceil_log2", [a]:
                return [*self.code(a, depth + 1), Op.CEIL_LOG2, 0]
            case "span", [a]:
                return compare(a, Op.SUBTRACT, a)
            case "disjoint", [a, b]:
                apart = [compare(a, Op.AT_MOST, b), compare(b, Op.AT_MOST, a)]
                return _joined(Op.OR, [*apart, *(compare(x, Op.EQUAL, x) for x in (a, b))])
            case "aligned", [a, ast.Constant(int(size))] if 0 < size < 1 << 63:
                return [Op.CONSTANT, size, *self._of_array(Op.MISALIGNMENT, a), Op.DIVIDES, 0]
            case _:
                raise UnsupportedError
