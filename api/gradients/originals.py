"""Describes a launch for its gradient: the kernel's IR, and the value of each parameter."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fencepost.compiler.deriving import Original
from fencepost.compiler.job import Artifact, Job
from fencepost.core.abi.layout import Parameter, slot_codes
from fencepost.core.errors import CompileError, LaunchError, refusal
from fencepost.core.types.arrays import CPU, ArrayInfo
from fencepost.core.types.value_types import ArrayType, ScalarType, holds_floats
from fencepost.gradients.buffers import overlapping_pairs
from fencepost.gradients.derived import DerivedKernel, Threads
from fencepost.gradients.stand_ins import count_stripes
from fencepost.passes.gradients.differentiate import Differentiate
from fencepost.passes.gradients.footprint import Footprint
from fencepost.runtime.arrays.strides import byte_range
from fencepost.runtime.device import LoadedKernel
from fencepost.runtime.launch.saved import SavedDefinition
from fencepost.runtime.recorders import BoundLaunch

_CROWD = 1 << 14
"""With this many threads for each element, an array's adjoints are summed in wider floats."""
_MANY_THREADS, _FEW_STRIPES = 1 << 16, 8
"""With fewer threads or stripes than this, summing the stripes would cost more than they save."""


class Sharing(NamedTuple):
    """Which elements a launch's arrays and threads may have in common; see `Differentiate`."""

    aliased: tuple[str, ...]
    broadcast: tuple[str, ...]
    axes: int
    block_axes: int
    crowded: tuple[str, ...]
    small: tuple[str, ...]


class Differentiable:
    """A kernel's IR, with the kernels that have been derived from it."""

    def __init__(self, original: Original) -> None:
        self.original = original
        self.floats = tuple(name for name, type in original.parameters if holds_floats(type))
        self.footprint = functools.cache(original.footprint)
        self._derived: dict[tuple[object, ...], DerivedKernel | CompileError] = {}

    def derived(self, adjoints: tuple[str, ...], sharing: Sharing) -> DerivedKernel:
        """Returns the kernel for the adjoints of these parameters, or raises `CompileError`."""
        if (key := (adjoints, sharing)) not in self._derived:
            try:
                made = DerivedKernel(self.original.derive(Differentiate(adjoints, *sharing)))
            except CompileError as error:
                made = error.with_traceback(None)
            self._derived[key] = made
        if isinstance(found := self._derived[key], CompileError):
            raise CompileError(found.diagnostics)
        return found

    def needed(self, sharing: Sharing) -> frozenset[str]:
        """Returns the arrays whose values any gradient of a launch may need."""
        footprint: Footprint = self.footprint(sharing.aliased)
        if footprint.written.isdisjoint(self.floats):
            return frozenset()
        try:
            return self.derived(self.floats, sharing).touched
        except CompileError:  # the gradient that is asked for may avoid the faulty code
            return footprint.read | footprint.written


_sources = weakref.WeakKeyDictionary[LoadedKernel, Differentiable]()
_by_text = weakref.WeakValueDictionary[str, Differentiable]()


def differentiable_of(launch: BoundLaunch) -> Differentiable:
    """Returns the IR of the code that a launch runs. It must be called before anything changes."""
    if (found := _sources.get(launch.loaded)) is None:
        artifact, definition = launch.loaded.artifact, launch.launcher.definition_for(launch.domain)
        job = job_for(
            definition,
            definition.examples(launch.arguments, launch.keywords),
            launch.keywords,
            artifact,
        )
        original = Original(job)
        if not {name for name, _ in original.parameters} <= artifact.interface.parameters.keys():
            raise LaunchError(
                f"the gradient of `{artifact.name}` cannot follow this compiled kernel\n"
                "help: launch the kernel itself"
            )
        found = _sources[launch.loaded] = _by_text.setdefault(
            original.text, Differentiable(original)
        )
    return found


def job_for(
    definition: Any, examples: Mapping[str, Any], keywords: Mapping[str, Any], artifact: Artifact
) -> Job:
    """Returns a job that captures a kernel for the target and the types of an artifact of it."""
    if isinstance(definition, SavedDefinition) and not definition.saved.converted:
        message = f"`{artifact.name}` is saved IR, which lacks the rules of its derivative"
        raise refusal("E0411", message, "launch the kernel that the IR was saved from")
    job: Job = definition.job(examples, keywords, artifact.target)
    reads = (artifact.interface.reads[at] for at in artifact.interface.parameters.values())
    types = {read.path: read.expected for read in reads if isinstance(read.expected, ArrayType)}
    return dataclasses.replace(job, array_types=types, target=artifact.target)


def values_of(launch: BoundLaunch) -> dict[str, Any]:
    """Returns the number or the `ArrayInfo` of each parameter."""
    device, slots, owners = launch.bound
    parameters = launch.loaded.artifact.layout.parameters
    return dict(_decoded(parameters, device or CPU, slots, iter(owners)))


def _decoded(
    parameters: Sequence[Parameter], device: str, slots: Sequence[Any], owners: Iterator[Any]
) -> Iterator[tuple[str, Any]]:
    rest = iter(slots)
    for name, type in parameters:
        words = tuple(itertools.islice(rest, len(slot_codes(type))))
        is_array = isinstance(type, ArrayType)
        yield (
            name,
            ArrayInfo(type, device, words, next(owners)) if is_array else _number(type, words),
        )


def _number(type: ScalarType, words: Sequence[Any]) -> Any:
    if type.kind == "c":
        return complex(*words) if type.python else type.dtype.type(complex(*words))
    return words[0].view(type.dtype) if type.is_narrow_float else words[0]


def arrays_among(values: Mapping[str, Any]) -> dict[str, ArrayInfo]:
    """Returns the arrays that have at least one element."""
    return {name: x for name, x in values.items() if type(x) is ArrayInfo and x.size}


def sharing_of(arrays: Mapping[str, ArrayInfo], threads: Threads) -> Sharing:
    geometry, count = None if threads.domain else threads.sizes, math.prod(threads.sizes)
    crowded = (x for x, array in arrays.items() if _distinct_elements(array) <= count // _CROWD)
    small = (x for x, array in arrays.items() if count >= _MANY_THREADS and _is_small(array, count))
    aliased = {name for pair in overlapping_pairs(arrays) for name in pair}
    sizes = zip(geometry[:3], geometry[3:], strict=True) if geometry else ()
    axes = max((at + 1 for at, size in enumerate(sizes) if size != (1, 1)), default=1)
    block = geometry[3:] if geometry else ()
    block_axes = max((at + 1 for at, size in enumerate(block) if size != 1), default=0)
    broadcast = (name for name, array in arrays.items() if _may_overlap_itself(array))
    return Sharing(
        tuple(name for name in arrays if name in aliased),
        tuple(broadcast),
        axes,
        block_axes,
        tuple(crowded),
        tuple(small),
    )


def _is_small(array: ArrayInfo, threads: int) -> bool:
    low, high = byte_range(array)
    return count_stripes(high - low, threads) >= _FEW_STRIPES


def _distinct_elements(array: ArrayInfo) -> int:
    return math.prod(n for n, stride in zip(array.shape, array.strides, strict=True) if stride)


def _may_overlap_itself(array: ArrayInfo) -> bool:
    """Returns False only if each axis steps over all that the axes with smaller strides cover."""
    reach = array.type.element.size
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach:
            return True
        reach += stride * (extent - 1)
    return False
