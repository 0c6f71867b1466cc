"""Structured control flow with early exits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import StringAttr, UnitAttr, i1
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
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
from xdsl.traits import IsTerminator, Pure, RecursiveMemoryEffect

from ..attributes import INDEX_TYPES
from ..io.syntax import KernelOp, parse_tail, parse_value, print_tail, require
from ..traits import LeavesRegion, Loops, NeverRuns

UNLIKELY = "unlikely"
"""An attribute of a `kernel.if` whose condition is rarely true."""
LIKELY = "likely"
"""An attribute of a `kernel.if` that chooses a fast path. To remove the slow path, `remove-checks`
may make assumptions about the launch, as it does for a bounds check."""
FALLBACK = "fallback"
"""An attribute of a loop that runs only the iterations which a faster copy of it could not, or
of a `kernel.if` that has such slow code first and the faster copy in its `else`, or of an atomic
add that stands in for a misaligned vector."""
SHORT = "short"
"""An attribute of a loop of a few iterations at most, which unrolling in part would only slow."""
_LOOP_FLAGS = ("ascending", "no_overflow", "settled", "unrolled")


def ancestors(op: Operation) -> Iterator[Operation]:
    """Yields the ops around `op`, from the inside out."""
    parent = op.parent_op()
    while parent is not None:
        yield parent
        parent = parent.parent_op()


def print_body(printer: Printer, region: Region) -> None:
    """Prints a region without its arguments, which the op has already printed."""
    printer.print_string(" ")
    printer.print_region(region, print_entry_block_args=False)


def print_function(printer: Printer, region: Region) -> None:
    """Prints a region that is a function of numbers, as in ` with (%x, %y) {...}`."""
    printer.print_string(" with ")
    with printer.in_parens():
        printer.print_list(region.block.args, printer.print_ssa_value)
    print_body(printer, region)


def parse_function(parser: Parser, types: Sequence[Attribute], each: str) -> Region:
    """Parses what `print_function` prints. `each` says in an error what the names stand for."""
    parser.parse_keyword("with")
    names = parser.parse_comma_separated_list(
        parser.Delimiter.PAREN, lambda: parser.parse_argument(expect_type=False)
    )
    if len(names) != len(types):
        parser.raise_error(f"expected one name for each {each}")
    return parser.parse_region([name.resolve(x) for name, x in zip(names, types, strict=True)])


def _print_carried(printer: Printer, names: Sequence[SSAValue], values: Sequence[SSAValue]) -> None:
    def print_one(pair: tuple[SSAValue, SSAValue]) -> None:
        printer.print_ssa_value(pair[0])
        printer.print_string(" = ")
        printer.print_ssa_value(pair[1])

    if values:
        printer.print_string(" carry")
        with printer.in_parens():
            printer.print_list(zip(names, values, strict=False), print_one)


def _parse_binding(parser: Parser) -> tuple[Parser.Argument, SSAValue]:
    name = parser.parse_argument(expect_type=False)
    parser.parse_punctuation("=")
    value = parse_value(parser)
    return name.resolve(value.type), value


def _parse_carried(parser: Parser) -> list[tuple[Parser.Argument, SSAValue]]:
    if not parser.parse_optional_keyword("carry"):
        return []
    return parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: _parse_binding(parser))


@irdl_op_definition
class IfOp(KernelOp):
    """Runs one of two regions. The `kernel.yield` that ends that region gives the results."""

    name = "kernel.if"
    SYNTAX: ClassVar[str] = "%condition {...} else {...}"

    condition = operand_def(i1)
    outputs = var_result_def()
    then_region = region_def("single_block")
    else_region = region_def("single_block")

    traits = traits_def(RecursiveMemoryEffect())

    def __init__(
        self, condition: SSAValue, then: Block, otherwise: Block, results: Sequence[Attribute] = ()
    ) -> None:
        self._fill([condition], results, [Region(then), Region(otherwise)])

    def verify_(self) -> None:
        require(not any(r.block.args for r in self.regions), "the regions take no arguments")

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.condition)
        print_tail(printer, self)
        print_body(printer, self.then_region)
        first = self.else_region.block.first_op
        if not isinstance(first, YieldOp) or first.operands or first.attributes:
            printer.print_string(" else")
            print_body(printer, self.else_region)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition = parse_value(parser)
        results, attributes = parse_tail(parser)
        then = parser.parse_region()
        has_else = parser.parse_optional_keyword("else")
        otherwise = parser.parse_region() if has_else else Region(Block([YieldOp()]))
        return cls.create(
            operands=[condition],
            result_types=results,
            attributes=attributes,
            regions=[then, otherwise],
        )


@irdl_op_definition
class ForOp(KernelOp):
    """Runs its body as Python's `for i in range(start, stop, step)` does. The step is never zero.

    The results are the loop-carried values after the last iteration, or the values of a
    `kernel.break`. `ascending` promises that the step is positive, and `no_overflow` that `i +
    step` always fits in the index's type. `settled` marks a loop that a pass has already optimised:
    `batch-loads` skips it, and on a GPU LLVM does not unroll it. `unrolled` has LLVM unroll the
    whole of a loop whose bounds are constants, or will be once the loops around it are unrolled.
    """

    name = "kernel.for"
    SYNTAX: ClassVar[str] = (
        "%i = %start to %stop step %step ?ascending ?no_overflow ?settled ?unrolled "
        "carry(%x = %initial) {...}"
    )

    start = operand_def(INDEX_TYPES)
    stop = operand_def(INDEX_TYPES)
    step = operand_def(INDEX_TYPES)
    initial = var_operand_def()
    outputs = var_result_def()
    ascending = opt_prop_def(UnitAttr)
    no_overflow = opt_prop_def(UnitAttr)
    settled = opt_prop_def(UnitAttr)
    unrolled = opt_prop_def(UnitAttr)
    body = region_def("single_block")

    traits = traits_def(RecursiveMemoryEffect(), Loops())

    def __init__(
        self,
        start: SSAValue,
        stop: SSAValue,
        step: SSAValue,
        initial: Sequence[SSAValue],
        body: Block,
    ) -> None:
        self._fill([start, stop, step, *initial], [v.type for v in initial], [Region(body)])

    def verify_(self) -> None:
        carried = tuple(self.initial.types)
        require(tuple(self.result_types) == carried, "the results must be the carried values")
        require(self.start.type == self.stop.type == self.step.type, "the bounds differ in type")
        require(
            tuple(self.body.block.arg_types) == (self.start.type, *carried),
            "the body takes the index and the carried values",
        )

    def print(self, printer: Printer) -> None:
        index, *carried = self.body.block.args
        for word, value in zip(("", " =", " to", " step"), (index, *self.operands), strict=False):
            printer.print_string(f"{word} ")
            printer.print_ssa_value(value)
        for flag in _LOOP_FLAGS:
            printer.print_string(f" {flag}" * (flag in self.properties))
        _print_carried(printer, carried, self.initial)
        print_tail(printer, self)
        print_body(printer, self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        index, start = _parse_binding(parser)
        parser.parse_keyword("to")
        stop = parse_value(parser)
        parser.parse_keyword("step")
        step = parse_value(parser)
        flags = [f for f in _LOOP_FLAGS if parser.parse_optional_keyword(f)]
        carried = _parse_carried(parser)
        results, attributes = parse_tail(parser)
        return cls.create(
            operands=[start, stop, step, *(value for _, value in carried)],
            result_types=results,
            properties=dict.fromkeys(flags, UnitAttr()),
            attributes=attributes,
            regions=[parser.parse_region([index, *(name for name, _ in carried)])],
        )


@irdl_op_definition
class LoopOp(KernelOp):
    """Repeats its body as Python's `while True` does. A `kernel.break` gives the results.

    `retry` promises that the loop never waits for another thread and needs no poll. Examples are a
    compare-exchange loop, which repeats only when another thread has made progress, and the outer
    loop that `insert-polls` makes when it strip-mines.
    """

    name = "kernel.loop"
    SYNTAX: ClassVar[str] = "?retry carry(%x = %initial) {...}"

    initial = var_operand_def()
    outputs = var_result_def()
    retry = opt_prop_def(UnitAttr)
    body = region_def("single_block")

    traits = traits_def(RecursiveMemoryEffect(), Loops())

    def __init__(
        self,
        initial: Sequence[SSAValue],
        body: Block,
        results: Sequence[Attribute] = (),
        *,
        retry: bool = False,
    ) -> None:
        self._fill(initial, results, [Region(body)], retry=retry)

    def verify_(self) -> None:
        require(
            tuple(self.body.block.arg_types) == tuple(self.operand_types),
            "the body takes the carried values",
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" retry" * bool(self.retry))
        _print_carried(printer, self.body.block.args, self.initial)
        print_tail(printer, self)
        print_body(printer, self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        retry = parser.parse_optional_keyword("retry")
        carried = _parse_carried(parser)
        results, attributes = parse_tail(parser)
        return cls.create(
            operands=[value for _, value in carried],
            result_types=results,
            properties={"retry": UnitAttr()} if retry else {},
            attributes=attributes,
            regions=[parser.parse_region([name for name, _ in carried])],
        )


@irdl_op_definition
class BlockOp(KernelOp):
    """Runs its body once. A `kernel.leave` with the same label ends it, from any depth."""

    name = "kernel.block"
    SYNTAX: ClassVar[str] = "$label {...}"

    label = prop_def(StringAttr)
    outputs = var_result_def()
    body = region_def("single_block")

    traits = traits_def(RecursiveMemoryEffect())

    def __init__(self, label: str, body: Block, results: Sequence[Attribute] = ()) -> None:
        self._fill((), results, [Region(body)], label=StringAttr(label))

    def verify_(self) -> None:
        require(not self.body.block.args, "the body takes no arguments")

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_attribute(self.label)
        print_tail(printer, self)
        print_body(printer, self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        label = StringAttr(parser.parse_str_literal())
        results, attributes = parse_tail(parser)
        return cls.create(
            result_types=results,
            properties={"label": label},
            attributes=attributes,
            regions=[parser.parse_region()],
        )


class ExitOp(KernelOp):
    """The base of the terminators that pass control and values to an enclosing op."""

    SYNTAX: ClassVar[str] = "%values"

    values = var_operand_def()

    traits = traits_def(IsTerminator(), LeavesRegion())

    def __init__(self, values: Sequence[SSAValue] = ()) -> None:
        self._fill(values)

    def target(self) -> Operation | None:
        """Returns the op that receives the values."""
        return next((op for op in ancestors(self) if isinstance(op, ForOp | LoopOp)), None)

    def _expected_types(self, target: Operation) -> Sequence[Attribute]:
        return target.result_types

    def verify_(self) -> None:
        target = self.target()
        require(target, "there is nothing around it to hand its values to")
        require(
            target and tuple(self._expected_types(target)) == tuple(self.operand_types),
            f"the values differ from those that `{target and target.name}` expects",
        )


class TakesYield(KernelOp):
    """An op whose region is a function: it ends in `kernel.yield`, and no exit may leave it."""

    def yielded_types(self) -> Sequence[Attribute]:
        """Returns the types of the values that the region has to yield."""
        return self.result_types


@irdl_op_definition
class YieldOp(ExitOp):
    """Ends a region, and gives the op that holds the region its values."""

    name = "kernel.yield"

    def target(self) -> Operation | None:
        """The op whose region it ends."""
        parent = self.parent_op()
        return parent if isinstance(parent, IfOp | TakesYield) else None

    def _expected_types(self, target: Operation) -> Sequence[Attribute]:
        return target.yielded_types() if isinstance(target, TakesYield) else target.result_types


@irdl_op_definition
class BreakOp(ExitOp):
    """Ends the innermost loop, and gives its results."""

    name = "kernel.break"


@irdl_op_definition
class ContinueOp(ExitOp):
    """Starts the next iteration of the innermost loop, with new loop-carried values."""

    name = "kernel.continue"

    def _expected_types(self, target: Operation) -> Sequence[Attribute]:
        assert isinstance(target, ForOp | LoopOp)
        return target.initial.types


@irdl_op_definition
class LeaveOp(ExitOp):
    """Ends the innermost `kernel.block` that has the same label, and gives its results."""

    name = "kernel.leave"
    SYNTAX: ClassVar[str] = "$label %values"

    label = prop_def(StringAttr)

    def __init__(self, label: str, values: Sequence[SSAValue] = ()) -> None:
        self._fill(values, label=StringAttr(label))

    def target(self) -> Operation | None:
        """Returns the innermost enclosing block that has the same label."""
        blocks = (op for op in ancestors(self) if isinstance(op, BlockOp))
        return next((block for block in blocks if block.label == self.label), None)


@irdl_op_definition
class UnreachableOp(KernelOp):
    """Ends a region after an op from which control never continues."""

    name = "kernel.unreachable"

    traits = traits_def(IsTerminator(), NeverRuns())

    def __init__(self) -> None:
        self._fill()


@irdl_op_definition
class UndefinedOp(KernelOp):
    """Gives a placeholder that is never read, as for a loop variable that is not yet assigned."""

    name = "kernel.undefined"

    result = result_def()

    traits = traits_def(Pure())

    def __init__(self, type: Attribute) -> None:
        self._fill(results=[type])
