"""What `fp.reduce` and `fp.scan` share: their operands, and the types that they compute in."""

import builtins
import functools
import math
import operator
from typing import Any

import numpy as np

from fencepost.algorithms import operands
from fencepost.algorithms.calling import kernel_for
from fencepost.algorithms.kernels.combining import type_of_total
from fencepost.algorithms.work import Given, Step, Work
from fencepost.checker.active import current_check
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
from fencepost.runtime.recorders import current_recorder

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
    """The checked operands of one call of `fp.reduce` or `fp.scan`, and its types.

    The values of its `Work` are `op`, `a`, `init` and `out`.
    """

    def __init__(self, work: Work, wanted: ElementType | None) -> None:
        op, a, init, out = work.values
        _require_operator(op)
        self.work, self.function = work, op
        self._ufunc: Any = _UFUNCS.get(id(op), op)
        self.input = work.operand(1, operands.require_array("a", a))
        self.op: Any = Given(0)
        """What the kernels get for `op`."""
        same = next((each for each, its in _OPERATORS.items() if its is op), None)
        if same and isinstance(self.input.type.element, RecordType):  # ufuncs do not take records
            self.op = self.function = same
        self.init: Any = None if init is None else Given(2)
        """What the kernels get for `init`."""
        if isinstance(init, np.void):
            work.values[2], work.is_repeatable = _as_tuple(init), False
        arrays = {"a": self.input}
        if start := operands.array_in("init", init):
            if start.shape:
                raise ValueError(f"`init` is one value, not an array of the shape {start.shape}")
            arrays["init"] = self.init = work.operand(2, start)
        if out is not None:
            arrays["out"] = work.operand(3, operands.require_output("out", out), is_written=True)
        self._arrays = arrays
        work.use_device_of(arrays)
        self.is_taped = current_recorder() is not None
        """Whether a tape is recording, and so needs kernels that have a plain derivative."""
        self.has_warps = bool(work.has_vectors or current_check()) and not self.is_taped
        """Whether to use the kernels for a GPU. The race checker gets those on any device."""
        self.element = self._result_element(wanted)
        """The element type of the result."""
        is_half = isinstance(e := self.element, ScalarType) and e.is_narrow_float
        self.dtype = _dtype_of(FLOAT32 if is_half else self.element)
        """The dtype in which elements are combined."""

    def _result_element(self, wanted: ElementType | None) -> ElementType:
        """Returns the result's element type: `wanted`, or else what `op` gives for the input."""
        element = self.input.type.element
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
        arguments = self.op, operands.stand_in(element, self.input.device), self.init, 0
        found = self.work.result_type(probe, *arguments)
        if not isinstance(found, ScalarType):
            raise TypeError(
                "`op` takes two numbers, so it has to give a number\n"
                "help: to combine structs, make an array of them with `fp.map` first"
            )
        if _KINDS[found.kind] < _KINDS[element.kind] and not isinstance(self.function, np.ufunc):
            raise TypeError(
                f"`op` gives a `{found}`, which cannot hold the `{element}` that it takes\n"
                "help: it has to give what it takes; convert the elements with `fp.map` first"
            )
        if found.strong != element and not isinstance(self._ufunc, np.ufunc):
            # The kernels call `op` on other types, so their guards do not cover this probe.
            self.work.probes.append(Step(probe, (), arguments))
        return found.strong

    def need_init(self, when: str) -> None:
        """Sets `init` to the operator's identity if the user gave none. `when` says why."""
        if self.init is None:
            is_known = isinstance(self._ufunc, np.ufunc) and isinstance(self.element, ScalarType)
            if not is_known or self._ufunc.identity is None:
                raise ValueError(f"{when}, and the operator has no known identity: give `init=`")
            self.init = np.array(self._ufunc.identity).astype(self.dtype)[()]

    def output(self, shape: tuple[int, ...], *, in_place: bool) -> ArrayInfo:
        """Returns the array for the result. An operand that it overlaps is copied first."""
        work = self.work
        if (out := self._arrays.get("out")) is None:
            return work.allocate(shape, _dtype_of(self.element))
        if out.shape != shape:
            raise ValueError(f"`out` has the shape {out.shape}, and the result {shape}")
        if out.size and self.input.size:
            in_place &= self.input.shape == shape
            work.is_in_place = in_place
            self.input = operands.copy_if_aliased(work, [out], self.input, in_place=in_place)
        if out.size and (start := self._arrays.get("init")):
            self.init = operands.copy_if_aliased(work, [out], start, in_place=False)
        return out


def element_for(dtype: Any) -> ElementType | None:
    """Converts the `dtype` argument of a reduction."""
    return None if dtype is None else dtypes.element_type(dtypes.dtype(dtype))
