"""Follows values through structured control flow, and back to what they are computed from."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from xdsl.ir import Operation, SSAValue

from ...dialects.builder import constant_value
from ...dialects.effects import is_pure
from ...dialects.ops.arrays import IndexOp
from ...dialects.ops.control import BlockOp, ContinueOp, ExitOp, ForOp, IfOp, LoopOp

Edge = tuple[SSAValue, SSAValue]
_Node = TypeVar("_Node", bound=Hashable)
_MOST_SOURCES = 64
"""The most ops that are examined behind one value."""


def carried_values(loop: ForOp | LoopOp) -> Sequence[SSAValue]:
    """Returns the arguments of a loop's body, without its index."""
    arguments = loop.body.block.args
    return arguments[len(arguments) - len(loop.initial) :]


def control_edges(op: Operation) -> Iterator[Edge]:
    """Yields each value that a loop or an exit passes on, paired with each value that gets it."""
    target = op.target() if isinstance(op, ExitOp) else op
    repeats = target is op or isinstance(op, ContinueOp)
    if repeats and isinstance(target, ForOp | LoopOp):
        given = target.initial if target is op else op.operands
        yield from zip(given, carried_values(target), strict=True)
        if isinstance(target, ForOp):  # it may end after any iteration, or before the first
            yield from zip(given, target.results, strict=True)
    elif target is not op and isinstance(target, IfOp | BlockOp | ForOp | LoopOp):
        yield from zip(op.operands, target.results, strict=True)


def reached(starts: Iterable[_Node], edges: Iterable[tuple[_Node, _Node]]) -> set[_Node]:
    """Returns `starts`, and every node that a path along the edges leads to from one of them."""
    following = defaultdict[_Node, list[_Node]](list)
    for source, target in edges:
        following[source].append(target)
    return reached_along(starts, following)


def reached_along(starts: Iterable[_Node], following: Mapping[_Node, list[_Node]]) -> set[_Node]:
    """As `reached`, given the nodes that follow each one."""
    pending = list(found := set(starts))
    while pending:
        new = set(following.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def sources_of(value: SSAValue) -> Iterator[SSAValue]:
    """Yields the values from which pure ops compute `value`."""
    pending = [value]
    for _ in range(_MOST_SOURCES):
        if not pending:
            return
        op = (each := pending.pop()).owner
        if isinstance(op, IndexOp):
            pending.append(op.index)
        elif isinstance(op, Operation) and op.operands and is_pure(type(op)):
            pending += op.operands
        elif constant_value(each) is None:
            yield each
    yield from pending
