"""`fp.map`."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from fencepost.algorithms import operands
from fencepost.algorithms.calling import blaming_the_caller, kernel_for, result_type
from fencepost.algorithms.kernels.mapping import map_elements, type_of_map
from fencepost.algorithms.result_types import dtypes_for
from fencepost.core.types.arrays import ArrayInfo, info_of
from fencepost.core.types.value_types import ScalarType
from fencepost.runtime.arrays.array import allocate
from fencepost.runtime.arrays.strides import broadcast_shape, common_views, may_overlap
from fencepost.runtime.device import Device


@blaming_the_caller
def map(f: Callable[..., Any], *args: Any, out: Any = None) -> Any:
    """Calls `f` on the elements of arrays, broadcast as in NumPy, and returns an `fp.Array`.

    `f` is anything that a kernel could call, and an argument that is not an array is passed
    whole. If `f` returns a tuple the result is a tuple of arrays, and if it returns a dataclass, a
    structured array. `out` may overlap the inputs.
    """
    operands.require_callable("f", f)
    found = {f"args[{i}]": operands.array_in(f"args[{i}]", given) for i, given in enumerate(args)}
    inputs = {name: array for name, array in found.items() if array}
    if type(out) is list:
        raise TypeError("`out` is a `list`: pass one array, or a tuple of arrays")
    given = dict(_leaves("out", out)) if out is not None else {}
    outs = {name: operands.require_output(name, value) for name, value in given.items()}
    device = operands.device_of(inputs | outs, [*args, *given.values()])
    shape = _common_shape(inputs, outs)
    wanted = None
    if out is None or type(out) is tuple:
        examples = [a and operands.stand_in(a.type.element, a.device) for a in found.values()]
        examples = tuple(arg if a is None else a for a, arg in zip(examples, args, strict=True))
        wanted = dtypes_for(result_type(kernel_for(type_of_map, f), f, examples))
        _require_same_nesting("out", out, wanted)
    with device.joining_capture([array.owner for array in (inputs | outs).values()]):
        if out is None:
            out = _allocated(device, shape, wanted)
            outs = {name: info_of(a) for name, a in _leaves("out", out)}
        if 0 not in shape:
            if given:
                inputs = _unaliased_inputs(dict(zip(found, args, strict=True)), inputs, outs)
            shape, views = common_views(shape, [*outs.values(), *inputs.values()])
            rest = iter(views)
            targets = _map_leaves(out, lambda _: next(rest))
            sources = tuple(
                next(rest) if a else arg for a, arg in zip(found.values(), args, strict=True)
            )
            kernel_for(map_elements, f).over(shape)(f, sources, targets)
    return _map_leaves(out, operands.as_array)


def _leaves(name: str, out: Any) -> Iterator[tuple[str, Any]]:
    """Yields the name and the value of each array in a nest of tuples."""
    if type(out) is not tuple:
        yield name, out
    else:
        for i, item in enumerate(out):  # pyright: ignore
            yield from _leaves(f"{name}[{i}]", item)


def _map_leaves(out: Any, change: Callable[[Any], Any]) -> Any:
    """Returns a nest of tuples like `out`, with `change` applied to each leaf."""
    return tuple(_map_leaves(item, change) for item in out) if type(out) is tuple else change(out)  # pyright: ignore


def _allocated(device: Device, shape: tuple[int, ...], dtypes: Any) -> Any:
    return _map_leaves(dtypes, lambda dtype: allocate(device, shape, dtype))


def _require_same_nesting(name: str, out: Any, dtypes: Any) -> None:
    """Raises `ValueError` unless the tuples in `out` match those that the function returns."""
    if type(out) is tuple:
        count = len(dtypes) if type(dtypes) is tuple else None  # pyright: ignore[reportUnknownArgumentType]
        if count != len(out):  # pyright: ignore[reportUnknownArgumentType]
            what = "one value" if count is None else f"a tuple of {count}"
            raise ValueError(f"`{name}` is a tuple of {len(out)}, and the function gives {what}")  # pyright: ignore[reportUnknownArgumentType]
        for i, pair in enumerate(zip(out, dtypes, strict=True)):  # pyright: ignore
            _require_same_nesting(f"{name}[{i}]", *pair)


def _common_shape(inputs: dict[str, ArrayInfo], outs: dict[str, ArrayInfo]) -> tuple[int, ...]:
    """Returns the shape that the inputs broadcast to, which each output has to have."""
    shapes = {array.shape for array in (*inputs.values(), *outs.values())}
    if (shape := shapes.pop() if len(shapes) == 1 else broadcast_shape(shapes)) is None:
        listed = ", ".join(f"`{name}` {array.shape}" for name, array in (inputs | outs).items())
        raise ValueError(f"the shapes cannot be broadcast together: {listed}")
    for name, array in outs.items():
        if array.shape != shape:
            raise ValueError(f"`{name}` has the shape {array.shape}, and the result {shape}")
    return shape


def _unaliased_inputs(
    values: dict[str, Any], inputs: dict[str, ArrayInfo], outs: dict[str, ArrayInfo]
) -> dict[str, ArrayInfo]:
    """Returns the inputs, with a copy in place of each that writing the outputs could corrupt."""
    for a, b in itertools.combinations(outs, 2):
        if may_overlap(outs[a], outs[b]):
            raise ValueError(f"`{a}` overlaps `{b}`: give each result memory of its own")
    targets = list(outs.values())

    def unaliased(name: str, array: ArrayInfo) -> ArrayInfo:
        # A record is a reference, so storing one result could change what the next one reads.
        in_place = len(outs) == 1 or isinstance(array.type.element, ScalarType)
        return operands.copy_if_aliased(targets, values[name], array, in_place=in_place)

    return {name: unaliased(name, array) for name, array in inputs.items()}
