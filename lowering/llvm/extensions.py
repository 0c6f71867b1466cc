"""Adds the types, constants, attributes and instructions that `llvmlite.ir` lacks."""

import re
import struct
from collections.abc import Iterable, Sequence
from typing import Any

from .api import ir


class _NamedType(ir.Type):
    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def _to_string(self) -> str:
        return self.spelling

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return hash(self.spelling)


BFLOAT = _NamedType("bfloat")
TOKEN = _NamedType("token")


def float_constant(type: Any, value: float) -> Any:
    """Returns an exact constant of any float type, written as the bits of the equal double."""
    return ir.FormattedConstant(type, f"0x{struct.pack('>d', value).hex()}")


def quoted(text: str) -> str:
    """Returns `text` as a string literal of LLVM IR."""
    safe = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(safe)}"'


def loop_hint(module: Any, hint: str, *values: Any) -> Any:
    """Returns an `llvm.loop` node that holds `hint`. LLVM needs it to be its own first operand."""
    hint_node = module.add_metadata([hint, *values])
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, hint_node)
    return node


def _typed(value: Any) -> str:
    return f"{value.type} {value.get_reference()}"


class RawInstruction(ir.Instruction):
    """An instruction that is printed word by word, as in `"fence", "seq_cst"`.

    A string is printed as it is, and an llvmlite value as its type and its name.
    """

    def __init__(self, block: Any, type: Any, *words: Any) -> None:
        operands = [word for word in words if not isinstance(word, str)]
        ir.Instruction.__init__(self, block, type, words[0], operands)
        self.words = words

    def descr(self, buf: list[str]) -> None:
        text = " ".join(word if isinstance(word, str) else _typed(word) for word in self.words)
        this: Any = self
        buf.append(text + this._stringify_metadata(leading_comma=True))


class FunctionAttributes(ir.FunctionAttributes):
    """A set of attributes that also admits those that match one of the `allowed` patterns."""

    _known = ir.FunctionAttributes._known | {"presplitcoroutine", "willreturn", "memory(none)"}

    def __init__(self, names: Iterable[str], allowed: Sequence[str]) -> None:
        self._allowed = allowed
        ir.FunctionAttributes.__init__(self, names)

    def add(self, name: str) -> None:
        if any(re.fullmatch(pattern, name) for pattern in self._allowed):
            set.add(self, name)  # pyright: ignore
        else:
            ir.FunctionAttributes.add(self, name)


class RawAttributes(ir.values.ArgumentAttributes):
    """The attributes of an argument, which are printed as they are."""

    def __init__(self, text: str) -> None:
        ir.values.ArgumentAttributes.__init__(self)
        self.text = text

    def _to_list(self, _: Any) -> list[str]:
        return [self.text]
