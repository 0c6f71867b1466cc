"""IR to text and back."""

from io import StringIO

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.ir import BlockArgument
from xdsl.parser import Parser
from xdsl.printer import Printer

from .kernel import Kernel
from .llvm_ext import LLVMExt


def new_context() -> Context:
    """A context that knows fencepost's dialects, and xDSL's."""
    context = Context()
    for dialect in (Builtin, Kernel, LLVMExt):
        context.load_dialect(dialect)
    for name, factory in get_all_dialects().items():
        if name != Builtin.name:
            context.register_dialect(name, factory)
    return context


class _Printer(Printer):
    def print_block_argument(self, arg: BlockArgument, print_type: bool = True) -> None:
        # Only ops have locations here, so an argument's would always be `loc(unknown)`.
        locations, self.print_debuginfo = self.print_debuginfo, False
        super().print_block_argument(arg, print_type)
        self.print_debuginfo = locations

    def print_bytes_literal(self, bytestring: bytes) -> None:
        # xDSL writes a string one character at a time, and every op has a file name.
        text = bytestring.decode("latin-1")
        if text.isascii() and text.isprintable() and '"' not in text and "\\" not in text:
            self.print_string(f'"{text}"')
        else:
            super().print_bytes_literal(bytestring)


def print_module(module: ModuleOp, *, locations: bool = True) -> str:
    """The text of a module."""
    stream = StringIO()
    _Printer(stream, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"


def parse_module(text: str, name: str = "<ir>") -> ModuleOp:
    """The module that `text` spells."""
    return Parser(new_context(), text, name).parse_module()
