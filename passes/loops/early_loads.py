"""Finds the loads that several iterations of a loop can issue before any of their other ops."""

from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ...core.types.value_types import Space
from ...dialects.attributes import array_type
from ...dialects.call_graph import ops_in
from ...dialects.effects import is_speculable
from ...dialects.ops.arrays import AccessOp, IndexOp, LoadOp
from ..analysis.affine import AffineAnalysis
from ..analysis.aliasing import base_array
from ..analysis.load_motion import LoadObstacles, blocks_overlapping_loads

_MOST_PAIRS = 8
"""The most pairs of arrays that one guard tests for overlap."""


class EarlyLoads(NamedTuple):
    """The part of a loop's body that can run ahead, and the condition for doing so."""

    loads: list[LoadOp]
    ops: set[Operation]
    """The loads, and the ops of the body that they depend on."""
    disjoint: list[tuple[SSAValue, SSAValue]]
    """The pairs of arrays that must not overlap."""


NO_EARLY_LOADS = EarlyLoads([], set(), [])


def find_early(
    body: Block, affine: AffineAnalysis, obstacles: LoadObstacles, *, is_checked: bool
) -> EarlyLoads:
    """Returns the loads that can run ahead. Affine checks are ignored, since a guard has them."""
    ops, guarded = ops_in(body), set(affine.ops)
    raising = [op for op in ops if obstacles.may_raise(op) and op not in guarded]
    # Without bounds checks, an exception in one iteration may be all that keeps the next in bounds.
    if any(map(obstacles.blocks_all_loads, ops)) or (raising and not is_checked):
        return NO_EARLY_LOADS
    inside = set(ops)
    writers = [op for op in ops if isinstance(op, AccessOp) and blocks_overlapping_loads(op)]
    order = {op: at for at, op in enumerate(ops)}
    # If the body has one check and no writes, the check can run ahead too: the first iteration
    # that fails is still the one that raises.
    movable = raising[0] if len(raising) == 1 and not writers else None
    late: set[SSAValue] = set(body.args[1:])
    found = EarlyLoads([], set(), [])
    for op in body.ops:
        is_early = not any(operand in late for operand in op.operands)
        if isinstance(op, LoadOp) and is_early and array_type(op.array).space is Space.GLOBAL:
            pairs = _disjoint_pairs_for(op, writers, affine, order, inside)
            if pairs is not None and len({*found.disjoint, *pairs}) <= _MOST_PAIRS:
                found.loads.append(op)
                found.disjoint.extend(pair for pair in pairs if pair not in found.disjoint)
                continue
        elif is_early and (op in guarded or is_speculable(op)):
            continue
        elif is_early and isinstance(op, IndexOp) and (op is movable or not op.check):
            if op is movable:
                found.ops.add(op)  # a later load may rely on this check in place of its own
            continue
        late.update(op.results)
        if any(op.is_ancestor(each) for each in raising):
            break
    found.ops.update(found.loads)
    for op in reversed(ops):
        if op in found.ops:
            found.ops.update(x.owner for x in op.operands if x.owner in inside)  # pyright: ignore[reportArgumentType]
    return found


def _disjoint_pairs_for(
    load: LoadOp,
    writers: list[AccessOp],
    affine: AffineAnalysis,
    order: dict[Operation, int],
    inside: set[Operation],
) -> list[tuple[SSAValue, SSAValue]] | None:
    """Returns the pairs of arrays that must not overlap for `load` to move ahead of `writers`.

    Returns None if no such test could show that the loop leaves the loaded element unchanged.
    """
    pairs: list[tuple[SSAValue, SSAValue]] = []
    for writer in writers:
        if order[load] < order[writer] and _own_element(load, writer, affine):
            continue
        read, written = base_array(load.array, inside), base_array(writer.array, inside)
        if not (read and written and read is not written):
            return None
        if array_type(written).space is not Space.GLOBAL:
            return None
        pairs.append((read, written))
    return list(dict.fromkeys(pairs))


def _own_element(load: LoadOp, writer: AccessOp, affine: AffineAnalysis) -> bool:
    """Returns whether both ops access the same element, and a different one in each iteration."""

    def positions(op: AccessOp) -> list[SSAValue]:
        return [x.owner.index if isinstance(x.owner, IndexOp) else x for x in op.indices]

    is_contiguous = all(
        any(access.op is op for access in affine.contiguous) for op in (load, writer)
    )
    return is_contiguous and load.array is writer.array and positions(load) == positions(writer)
