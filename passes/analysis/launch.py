"""What passes may assume about the launch that a kernel is being compiled for."""

import re
from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue

from ...core.abi.assumptions import Symbols, extent_of_shape
from ...core.targets.geometry import Coordinate
from ...dialects import module as header
from ...dialects.ops.arrays import AxisOp, ExtentOp
from ...dialects.ops.functions import ArgumentOp, FuncOp
from ...dialects.ops.over import OverExtentOp
from ...dialects.ops.threads import CoordinateOp

_BOUNDED = re.compile(r"(?:(-?\d+) <= )?([^<=>]+?)(?: <= (-?\d+)| == (-?\d+))?")


class _Conditions:
    """A set of conditions, which keeps only the tightest bounds on each expression."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.bounds: dict[str, tuple[int | None, int | None]] = {}
        self.others: dict[str, None] = {}
        for text in texts:
            low, expression, high, exact = (
                match.groups() if (match := _BOUNDED.fullmatch(text)) else [None] * 4
            )
            ends = [None if end is None else int(end) for end in (exact or low, exact or high)]
            if expression and ends != [None, None]:
                self.bound(expression, *ends)
            else:
                self.others[text] = None

    def bound(self, expression: str, low: int | None, high: int | None) -> None:
        old_low, old_high = self.bounds.get(expression, (None, None))
        self.bounds[expression] = (
            max((x for x in (low, old_low) if x is not None), default=None),
            min((x for x in (high, old_high) if x is not None), default=None),
        )

    def texts(self) -> list[str]:
        def spell(expression: str, low: int | None, high: int | None) -> str:
            if low == high:
                return f"{expression} == {low}"
            return " <= ".join(str(x) for x in (low, expression, high) if x is not None)

        return [*(spell(text, *ends) for text, ends in self.bounds.items()), *self.others]


class LaunchFacts:
    """Answers questions about the launch, and records the answers that the code relies on.

    An expression is Python text on the launch's values, such as `"x.shape[0] - n"`. The host checks
    each assumption at every launch, and compiles other code if one fails. General code, such as
    that of `k.compile`, has no launch, so nothing new can be assumed for it.

    Use it in a `with` statement, at whose end it stores the assumptions in the module.
    """

    def __init__(self, module: ModuleOp) -> None:
        self._module, layout = module, header.layout_of(module)
        self._parameters = [parameter.name for parameter in layout.parameters]
        self._unsigned = {p.name for p in layout.parameters if getattr(p.type, "kind", "") == "u"}
        self._symbols, self._example = Symbols(layout), header.launch_of(module)
        self._values = [self._example.get(name, 0) for name in self._symbols.names]
        self._results: dict[str, int] = dict(self._example)
        assumptions = header.assumptions_of(module)
        self._assumed = _Conditions(assumptions.conditions)
        self._observed = _Conditions(assumptions.observed)
        self._computed = list(assumptions.computed)

    def __enter__(self) -> "LaunchFacts":
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_known:
            conditions = self._assumed.texts()
            observed = [text for text in self._observed.texts() if text not in {*conditions}]
            header.set_assumptions(self._module, conditions, self._computed, observed)

    @property
    def is_known(self) -> bool:
        """Whether the kernel is being compiled for a particular launch."""
        return bool(self._example)

    def name_of(self, value: SSAValue) -> str | None:
        """Returns the name that expressions have for `value`, or None if they cannot name it.

        They can name a signed integer or array argument, an extent or a stride of such an array,
        and a size of the launch.
        """
        op, name = value.owner, None
        if isinstance(value, BlockArgument):
            if isinstance(function := value.block.parent_op(), FuncOp) and function.entry:
                name = self._name_of_parameter(self._parameters[value.index])
        elif isinstance(op, ArgumentOp):
            name = self._name_of_parameter(op.parameter_name)
        elif isinstance(op, AxisOp) and (array := self.name_of(op.array)):
            kind = "shape" if isinstance(op, ExtentOp) else "strides"
            name = f"{array}.{kind}[{op.axis.value.data}]"
        elif isinstance(op, OverExtentOp):
            name = extent_of_shape(op.axis.value.data)
        elif isinstance(op, CoordinateOp):
            is_size = op.coordinate in (Coordinate.BLOCK_DIM, Coordinate.GRID_DIM)
            name = f"fp.{op.coordinate}.{op.axis}" if is_size else None
        return name if name and self.can_name(name) else None

    def _name_of_parameter(self, parameter: str) -> str | None:
        # Analyses read every integer as signed, and the host would not.
        return None if parameter in self._unsigned else self._symbols.of_parameter.get(parameter)

    def can_name(self, name: str) -> bool:
        """Whether the launch has this value or array. A pass may have added it too late."""
        return not self.is_known or name in self._example or f"{name}.address" in self._example

    def _evaluate(self, expression: str) -> int:
        if expression not in self._results:
            results = self._symbols.compile((), [expression])(self._values)
            assert results is not None
            self._results[expression] = results[0]
        return self._results[expression]

    def lies_within(self, expression: str, low: int | None, high: int | None) -> bool:
        """Returns whether the bounds hold for this launch. It does not assume that they do."""
        if not self.is_known:
            return False
        value = self._evaluate(expression)
        if low is not None and value < low:
            self._observed.bound(expression, None, low - 1)
        elif high is not None and value > high:
            self._observed.bound(expression, high + 1, None)
        else:
            self._observed.bound(expression, low, high)
            return True
        return False

    def assume_within(self, expression: str, low: int | None, high: int | None) -> bool:
        """Assumes `low <= expression <= high` if that holds, and returns whether it does."""
        if holds := self.lies_within(expression, low, high):
            self._assumed.bound(expression, low, high)
        return holds

    def assumed_bounds(self, expression: str, low: int, high: int) -> tuple[int, int]:
        """Tightens the given bounds with those that have been assumed already."""
        least, most = self._assumed.bounds.get(expression, (None, None))
        return max(low, low if least is None else least), min(high, high if most is None else most)

    def assume_constant(self, expression: str) -> int | None:
        """Assumes that `expression` always has its present value, and returns that.

        Returns None if the kernel has already been compiled for too many such constants.
        """
        if not (self.is_known and self._example.get(header.MAY_FIX_CONSTANTS)):
            return None
        value = self._evaluate(expression)
        self._assumed.bound(expression, value, value)
        return value

    def holds(self, condition: str) -> bool:
        """Returns whether a condition, such as `"disjoint(x, y)"`, is true for this launch."""
        if not self.is_known:
            return False
        holds = bool(self._evaluate(condition))
        self._observed.others[condition if holds else f"not {condition}"] = None
        return holds

    def assume(self, condition: str) -> bool:
        """Assumes a condition if it holds, and returns whether it does."""
        if holds := self.holds(condition):
            self._assumed.others[condition] = None
        return holds

    def is_assumed(self, condition: str) -> bool:
        """Returns whether a pass has assumed this condition already."""
        return condition in self._assumed.others

    def slot_for(self, expression: str) -> int:
        """Has the host pass the value of `expression`. Returns the number for `kernel.computed`."""
        if expression not in self._computed:
            self._computed.append(expression)
        return self._computed.index(expression)
