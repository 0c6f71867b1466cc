"""What `fp.reduce` and `fp.scan` share: their operands, and the types that they compute in."""

import builtins
import functools
import math
import operator
from collections.abc import Callable, Hashable
from typing import Any, cast

import numpy as np

from fencepost.algorithms.calls import operands
from fencepost.algorithms.calls.calling import identity_of, kernel_for
from fencepost.algorithms.calls.result_types import one_dtype_for
from fencepost.algorithms.calls.work import Given, Step, Work
from fencepost.algorithms.kernels.combining import type_of_total
from fencepost.algorithms.kernels.mapping import type_of_map
from fencepost.algorithms.kernels.sources import Transformed
from fencepost.algorithms.mapping import common_shape
from fencepost.algorithms.views import Source, changed
from fencepost.core.types import dtypes
from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.value_types import (
    FLOAT32,
    INT64,
    UINT64,
    ElementType,
    RecordType,
    ScalarType,
)
from fencepost.runtime.arrays.strides import broadcast_strides

_OPERATORS = {
    getattr(operator, name): ufunc
    for name, ufunc in zip(
        ("add", "mul", "and_", "or_", "xor"),
        (np.add, np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
        strict=True,
    )
}
_UFUNCS = {id(function): ufunc for function, ufunc in _OPERATORS.items()}
_NOT_ASSOCIATIVE = {
    id(getattr(module, name))
    for module, names in {
        np: "subtract divide floor_divide remainder fmod divmod power float_power arctan2 ldexp "
        "heaviside nextafter left_shift right_shift less less_equal greater greater_equal isclose",
        operator: "sub truediv floordiv mod pow lshift rshift lt le gt ge "
        "isub itruediv ifloordiv imod ipow ilshift irshift",
        math: "atan2 fmod remainder pow ldexp nextafter log comb perm isclose",
        builtins: "pow divmod round",
    }.items()
    for name in names.split()
}
_ASSOCIATIVE_ON_BOOLS = (np.equal, np.not_equal, operator.eq, operator.ne)
_OF_A_WHOLE_ARRAY = {
    **dict.fromkeys(map(id, (np.sum, np.cumsum, sum)), "np.add"),
    **dict.fromkeys(map(id, (np.prod, np.cumprod)), "np.multiply"),
    id(np.max): "np.maximum",
    id(np.min): "np.minimum",
    id(np.any): "np.logical_or",
    id(np.all): "np.logical_and",
}
_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_dtype_of = functools.lru_cache(maxsize=256)(dtypes.dtype_of)
"""Cached, since a kernel's guard compares a structured dtype by identity."""


def _require_operator(op: Any) -> None:
    operands.require_callable("op", op)
    if other := _OF_A_WHOLE_ARRAY.get(id(op)):
        raise TypeError(f"`op` combines two values, which `{op.__name__}` does not: pass `{other}`")
    if id(op) in _NOT_ASSOCIATIVE:
        raise _not_associative(op)


def _not_associative(op: Any, where: str = "") -> ValueError:
    return ValueError(
        f"`op` must be associative, and `{op.__name__}` is not{where}\n"
        "help: threads group the elements as it suits them; for a strict order, write a loop"
    )


def _as_tuple(value: Any) -> Any:
    names = value.dtype.names
    return tuple(_as_tuple(value[name]) for name in names) if names else value


def call_values(op: Any, a: Any, init: Any, out: Any, transform: Any, segments: Any) -> list[Any]:
    """Returns the values of a call of `fp.reduce` or `fp.scan`, in the order of `Reduction`."""
    if type(a) is not tuple:
        return [op, init, out, transform, segments, a]
    if transform is None:
        raise TypeError(
            "`a` is a tuple: give `transform=`, which makes one value of their elements"
        )
    return [op, init, out, transform, segments, *a]


_INIT, _OUT, _TRANSFORM, _SEGMENTS, _FIRST_ARRAY = range(1, 6)


class Reduction:
    """The checked operands of one call of `fp.reduce` or `fp.scan`, and its types."""

    def __init__(self, work: Work, wanted: ElementType | None) -> None:
        op, init, out, transform, _, *given = work.values
        _require_operator(op)
        self.work, self.function = work, op
        self._ufunc: Any = _UFUNCS.get(id(op), op)
        self._arrays: dict[str, ArrayInfo] = {}
        self._args = [self._argument(at, x, len(given), transform) for at, x in enumerate(given)]
        self._inputs = dict(self._arrays)
        self.shape = common_shape(self._inputs, {})
        if not self._inputs:
            raise TypeError("`a` must be an array, or a tuple that has one")
        self.init: Any = None if init is None else Given(_INIT)
        """What the kernels get for `init`."""
        if isinstance(init, np.void):
            work.values[_INIT], work.is_repeatable = _as_tuple(init), False
        if start := operands.array_in("init", init):
            if start.shape:
                raise ValueError(f"`init` is one value, not an array of the shape {start.shape}")
            self._arrays["init"] = self.init = work.operand(_INIT, start)
        self.offsets = operands.offsets_in(work, _SEGMENTS, self.shape)
        if self.offsets:
            self._arrays["segments"] = self.offsets
        if out is not None:
            found = operands.require_output("out", out)
            self._arrays["out"] = work.operand(_OUT, found, is_written=True)
        work.use_device_of(self._arrays)
        self.transform = transform
        self._taken = self._element_taken()
        self.op: Any = Given(0)
        """What the kernels get for `op`."""
        same = next((each for each, its in _OPERATORS.items() if its is op), None)
        if same and isinstance(self._taken, RecordType) and not self._taken.cls:
            raise TypeError(
                f"`{op.__name__}` does not take tuples or records\nhelp: give an `op` that "
                "combines the fields, such as `lambda a, b: (a[0] + b[0], a[1] + b[1])`"
            )
        if same and isinstance(self._taken, RecordType):  # ufuncs do not take records
            self.op = self.function = same
        self.element = self._result_element(wanted)
        """The element type of the result."""
        is_half = isinstance(e := self.element, ScalarType) and e.is_narrow_float
        self.dtype = _dtype_of(FLOAT32 if is_half else self.element)
        """The dtype in which elements are combined."""

    def _argument(self, at: int, value: Any, count: int, transform: Any) -> ArrayInfo | Given:
        name = "a" if count == 1 else f"a[{at}]"
        find = operands.require_array if transform is None else operands.array_in
        if (array := find(name, value)) is None:
            return Given(_FIRST_ARRAY + at)
        self._arrays[name] = self.work.operand(_FIRST_ARRAY + at, array)
        return self._arrays[name]

    @property
    def input(self) -> Source:
        """The elements that are combined."""
        if self.transform is None:
            return cast(ArrayInfo, self._args[0])
        whole = Transformed(Given(_TRANSFORM), tuple(self._args))
        return changed(whole, lambda x: x.restrided(self.shape, broadcast_strides(x, self.shape)))

    def kernel(self, function: Callable[..., None], *more: Hashable, **options: Any) -> Any:
        """Returns the kernel of `function` that is reserved for this operator and transform."""
        transform = id(identity_of(self.transform))
        return kernel_for(function, self.function, transform, *more, **options)

    def _element_taken(self) -> ElementType:
        """Returns the type of the elements that `op` gets. A tuple becomes a record."""
        if self.transform is None:
            return self._inputs["a"].type.element
        operands.require_callable("transform", self.transform, comes_first=False)
        examples = tuple(
            operands.stand_in(x.type.element, x.device) if type(x) is ArrayInfo else x
            for x in self._args
        )
        probe, arguments = kernel_for(type_of_map, self.transform), (Given(_TRANSFORM), examples)
        return dtypes.element_type(one_dtype_for(self.work.result_type(probe, *arguments)))

    def _result_element(self, wanted: ElementType | None) -> ElementType:
        """Returns the result's element type: `wanted`, or else what `op` gives for the input."""
        element = self._taken
        if any(self.function is each for each in _ASSOCIATIVE_ON_BOOLS):
            taken = element if wanted is None else wanted
            if isinstance(taken, ScalarType) and taken.kind != "b":
                raise _not_associative(self.function, ", except on bools")
        if wanted is not None:
            return wanted
        if isinstance(element, RecordType):
            return element
        if (self._ufunc is np.add or self._ufunc is np.multiply) and element.kind in "biu":
            element = UINT64 if element.kind == "u" else INT64
        probe = kernel_for(type_of_total, self.function)
        arguments = (
            self.op,
            operands.stand_in(element, next(iter(self._inputs.values())).device),
            self.init,
            0,
        )
        found = self.work.result_type(probe, *arguments)
        if not isinstance(found, ScalarType):
            raise TypeError(
                "`op` takes two numbers, so it has to give a number\n"
                "help: to combine structs, make them with `transform=`"
            )
        if _KINDS[found.kind] < _KINDS[element.kind] and not isinstance(self.function, np.ufunc):
            raise TypeError(
                f"`op` gives a `{found}`, which cannot hold the `{element}` that it takes\n"
                "help: it has to give what it takes; convert the elements with `transform=`"
            )
        if found.strong != element and not isinstance(self._ufunc, np.ufunc):
            # The kernels call `op` on other types, so their guards do not cover this probe.
            self.work.probes.append(Step(probe, (), arguments))
        return found.strong

    def identity(self) -> Any:
        """Returns the operator's identity, or None if it has no known one."""
        is_known = isinstance(self._ufunc, np.ufunc) and isinstance(self.element, ScalarType)
        if not is_known or self._ufunc.identity is None:
            return None
        return np.array(self._ufunc.identity).astype(self.dtype)[()]

    def need_init(self, when: str) -> None:
        """Sets `init` to the operator's identity if the user gave none. `when` says why."""
        if self.init is None and self.identity() is None:
            raise ValueError(f"{when}, and the operator has no known identity: give `init=`")
        self.init = self.identity() if self.init is None else self.init

    def output(self, shape: tuple[int, ...], *, in_place: bool) -> ArrayInfo:
        """Returns the array for the result. An operand that it overlaps is copied first."""
        work = self.work
        if (out := self._arrays.get("out")) is None:
            return work.allocate(shape, _dtype_of(self.element))
        if out.shape != shape:
            raise ValueError(f"`out` has the shape {out.shape}, and the result {shape}")
        if not out.size:
            return out

        def unaliased(x: Any, in_place: bool = False) -> Any:
            is_at_risk = type(x) is ArrayInfo and x.size
            return operands.copy_if_aliased(work, [out], x, in_place=in_place) if is_at_risk else x

        # A replay would allow `out` to be the very same elements as any operand.
        work.is_in_place = in_place and self.shape == shape and not self.offsets
        self._args = [unaliased(x, in_place and self.shape == shape) for x in self._args]
        self.init, self.offsets = unaliased(self.init), unaliased(self.offsets)
        return out


def element_for(dtype: Any) -> ElementType | None:
    """Converts the `dtype` argument of a reduction."""
    return None if dtype is None else dtypes.element_type(dtypes.dtype(dtype))
