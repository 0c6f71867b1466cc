"""`group-checks`."""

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
    """Moves checks in front of the loads before them, so that lowering tests several at once.

    Neither LLVM nor the assembler lets a load start before a branch that precedes it. Checks also
    pass stores to shared and local memory, which nothing is left to miss if one of them fails.
    """

    name = "group-checks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        blocks = {each.parent: None for each in ops_in(op.body.block) if is_check(each)}
        for block in filter(None, blocks):
            _group(block)


def _can_wait(op: Operation) -> bool:
    """Returns whether `op` can move behind a later check, which skips it if the check fails."""
    if not isinstance(op, AccessOp):
        return False
    is_lost_on_failure = array_type(op.array).space in (Space.SHARED, Space.LOCAL)
    return effects_of(op) <= ({Reads, Writes} if is_lost_on_failure else {Reads})


def _group(block: Block) -> None:
    waiting: list[Operation] = []
    """In order. The first `passed` of them stand before the group's last check."""
    missing: set[SSAValue] = set()
    checks: list[Operation] = []
    passed = 0
    for op in list(block.ops):
        is_ready = missing.isdisjoint(op.operands)
        is_pure = is_speculable(op) or (isinstance(op, IndexOp) and not op.check)
        if is_check(op) and is_ready and 0 < len(checks) < CHECKS_TO_A_BRANCH:
            checks.append(op)
            passed = len(waiting)
        elif checks and (_can_wait(op) or (is_pure and not is_ready)):
            waiting.append(op)
            missing.update(op.results)
        elif not is_pure:
            if passed:
                moved = [block.detach_op(each) for each in waiting[:passed]]
                block.insert_ops_after(moved, checks[-1])
            waiting, missing, checks, passed = [], set[SSAValue](), [op] * is_check(op), 0
