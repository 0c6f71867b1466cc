"""Finds random draws that repeat: `fp.random` gives equal numbers for equal arguments."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue

from ..core.messages.diagnostics import Diagnostic, Label
from ..dialects.cleanup import is_pure
from ..dialects.ops.control import BreakOp, ForOp, IfOp, LoopOp
from ..dialects.ops.functions import CallOp, FuncOp, ReturnOp

_EQUAL = arith.CMPI_COMPARISON_OPERATIONS.index("eq")
_MOST_DRAWS = 256
"""Of one helper that its callers follow. Nested helpers would otherwise multiply them."""
_MOST_TERMS = 32
"""In the expression for one argument. A longer one counts as a value that may be anything."""


class Draw(NamedTuple):
    """A call of a function of `fp.random`."""

    arguments: tuple[Hashable, ...]
    """The seed, the counter and the stream: each an SSA value, or the key of a constant."""
    remark: Diagnostic


class _Expression(NamedTuple):
    """Equal expressions have equal values. One with no `operator` is the SSA value in `parts`."""

    operator: Hashable
    parts: tuple[Hashable, ...]
    size: int = 1


def _combine(operator: Hashable, parts: Sequence[_Expression]) -> _Expression:
    return _Expression(operator, tuple(parts), 1 + sum(part.size for part in parts))


def _unknowns(expression: _Expression) -> Iterator[SSAValue]:
    for part in expression.parts:
        if isinstance(part, _Expression):
            yield from _unknowns(part)
        elif isinstance(part, SSAValue):
            yield part


def _substitute(expression: _Expression, values: Mapping[Hashable, _Expression]) -> _Expression:
    if expression.operator is None:
        return values[expression.parts[0]]
    parts = [_substitute(p, values) for p in expression.parts if isinstance(p, _Expression)]
    return _combine(expression.operator, parts)


def _is_one_step(block: Block) -> bool:
    """Whether it is the body of a test like `if step == 0:`, on a loop's variable."""
    branch = block.parent_op()
    if not (isinstance(branch, IfOp) and block is branch.then_region.block):
        return False
    test = branch.condition.owner
    if not (isinstance(test, arith.CmpiOp) and test.predicate.value.data == _EQUAL):
        return False
    blocks = (value.owner for value in test.operands if isinstance(value.owner, Block))
    return any(isinstance(each.parent_op(), ForOp | LoopOp) for each in blocks)


def repeated_draws(functions: Sequence[FuncOp], draws: Mapping[CallOp, Draw]) -> list[Diagnostic]:
    """A remark for each draw that is made twice, or in each step of a loop."""
    search = _Search(functions, draws)
    for function in functions if draws else ():
        search.draws_of(function)
    return search.remarks


class _Search:
    def __init__(self, functions: Sequence[FuncOp], draws: Mapping[CallOp, Draw]) -> None:
        self.remarks: list[Diagnostic] = []
        self._functions = {function.sym_name.data: function for function in functions}
        self._draws = draws
        self._expressions: dict[SSAValue, _Expression] = {}
        self._summaries: dict[FuncOp, dict[_Expression, Diagnostic]] = {}

    def draws_of(self, function: FuncOp) -> Mapping[_Expression, Diagnostic]:
        """The draws that depend on nothing but the function's arguments and the thread."""
        if function not in self._summaries:
            self._summaries[function] = {}  # for recursion
            body = function.body.block
            found = [
                (key, remark)
                for key, remark in self._walk(body, {}, None)
                if key.size <= 3 * _MOST_TERMS and all(x.owner is body for x in _unknowns(key))
            ]
            self._summaries[function] = dict(found[:_MOST_DRAWS])
        return self._summaries[function]

    def _of(self, value: Hashable) -> _Expression:
        if not isinstance(value, SSAValue):
            return _Expression(("constant", value), ())
        return self._expressions.get(value) or _Expression(None, (value,))  # pyright: ignore

    def _made_by(self, call: CallOp) -> Iterator[tuple[_Expression, Diagnostic]]:
        if draw := self._draws.get(call):
            yield _combine("draw", [*map(self._of, draw.arguments)]), draw.remark
            return
        callee = self._functions[call.callee_name]
        given = zip(callee.body.block.args, map(self._of, call.arguments), strict=True)
        values = dict[Hashable, _Expression](given)
        for key, remark in self.draws_of(callee).items():
            yield _substitute(key, values), remark

    def _walk(
        self, block: Block, earlier: dict[_Expression, Diagnostic], loop: Operation | None
    ) -> list[tuple[_Expression, Diagnostic]]:
        """All the draws in `block`. Those in `earlier` are certain to have been made before it."""
        found: list[tuple[_Expression, Diagnostic]] = []
        known = len(earlier)
        for op in block.ops:
            if op.regions:
                inner = op if isinstance(op, ForOp | LoopOp) else loop
                for region in op.regions:
                    found += self._walk(region.block, earlier, inner)
            elif isinstance(op, CallOp):
                made = list(self._made_by(op))
                for key, remark in made:
                    self._judge(op, key, remark, earlier.get(key))
                earlier.update(made)
                found += made
            elif len(op.results) == 1 and is_pure(type(op)):
                operator = op.name, op.results[0].type, *op.properties.values()
                expression = _combine(operator, [*map(self._of, op.operands)])
                if expression.size <= _MOST_TERMS:
                    self._expressions[op.results[0]] = expression
        while len(earlier) > known:
            earlier.popitem()
        return found

    def _judge(
        self, call: CallOp, key: _Expression, remark: Diagnostic, twin: Diagnostic | None
    ) -> None:
        if twin:
            labels = [Label(twin.span, "drawn here first")] if twin.span != remark.span else []  # pyright: ignore[reportArgumentType]
            message = "this draws the same random bits as an earlier call with the same arguments"
            self.remarks.append(replace(remark, message=message, labels=tuple(labels)))
        elif self._is_repeated_by_a_loop(call, key):
            message = "this draws the same number in each step of a loop"
            self.remarks.append(replace(remark, message=message))

    def _is_repeated_by_a_loop(self, call: Operation, key: _Expression) -> bool:
        unknowns, op, may_repeat = set(_unknowns(key)), call, True
        while (loop := op.parent_op()) and op.parent:
            if isinstance(op.parent.last_op, ReturnOp):
                return False
            may_repeat &= not (isinstance(op.parent.last_op, BreakOp) or _is_one_step(op.parent))
            if isinstance(loop, ForOp | LoopOp):
                varying = {value for value in unknowns if loop.is_ancestor(value.owner)}
                if may_repeat and not varying:
                    return True
                if isinstance(loop, ForOp) and varying == {loop.body.block.args[0]}:
                    # An outer loop repeats the whole series, unless it changes the bounds.
                    bounds = [*map(self._of, (loop.start, loop.stop, loop.step))]
                    unknowns = unknowns - varying | set(_unknowns(_combine("range", bounds)))
                elif varying:
                    return False
                may_repeat = True
            op = loop
        return False
