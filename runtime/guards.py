"""Generates the function that checks whether compiled code applies, and fetches its parameters."""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NoReturn, TypeAlias

from ..core.arrays import CPU, ArrayInfo, describe
from ..core.dtypes import UnsupportedDtypeError
from ..core.errors import LaunchError
from ..core.reads import MISSING, Check, Interface, Read, Step, class_attribute, value_key
from ..core.types import ArrayType, ParameterType, ScalarType

Bound: TypeAlias = tuple[str | None, tuple[Any, ...]]
"""The device that the arrays are on, if there are any, and the parameters' slots."""

Guard: TypeAlias = Callable[[FunctionType, Sequence[Any]], Bound | Read]
"""Takes the kernel's function and its arguments. On a mismatch it gives the read that differs."""

# Whatever the user wrote reaches the generated code as an object, `k{n}` or `e{n}`, never as text.
_STEPS = {
    Step.ARGUMENT: "arguments[k{n}]",
    Step.KERNEL: "kernel",
    Step.OBJECT: "k{n}",
    Step.ITSELF: "v{parent}",
    Step.ATTRIBUTE: "getattr(v{parent}, k{n}, MISSING)",
    Step.CLASS_ATTRIBUTE: "class_attribute(v{parent}, k{n})",
    Step.ITEM: "item(v{parent}, k{n})",
    Step.ENTRY: "v{parent}.get(k{n}, MISSING)",
    Step.CELL: "cell(v{parent}, k{n})",
    Step.LENGTH: "len(v{parent})",
}
_MISMATCHES = {
    Check.IDENTITY: "v{n} is not e{n}",
    Check.TYPE: "type(v{n}) is not e{n}",
    Check.VALUE: "v{n} is not e{n} and value_key(v{n}) != value_key(e{n})",
    Check.ALIAS: "v{n} is not v{expected}",
    Check.ARRAY: "(a{n} := array(v{n})) is None or a{n}[0] is not e{n} and not fits(a{n}[0], e{n})",
    Check.UNSUPPORTED_ARRAY: "not is_unsupported(v{n})",
}


def _item(container: Any, key: Any) -> Any:
    try:
        return container[key]
    except (LookupError, TypeError):
        return MISSING


def _cell(function: Any, position: int) -> Any:
    try:
        return function.__closure__[position].cell_contents
    except ValueError:
        return MISSING


def _array(value: object) -> ArrayInfo | None:
    try:
        return describe(value)
    except UnsupportedDtypeError:
        return None


def _is_unsupported(value: object) -> bool:
    try:
        describe(value)
    except UnsupportedDtypeError:
        return True
    return False


def _is_special_case(actual: ArrayType, compiled: ArrayType) -> bool:
    return compiled.widened_to_hold(actual) == compiled


def _mixed(names: Sequence[str], arrays: Sequence[ArrayInfo]) -> NoReturn:
    places = ", ".join(f"`{n}` is on {a.device}" for n, a in zip(names, arrays, strict=True))
    gpu = next(array.device for array in arrays if array.device != CPU)
    raise LaunchError(
        f"a launch runs where its arrays live, but {places}\n"
        f'help: nothing is copied implicitly; move an array with `fp.asarray(a, device="{gpu}")`'
    )


def _slots(n: int, type: ParameterType) -> str:
    if isinstance(type, ArrayType):
        return f"*a{n}[2]"
    if type.kind == "c":
        return f"v{n}.real, v{n}.imag"
    return f"v{n}.view('u2')" if type.kind == "f" and type.size == 2 else f"v{n}"


def make_guard(
    interface: Interface, parameters: Sequence[tuple[str, ParameterType]], *, exact: bool
) -> Guard:
    """Unless `exact`, an array may be more special than the code needs: contiguous, or writable."""
    scope: dict[str, Any] = {
        "MISSING": MISSING,
        "array": _array,
        "cell": _cell,
        "class_attribute": class_attribute,
        "fits": ArrayType.__eq__ if exact else _is_special_case,
        "is_unsupported": _is_unsupported,
        "item": _item,
        "mixed": _mixed,
        "reads": interface.reads,
        "value_key": value_key,
    }
    lines = ["def guard(kernel, arguments):"]
    for read in interface.reads:
        n = read.index
        scope |= {f"k{n}": read.key, f"e{n}": read.expected}
        lines.append(f"v{n} = " + _STEPS[read.step].format(n=n, parent=read.parent))
        if read.check is not Check.NOTHING:
            alias = read.expected if read.check is Check.ALIAS else None
            mismatch = _MISMATCHES[read.check].format(n=n, expected=alias)
            lines.append(f"if {mismatch}: return reads[{n}]")

    supplied = [(name, interface.parameters[name], type) for name, type in parameters]
    arrays = {name: f"a{n}" for name, n, type in supplied if not isinstance(type, ScalarType)}
    scope["names"] = list(arrays)
    devices = [f"{array}[1]" for array in arrays.values()]
    if len(devices) > 1:
        lines.append(
            f"if not ({' is '.join(devices)}): mixed(names, [{', '.join(arrays.values())}])"
        )
    slots = "".join(f"{_slots(n, type)}, " for _, n, type in supplied)
    lines.append(f"return {devices[0] if devices else None}, ({slots})")
    exec(compile("\n    ".join(lines), "<fencepost launch guard>", "exec"), scope)
    return scope["guard"]
