"""The conditions on a launch that compiled code relies on, and how the host evaluates them.

A condition is a Python expression on a launch's *values*. Those are the slots of its integer and
array parameters, followed by its *sizes*: the grid and the block, or the shape of `k.over(shape)`.
The compiler and the launcher evaluate the same text with the same code, so they cannot disagree.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..types.value_types import ArrayType
from .layout import Layout, slot_codes

Values: TypeAlias = Sequence[int]

_NAME = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*|\[\d+\])*"
_TOKEN = re.compile(rf"({_NAME})(\(?)|\d+|[<>=]=|\*(?!\*)|[-+(), ]", re.ASCII)
MAX_LENGTH = 2000
GEOMETRY = tuple(f"fp.{what}_dim.{axis}" for what in ("grid", "block") for axis in "xyz")
"""The names of the sizes of a launch with a grid and a block."""


class Assumptions(NamedTuple):
    """What a variant of a kernel requires of a launch. General code has nothing here."""

    conditions: tuple[str, ...] = ()
    """The code is correct only for launches for which all of these are true."""
    computed: tuple[str, ...] = ()
    """The expressions whose values the host passes to the kernel, each in a slot of its own."""
    observed: tuple[str, ...] = ()
    """What else the compiler learned of the launch. A launch that satisfies these too would get
    this very code, so the disk cache tests them."""


class _Array:
    """An array's place in memory, as the functions in conditions see it."""

    __slots__ = ("high", "low", "misalignment")

    def __init__(self, size: int, unit_axis: int | None, words: Values) -> None:
        rank = len(words) // 2
        low = high = misalignment = words[0]
        extents, strides = words[1 : 1 + rank], words[1 + rank :]
        for axis, (extent, stride) in enumerate(zip(extents, strides, strict=True)):
            reach = (extent - 1) * stride
            low, high = (low + reach, high) if reach < 0 else (low, high + reach)
            misalignment |= 0 if axis == unit_axis else stride
        if 0 in extents:
            low, high = words[0], words[0] - size
        self.low, self.high, self.misalignment = low, high + size, misalignment


def _span(array: _Array) -> int:
    """The bytes from an array's lowest address to just past its highest."""
    return array.high - array.low


def _disjoint(a: _Array, b: _Array) -> bool:
    return a.high <= b.low or b.high <= a.low or a.high == a.low or b.high == b.low


def _aligned(array: _Array, size: int) -> bool:
    """Whether each run of adjacent elements starts at a multiple of `size` bytes."""
    return not array.misalignment % size


def _divides(divisor: int, number: int) -> bool:
    return divisor != 0 and number % divisor == 0


def _floor_div(a: int, b: int) -> int:
    return a // b if b else 0


def _ceil_log2(divisor: int) -> int:
    return (divisor - 1).bit_length() if 0 < divisor < 2**63 else 0


def _multiplier(divisor: int, bits: int) -> int:
    """Returns m, such that `x // divisor` is `x * m >> bits + ceil_log2(divisor)`.

    That holds for `0 <= x < 2**bits`, and m is below `2**(bits + 1)`. See theorem 4.2 of Granlund
    and Montgomery, "Division by invariant integers using multiplication".
    """
    is_valid = 0 < bits < 64 and 0 < divisor < 1 << bits
    return (1 << bits + _ceil_log2(divisor)) // divisor + 1 if is_valid else 0


_FUNCTIONS: dict[str, Any] = {
    "min": min,
    "max": max,
    "span": _span,
    "disjoint": _disjoint,
    "aligned": _aligned,
    "divides": _divides,
    "floor_div": _floor_div,
    "ceil_log2": _ceil_log2,
    "multiplier": _multiplier,
}


class Symbols:
    """The names by which conditions refer to the values of a launch of one kernel."""

    def __init__(self, layout: Layout) -> None:
        self.names: list[str] = []
        """The name of each value, in order."""
        self.slots: list[int] = []
        """For each value but the sizes, its position among the parameters' slots."""
        self.of_parameter: dict[str, str] = {}
        """The name of each integer or array. It is the parameter's own, unless that is unusual."""
        self._arrays: dict[str, str] = {}
        roots = Counter(re.split(r"[.\[]", p.name)[0] for p in layout.parameters)
        slot = 0
        for position, (name, type) in enumerate(layout.parameters):
            count, first = len(slot_codes(type)), len(self.names)
            is_plain = re.fullmatch(_NAME, name, re.ASCII) and not re.match(r"(fp|not)\b", name)
            # A path such as `a.shape[0]` could also name an extent of the array `a`.
            is_ambiguous = roots[name] > 1
            own = name if is_plain and not is_ambiguous else f"fp.parameters[{position}]"
            if isinstance(type, ArrayType):
                parts = (
                    f"{own}.{of}[{i}]" for of in ("shape", "strides") for i in range(type.ndim)
                )
                self.names += [f"{own}.address", *parts]
                words = f"v[{first}:{first + count}]"
                self._arrays[own] = f"Array({type.element.size}, {type.unit_axis}, {words})"
            elif type.is_integer:
                self.names.append(own)
            if len(self.names) > first:
                self.slots += range(slot, slot + count)
                self.of_parameter[name] = own
            slot += count
        rank = layout.rank
        self.names += GEOMETRY if rank is None else map(extent_of_shape, range(rank))
        self._positions = {name: at for at, name in enumerate(self.names)}

    @property
    def arrays(self) -> list[str]:
        """The name of each array."""
        return list(self._arrays)

    def values(self, slots: Sequence[Any], sizes: Values) -> Values:
        """Returns the values of a launch, from its parameters' slots and its sizes."""
        return [*(int(slots[at]) for at in self.slots), *sizes]

    def compile(
        self, conditions: Sequence[str], results: Sequence[str] = ()
    ) -> Callable[[Values], tuple[int, ...] | None]:
        """Returns a function of a launch's values, which must be Python ints.

        That function gives `results` if all the conditions hold, and otherwise None. A malformed
        expression raises `ValueError` here.
        """
        arrays: dict[str, str] = {}
        tests = " and ".join(f"({self._translate(each, arrays)})" for each in conditions)
        values = "".join(f"({self._translate(each, arrays)}), " for each in results)
        made = "".join(f"{local} = {self._arrays[name]}; " for name, local in arrays.items())
        scope: dict[str, Any] = {"__builtins__": {}, "Array": _Array, **_FUNCTIONS}
        try:
            exec(f"def run(v): {made}return ({values}) if {tests or 1} else None", scope)
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError("an expression on the launch's values is malformed") from None
        return scope.pop("run")

    def _translate(self, expression: str, arrays: dict[str, str]) -> str:
        """Returns the Python source for an expression, and adds the arrays that it names."""

        def replace(token: re.Match[str]) -> str:
            name, call = token.groups()
            if name is None or name == "not" or (call and name in _FUNCTIONS):
                return token[0]
            if not call and name in self._positions:
                return f"v[{self._positions[name]}]"
            if not call and name in self._arrays:
                return arrays.setdefault(name, f"a{len(arrays)}")
            raise ValueError(f"a launch has no `{name}`")

        if len(expression) > MAX_LENGTH or _TOKEN.sub("", expression):
            raise ValueError(f"`{expression[:80]}` is not an expression on a launch's values")
        return _TOKEN.sub(replace, expression)


def extent_of_shape(axis: int) -> str:
    """Returns the name of an extent of the shape in `k.over(shape)`."""
    return f"fp.over[{axis}]"
