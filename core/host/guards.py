"""Generates a guard: the function that checks a kernel's reads and fetches its parameters.

In the generated source, read `n` has its value in `v{n}`, its key in `k{n}`, what it expects in
`e{n}`, and, if it is an array, its `ArrayInfo` in `a{n}`.
"""

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ..errors import LaunchError
from ..types.arrays import CPU, ArrayInfo, Described, describe, describe_if_supported
from ..types.dtypes import UnsupportedDtypeError
from ..types.value_types import ArrayType, ParameterType, RecordType, ScalarType, scalar_of_value
from . import steps
from .reads import MISSING, Expectation, Interface, Read, Step, value_key

Bound: TypeAlias = tuple[str | None, tuple[Any, ...], tuple[Any, ...]]
"""A launch's bound arguments: the arrays' device (if any), the slots' values, and the owners.

The owners are the objects that keep the arrays' memory alive.
"""

Guard: TypeAlias = Callable[[FunctionType, Sequence[Any], Mapping[str, Any]], Bound | Read]
"""A function of the kernel's function, its arguments and the launch's keywords.

It returns the bound arguments, or else the first read whose expectation fails.
"""

_DESCRIBE_ARRAY = "a{n} := v{n}._info if isinstance(v{n}, Described) else array(v{n})"
_MISMATCHES = {
    Expectation.IDENTITY: "v{n} is not e{n}",
    Expectation.TYPE: "type(v{n}) is not e{n}",
    Expectation.VALUE: "v{n} is not e{n} and value_key(v{n}) != value_key(e{n})",
    Expectation.ALIAS: "v{n} is not v{expected}",
    Expectation.ARRAY: (
        f"not ({_DESCRIBE_ARRAY}) or a{{n}}[0] is not e{{n}} and not fits(a{{n}}[0], e{{n}})"
    ),
    Expectation.UNSUPPORTED_ARRAY: "not is_unsupported(v{n})",
    Expectation.DECLARED: "(v{n} := number(v{n}, e{n})) is MISSING",
    Expectation.REPR: "v{n} is not ... and repr(v{n}) != e{n}",
}
"""For each expectation, the source of the condition under which read `n` fails it."""
_DECLARED_ARRAY = "(a{n} := array(v{n})) is None or not is_declared(a{n}, e{n})"
_FUNCTION_ATTRIBUTES = {name: "{parent}." + name for name in ("__code__", "__globals__")}


def as_declared_number(value: Any, declared: ScalarType) -> Any:
    """Converts `value` to the declared type, or returns `MISSING` if NumPy would need a cast."""
    given = scalar_of_value(value)
    if given is None or given is declared:
        return MISSING if given is None else value
    if given.python:
        kinds = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
        fits = kinds[given.kind] <= kinds[declared.kind]
    else:
        fits = np.can_cast(given.dtype, declared.dtype)
    try:
        with np.errstate(over="raise"):
            converted = declared.dtype.type(value) if fits else MISSING
    except ArithmeticError:
        return MISSING
    return converted.item() if fits and declared.python else converted


def is_unsupported(value: object) -> bool:
    """Whether `value` is an array of a dtype that no device can hold."""
    try:
        describe(value)
    except UnsupportedDtypeError:
        return True
    return False


def _is_special_case(actual: ArrayType, compiled: ArrayType) -> bool:
    """Whether code that was compiled for `compiled` can also take an array of type `actual`."""
    return compiled.widened_to_hold(actual) == compiled


def _is_declared(array: ArrayInfo, declared: ArrayType) -> bool:
    """Whether IR that declares this type for a parameter can take the array."""
    pairs = zip(declared.shape, array.shape, strict=False)
    return _has_declared_type(array.type, declared) and all(n in (None, own) for n, own in pairs)


@functools.lru_cache(maxsize=256)
def _has_declared_type(actual: ArrayType, declared: ArrayType) -> bool:
    declared = replace(declared, shape=(None,) * declared.ndim)
    if isinstance(actual.element, RecordType):  # the IR knows only the size of a record
        actual = replace(actual, element=RecordType(actual.element.size, 1))
    return _is_special_case(actual, declared)


class MixedDevicesError(LaunchError):
    """A launch's arrays are on different devices. Other code may take the small ones by value."""


def refuse_mixed_devices(names: Sequence[str], arrays: Sequence[ArrayInfo]) -> NoReturn:
    """Raises the error for a launch whose arrays are on different devices."""
    places = ", ".join(f"`{n}` is on {a.device}" for n, a in zip(names, arrays, strict=True))
    gpu = next(array.device for array in arrays if array.device != CPU)
    raise MixedDevicesError(
        f"a launch runs where its arrays live, but {places}\n"
        f'help: nothing is copied implicitly; move an array with `fp.asarray(a, device="{gpu}")`'
    )


def number_slots(n: int, type: ScalarType) -> str:
    """Returns the source of the slot values for the number that read `n` found."""
    if type.kind == "c":
        return f"v{n}.real, v{n}.imag"
    return f"v{n}.view('u{type.size}')" if type.is_narrow_float else f"v{n}"


def _scope_for(interface: Interface, *, exact: bool) -> dict[str, Any]:
    """Returns the globals for the source from `_read_lines`. See `make_guard` for `exact`."""
    scope: dict[str, Any] = {
        **steps.NAMES,
        "array": describe_if_supported,
        "Described": Described,
        "is_declared": _is_declared,
        "number": as_declared_number,
        "fits": ArrayType.__eq__ if exact else _is_special_case,
        "is_unsupported": is_unsupported,
        "mixed": refuse_mixed_devices,
        "reads": interface.reads,
        "value_key": value_key,
    }
    for read in interface.reads:
        scope |= {f"k{read.index}": read.key, f"e{read.index}": read.expected}
    return scope


def _read_lines(interface: Interface, otherwise: str, found: Container[int] = ()) -> list[str]:
    """Returns source lines that carry out each read `n` into `v{n}`, and check it.

    A failed check runs the statement `otherwise`. The reads in `found` take their values from a
    mapping of that name.
    """
    lines: list[str] = []
    for read in interface.reads:
        if read.step is Step.ORIGINAL:  # checking each `range` and `np.sin` would slow launches
            continue
        n, step = read.index, steps.SOURCE[read.step]
        if n in found:
            step = f"found[{n}]"
        elif read.step is Step.ATTRIBUTE and interface.reads[read.parent or 0].step is Step.KERNEL:
            step = _FUNCTION_ATTRIBUTES.get(read.key, step)
        lines.append(f"v{n} = " + step.format(key=f"k{n}", parent=f"v{read.parent}"))
        if read.check is not Expectation.NOTHING:
            alias = read.expected if read.check is Expectation.ALIAS else None
            is_array = read.check is Expectation.DECLARED and isinstance(read.expected, ArrayType)
            template = _DECLARED_ARRAY if is_array else _MISMATCHES[read.check]
            lines.append(f"if {template}: {otherwise}".format(n=n, expected=alias))
    return lines


def array_finder(interface: Interface) -> Callable[..., dict[int, Any] | None]:
    """Returns a function of a guard's arguments and a device, which gives each read's array.

    That function returns None if the code no longer applies, or if an array is on another device.
    """
    arrays = [read.index for read in interface.reads if isinstance(read.expected, ArrayType)]
    lines = ["def read(kernel, arguments, keywords, device):", *_read_lines(interface, "return")]
    lines += [f"if a{n}[1] != device: return" for n in arrays]
    lines.append(f"return {{{', '.join(f'{n}: v{n}' for n in arrays)}}}")
    return _define(lines, "read", _scope_for(interface, exact=False))


def _define(lines: Sequence[str], name: str, scope: dict[str, Any]) -> Any:
    """Executes the source of one function in `scope`, and returns the function."""
    exec(compile("\n    ".join(lines), "<fencepost launch guard>", "exec"), scope)
    return scope.pop(name)  # avoids a cycle, so dropping the function frees what it holds


def make_guard(
    interface: Interface,
    parameters: Sequence[tuple[str, ParameterType]],
    *,
    exact: bool,
    found: Mapping[int, Any] = {},
) -> Guard:
    """Returns the guard for a kernel that has these reads and parameters.

    Unless `exact`, the guard accepts an array that is more specific than the code needs, such as a
    contiguous or a writable one. A read whose index is in `found` yields that object, and is not
    carried out again.
    """
    scope = _scope_for(interface, exact=exact)
    scope["found"] = found
    lines = ["def guard(kernel, arguments, keywords):"]
    lines += _read_lines(interface, "return reads[{n}]", found=found)
    supplied = [(name, interface.parameters[name], type) for name, type in parameters]
    arrays = {name: f"a{n}" for name, n, type in supplied if not isinstance(type, ScalarType)}
    scope["names"] = list(arrays)
    devices = [f"{array}[1]" for array in arrays.values()]
    if len(devices) > 1:
        lines.append(
            f"if not ({' is '.join(devices)}): mixed(names, [{', '.join(arrays.values())}])"
        )
    slots = "".join(
        f"{number_slots(n, type) if isinstance(type, ScalarType) else f'*a{n}[2]'}, "
        for _, n, type in supplied
    )
    owners = "".join(f"{array}[3], " for array in arrays.values())
    lines.append(f"return {devices[0] if devices else None}, ({slots}), ({owners})")
    return _define(lines, "guard", scope)
