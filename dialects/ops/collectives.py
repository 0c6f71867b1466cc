"""Shuffles, reductions and scans of typed values, as they are until `expand-collectives` runs.

A tuple or a struct appears as its numbers, one operand for each. Threads that have returned take
no part.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any, ClassVar, Self, TypeVar

from xdsl.dialects.builtin import DenseArrayBase, StringAttr, UnitAttr, i32, i64
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import RecursiveMemoryEffect

from ..attributes import number_type_for
from ..io.syntax import (
    KernelOp,
    Keyword,
    parse_tail,
    parse_value,
    parse_values,
    print_tail,
    require,
)
from ..traits import Cooperates, OrdersMemory, Synchronizes
from .control import TakesYield, YieldOp, print_body

_SEGMENTS = AttrSizedOperandSegments.attribute_name
_PREPOSITIONS = {"initial": "from", "lane": "from", "mask": "among"}
"""The word that precedes each operand in an op's text."""

_T = TypeVar("_T")
_Operands = SSAValue | Sequence[SSAValue] | None


class ThreadGroup(StrEnum):
    """The threads that take part in a reduction or a scan."""

    WARP = "warp"
    BLOCK = "block"


def _as_list(operands: _Operands) -> list[SSAValue]:
    return [operands] if isinstance(operands, SSAValue) else list(operands or ())


def _sizes(groups: Sequence[Sequence[SSAValue]]) -> Attribute:
    return DenseArrayBase.from_list(i32, [len(group) for group in groups])


class CollectiveOp(KernelOp):
    """An op in which each thread of a warp or a block gives `values` and gets `outputs`.

    The outputs have the types of the values. A warp's op waits for the lanes of its `mask`, which
    has to include the thread's own lane. With no mask, it waits for the whole warp.
    """

    values = var_operand_def()
    mask = opt_operand_def(i64)
    outputs = var_result_def()

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(Synchronizes(), Cooperates())

    @classmethod
    def _operand_names(cls) -> list[str]:
        return [name for name, _ in cls.get_irdl_definition().operands]

    def _fill_groups(
        self, operands: dict[str, _Operands], regions: Sequence[Region] = (), **properties: Any
    ) -> None:
        """Initialises the op from its operands by name, since several of them are lists."""
        groups = [_as_list(operands[name]) for name in self._operand_names()]
        results = [value.type for value in _as_list(operands["values"])]
        flat = [value for group in groups for value in group]
        self._fill(flat, results, regions, **properties, **{_SEGMENTS: _sizes(groups)})

    def set_operand(self, name: str, value: SSAValue | Sequence[SSAValue]) -> None:
        """Replaces the operand of this name, or the list of them."""
        groups = {each: _as_list(getattr(self, each)) for each in self._operand_names()}
        if name not in groups:
            raise ValueError(f"`{self.name}` has no operand `{name}`; it has {', '.join(groups)}")
        groups[name] = _as_list(value)
        self.operands = [operand for group in groups.values() for operand in group]
        self.properties[_SEGMENTS] = _sizes(list(groups.values()))

    def verify_(self) -> None:
        types = tuple(self.values.types)
        require(types and all(map(number_type_for, types)), "the values must be numbers")
        require(types == tuple(self.result_types), "the results must have the types of the values")

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_list(self.values, printer.print_ssa_value)
        for name, word in _PREPOSITIONS.items():
            if name in self._operand_names() and (operands := _as_list(getattr(self, name))):
                printer.print_string(f" {word} ")
                printer.print_list(operands, printer.print_ssa_value)
        print_tail(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        found = {"values": _in_parens(parser, lambda: parse_value(parser))}
        for name, word in _PREPOSITIONS.items():
            if name in cls._operand_names():
                found[name] = parse_values(parser) if parser.parse_optional_keyword(word) else []
        groups = [found[name] for name in cls._operand_names()]
        results, attributes = parse_tail(parser)
        return cls.create(
            operands=[value for group in groups for value in group],
            result_types=results,
            properties={_SEGMENTS: _sizes(groups)},
            attributes=attributes,
        )


def _in_parens(parser: Parser, parse_one: Callable[[], _T]) -> list[_T]:
    return parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_one)


@irdl_op_definition
class CollectiveShuffleOp(CollectiveOp):
    """Gives the values of another lane of the warp, or the thread's own if that lane is absent."""

    name = "kernel.collective.shuffle"
    SYNTAX: ClassVar[str] = "(%values) from %lane among %mask"

    lane = operand_def(i64)

    def __init__(
        self, values: Sequence[SSAValue], lane: SSAValue, mask: SSAValue | None = None
    ) -> None:
        self._fill_groups({"values": values, "lane": lane, "mask": mask})


class CombiningOp(CollectiveOp, TakesYield):
    """A reduction or a scan. Its `body` is the associative function that combines two values.

    The body takes the values of earlier threads and then those of later threads, and ends in a
    `kernel.yield` of the combined values. It may run any number of times in each thread.
    """

    group_name = prop_def(StringAttr, prop_name="group")
    body = region_def("single_block")

    group = Keyword("group", ThreadGroup)

    traits = traits_def(OrdersMemory(), RecursiveMemoryEffect())

    def verify_(self) -> None:
        self._verify_keywords()
        super().verify_()
        require(self.group is ThreadGroup.WARP or not self.mask, "only a warp has a mask")
        both = tuple(self.values.types) * 2
        require(tuple(self.body.block.arg_types) == both, "the body takes the values twice")
        require(isinstance(self.body.block.last_op, YieldOp), "the body must end in `kernel.yield`")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.group}" + " exclusive" * ("exclusive" in self.properties))
        super().print(printer)
        arguments, count = self.body.block.args, len(self.values)
        for word, side in ((" with ", arguments[:count]), (", ", arguments[count:])):
            printer.print_string(word)
            with printer.in_parens():
                printer.print_list(side, printer.print_ssa_value)
        print_body(printer, self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        groups: Any = ThreadGroup  # xDSL annotates the parameter with a `StrEnum` of its own
        properties: dict[str, Attribute] = {"group": StringAttr(str(parser.parse_str_enum(groups)))}
        if parser.parse_optional_keyword("exclusive"):
            properties["exclusive"] = UnitAttr()
        op = super().parse(parser)
        op.properties.update(properties)
        arguments: list[Parser.Argument] = []
        for word in ("with", ","):
            parser.parse_characters(word)
            names = _in_parens(parser, lambda: parser.parse_argument(expect_type=False))
            if len(names) != len(op.results):
                parser.raise_error("expected one name for each result")
            arguments += [name.resolve(t) for name, t in zip(names, op.result_types, strict=True)]
        op.add_region(parser.parse_region(arguments))
        return op


@irdl_op_definition
class CollectiveReduceOp(CombiningOp):
    """Combines the values of all threads of the group in order, and gives each thread the total."""

    name = "kernel.collective.reduce"
    SYNTAX: ClassVar[str] = "@group(%values) among %mask with (%earlier), (%later) {...}"

    def __init__(
        self,
        group: ThreadGroup,
        values: Sequence[SSAValue],
        body: Block,
        mask: SSAValue | None = None,
    ) -> None:
        self._fill_groups({"values": values, "mask": mask}, [Region(body)], group=group)


@irdl_op_definition
class CollectiveScanOp(CombiningOp):
    """Gives each thread the combination of `initial`, of earlier threads' values, and of its own.

    An `exclusive` scan leaves out the thread's own values, and needs `initial`. Any other scan may
    do without.
    """

    name = "kernel.collective.scan"
    SYNTAX: ClassVar[str] = (
        "@group ?exclusive(%values) from %initial among %mask with (%earlier), (%later) {...}"
    )

    initial = var_operand_def()
    exclusive = opt_prop_def(UnitAttr)

    def __init__(
        self,
        group: ThreadGroup,
        values: Sequence[SSAValue],
        body: Block,
        mask: SSAValue | None = None,
        *,
        initial: Sequence[SSAValue] = (),
        exclusive: bool = False,
    ) -> None:
        operands = {"values": values, "mask": mask, "initial": initial}
        self._fill_groups(operands, [Region(body)], group=group, exclusive=exclusive)

    def verify_(self) -> None:
        super().verify_()
        if self.initial or self.exclusive:
            alike = tuple(self.initial.types) == tuple(self.values.types)
            require(alike, "the initial values must have the types of the values")
