"""Builds IR and gives every new op a location, which xDSL's own builders do not."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from xdsl.dialects import arith
from xdsl.dialects.builtin import (
    FloatAttr,
    IntegerAttr,
    IntegerType,
    LocationAttr,
    ModuleOp,
    f64,
    i1,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.traits import IsTerminator

from ..core.messages.diagnostics import listing
from .attributes import bits_of
from .ops.arrays import ExtentOp, IndexOp
from .ops.control import ContinueOp, ForOp, IfOp, YieldOp

_Op = TypeVar("_Op", bound=Operation)

_INTEGER_PREDICATES = {
    name: IntegerAttr(i, i64) for i, name in enumerate(arith.CMPI_COMPARISON_OPERATIONS)
}
_FLOAT_PREDICATES = {
    name: IntegerAttr(i, i64) for i, name in enumerate(arith.CMPF_COMPARISON_OPERATIONS)
}


@functools.lru_cache(maxsize=4096)
def integer_attribute(value: int, width: int) -> IntegerAttr:
    """Returns an attribute that holds the low `width` bits of `value`."""
    return IntegerAttr(value, IntegerType(width), truncate_bits=True)


def number_attribute(value: float, type: Attribute) -> Attribute:
    """Returns the attribute for a constant of an integer or float type."""
    if isinstance(type, IntegerType):
        return integer_attribute(int(value), bits_of(cast(Attribute, type)))
    float_type: Any = type
    return FloatAttr(float(value), float_type)


def constant_value(value: SSAValue) -> int | None:
    """Returns the signed value of an integer constant, or None for any other value."""
    owner = value.owner
    if isinstance(owner, arith.ConstantOp) and isinstance(owner.value, IntegerAttr):
        return owner.value.value.data
    return None


def signed_constant(value: SSAValue) -> int | None:
    """Returns the value of an integer constant, read as signed. A true bool is -1."""
    if (number := constant_value(value)) is None or type(value.type) is not IntegerType:
        return None
    half = 1 << bits_of(value.type) - 1
    return (number + half) % (2 * half) - half


def name_value(value: SSAValue, name: str) -> None:
    """Names an unnamed value after a Python variable, as far as the IR's syntax allows."""
    hint = re.sub(r"(_\d+)+$", "", re.sub(r"[^A-Za-z0-9_]+", "_", name))
    if value.name_hint is None and hint.strip("_") and not hint[0].isdigit():
        value.name_hint = hint


_callers: list[Callable[[Builder, ModuleOp, Any, Sequence[Any]], Any]] = []


def set_caller(call: Callable[[Builder, ModuleOp, Any, Sequence[Any]], Any]) -> None:
    """Lets the front end, which this folder cannot import, implement `Builder.call`."""
    _callers[:] = [call]


class Loop:
    """A loop that `Builder.loop` inserts: its `op`, `index`, `carried` values and `results`."""

    def __init__(self, op: ForOp) -> None:
        self.op, self.results = op, list[SSAValue](op.results)
        self.index: SSAValue = op.body.block.args[0]
        self.carried = list[SSAValue](op.body.block.args[1:])


class Builder:
    """Inserts ops beside another op or at the end of a block, and gives each a source location."""

    def __init__(self, block: Block, location: LocationAttr) -> None:
        self.block = block
        self.location = location
        self._home = block
        self._anchor: Operation | None = None
        self._rewriter: PatternRewriter | None = None

    @classmethod
    def before(cls, op: Operation, rewriter: PatternRewriter | None = None) -> Builder:
        """Returns a builder that inserts before `op`, with the location of `op`.

        Inside a rewrite pattern, pass the pattern's `rewriter`.
        """
        assert op.parent is not None
        builder = cls(op.parent, op.location)
        builder._anchor = op
        builder._rewriter = rewriter
        return builder

    @classmethod
    def after(cls, op: Operation, rewriter: PatternRewriter | None = None) -> Builder:
        """Returns a builder that inserts after `op`, with the location of `op`."""
        builder = cls.before(op, rewriter)
        builder._anchor = op.next_op
        return builder

    @contextmanager
    def inside(self, block: Block) -> Generator[Block]:
        """`with ir.inside(block):` inserts ops at the end of another block."""
        saved = self.block, self._anchor
        self.block, self._anchor = block, None
        try:
            yield block
        finally:
            self.block, self._anchor = saved

    @contextmanager
    def when(self, condition: SSAValue) -> Generator[None]:
        """`with ir.when(condition):` inserts ops that run only if the condition is true."""
        with self.inside(Block()) as then:
            yield
            if not (then.last_op and then.last_op.has_trait(IsTerminator)):
                self.add(YieldOp())
        with self.inside(Block()) as otherwise:
            self.add(YieldOp())
        self.add(IfOp(condition, then, otherwise))

    def choose(
        self,
        condition: SSAValue,
        if_true: Callable[[], Sequence[SSAValue]],
        if_false: Callable[[], Sequence[SSAValue]],
    ) -> list[SSAValue]:
        """Inserts an `if` with results, and returns those.

        Each function inserts the ops of its branch, and returns a list of that branch's values.
        """
        blocks, types = [Block(), Block()], list[Attribute]()
        for block, branch in zip(blocks, (if_true, if_false), strict=True):
            with self.inside(block):
                types = [*self.add(YieldOp(branch())).operand_types]
        return [*self.add(IfOp(condition, blocks[0], blocks[1], types)).results]

    @contextmanager
    def loop(
        self,
        start: SSAValue | int,
        stop: SSAValue | int,
        step: SSAValue | int = 1,
        *,
        carry: Sequence[SSAValue] = (),
    ) -> Generator[Loop]:
        """`with ir.loop(0, n, carry=[total]) as loop:` inserts a loop over `range(0, n)`.

        Inside, read `loop.index` and `loop.carried`, and assign the next values to `loop.carried`.
        Afterwards the last ones are `loop.results`.
        """
        bounds = [self.constant(x) if isinstance(x, int) else x for x in (start, stop, step)]
        body = Block(arg_types=[bounds[0].type, *(value.type for value in carry)])
        loop = Loop(self.add(ForOp(bounds[0], bounds[1], bounds[2], carry, body)))
        with self.inside(body):
            yield loop
            if not (body.last_op and body.last_op.has_trait(IsTerminator)):
                self.add(ContinueOp(loop.carried))

    def call(self, function: Callable[..., Any], *values: Any) -> Any:
        """Captures a Python function, as a kernel's helper is captured, and inserts a call of it.

        Each of `values` is an IR value, the result of `add_argument`, or a compile-time value. An
        integer in the IR counts as signed. The result is one IR value, a tuple of them, or None.
        """
        module = self._home.get_toplevel_object()
        if not (_callers and isinstance(module, ModuleOp)):
            raise ValueError(
                "`Builder.call` needs a builder inside a kernel that is being compiled"
            )
        return _callers[0](self, module, function, values)

    def add(self, op: _Op) -> _Op:
        """Inserts `op`, and returns it."""
        op.location = self.location
        if op.parent is not None:  # an active xDSL `ImplicitBuilder` has already inserted it
            op.detach()
        if self._anchor is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self._anchor)
        if self._rewriter is not None:
            self._rewriter.has_done_action = True
            self._rewriter.handle_operation_insertion(op)
        return op

    def value(self, op: Operation) -> SSAValue:
        """Inserts `op`, and returns its first result."""
        return self.add(op).results[0]

    def apply(
        self, cls: type[Operation], *operands: SSAValue, to: Attribute | None = None
    ) -> SSAValue:
        """Inserts an op of class `cls` that has no properties, and returns its result.

        The result has the type `to`, or by default the type of the last operand.
        """
        if not all(isinstance(each, SSAValue) for each in cast(tuple[object, ...], operands)):
            raise TypeError(
                "an operand is an IR value: use `ir.constant(number)` or `ir.value(op)`"
            )
        return self.value(cls.create(operands=operands, result_types=[to or operands[-1].type]))

    def constant(self, value: float, type: Attribute | None = None) -> SSAValue:
        """Inserts a constant, by default an `i64` or `f64`. An integer wraps to its width."""
        if type is None:
            type = f64 if isinstance(value, float) else i64
        elif (
            isinstance(value, float)
            and isinstance(cast(object, type), IntegerType)
            and not value.is_integer()
        ):
            raise TypeError(f"{value} is not an integer, as a constant of type {type} must be")
        properties = {"value": number_attribute(value, type)}
        return self.value(arith.ConstantOp.create(result_types=[type], properties=properties))

    def compare(self, predicate: str, left: SSAValue, right: SSAValue | float) -> SSAValue:
        """Inserts an `arith.cmpi` or an `arith.cmpf`, according to the type of the operands."""
        if not isinstance(right, SSAValue):
            right = self.constant(right, left.type)
        is_integer = isinstance(left.type, IntegerType)
        cls = arith.CmpiOp if is_integer else arith.CmpfOp
        table = _INTEGER_PREDICATES if is_integer else _FLOAT_PREDICATES
        if predicate not in table:
            raise ValueError(f"`{predicate}` does not compare {left.type}: use {listing(table)}")
        return self.value(
            cls.create(
                operands=[left, right],
                result_types=[i1],
                properties={"predicate": table[predicate]},
            )
        )

    def select(self, condition: SSAValue, if_true: SSAValue, if_false: SSAValue) -> SSAValue:
        """Inserts an `arith.select`, and returns its result."""
        return self.apply(arith.SelectOp, condition, if_true, if_false)

    def invert(self, value: SSAValue) -> SSAValue:
        """Returns `value` with every bit flipped."""
        return self.apply(arith.XOrIOp, value, self.constant(-1, value.type))

    def resize(self, value: SSAValue, to: Attribute, *, signed: bool = False) -> SSAValue:
        """Returns an integer extended or truncated to the type `to`."""
        if to == value.type:
            return value
        if bits_of(to) < bits_of(value.type):
            return self.apply(arith.TruncIOp, value, to=to)
        return self.apply(arith.ExtSIOp if signed else arith.ExtUIOp, value, to=to)

    def bitcast(self, value: SSAValue, to: Attribute) -> SSAValue:
        """Returns the bits of `value` as a value of the type `to`."""
        return value if value.type == to else self.apply(arith.BitcastOp, value, to=to)

    def index(self, array: SSAValue, index: SSAValue | int, axis: int = 0) -> SSAValue:
        """Returns the position for a Python index, which may be negative or raise `IndexError`."""
        index = index if isinstance(index, SSAValue) else self.constant(index)
        subject = f"axis {axis} of `{array.name_hint or 'the array'}`"
        extent = self.value(ExtentOp(array, axis))
        return self.value(IndexOp(index, extent, subject, wrap=True, check=True))
