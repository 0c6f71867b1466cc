"""Sums of products: `@`, `np.dot`, `np.einsum` and their relatives, all as one contraction."""

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from xdsl.dialects import arith

from ..evaluate.calls import call
from ..evaluate.folding import known
from ..numeric.conversions import convert
from ..numeric.promotion import promote
from ..objects.elements import stride, view
from ..registry import builtin, method_of
from ..tracer import Tracer
from ..values import NONE, ArrayValue, Constant, LazyArray, SmallArray, Value, is_array, is_none
from .broadcasting import common_extent, position_in, require_extent
from .elementwise import stored_in, ufunc_of
from .lazy import (
    ZERO,
    Index,
    as_lazy,
    computed,
    is_small,
    numeric,
    of_numbers,
    on_host,
    result_of,
    shape_of,
    small,
    static_size,
)
from .reductions import combined, reduced, working_type

Labels = Sequence[Hashable]
_MOST_UNROLLED = 1024
"""The most products of one contraction that are unrolled. A larger one is a nest of loops."""
_MISMATCH = "the axes that are summed over have {int} and {int} elements"


def contract(
    t: Tracer,
    operands: Sequence[Value],
    inputs: Sequence[Labels],
    output: Labels,
    *,
    is_strict: bool,
) -> Value:
    """Multiplies the elements whose axes have equal labels, and sums over those not in `output`.

    An axis of one element is broadcast, unless it is summed over and the sum `is_strict`.
    """
    arrays = [numeric(t, operand) for operand in operands]
    found: dict[Hashable, list[Any]] = {}
    for array, labels in zip(arrays, inputs, strict=True):
        for label, n in zip(labels, array.shape, strict=True):
            found.setdefault(label, []).append(n)
    extents: dict[Hashable, Any] = {}
    for label, given in found.items():
        if is_strict and label not in output:
            require_extent(t, given[0], given[1], _MISMATCH, or_one=False)
            extents[label] = min(given, key=lambda n: not isinstance(n, Constant))
        else:
            extents[label] = common_extent(t, given)
    summed = [label for label in extents if label not in output]
    inner, shape = (tuple(extents[label] for label in labels) for labels in (summed, output))
    is_unrolled = (
        is_small(shape) and is_small(inner) and static_size(shape + inner) <= _MOST_UNROLLED
    )
    if is_unrolled:  # each element is then loaded only once
        arrays = [as_lazy(t, small(t, x)) if is_small(x.shape) else x for x in arrays]
    else:
        pairs = zip(operands, arrays, strict=True)
        arrays = [
            numeric(t, x, for_loops=True) if isinstance(x, SmallArray) else own for x, own in pairs
        ]
    element = functools.reduce(promote, [array.element for array in arrays])
    working = working_type(element)

    def at(index: Index) -> Value:
        def product(rest: Index) -> Value:
            where = dict(zip([*output, *summed], [*index, *rest], strict=True))

            def along(label: Hashable, n: Value) -> Value:
                is_equal = is_strict and label in summed
                return where[label] if is_equal else position_in(t, n, extents[label], where[label])

            factors = [
                x.at([*map(along, labels, x.shape)])
                for x, labels in zip(arrays, inputs, strict=True)
            ]
            numbers = [convert(t, factor, working) for factor in factors]
            return functools.reduce(functools.partial(of_numbers, t, np.multiply), numbers)

        return convert(t, combined(t, np.add, inner, product, working), element)

    sources = tuple(each for array in arrays for each in (*array.aligned, *array.scattered))
    result = LazyArray(shape, element, at, (), sources)
    is_too_long = (
        shape and is_small(shape) and _MOST_UNROLLED < static_size(shape + inner) < math.inf
    )
    return computed(t, result, in_loops=True) if is_too_long else result_of(t, result)


def _arrays(t: Tracer, *values: Value) -> tuple[list[Value], list[int]]:
    """Returns the operands as arrays, and their ranks."""
    arrays = [x if is_array(x) else small(t, x) for x in values]
    return arrays, [len(numeric(t, x).shape) for x in arrays]


@builtin(np.matmul, takes_lazy_arrays=True)
def _matmul(t: Tracer, x1: Value, x2: Value, /, out: Value = NONE) -> Value:
    if not is_none(out):
        return stored_in(t, out, _matmul(t, x1, x2))
    arrays, (m, n) = _arrays(t, x1, x2)
    if not (m and n):
        t.throw(ValueError, "matmul: an operand has no axes")
    batch = range(max(m, n) - 2)
    left = [*batch[len(batch) + 2 - m :], "row", "sum"][-m:]
    right = [*batch[len(batch) + 2 - n :], "sum", "column"] if n > 1 else ["sum"]
    output = [*batch, *["row"] * (m > 1), *["column"] * (n > 1)]
    return contract(t, arrays, [left, right], output, is_strict=True)


def _tensor_product(
    t: Tracer, arrays: Sequence[Value], ranks: Sequence[int], axes: Sequence[Any]
) -> Value:
    """Sums over the pairs of axes that `axes` lists for the two arrays, and keeps the others."""
    inputs = [
        [own.index(axis) if axis in own else (side, axis) for axis in range(rank)]
        for side, (rank, own) in enumerate(zip(ranks, map(list, axes), strict=True))
    ]
    output = [label for labels in inputs for label in labels if isinstance(label, tuple)]
    return contract(t, arrays, inputs, output, is_strict=True)


@builtin(np.dot, takes_lazy_arrays=True)
@method_of("array", "dot", takes_lazy_arrays=True)
def _dot(t: Tracer, a: Value, b: Value) -> Value:
    arrays, (m, n) = _arrays(t, a, b)
    return _tensor_product(t, arrays, (m, n), ([m - 1], [max(n - 2, 0)]) if m and n else ((), ()))


@builtin(np.inner, takes_lazy_arrays=True)
def _inner(t: Tracer, a: Value, b: Value, /) -> Value:
    arrays, (m, n) = _arrays(t, a, b)
    return _tensor_product(t, arrays, (m, n), ([m - 1], [n - 1]) if m and n else ((), ()))


@builtin(np.tensordot, takes_lazy_arrays=True)
def _tensordot(t: Tracer, a: Value, b: Value, axes: Value = Constant(2)) -> Value:  # noqa: B008
    (arrays, ranks), given = _arrays(t, a, b), known(t, axes, "`axes`")
    pair = (range(-given, 0), range(given)) if isinstance(given, int) else given
    own = on_host(t, lambda: [normalize_axis_tuple(x, n) for x, n in zip(pair, ranks, strict=True)])
    if len(own[0]) != len(own[1]):
        t.throw(ValueError, "shape-mismatch for sum")
    return _tensor_product(t, arrays, ranks, own)


def _flat(t: Tracer, value: Value) -> Value:
    (array,), (rank,) = _arrays(t, value)
    return array if rank == 1 else replace(found := small(t, array), shape=(len(found.items),))


@builtin(np.outer, takes_lazy_arrays=True)
def _outer(t: Tracer, a: Value, b: Value) -> Value:
    return _tensor_product(t, [_flat(t, a), _flat(t, b)], (1, 1), ((), ()))


@builtin(np.vdot, takes_lazy_arrays=True)
def _vdot(t: Tracer, a: Value, b: Value, /) -> Value:
    left = _flat(t, a)
    is_complex = numeric(t, left).element.kind == "c"
    return _dot(t, ufunc_of(t, np.conjugate, left) if is_complex else left, _flat(t, b))


@builtin(np.trace)
@method_of("array", "trace")
def _trace(t: Tracer, a: Value, offset: Value = ZERO) -> Value:
    return reduced(t, np.add, call(t, Constant(np.diagonal), [a, offset]), Constant(-1))


@builtin(np.einsum, takes_lazy_arrays=True)
def _einsum(t: Tracer, subscripts: Value, /, *operands: Value, optimize: Value = NONE) -> Value:
    text = known(t, subscripts, "the subscripts of `np.einsum`")
    if not isinstance(text, str):
        t.fail(
            "E0302", "a kernel's `np.einsum` takes its subscripts as a string", 'write "ij,j->i"'
        )
    arrays, ranks = _arrays(t, *operands)
    on_host(
        t, lambda: np.einsum(text, *(np.zeros((1,) * rank) for rank in ranks))
    )  # checks the text
    given, arrow, wanted = text.replace(" ", "").replace("...", ".").partition("->")
    terms = given.split(",")
    spans = [
        rank + 1 - len(term) if "." in term else 0 for term, rank in zip(terms, ranks, strict=True)
    ]

    def labels(term: str, span: int) -> list[Hashable]:
        return [x for letter in term for x in (range(-span, 0) if letter == "." else [letter])]

    inputs = [*map(labels, terms, spans)]
    for array, own in zip(arrays, inputs, strict=True):
        shape = numeric(t, array).shape
        for axis, label in enumerate(own):
            require_extent(t, shape[axis], shape[own.index(label)], _MISMATCH, or_one=False)
    once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
    output = labels(wanted if arrow else "." + "".join(once), max(spans))
    if len(arrays) == 1 and output and {*output} == {*inputs[0]}:
        if isinstance(arrays[0], ArrayValue):
            return _as_view(t, arrays[0], inputs[0], output)
        if isinstance(arrays[0], SmallArray):
            found = small(t, contract(t, arrays, inputs, output, is_strict=False))
            return replace(found, origin=arrays[0].origin)
    return contract(t, arrays, inputs, output, is_strict=False)


def _as_view(t: Tracer, array: ArrayValue, labels: Labels, output: Labels) -> Value:
    """Implements an `np.einsum` that sums nothing, which gives a view."""
    shape, axes = shape_of(t, array), list[Any]()
    for label in output:
        steps = [stride(t, array, axis) for axis, own in enumerate(labels) if own == label]
        total = functools.reduce(functools.partial(t.ir.apply, arith.AddiOp), steps)
        axes.append((shape[labels.index(label)], total))
    return view(t, array, (), axes, None)
