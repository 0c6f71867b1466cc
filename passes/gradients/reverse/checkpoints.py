"""Recomputes the values that a loop carried into an iteration, from a few local checkpoints.

This serves a loop whose body can run again. It needs no scratch memory, however long the loop is.
The checkpoints are placed by Griewank's binomial rule: with `s` of them, `n` iterations are each
run `r` more times, where `n` is at most `(s + r)! / (s! r!)`.
"""

from collections.abc import Callable, Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import f64, i64
from xdsl.ir import SSAValue

from ....core.types.value_types import Space
from ....dialects.attributes import number_type_for
from ....dialects.builder import Builder, constant_value
from ....dialects.ops.arrays import LoadOp, StoreOp
from ..exchanges import new_array
from ..variables import Variables

_BYTES, _FEWEST, _MOST = 2048, 8, 64
_AT, _TOP = "at", "top"

Step = Callable[[SSAValue, list[SSAValue]], list[SSAValue]]
"""Inserts one iteration, given its number and its carried values, and returns the next values."""


def _run_again(
    ir: Builder, variables: Variables, count: int, start: SSAValue, stop: SSAValue, step: Step
) -> None:
    """Inserts a loop over some iterations, whose state is the variables 0 to `count - 1`."""
    names = range(count)

    def iterate(number: SSAValue) -> None:
        variables.values.update(enumerate(step(number, [variables[at] for at in names])))

    variables.loop(names, [start, stop, ir.constant(1)], iterate)


def state_from_the_start(
    ir: Builder, initial: Sequence[SSAValue], wanted: SSAValue, step: Step
) -> list[SSAValue]:
    """Inserts code that runs all iterations before `wanted` again, and returns their state.

    This is for a loop with tiles, which neither fit checkpoints nor may depend on a local array.
    """
    variables = Variables(ir)
    variables.values.update(enumerate(initial))
    _run_again(ir, variables, len(initial), ir.constant(0), wanted, step)
    return [variables[at] for at in range(len(initial))]


class Checkpoints:
    """A stack of a loop's states, each with the number of the iteration that it goes into."""

    def __init__(self, ir: Builder, initial: Sequence[SSAValue], count: SSAValue) -> None:
        """Inserts the code that comes before the reversed loop of `count` iterations."""
        size = 8 + sum(x.size for value in initial if (x := number_type_for(value.type)))
        self._slots = max(_FEWEST, min(_MOST, _BYTES // size))
        self._slots = max(1, min(self._slots, constant_value(count) or _MOST))
        types = [i64, *(value.type for value in initial)]
        self._arrays = [new_array(ir, type, (self._slots,), Space.LOCAL) for type in types]
        self._top = new_array(ir, i64, (), Space.LOCAL)
        self._push(ir, zero := ir.constant(0), [zero, *initial])

    def _push(self, ir: Builder, top: SSAValue, values: Sequence[SSAValue]) -> None:
        ir.add(StoreOp(self._top, [], top))
        for array, value in zip(self._arrays, values, strict=True):
            ir.add(StoreOp(array, [top], value))

    def state_before(self, ir: Builder, wanted: SSAValue, step: Step) -> list[SSAValue]:
        """Inserts code for the state that goes into an iteration. They are visited last first."""
        variables, names = Variables(ir), list(range(len(self._arrays) - 1))
        variables[_TOP] = top = ir.value(LoadOp(self._top, []))
        loaded = (ir.value(LoadOp(array, [top])) for array in self._arrays)
        variables.values.update(zip([_AT, *names], loaded, strict=True))

        def advance() -> SSAValue:
            at, top = variables[_AT], variables[_TOP]
            free = ir.apply(arith.SubiOp, ir.constant(self._slots - 1), top)
            stride = self._stride(ir, ir.apply(arith.SubiOp, wanted, at), free)
            variables[_AT] = reached = ir.apply(arith.AddiOp, at, stride)
            _run_again(ir, variables, len(names), at, reached, step)

            def push() -> None:
                variables[_TOP] = ir.apply(arith.AddiOp, top, ir.constant(1))
                self._push(ir, variables[_TOP], [reached, *(variables[at] for at in names)])

            variables.branch(ir.compare("slt", reached, wanted), push)
            return ir.compare("eq", reached, wanted)

        def pop() -> None:
            ir.add(StoreOp(self._top, [], ir.apply(arith.SubiOp, top, ir.constant(1))))

        is_behind = ir.compare("slt", variables[_AT], wanted)
        variables.branch(is_behind, lambda: variables.loop([_AT, _TOP, *names], (), advance), pop)
        return [variables[at] for at in names]

    def _stride(self, ir: Builder, gap: SSAValue, free: SSAValue) -> SSAValue:
        """Returns how far to go before the next checkpoint: all of `gap` if no slot is `free`."""
        variables, one = Variables(ir), ir.constant(1)
        variables["stride"] = ir.select(ir.compare("eq", free, 0), gap, one)

        def search() -> None:
            wanted, slots = (ir.apply(arith.SIToFPOp, x, to=f64) for x in (gap, free))
            unit = ir.constant(1.0)
            variables.values.update(repeats=ir.constant(0.0), reach=unit, rest=unit)

            def one_more_repeat() -> SSAValue:
                # `reach` iterations can be reversed with this slot too, and `rest` without it.
                variables["repeats"] = repeats = ir.apply(arith.AddfOp, variables["repeats"], unit)
                grown = ir.apply(
                    arith.MulfOp, variables["rest"], ir.apply(arith.AddfOp, slots, repeats)
                )
                variables["rest"] = rest = ir.apply(arith.DivfOp, grown, repeats)
                variables["reach"] = ir.apply(arith.AddfOp, variables["reach"], rest)
                return ir.compare("ogt", variables["reach"], wanted)

            variables.loop(["repeats", "reach", "rest"], (), one_more_repeat)
            rest = ir.apply(arith.FPToSIOp, variables["rest"], to=i64)
            left = ir.apply(arith.SubiOp, ir.apply(arith.AddiOp, gap, one), rest)
            variables["stride"] = ir.apply(arith.MaxSIOp, ir.apply(arith.MinSIOp, left, gap), one)
            variables.forget(["repeats", "reach", "rest"])

        is_short = ir.compare("sle", gap, ir.apply(arith.AddiOp, free, one))
        must_search = ir.apply(arith.AndIOp, ir.invert(is_short), ir.compare("ne", free, 0))
        variables.branch(must_search, search)
        return variables["stride"]
