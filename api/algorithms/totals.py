"""What `fp.reduce` and `fp.scan` share: their operands, and the types that they compute in."""

import builtins
import functools
import math
import operator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from fencepost.algorithms import operands
from fencepost.algorithms.calling import kernel_for, result_type
from fencepost.algorithms.kernels.combining import type_of_total
from fencepost.checker.active import current_check
from fencepost.core.types import dtypes
from fencepost.core.types.arrays import ArrayInfo, Described
from fencepost.core.types.value_types import (
    FLOAT32,
    INT64,
    UINT64,
    ElementType,
    RecordType,
    ScalarType,
)
from fencepost.runtime.arrays.array import Array, allocate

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


class Reduction:
    """The checked operands of one call of `fp.reduce` or `fp.scan`, and its types."""

    def __init__(self, op: Any, a: Any, init: Any, dtype: Any, out: Any) -> None:
        _require_operator(op)
        self.op, self.init, self._a, self._out = op, init, a, out
        self._ufunc: Any = _UFUNCS.get(id(op), op)
        self.input = operands.require_array("a", a)
        if isinstance(self.input.type.element, RecordType):  # ufuncs do not take records
            self.op = next((each for each, its in _OPERATORS.items() if its is op), op)
        if isinstance(init, np.void):
            self.init = _as_tuple(init)
        arrays = {"a": self.input}
        if start := operands.array_in("init", init):
            if start.shape:
                raise ValueError(f"`init` is one value, not an array of the shape {start.shape}")
            arrays["init"] = start
        if out is not None:
            arrays["out"] = operands.require_output("out", out)
        self._arrays = arrays
        self.device = operands.device_of(arrays, [a, init, out])
        self.has_warps = bool(self.device.target.vector_bytes or current_check())
        """Whether to use the kernels for a GPU. The race checker gets those on any device."""
        self.element = self._result_element(None if dtype is None else dtypes.dtype(dtype))
        """The element type of the result."""
        is_half = isinstance(e := self.element, ScalarType) and (e.kind, e.size) == ("f", 2)
        self.dtype = _dtype_of(FLOAT32 if is_half else self.element)
        """The dtype in which elements are combined."""

    def _result_element(self, wanted: np.dtype[Any] | None) -> ElementType:
        """Returns the result's element type: `wanted`, or else what `op` gives for the input."""
        element = self.input.type.element
        if any(self.op is each for each in _ASSOCIATIVE_ON_BOOLS):
            taken = element if wanted is None else dtypes.element_type(wanted)
            if isinstance(taken, ScalarType) and taken.kind != "b":
                raise _not_associative(self.op, ", except on bools")
        if wanted is not None:
            return dtypes.element_type(wanted)
        if isinstance(element, RecordType):
            return element
        if (self._ufunc is np.add or self._ufunc is np.multiply) and element.kind in "biu":
            element = UINT64 if element.kind == "u" else INT64
        example = operands.stand_in(element, self.device.name)
        found = result_type(kernel_for(type_of_total, self.op), self.op, example, self.init, 0)
        if not isinstance(found, ScalarType):
            raise TypeError(
                "`op` takes two numbers, so it has to give a number\n"
                "help: to combine structs, make an array of them with `fp.map` first"
            )
        if _KINDS[found.kind] < _KINDS[element.kind] and not isinstance(self.op, np.ufunc):
            raise TypeError(
                f"`op` gives a `{found}`, which cannot hold the `{element}` that it takes\n"
                "help: it has to give what it takes; convert the elements with `fp.map` first"
            )
        return found.strong

    def joining_capture(self) -> AbstractContextManager[None]:
        return self.device.joining_capture([array.owner for array in self._arrays.values()])

    def need_init(self, when: str) -> None:
        """Sets `init` to the operator's identity if the user gave none. `when` says why."""
        if self.init is None:
            is_known = isinstance(self._ufunc, np.ufunc) and isinstance(self.element, ScalarType)
            if not is_known or self._ufunc.identity is None:
                raise ValueError(f"{when}, and the operator has no known identity: give `init=`")
            self.init = np.array(self._ufunc.identity).astype(self.dtype)[()]

    def output(self, shape: tuple[int, ...], *, in_place: bool) -> Array:
        """Returns the array for the result. An operand that it overlaps is copied first."""
        if self._out is None:
            return allocate(self.device, shape, _dtype_of(self.element))
        out: ArrayInfo = self._arrays["out"]
        if out.shape != shape:
            raise ValueError(f"`out` has the shape {out.shape}, and the result {shape}")
        if out.size and self.input.size:
            in_place &= self.input.shape == shape
            self.input = operands.copy_if_aliased([out], self._a, self.input, in_place=in_place)
        if out.size and (start := self._arrays.get("init")):
            self.init = Described(operands.copy_if_aliased([out], self.init, start, in_place=False))
        return operands.as_array(self._out)
