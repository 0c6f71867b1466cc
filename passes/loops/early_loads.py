"""Finds the loads of a loop's body that can be made for several steps before the rest of any."""

from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ...core.types.value_types import Space
from ...dialects.attributes import array_type
from ...dialects.call_graph import ops_in
from ...dialects.effects import is_speculable
from ...dialects.ops.arrays import AccessOp, IndexOp, LoadOp
from ..analysis.affine import Lines
from ..analysis.aliasing import whole_of
from ..analysis.load_motion import LoadObstacles, blocks_overlapping_loads

_MOST_PAIRS = 8


class Early(NamedTuple):
    loads: list[LoadOp]
    ops: set[Operation]
    """The loads, and all that they need."""
    apart: list[tuple[SSAValue, SSAValue]]
    """The arrays that must not overlap."""


NOTHING = Early([], set(), [])


def find_early(body: Block, lines: Lines, obstacles: LoadObstacles, *, is_checked: bool) -> Early:
    """The lines' own checks do not count, since a guard takes them out."""
    ops, guarded = ops_in(body), set(lines.ops)
    raising = [op for op in ops if obstacles.may_raise(op) and op not in guarded]
    # Without checks, it may be an exception in one step that keeps the next within its array.
    if any(map(obstacles.blocks_all_loads, ops)) or (raising and not is_checked):
        return NOTHING
    inside = set(ops)
    writers = [op for op in ops if isinstance(op, AccessOp) and blocks_overlapping_loads(op)]
    order = {op: at for at, op in enumerate(ops)}
    # One check may go early too, if nothing could tell: it still fails for the first bad step.
    movable = raising[0] if len(raising) == 1 and not writers else None
    late: set[SSAValue] = set(body.args[1:])
    found = Early([], set(), [])
    for op in body.ops:
        is_early = not any(operand in late for operand in op.operands)
        if isinstance(op, LoadOp) and is_early and array_type(op.array).space is Space.GLOBAL:
            pairs = _pairs_for(op, writers, lines, order, inside)
            if pairs is not None and len({*found.apart, *pairs}) <= _MOST_PAIRS:
                found.loads.append(op)
                found.apart.extend(pair for pair in pairs if pair not in found.apart)
                continue
        elif is_early and (op in guarded or is_speculable(op)):
            continue
        elif is_early and isinstance(op, IndexOp) and (op is movable or not op.check):
            if op is movable:
                found.ops.add(op)  # a later load may have lost its own check to this one
            continue
        late.update(op.results)
        if any(op.is_ancestor(each) for each in raising):
            break
    found.ops.update(found.loads)
    for op in reversed(ops):
        if op in found.ops:
            found.ops.update(x.owner for x in op.operands if x.owner in inside)  # pyright: ignore[reportArgumentType]
    return found


def _pairs_for(
    load: LoadOp,
    writers: list[AccessOp],
    lines: Lines,
    order: dict[Operation, int],
    inside: set[Operation],
) -> list[tuple[SSAValue, SSAValue]] | None:
    """None if the loop might write what it loads, whatever is apart."""
    pairs: list[tuple[SSAValue, SSAValue]] = []
    for writer in writers:
        if order[load] < order[writer] and _own_element(load, writer, lines):
            continue
        read, written = whole_of(load.array, inside), whole_of(writer.array, inside)
        if not (read and written and read is not written):
            return None
        if array_type(written).space is not Space.GLOBAL:
            return None
        pairs.append((read, written))
    return list(dict.fromkeys(pairs))


def _own_element(load: LoadOp, writer: AccessOp, lines: Lines) -> bool:
    """Whether both go to one element, which is another at each step."""

    def positions(op: AccessOp) -> list[SSAValue]:
        return [x.owner.index if isinstance(x.owner, IndexOp) else x for x in op.indices]

    is_stream = all(any(stream.op is op for stream in lines.streams) for op in (load, writer))
    return is_stream and load.array is writer.array and positions(load) == positions(writer)
