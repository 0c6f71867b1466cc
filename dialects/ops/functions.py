"""Functions and calls. `func.func` is not used, since its `return` cannot be nested in a region."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    I64,
    FunctionType,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoMemoryEffect, Pure, SymbolOpInterface

from ..attributes import text_attribute, text_of
from ..io.syntax import KernelOp, require
from ..traits import Calls, LeavesRegion


@irdl_op_definition
class FuncOp(KernelOp):
    """Defines a Python function, specialised for its arguments.

    A module has exactly one `entry` function, which is the kernel.
    """

    name = "kernel.func"
    SYNTAX: ClassVar[str] = "?entry $sym_name(%x: type) -> types from $python_name {...}"

    sym_name = prop_def(StringAttr)
    function_type = prop_def(FunctionType)
    entry = opt_prop_def(UnitAttr)
    python_name = opt_prop_def(StringAttr)
    body = region_def("single_block")

    traits = traits_def(IsolatedFromAbove(), SymbolOpInterface(), NoMemoryEffect())

    def __init__(
        self,
        name: str,
        body: Block,
        results: Sequence[Attribute] = (),
        *,
        entry: bool = False,
        python_name: str | None = None,
    ) -> None:
        self._fill(
            regions=[Region(body)],
            sym_name=StringAttr(name),
            function_type=FunctionType.from_lists(body.arg_types, results),
            entry=entry,
            python_name=None if python_name in (None, name) else text_attribute(python_name or ""),
        )

    @property
    def display_name(self) -> str:
        """The function's name in tracebacks."""
        return text_of(self.python_name or self.sym_name)

    @property
    def outputs(self) -> tuple[Attribute, ...]:
        """The types of the function's results."""
        return self.function_type.outputs.data

    def update_type(self) -> None:
        """Updates the function's type after the arguments of its body have changed."""
        self.function_type = FunctionType.from_lists(self.body.block.arg_types, self.outputs)

    def verify_(self) -> None:
        inputs = tuple(self.body.block.arg_types)
        require(self.function_type.inputs.data == inputs, "the arguments differ from the type")
        require(not (self.entry and self.outputs), "the entry function cannot return a value")

    def print(self, printer: Printer) -> None:
        printer.print_string(" entry " if self.entry else " ")
        printer.print_symbol_name(self.sym_name.data)
        with printer.in_parens():
            printer.print_list(self.body.block.args, printer.print_block_argument)
        if self.outputs:
            printer.print_string(" -> ")
            printer.print_list(self.outputs, printer.print_attribute)
        if self.python_name:
            printer.print_string(" from ")
            printer.print_attribute(self.python_name)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        printer.print_string(" ")
        printer.print_region(self.body, print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {}
        if parser.parse_optional_keyword("entry"):
            properties["entry"] = UnitAttr()
        properties["sym_name"] = parser.parse_symbol_name()

        def parse_argument() -> Parser.Argument:
            argument = parser.parse_argument()
            argument.location = parser.parse_optional_location()  # `xdsl-opt` prints one
            return argument

        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_argument)
        outputs: list[Attribute] = []
        if parser.parse_optional_punctuation("->"):
            outputs += parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        properties["function_type"] = FunctionType.from_lists([a.type for a in arguments], outputs)
        if parser.parse_optional_keyword("from"):
            properties["python_name"] = StringAttr(parser.parse_str_literal())
        attributes = parser.parse_optional_attr_dict_with_keyword()
        return cls.create(
            properties=properties,
            attributes=attributes.data if attributes else {},
            regions=[parser.parse_region(arguments)],
        )


def function_of(op: Operation | None) -> FuncOp | None:
    """Returns `op` if it is a function, or else the function that contains it."""
    while op is not None and not isinstance(op, FuncOp):
        op = op.parent_op()
    return op


@irdl_op_definition
class CallOp(KernelOp):
    """Calls a function of the module. An exception in the callee propagates to the caller."""

    name = "kernel.call"
    SYNTAX: ClassVar[str] = "$callee(%arguments)"

    callee = prop_def(SymbolRefAttr)
    arguments = var_operand_def()
    outputs = var_result_def()

    traits = traits_def(Calls())

    def __init__(
        self, callee: str, arguments: Sequence[SSAValue], results: Sequence[Attribute] = ()
    ) -> None:
        self._fill(arguments, results, callee=SymbolRefAttr(callee))

    @property
    def callee_name(self) -> str:
        """The name of the called function."""
        return self.callee.root_reference.data


@irdl_op_definition
class ReturnOp(KernelOp):
    """Returns from the enclosing function, from any depth. In the kernel, it ends the thread."""

    name = "kernel.return"
    SYNTAX: ClassVar[str] = "%values"

    values = var_operand_def()

    traits = traits_def(IsTerminator(), LeavesRegion())

    def __init__(self, values: Sequence[SSAValue] = ()) -> None:
        self._fill(values)

    def verify_(self) -> None:
        function = function_of(self)
        require(function, "a return must be inside a function")
        require(
            function and function.outputs == tuple(self.operand_types),
            "the values differ from the function's result types",
        )


@irdl_op_definition
class ArgumentOp(KernelOp):
    """Gives a parameter of the kernel by name. Any function can read any parameter."""

    name = "kernel.argument"
    SYNTAX: ClassVar[str] = "$parameter"

    parameter = prop_def(StringAttr)
    result = result_def()

    traits = traits_def(Pure())

    def __init__(self, parameter: str, type: Attribute) -> None:
        self._fill(results=[type], parameter=text_attribute(parameter))

    @property
    def parameter_name(self) -> str:
        """The name of the parameter."""
        return text_of(self.parameter)


@irdl_op_definition
class ComputedOp(KernelOp):
    """Gives the value of one expression of the module's `kernel.computed`, which the host passes.

    Only the entry function may use it.
    """

    name = "kernel.computed"
    SYNTAX: ClassVar[str] = "#number"

    number = prop_def(IntegerAttr[I64])
    result = result_def(i64)

    traits = traits_def(Pure())

    def __init__(self, number: int) -> None:
        self._fill(results=[i64], number=number)
