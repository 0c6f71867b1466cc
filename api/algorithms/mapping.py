"""`fp.map`."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fencepost.algorithms.calls import operands
from fencepost.algorithms.calls.calling import kernel_for
from fencepost.algorithms.calls.replaying import Call, run, using
from fencepost.algorithms.calls.result_types import dtypes_for
from fencepost.algorithms.calls.work import Given, Work
from fencepost.algorithms.kernels.mapping import itself, map_elements, type_of_map
from fencepost.compiler.pipeline import Pipeline
from fencepost.core.errors import CompileError
from fencepost.core.types.arrays import ArrayInfo, describe_memory
from fencepost.core.types.dtypes import dtype_of
from fencepost.core.types.value_types import ScalarType, dense_strides
from fencepost.runtime.arrays.strides import broadcast_shape, common_views, may_overlap, merged_axes


def map(
    f: Callable[..., Any], *args: Any, out: Any = None, pipeline: Pipeline | None = None
) -> Any:
    """Calls `f` on the elements of arrays, broadcast as in NumPy, and returns an `fp.Array`.

    `f` is anything that a kernel could call, and an argument that is not an array is passed
    whole. If `f` returns a tuple the result is a tuple of arrays, and if it returns a dataclass, a
    structured array. A small array adds its axes at the end. `out` may overlap the inputs.
    `pipeline` has the passes for the kernel.
    """
    return run(*prepare_map(f, *args, out=out, pipeline=pipeline))


def prepare_map(
    f: Callable[..., Any], *args: Any, out: Any = None, pipeline: Pipeline | None = None
) -> Call:
    """Turns the arguments of `fp.map` into a `Call`, which can be run or precompiled."""
    if type(out) is not tuple:
        call = _map, (len(args), out is not None), [f, *args] if out is None else [f, *args, out]
        return call if pipeline is None else using(pipeline, call)
    nesting = _map_leaves(out, lambda _: True)
    values = [f, *args, *(leaf for _, leaf in _leaves("out", out))]
    return using(pipeline, (_map, (len(args), nesting), values))


def _map(work: Work, count: int, nesting: Any) -> Any:
    """`nesting` is like `out`, with True for each array. It is False if there is no `out`."""
    f, args, targets = work.values[0], work.values[1 : 1 + count], work.values[1 + count :]
    operands.require_callable("f", f)
    inputs: dict[str, ArrayInfo] = {}
    for i, given in enumerate(args):
        if array := operands.array_in(name := f"args[{i}]", given):
            inputs[name] = work.operand(1 + i, array)
    if nesting is True and type(targets[0]) is list:
        raise TypeError("`out` is a `list`: pass one array, or a tuple of arrays")
    outs: dict[str, ArrayInfo] = {}
    for at, (name, _) in enumerate(() if nesting is False else _leaves("out", nesting), 1 + count):
        outs[name] = work.operand(
            at, operands.require_output(name, work.values[at]), is_written=True
        )
    work.use_device_of(inputs | outs)

    def sources(arrays: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(arrays.get(f"args[{i}]") or Given(1 + i) for i in range(count))

    def result_dtypes() -> Any:
        examples = {x: operands.stand_in(a.type.element, a.device) for x, a in inputs.items()}
        return dtypes_for(work.result_type(kernel_for(type_of_map, f), Given(0), sources(examples)))

    wanted = None
    if nesting is not True:
        _require_same_nesting("out", nesting, wanted := result_dtypes())
    elif outs["out"].type.ndim > max((a.type.ndim for a in inputs.values()), default=0):
        with suppress(
            CompileError
        ):  # the function may give the further axes; else the kernel reports
            wanted = result_dtypes()
    shape = common_shape(inputs, _as_elements(outs, wanted))
    with work.joining_capture():
        if nesting is False:
            wholes = _map_leaves(wanted, lambda x: work.allocate((*shape, *x.shape), x.base))
            outs = dict(_leaves("out", wholes))
        else:
            rest = iter(outs.values())
            wholes = _map_leaves(nesting, lambda _: next(rest))
        if 0 not in shape:
            if nesting is not False:
                work.is_in_place = len(outs) == 1
                inputs = _unaliased_inputs(work, inputs, outs)
            targets = _as_elements(outs, wanted).values()
            shape, views = common_views(shape, [*targets, *inputs.values()])
            rest = iter(views)
            results = _map_leaves(wholes, lambda _: next(rest))
            arrays = sources(dict(zip(inputs, rest, strict=True)))
            work.launch(kernel_for(map_elements, f), shape, Given(0), arrays, results)
    return wholes


def _as_elements(outs: dict[str, ArrayInfo], dtypes: Any) -> dict[str, ArrayInfo]:
    """Views each output that takes small arrays as an array of records that hold one each."""
    found = dict(outs)
    for name, dtype in _leaves("out", dtypes):
        if (out := outs.get(name)) and (inner := getattr(dtype, "shape", ())):
            rank, element = out.type.ndim - len(inner), out.type.element
            if rank < 0 or out.shape[rank:] != inner:
                raise ValueError(
                    f"`{name}` has the shape {out.shape}, and the function gives {inner}"
                )
            strides = zip(
                inner, out.strides[rank:], dense_strides(inner, element.size), strict=True
            )
            if out.size and any(n > 1 and own != dense for n, own, dense in strides):
                raise ValueError(f"the last {len(inner)} axes of `{name}` must be contiguous")
            record = np.dtype([("value", dtype_of(element), inner)])
            layout = out.address, out.shape[:rank], out.strides[:rank], record
            found[name] = describe_memory(*layout, False, out.device, out.owner)
    return found


def compacted(work: Work, array: ArrayInfo) -> ArrayInfo:
    """Returns a copy of a non-empty array in C order."""
    copy = work.allocate(array.shape, dtype_of(array.type.element))
    copy_into(work, copy, array)
    return copy


def copy_into(
    work: Work, out: ArrayInfo, array: ArrayInfo, f: Callable[[Any], Any] = itself
) -> None:
    """Writes `f` of each element of a non-empty array to another array of its shape."""
    shape, (target, source) = common_views(array.shape, [out, array])
    work.launch(kernel_for(map_elements, f), shape, f, (source,), target)


def flattened(work: Work, array: ArrayInfo) -> ArrayInfo:
    """Returns the elements in C order as a 1-d array. That is a copy if no view can do it."""
    shape, (strides,) = merged_axes(array.shape, array.strides)
    if len(shape) > 1 and array.size:
        return flattened(work, compacted(work, array))
    return array.restrided((array.size,), strides[-1:])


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


def _require_same_nesting(name: str, out: Any, dtypes: Any) -> None:
    """Raises `ValueError` unless the tuples in `out` match those that the function returns."""
    if type(out) is tuple:
        count = len(dtypes) if type(dtypes) is tuple else None  # pyright: ignore[reportUnknownArgumentType]
        if count != len(out):  # pyright: ignore[reportUnknownArgumentType]
            what = "one value" if count is None else f"a tuple of {count}"
            raise ValueError(f"`{name}` is a tuple of {len(out)}, and the function gives {what}")  # pyright: ignore[reportUnknownArgumentType]
        for i, pair in enumerate(zip(out, dtypes, strict=True)):  # pyright: ignore
            _require_same_nesting(f"{name}[{i}]", *pair)


def common_shape(inputs: dict[str, ArrayInfo], outs: dict[str, ArrayInfo]) -> tuple[int, ...]:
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
    work: Work, inputs: dict[str, ArrayInfo], outs: dict[str, ArrayInfo]
) -> dict[str, ArrayInfo]:
    """Returns the inputs, with a copy in place of each that writing the outputs could corrupt."""
    for a, b in itertools.combinations(outs, 2):
        if may_overlap(outs[a], outs[b]):
            raise ValueError(f"`{a}` overlaps `{b}`: give each result memory of its own")
    targets = list(outs.values())

    def unaliased(array: ArrayInfo) -> ArrayInfo:
        # A record is a reference, so storing one result could change what the next one reads.
        in_place = len(outs) == 1 or isinstance(array.type.element, ScalarType)
        return operands.copy_if_aliased(work, targets, array, in_place=in_place)

    return {name: unaliased(array) for name, array in inputs.items()}
