"""Finds and removes dead code in normal form, including loops, stores and carried values."""

import bisect
from collections.abc import Callable, Iterable, Mapping

from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue, SSAValues

from ...dialects.call_graph import ops_in
from ...dialects.ops.control import ExitOp, ForOp, IfOp, ancestors
from ...dialects.ops.derivatives import CustomVjpOp
from ...dialects.ops.functions import ReturnOp
from ..analysis.flow import carried_values
from .memory import Memory, read_arrays
from .variables import Loop, ends_of, exit_test


class Liveness:
    """The ops and values that some others need.

    With `memory`, a load needs the writes that may come before it. `stand_ins` maps an op to a
    value that it is going to be replaced by. Nothing outside `ops` is visited. If it
    `ignores_rules`, a `kernel.custom_vjp` needs only the values that it gives.
    """

    def __init__(
        self,
        ops: Iterable[Operation],
        memory: Memory | None = None,
        stand_ins: Mapping[Operation, SSAValue] = {},
        *,
        ignores_rules: bool = False,
    ) -> None:
        self._ignores_rules = ignores_rules
        self._ops, self._memory, self._stand_ins = set(ops), memory, stand_ins
        self._live: set[Operation | SSAValue] = set()
        self._writers_seen: dict[object, int] = {}

    def __contains__(self, node: Operation | SSAValue) -> bool:
        return node in self._live

    def add(self, nodes: Iterable[Operation | SSAValue]) -> None:
        pending = list(nodes)
        while pending:
            if (node := pending.pop()) not in self._live:
                self._live.add(node)
                pending += (
                    self._of_op(node) if isinstance(node, Operation) else self._of_value(node)
                )

    def _of_value(self, value: SSAValue) -> list[Operation | SSAValue]:
        assert isinstance(value, OpResult | BlockArgument)
        op = value.op if isinstance(value, OpResult) else value.block.parent_op()
        if op is None or op not in self._ops:
            return []
        at = value.index - (isinstance(value, BlockArgument) and isinstance(op, ForOp))
        if isinstance(op, IfOp):
            return [op, *(end.operands[at] for end in ends_of(op))]
        if isinstance(op, Loop) and at >= 0:
            slot = op.initial[at], carried_values(op)[at], op.results[at]
            return [op, *slot, ends_of(op)[0].operands[at]]
        return [op]

    def _of_op(self, op: Operation) -> list[Operation | SSAValue]:
        parent = op.parent_op()
        found: list[Operation | SSAValue] = [parent] if parent and parent in self._ops else []
        if isinstance(op, Loop):
            return [
                *found,
                *op.operands[: 3 * isinstance(op, ForOp)],
                *filter(None, [exit_test(op)]),
            ]
        if self._ignores_rules and isinstance(op, CustomVjpOp):
            return [*found, *op.computed]
        found += op.operands
        if op.regions and not isinstance(op, IfOp):
            found += ends_of(op)[0].operands
        if op in self._stand_ins:
            found.append(self._stand_ins[op])
        if memory := self._memory:
            for region in memory.regions(read_arrays(op)):
                writers, seen = memory.writers.get(region, []), self._writers_seen.get(region, 0)
                count = bisect.bisect_left(
                    writers, memory.latest[op], key=memory.position.__getitem__
                )
                self._writers_seen[region] = max(seen, count)
                found += writers[seen:count]
        return found


def is_in_a_rule(op: Operation) -> bool:
    return any(isinstance(outer, CustomVjpOp) for outer in ancestors(op))


def prune(block: Block, is_live: Callable[[Operation | SSAValue], bool]) -> None:
    """Removes what is not live from a block."""
    ops = ops_in(block)
    for op in ops:
        if isinstance(op, IfOp | Loop) and is_live(op) and not all(map(is_live, op.results)):
            _drop_results(op, [result.index for result in op.results if is_live(result)])
    for op in reversed(ops):
        if not (is_live(op) or isinstance(op, ExitOp | ReturnOp)):
            op.detach()
            op.drop_all_references()


def _drop_results(op: IfOp | Loop, kept: list[int]) -> None:
    for end in ends_of(op):
        end.operands = [end.operands[at] for at in kept]
    if isinstance(op, Loop):
        first = len(op.operands) - len(op.initial)
        op.operands = [*op.operands[:first], *(op.initial[at] for at in kept)]
        for at, argument in reversed(list(enumerate(op.body.block.args[-len(op.results) :]))):
            if at not in kept:
                op.body.block.erase_arg(argument, safe_erase=False)
    op.results = SSAValues(op.results[at] for at in kept)
    for at, result in enumerate(op.results):
        result.index = at
