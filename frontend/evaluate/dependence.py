"""Finds what a run-time int is computed from, and asks for that to be known at compile time.

An int can become a constant if it depends only on short extents of the kernel's arrays, on the
counters of loops of constant length, and on the lengths of slices such as `i:i + 3`.
"""

import math
from collections import Counter as Tally
from collections.abc import Hashable

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType
from xdsl.ir import Operation, SSAValue

from ...core import limits
from ...dialects.attributes import KernelArrayType, array_type
from ...dialects.builder import constant_value
from ...dialects.effects import is_pure
from ...dialects.ops.arrays import ExtentOp, FieldOp, IndexOp, LoadOp, ViewOp
from ...dialects.ops.functions import ArgumentOp, CallOp
from ..needs import Need
from ..program import Counter, Program, SliceLength
from ..tracer import Tracer
from ..values import Scalar, Value, known_int, leaves

_MOST_VALUES = 2000
_LONGEST_FOR_SPEED = 32
_DEEPEST_KEY = 6


class _Inputs:
    """The things that some ints are computed from."""

    def __init__(self, program: Program, values: list[SSAValue]) -> None:
        self._program = program
        self.extents: list[tuple[str, int, int]] = []
        """The path, the axis and the present length of each extent of the kernel's arrays."""
        self.counters: list[Counter] = []
        self.slices: list[Hashable] = []
        self.has_others = False
        self.guesses: list[int] = []
        """The values that the ints will have, as far as no arithmetic lies in between."""
        self._pending: list[tuple[SSAValue, int | None, bool]] = [(x, None, True) for x in values]
        seen: set[tuple[SSAValue, int | None]] = set()
        for value, axis, is_exact in self._pending:
            if (value, axis) not in seen and len(seen) < _MOST_VALUES:
                seen.add((value, axis))
                if axis is None:
                    self._number(value, is_exact)
                else:
                    self._extent(value, axis, is_exact)

    def _follow(self, values: object, axis: int | None, is_exact: bool) -> None:
        self._pending += [(value, axis, is_exact) for value in values]  # pyright: ignore

    def _extent(self, array: SSAValue, axis: int, is_exact: bool) -> None:
        op = array.owner
        if (known := array_type(array).shape[axis]) is not None:
            self.guesses += [known] * is_exact
        elif isinstance(op, ArgumentOp):
            path, shape = self._program.host.shapes[op.parameter_name]
            self.extents.append((path, axis, shape[axis]))
            self.guesses += [shape[axis]] * is_exact
        elif isinstance(op, ViewOp):
            self._follow([op.layout[axis]], None, is_exact)
        elif isinstance(op, FieldOp):
            self._follow([op.array], axis, is_exact)
        else:
            given = op.operands[1:] if isinstance(op, arith.SelectOp) else ()
            others = self._program.flows.get(array, given)
            self._follow([x for x in others if isinstance(x.type, KernelArrayType)], axis, is_exact)

    def _number(self, value: SSAValue, is_exact: bool) -> None:
        program, op = self._program, value.owner
        if (known := constant_value(value)) is not None:
            self.guesses += [known] * is_exact
        elif counter := program.counters.get(value):
            self.counters.append(counter)
            self._follow(counter.bounds, None, False)
        elif (part := program.slices.get(value)) and (length := _assumed_length(program, part)):
            self.slices.append(part.place)
            self.guesses += [length] * is_exact
        elif isinstance(op, ExtentOp):
            self._follow([op.array], op.axis.value.data, is_exact)
        elif isinstance(op, arith.SelectOp):
            self._follow(op.operands[1:], None, is_exact)
        elif isinstance(op, CallOp):
            self._follow([x for x in op.operands if type(x.type) is IntegerType], None, False)
            self._follow([x for x in program.flows[value] if x.owner.parent], None, False)
        elif value in program.flows:
            self._follow(program.flows[value], None, is_exact)
        elif (
            isinstance(op, Operation) and op.operands and (is_pure(type(op)) or type(op) is IndexOp)
        ):
            self._follow([x for x in op.operands if type(x.type) is IntegerType], None, False)
        else:
            self.has_others = True


def expression_key(value: SSAValue, *, trusts_loads: bool = False, depth: int = 0) -> Hashable:
    """Returns a key that is equal for values which are computed alike from the same values."""
    op = value.owner
    if not isinstance(op, Operation) or depth >= _DEEPEST_KEY or len(op.results) != 1:
        return value
    if is_pure(type(op)) or type(op) is IndexOp or (trusts_loads and type(op) is LoadOp):
        parts = (expression_key(x, trusts_loads=trusts_loads, depth=depth + 1) for x in op.operands)
        return type(op), value.type, *op.properties.values(), *parts
    return value


def _terms(value: SSAValue, depth: int = 0) -> Tally[Hashable]:
    """Returns an int as a sum of terms, by their factors. The constant term has the key None."""
    op, terms = value.owner, Tally[Hashable]()
    if (known := constant_value(value)) is not None:
        terms[None] = known
    elif depth < _DEEPEST_KEY and isinstance(op, arith.ExtSIOp | arith.ExtUIOp):
        return _terms(op.input, depth + 1)
    elif depth < _DEEPEST_KEY and isinstance(op, arith.AddiOp | arith.SubiOp):
        terms = _terms(op.lhs, depth + 1)
        (terms.update if isinstance(op, arith.AddiOp) else terms.subtract)(
            _terms(op.rhs, depth + 1)
        )
    elif isinstance(op, arith.MuliOp) and (
        factor := constant_value(op.lhs) or constant_value(op.rhs)
    ):
        other = op.rhs if constant_value(op.lhs) else op.lhs
        terms.update({key: factor * n for key, n in _terms(other, depth + 1).items()})
    else:
        terms[expression_key(value, trusts_loads=True)] = 1
    return terms


def full_length(part: SliceLength) -> int | None:
    """Returns the length of a slice that its array does not cut short, if that is a constant.

    The kernel checks that length, so this need not be sure of it.
    """
    first, last = (
        _terms(x.ir) if isinstance(x, Scalar) else Tally[Hashable]({None: known_int(x)})
        for x in part.bounds
    )
    last.subtract(first)
    distance = last.pop(None, 0)
    return None if any(last.values()) else len(range(0, distance, part.step))


def _assumed_length(program: Program, part: SliceLength) -> int | None:
    """Like `full_length`, but returns None if knowing the array's extent gives the true length."""
    if isinstance(part.extent, Scalar) and not any(isinstance(x, Scalar) for x in part.bounds):
        whole = _Inputs(program, [part.extent.ir])
        if not whole.has_others and all(n <= limits.FIXED_EXTENT for *_, n in whole.extents):
            return None
    return full_length(part)


def ask_to_know(t: Tracer, value: Value) -> tuple[int | None, list[str]]:
    """Asks for the ints in `value` to be constants in the next attempt, as far as they can be.

    Returns a guess at a single int, if another attempt will follow, and notes for the error.
    """
    program = t.program
    found = _Inputs(program, [leaf.ir for leaf in leaves(value) if isinstance(leaf, Scalar)])
    asked = [program.needs.ask(Need.FULL_SLICE, place) for place in found.slices]
    notes: list[str] = []
    for path, axis, length in found.extents:
        if length <= limits.FIXED_EXTENT:
            asked.append(program.needs.ask(Need.EXTENT, path, axis))
        elif length == limits.UNKNOWN_EXTENT:
            notes.append(f"give axis {axis} of `{path}` a length, as in `float32[:, 3]`")
        else:
            notes.append(
                f"axis {axis} of `{path}` has {length:,} elements, and a kernel is specialised "
                f"only on extents of up to {limits.FIXED_EXTENT}"
            )
    for counter in () if found.has_others else found.counters:
        if counter.trips is not None:
            program.needs.ask(Need.UNROLLED, counter.node)
    is_sure = any(asked) and found.guesses and not (notes or found.has_others)
    return max(found.guesses) if is_sure else None, notes


def ask_for_short_axes(t: Tracer, shape: Value, *, rows_only: bool) -> None:
    """Like `ask_to_know`, but only if all of a shape can be known, and it would be small.

    With `rows_only`, it does not ask for an argument's first extent, which varies the most.
    """
    found = _Inputs(t.program, [leaf.ir for leaf in leaves(shape)])
    lengths = [n for *_, n in found.extents]
    is_short = (
        max(lengths, default=0) <= limits.FIXED_EXTENT and math.prod(lengths) <= limits.SMALL_ARRAY
    )
    has_first = any(axis == 0 for _, axis, _ in found.extents)
    if is_short and not (
        found.has_others or found.counters or found.slices or (rows_only and has_first)
    ):
        ask_to_know(t, shape)


def ask_to_unroll(t: Tracer, index: Scalar, *, must: bool = False) -> bool:
    """Asks to unroll the loops that would make `index` a constant, if they are short or it `must`.

    Returns whether another attempt will follow.
    """
    found = _Inputs(t.program, [index.ir])
    if found.has_others or (found.extents and not must):
        return False
    need, most = (
        (Need.UNROLLED, limits.UNROLL) if must else (Need.UNROLLED_FOR_SPEED, _LONGEST_FOR_SPEED)
    )
    loops = [each for each in found.counters if each.trips is not None]
    if any((each.trips or 0) > most for each in loops):
        return False
    keys = [(each.node,) if must else (each.node, each.trips) for each in loops]
    return any([t.program.needs.ask(need, *key) for key in keys])  # noqa: C419
