"""Prints IR, and creates the context in which the text is parsed back."""

from collections.abc import Iterable, Mapping
from io import StringIO

from xdsl.context import Context
from xdsl.dialects import get_all_dialects, llvm
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.ir import Attribute, BlockArgument, Dialect, Operation
from xdsl.printer import Printer

from ..builtin_ops import DEFINED
from ..kernel import Kernel
from ..llvm_ext import STORE_ORDERING, LLVMExt
from ..module import VERSION
from ..tiles.ops import Tile


def new_context(dialects: Iterable[Dialect] = ()) -> Context:
    """Returns a context with fencepost's dialects, xDSL's, users' builtins, and `dialects`."""
    dialects = list(dialects)
    if wrong := [each for each in dialects if not isinstance(each, Dialect)]:  # pyright: ignore[reportUnnecessaryIsInstance]
        raise TypeError(
            f"`dialects` takes xDSL `Dialect`s, not {wrong[0]!r}; the op of a builtin needs none"
        )
    context = Context()
    loaded = {dialect.name: dialect for dialect in (*dialects, Builtin, Kernel, Tile, LLVMExt)}
    for dialect in loaded.values():
        context.load_dialect(dialect)
    for name, factory in get_all_dialects().items():
        if name not in loaded:
            context.register_dialect(name, factory)
    for name in DEFINED.keys() - {op.name for op in context.loaded_ops}:
        if DEFINED[name].is_defined():
            context.load_op(DEFINED[name])
    return context


class _Printer(Printer):
    def print_op(self, op: Operation) -> None:
        if isinstance(op, llvm.StoreOp) and op.ordering is not None:
            is_plain = not (
                op.ordering.value.data or op.volatile_ or STORE_ORDERING in op.attributes
            )
            if not is_plain:  # a user's pass may have set or changed the ordering
                op.attributes[STORE_ORDERING] = op.ordering
        super().print_op(op)

    def print_attr_dict(self, attr_dict: Mapping[str, Attribute]) -> None:
        if VERSION not in attr_dict:
            super().print_attr_dict(attr_dict)
            return
        # Each of the module's attributes gets its own line, so they are easy to edit and compare.
        with self.in_braces():
            with self.indented():
                self.print_string("\n")
                self.print_list(attr_dict.items(), self._print_attr_string, ",\n")
            self.print_string("\n")

    def print_block_argument(self, arg: BlockArgument, print_type: bool = True) -> None:
        # Only ops have locations here, so an argument's would always be `loc(unknown)`.
        locations, self.print_debuginfo = self.print_debuginfo, False
        super().print_block_argument(arg, print_type)
        self.print_debuginfo = locations

    def print_bytes_literal(self, bytestring: bytes) -> None:
        # A fast path, since xDSL prints one character at a time and every op has a file name.
        text = bytestring.decode("latin-1")
        if text.isascii() and text.isprintable() and '"' not in text and "\\" not in text:
            self.print_string(f'"{text}"')
        else:
            super().print_bytes_literal(bytestring)


def print_module(module: ModuleOp, *, locations: bool = True) -> str:
    """Returns the text of a module, in the form that `c.stages` shows."""
    stream = StringIO()
    _Printer(stream, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"
