"""What `llvmlite.ir` lacks: some types, attributes, and the spelling of some instructions."""

import re
import struct
from typing import Any

from .api import ir

_LAUNCH_BOUNDS = re.compile(
    r'"nvvm\.(maxntid|minctasm)"="[0-9]{1,4}"|"amdgpu-flat-work-group-size"="1,[0-9]{1,4}"'
    r'|"uniform-work-group-size"="true"'
)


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
    """Exact for every float type: LLVM takes the bits of the double that has the same value."""
    return ir.FormattedConstant(type, f"0x{struct.pack('>d', value).hex()}")


def quoted(text: str) -> str:
    """A string literal of LLVM's."""
    safe = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(safe)}"'


def loop_hint(module: Any, hint: str) -> Any:
    """A loop's metadata, whose first operand has to be itself."""
    said = module.add_metadata([hint])
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, said)
    return node


def typed(value: Any) -> str:
    return f"{value.type} {value.get_reference()}"


class Spelled(ir.Instruction):
    """An instruction that is given as words and operands, such as `"fence", "seq_cst"`."""

    def __init__(self, block: Any, type: Any, *words: Any) -> None:
        operands = [word for word in words if not isinstance(word, str)]
        ir.Instruction.__init__(self, block, type, words[0], operands)
        self.words = words

    def descr(self, buf: list[str]) -> None:
        text = " ".join(word if isinstance(word, str) else typed(word) for word in self.words)
        this: Any = self
        buf.append(text + this._stringify_metadata(leading_comma=True))


class FunctionAttributes(ir.FunctionAttributes):
    """llvmlite's, and those that it does not know."""

    _known = ir.FunctionAttributes._known | {"presplitcoroutine", "willreturn", "memory(none)"}

    def add(self, name: str) -> None:
        if _LAUNCH_BOUNDS.fullmatch(name):
            set.add(self, name)  # pyright: ignore
        else:
            ir.FunctionAttributes.add(self, name)
