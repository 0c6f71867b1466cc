"""Finds calls of `fp.random` that repeat, since equal arguments give equal numbers.

The search runs on the captured IR. It describes each call's arguments as symbolic expressions, and
makes a remark where two calls have equal ones, or where a call's are loop-invariant.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue

from ..core.messages.diagnostics import Diagnostic, Label
from ..dialects.effects import is_pure
from ..dialects.ops.control import BreakOp, ForOp, IfOp, LoopOp
from ..dialects.ops.functions import CallOp, FuncOp, ReturnOp

_EQUAL = arith.CMPI_COMPARISON_OPERATIONS.index("eq")
_MAX_DRAWS = 256
"""The most draws in one function's summary. Nested helpers would otherwise multiply them."""
_MAX_TERMS = 32
"""The most nodes in the expression for one argument. A larger one is treated as an unknown."""


class Draw(NamedTuple):
    """A call of a function of `fp.random`."""

    arguments: tuple[Hashable, ...]
    """The seed, the counter and the stream: each an SSA value, or the key of a constant."""
    remark: Diagnostic


class _SymbolicValue(NamedTuple):
    """An expression tree of pure ops. Equal trees have equal values at run time.

    A tree whose `operator` is None is an unknown: the one SSA value in `parts`.
    """

    operator: Hashable
    parts: tuple[Hashable, ...]
    size: int = 1


def _combine(operator: Hashable, parts: Sequence[_SymbolicValue]) -> _SymbolicValue:
    return _SymbolicValue(operator, tuple(parts), 1 + sum(part.size for part in parts))


def _unknowns(expression: _SymbolicValue) -> Iterator[SSAValue]:
    """Yields the SSA values at the leaves of `expression`."""
    for part in expression.parts:
        if isinstance(part, _SymbolicValue):
            yield from _unknowns(part)
        elif isinstance(part, SSAValue):
            yield part


def _substitute(
    expression: _SymbolicValue, values: Mapping[Hashable, _SymbolicValue]
) -> _SymbolicValue:
    if expression.operator is None:
        return values[expression.parts[0]]
    parts = [_substitute(p, values) for p in expression.parts if isinstance(p, _SymbolicValue)]
    return _combine(expression.operator, parts)


def _runs_in_one_iteration(block: Block) -> bool:
    """Whether `block` is the body of a test like `if step == 0:` on a loop's variable."""
    branch = block.parent_op()
    if not (isinstance(branch, IfOp) and block is branch.then_region.block):
        return False
    test = branch.condition.owner
    if not (isinstance(test, arith.CmpiOp) and test.predicate.value.data == _EQUAL):
        return False
    blocks = (value.owner for value in test.operands if isinstance(value.owner, Block))
    return any(isinstance(each.parent_op(), ForOp | LoopOp) for each in blocks)


def repeated_draws(functions: Sequence[FuncOp], draws: Mapping[CallOp, Draw]) -> list[Diagnostic]:
    """Returns a remark for each draw that is made twice, or is the same in each loop iteration."""
    search = _DrawSearch(functions, draws)
    for function in functions if draws else ():
        search.draws_of(function)
    return search.remarks


class _DrawSearch:
    """Walks each function once, and summarises its draws for its callers."""

    def __init__(self, functions: Sequence[FuncOp], draws: Mapping[CallOp, Draw]) -> None:
        self.remarks: list[Diagnostic] = []
        self._functions = {function.sym_name.data: function for function in functions}
        self._draws = draws
        self._expressions: dict[SSAValue, _SymbolicValue] = {}
        self._summaries: dict[FuncOp, dict[_SymbolicValue, Diagnostic]] = {}

    def draws_of(self, function: FuncOp) -> Mapping[_SymbolicValue, Diagnostic]:
        """Returns the draws that depend only on the function's arguments and on the thread."""
        if function not in self._summaries:
            self._summaries[function] = {}  # what a recursive call finds
            body = function.body.block
            found = [
                (key, remark)
                for key, remark in self._walk(body, {})
                if key.size <= 3 * _MAX_TERMS and all(x.owner is body for x in _unknowns(key))
            ]
            self._summaries[function] = dict(found[:_MAX_DRAWS])
        return self._summaries[function]

    def _expression_of(self, value: Hashable) -> _SymbolicValue:
        if not isinstance(value, SSAValue):
            return _SymbolicValue(("constant", value), ())
        return self._expressions.get(value) or _SymbolicValue(None, (value,))  # pyright: ignore

    def _draws_made_by(self, call: CallOp) -> Iterator[tuple[_SymbolicValue, Diagnostic]]:
        """Yields the draw that `call` is, or its callee's draws in terms of the call's operands."""
        if draw := self._draws.get(call):
            yield _combine("draw", [*map(self._expression_of, draw.arguments)]), draw.remark
            return
        callee = self._functions[call.callee_name]
        given = zip(callee.body.block.args, map(self._expression_of, call.arguments), strict=True)
        values = dict[Hashable, _SymbolicValue](given)
        for key, remark in self.draws_of(callee).items():
            yield _substitute(key, values), remark

    def _walk(
        self, block: Block, earlier: dict[_SymbolicValue, Diagnostic]
    ) -> list[tuple[_SymbolicValue, Diagnostic]]:
        """Checks and returns all draws in `block`. `earlier` holds the draws that dominate it."""
        found: list[tuple[_SymbolicValue, Diagnostic]] = []
        known = len(earlier)
        for op in block.ops:
            if op.regions:
                for region in op.regions:
                    found += self._walk(region.block, earlier)
            elif isinstance(op, CallOp):
                made = list(self._draws_made_by(op))
                for key, remark in made:
                    self._remark_if_repeated(op, key, remark, earlier.get(key))
                earlier.update(made)
                found += made
            elif len(op.results) == 1 and is_pure(type(op)):
                operator = op.name, op.results[0].type, *op.properties.values()
                expression = _combine(operator, [*map(self._expression_of, op.operands)])
                if expression.size <= _MAX_TERMS:
                    self._expressions[op.results[0]] = expression
        while len(earlier) > known:
            earlier.popitem()
        return found

    def _remark_if_repeated(
        self, call: CallOp, key: _SymbolicValue, remark: Diagnostic, earlier: Diagnostic | None
    ) -> None:
        if earlier:
            span = earlier.span
            labels = [Label(span, "drawn here first")] if span and span != remark.span else []
            message = "this draws the same random bits as an earlier call with the same arguments"
            self.remarks.append(replace(remark, message=message, labels=tuple(labels)))
        elif self._is_repeated_by_a_loop(call, key):
            message = "this draws the same number in each step of a loop"
            self.remarks.append(replace(remark, message=message))

    def _is_repeated_by_a_loop(self, call: Operation, key: _SymbolicValue) -> bool:
        """Whether some loop around `call` runs it again with the same arguments, `key`."""
        unknowns, op, may_repeat = set(_unknowns(key)), call, True
        while (loop := op.parent_op()) and op.parent:
            if isinstance(op.parent.last_op, ReturnOp):
                return False
            may_repeat &= not (
                isinstance(op.parent.last_op, BreakOp) or _runs_in_one_iteration(op.parent)
            )
            if isinstance(loop, ForOp | LoopOp):
                varying = {value for value in unknowns if loop.is_ancestor(value.owner)}
                if may_repeat and not varying:
                    return True
                if isinstance(loop, ForOp) and varying == {loop.body.block.args[0]}:
                    # An outer loop repeats the whole series, unless it changes the bounds.
                    bounds = [*map(self._expression_of, (loop.start, loop.stop, loop.step))]
                    unknowns = unknowns - varying | set(_unknowns(_combine("range", bounds)))
                elif varying:
                    return False
                may_repeat = True
            op = loop
        return False
