"""`group-checks`: lets several bounds checks share one branch."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...core.types.value_types import Space
from ...dialects.attributes import array_type
from ...dialects.call_graph import ops_in
from ...dialects.effects import effects_of, is_speculable
from ...dialects.ops.arrays import AccessOp, IndexOp
from ...dialects.ops.messages import CHECKS_TO_A_BRANCH, is_check
from ...dialects.traits import Reads, Writes


@dataclass(frozen=True)
class GroupChecks(ModulePass):
    """Moves checks ahead of the loads that precede them, so that several can share one branch.

    Neither LLVM nor the assembler starts a load before a branch that precedes it, so a branch
    between two loads serialises them. Checks also move ahead of stores to shared and local memory:
    a failed check ends the launch, so nothing can observe that such a store was skipped.
    """

    name = "group-checks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        blocks = {each.parent: None for each in ops_in(op.body.block) if is_check(each)}
        for block in filter(None, blocks):
            _group(block)


def _can_be_delayed(op: Operation) -> bool:
    """Returns whether `op` can move behind a later check, which skips it if the check fails."""
    if not isinstance(op, AccessOp):
        return False
    is_lost_on_failure = array_type(op.array).space in (Space.SHARED, Space.LOCAL)
    return effects_of(op) <= ({Reads, Writes} if is_lost_on_failure else {Reads})


def _group(block: Block) -> None:
    """Makes runs of checks adjacent, by delaying the ops between them until after the last."""
    delayed: list[Operation] = []
    """The ops to delay, in order. The first `passed` of them precede the group's last check."""
    delayed_values: set[SSAValue] = set()
    checks: list[Operation] = []
    passed = 0
    for op in list(block.ops):
        is_ready = delayed_values.isdisjoint(op.operands)
        is_pure = is_speculable(op) or (isinstance(op, IndexOp) and not op.check)
        if is_check(op) and is_ready and 0 < len(checks) < CHECKS_TO_A_BRANCH:
            checks.append(op)
            passed = len(delayed)
        elif checks and (_can_be_delayed(op) or (is_pure and not is_ready)):
            delayed.append(op)
            delayed_values.update(op.results)
        elif not is_pure:
            if passed:
                moved = [block.detach_op(each) for each in delayed[:passed]]
                block.insert_ops_after(moved, checks[-1])
            delayed, delayed_values, passed = [], set[SSAValue](), 0
            checks = [op] if is_check(op) else []
