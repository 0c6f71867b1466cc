"""`fp.precompile`, which takes a kernel or an algorithm."""

import inspect
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import numpy as np

from fencepost.algorithms import mapping, ranges, reducing, scanning, searching, selecting
from fencepost.algorithms.calls.calling import raise_as_seen_from_the_caller
from fencepost.algorithms.calls.work import Given, Grid, Work
from fencepost.algorithms.sorting import sort, unique
from fencepost.core.abi.domain import Domain
from fencepost.core.errors import CompileError
from fencepost.core.types.arrays import CPU, ArrayInfo, Described, describe, describe_memory
from fencepost.core.types.results import ResultType
from fencepost.core.types.value_types import dense_strides
from fencepost.runtime.arrays.strides import strides_like
from fencepost.runtime.launch.kernel import Kernel
from fencepost.runtime.launch.launchable import Over
from fencepost.runtime.launch.precompiling import Precompiler

_ALGORITHMS: dict[Any, Callable[..., Any]] = {
    mapping.map: mapping.prepare_map,
    reducing.reduce: reducing.prepare_reduce,
    scanning.scan: scanning.prepare_scan,
    sort.sort: sort.prepare_sort,
    sort.argsort: sort.prepare_argsort,
    unique.unique: unique.prepare_unique,
    selecting.filter: selecting.prepare_filter,
    selecting.flatnonzero: selecting.prepare_flatnonzero,
    searching.argmin: searching.prepare_argmin,
    searching.argmax: searching.prepare_argmax,
    searching.searchsorted: searching.prepare_searchsorted,
    ranges.arange: ranges.prepare_arange,
}
_EXTENTS = (
    *(0, 1, 3, 129, 132, 256, 400, 1024, 4099, 4112),
    *((1 << 17) + 1, (1 << 24) + 16, 1 << 30, 1 << 33),
)
"""Lengths on both sides of each threshold at which an algorithm chooses other kernels."""
_MOST_VARIED_AXES = 3
_MOST_ELEMENTS = 1 << 34
_APART = 1 << 44
"""The distance between the addresses of made-up arrays, so that none overlap."""


def precompile(
    kernel: Kernel[...] | Over | Callable[..., Any] | None = None,
    /,
    *arguments: Any,
    targets: str | Iterable[str] | None = None,
    signature: str | None = None,
    **keywords: Any,
) -> int:
    """Fills the disk cache for `targets`, so that later launches there need not compile.

    It takes example arguments or a `signature`, as `kernel.compile` does, and needs no GPU. The
    kernel may be a `k.over(shape)`. Beside the kernel for arrays like the examples, it compiles
    ones for any strides and alignment. In place of a kernel it takes an algorithm, such as
    `fp.map` or `fp.sort`, with its arguments, and compiles for arrays that are laid out as the
    examples are, of any size. With no kernel, it prepares each target's whole device library. It
    returns the number of entries.
    """
    with Precompiler(targets) as precompiler:
        prepare = next((each for known, each in _ALGORITHMS.items() if known is kernel), None)
        if prepare is None:
            precompiler.add(kernel, arguments, keywords, signature)
        elif signature is not None:
            raise TypeError("an algorithm takes example arrays, and no `signature`")
        else:
            inspect.signature(cast(Any, kernel)).bind(*arguments, **keywords)  # for its TypeError
            _add_algorithm(precompiler, *prepare(*arguments, **keywords))
    return precompiler.count


def _add_algorithm(
    precompiler: Precompiler, algorithm: Any, options: tuple[Any, ...], values: list[Any]
) -> None:
    for target in precompiler.targets:
        compiled: dict[Hashable, ResultType | None] = {}
        try:
            _compile_call(_DryRun(values, precompiler, target, compiled), algorithm, options)
        except CompileError as error:
            raise_as_seen_from_the_caller(error)
        for resized in _resized(values):
            try:
                _compile_call(_DryRun(resized, precompiler, target, compiled), algorithm, options)
            except ValueError:  # the call would be an error for these sizes
                continue


def _compile_call(work: Work, algorithm: Any, options: tuple[Any, ...]) -> None:
    selecting.plan_trimming(work, algorithm(work, *options))


def _resized(values: list[Any]) -> Iterator[list[Any]]:
    """Yields the values with made-up arrays of other sizes, which agree where the examples do."""
    arrays = {at: info for at, each in enumerate(values) if at and (info := describe(each))}
    axes = {at: _named_axes(info.shape) for at, info in arrays.items()}
    extents = sorted({axis for each in axes.values() for axis in each if axis[0] != 1})
    extents = extents[-_MOST_VARIED_AXES:]
    for choice in itertools.product(_EXTENTS, repeat=len(extents)):
        new, resized = dict(zip(extents, choice, strict=True)), list(values)
        shapes = {at: tuple(new.get(axis, axis[0]) for axis in each) for at, each in axes.items()}
        if any(math.prod(shape) > _MOST_ELEMENTS for shape in shapes.values()):
            continue
        for at, info in arrays.items():
            words = at * _APART + info.address % 16, *shapes[at], *_strides(info, shapes[at])
            made = info._replace(device=CPU, words=words, owner=None)
            resized[at] = Described(made.restrided(made.shape, made.strides))
        yield resized


def _named_axes(shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """Pairs each extent with the number of later axes that have it, to tell equal axes apart."""
    return [(n, shape[axis + 1 :].count(n)) for axis, n in enumerate(shape)]


def _strides(model: ArrayInfo, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns strides for `shape` with the model's order of axes, its gaps and its directions."""
    size = model.type.element.size
    dense = strides_like(model.shape, model.strides, size, size)
    strides, step, before = [0] * len(shape), size, size
    for axis in sorted(range(len(shape)), key=lambda axis: (dense[axis], -axis)):
        own, extent = model.strides[axis], model.shape[axis]
        if own and extent > 1:
            step, before = step + max(abs(own) - before, 0), abs(own) * extent
        strides[axis] = step * (-1 if own < 0 else own > 0 or extent == 1)
        step *= max(shape[axis], 1) if own else 1
    return tuple(strides)


class _DryRun(Work):
    """Compiles each kernel that an algorithm would launch on one target, and runs nothing."""

    def __init__(
        self,
        values: list[Any],
        precompiler: Precompiler,
        target: Any,
        compiled: dict[Hashable, ResultType | None],
    ) -> None:
        super().__init__(values)
        self._precompiler, self._target, self._compiled = precompiler, target, compiled

    @property
    def has_vectors(self) -> bool:
        return bool(self._target.vector_bytes)

    def operand(self, position: int, info: ArrayInfo, *, is_written: bool = False) -> ArrayInfo:
        return info._replace(device=CPU, owner=None)

    def use_device_of(self, given: Any) -> None:
        """No device is needed."""

    def joining_capture(self) -> AbstractContextManager[None]:
        return nullcontext()

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> ArrayInfo:
        dtype = np.dtype(dtype)
        strides = dense_strides(shape, dtype.itemsize)
        return describe_memory(_APART // 2, shape, strides, dtype, False, CPU, None)

    def allocate_size(self) -> ArrayInfo:
        return self.allocate((), np.uint64)

    def call_numpy(self, function: Callable[..., None], *arrays: ArrayInfo) -> None:
        """Nothing has to be compiled for that."""

    def copy_of(self, operand: ArrayInfo) -> ArrayInfo:
        return mapping.compacted(self, operand)

    def launch(self, kernel: Kernel[...], sizes: Grid | tuple[int, ...], *arguments: Any) -> None:
        if 0 not in sizes:
            self._compile(
                self.with_pipeline(kernel),
                None if type(sizes) is Grid else Domain(len(sizes), True),
                arguments,
            )

    def result_type(self, probe: Kernel[...], *arguments: Any) -> ResultType:
        result = self._compile(probe, None, arguments)
        assert result is not None
        return result

    def _compile(
        self, kernel: Kernel[...], domain: Domain | None, arguments: tuple[Any, ...]
    ) -> ResultType | None:
        if (key := (kernel, domain, _outline(arguments))) not in self._compiled:
            given = self.resolve(arguments)
            self._compiled[key] = self._precompiler.add_exactly(kernel, domain, given, self._target)
        return self._compiled[key]


def _outline(part: Any) -> Hashable:
    """Returns what decides a step's code, among the calls with the same values."""
    if type(part) is ArrayInfo:
        return part.type
    if type(part) is Given:
        return part
    return tuple(map(_outline, part)) if isinstance(part, tuple) else part.__class__  # pyright: ignore
