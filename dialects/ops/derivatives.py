"""The ops by which a kernel takes a gradient, or says what a derivative is.

`expand-gradients` removes all of them. Structs and small arrays appear as their numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import irdl_op_definition, region_def, traits_def, var_operand_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure, RecursiveMemoryEffect

from ..attributes import is_inexact
from ..io.syntax import KernelOp, require
from .control import TakesYield, YieldOp, parse_function, print_function


@irdl_op_definition
class StopGradientOp(KernelOp):
    """Gives its operands, which then count as constants in any derivative."""

    name = "kernel.stop_gradient"
    SYNTAX: ClassVar[str] = "%values"

    values = var_operand_def()
    outputs = var_result_def()

    traits = traits_def(Pure())

    def __init__(self, values: Sequence[SSAValue]) -> None:
        self._fill(values, [value.type for value in values])

    def verify_(self) -> None:
        require(all(map(is_inexact, self.operand_types)), "the values must be float or complex")
        require(self.operand_types == self.result_types, "the results must have the values' types")


class DerivativeOp(TakesYield):
    """The base of the ops whose `body` takes one argument for each of the op's results."""

    values = var_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")

    traits = traits_def(RecursiveMemoryEffect())

    def verify_(self) -> None:
        block = self.body.block
        require(all(map(is_inexact, self.operand_types)), "the values must be float or complex")
        require(block.arg_types == self.result_types, "the body takes one value for each result")
        require(isinstance(block.last_op, YieldOp), "the body must end in `kernel.yield`")

    def print(self, printer: Printer) -> None:
        super().print(printer)
        print_function(printer, self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = super().parse(parser)
        op.add_region(parse_function(parser, op.result_types, "result"))
        return op


@irdl_op_definition
class GradientOp(DerivativeOp):
    """Gives the gradient, at `values`, of the one float that its body yields for its arguments."""

    name = "kernel.gradient"
    SYNTAX: ClassVar[str] = "(%values)"

    def __init__(self, values: Sequence[SSAValue], body: Block) -> None:
        self._fill(values, body.arg_types, [Region(body)])

    def yielded_types(self) -> Sequence[Attribute]:
        """Returns the type of the one float."""
        last = self.body.block.last_op
        return last.operand_types[:1] if last else ()

    def verify_(self) -> None:
        super().verify_()
        require(self.operand_types == self.result_types, "the results must have the values' types")
        yielded = self.yielded_types()
        require(yielded and is_inexact(yielded[0]), "the body must yield a float")


@irdl_op_definition
class CustomVjpOp(DerivativeOp):
    """Gives the last of its `values`, which a function computed from the first, its inputs.

    The body is that function's derivative. It takes the adjoint of each result, and yields the
    adjoint of each input. It runs only as a part of a gradient.
    """

    name = "kernel.custom_vjp"
    SYNTAX: ClassVar[str] = "(%values)"

    def __init__(
        self, inputs: Sequence[SSAValue], computed: Sequence[SSAValue], body: Block
    ) -> None:
        self._fill([*inputs, *computed], body.arg_types, [Region(body)])

    @property
    def inputs(self) -> Sequence[SSAValue]:
        """The function's arguments."""
        return self.values[: len(self.values) - len(self.results)]

    @property
    def computed(self) -> Sequence[SSAValue]:
        """The function's results."""
        return self.values[len(self.inputs) :]

    def yielded_types(self) -> Sequence[Attribute]:
        """Returns the types of the inputs."""
        return [value.type for value in self.inputs]

    def verify_(self) -> None:
        super().verify_()
        given = tuple(value.type for value in self.computed)
        require(given == self.result_types, "the results must have the types of the last values")
