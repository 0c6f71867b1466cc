"""Launches a derived kernel, with the copies and the scratch memory that it needs."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fencepost.compiler.deriving import Derived
from fencepost.core.abi.domain import Domain
from fencepost.core.types.arrays import CPU, ArrayInfo, Described
from fencepost.core.types.dtypes import dtype_of
from fencepost.core.types.value_types import ArrayType, ScalarType
from fencepost.gradients.buffers import Buffer, groups_of
from fencepost.gradients.kernels.widening import add_rounded
from fencepost.runtime.arrays.array import Array, allocate
from fencepost.runtime.arrays.base import memory_of
from fencepost.runtime.arrays.creation import zeros
from fencepost.runtime.arrays.strides import byte_range
from fencepost.runtime.device import LaunchConfig, Memory, current, is_recording
from fencepost.runtime.devices import get_device
from fencepost.runtime.launch.kernel import Kernel, dispatcher_of, internal_kernel
from fencepost.runtime.launch.saved import kernel_from_ir

_add_rounded: Any = internal_kernel(add_rounded)


class Threads(NamedTuple):
    """The geometry of a launch or its shape, without its stream."""

    sizes: tuple[int, ...]
    shared_bytes: int
    domain: Domain | None

    @classmethod
    def of(cls, config: LaunchConfig, domain: Domain | None) -> Threads:
        return cls(config[0], config[2], domain)


class _WideShadow(NamedTuple):
    """Zeros that stand in for an adjoint during one launch, with elements of twice the size."""

    view: ArrayInfo
    adjoints: Array
    """All elements in the adjoint's range of memory."""
    sums: Array

    @classmethod
    def of(cls, adjoint: ArrayInfo, type: ArrayType) -> _WideShadow:
        (low, high), dtype = byte_range(adjoint), dtype_of(adjoint.type.element)
        sums = zeros((high - low) // dtype.itemsize, dtype_of(type.element), device=adjoint.device)
        address, owner = memory_of(sums)
        strides = (2 * stride for stride in adjoint.strides)
        words = address + 2 * (adjoint.address - low), *adjoint.shape, *strides
        memory, device = Memory(low, adjoint.owner), get_device(adjoint.device)
        flat = Array(device, memory, sums.shape, (dtype.itemsize,), dtype)
        return cls(ArrayInfo(type, adjoint.device, words, owner), flat, sums)


class DerivedKernel:
    """The kernel that takes the adjoints of one launch's outputs to those of its inputs."""

    def __init__(self, derived: Derived) -> None:
        self.derived = derived
        self.touched = derived.footprint.read | derived.footprint.written
        """The arrays that must hold what the original launch found in them."""
        definition = dispatcher_of(kernel_from_ir(derived.saved, derived.pipeline)).definition
        self.kernel: Any = Kernel(dataclasses.replace(definition, warns_on_cpu=False))
        types, prefix = dict(derived.parameters), derived.names.scratch
        self._types = types
        self._scratch = {
            name: type.element
            for name, type in types.items()
            if name.startswith(prefix) and isinstance(type, ArrayType)
            if isinstance(type.element, ScalarType)
        }
        self._depths: list[int] = [0] * len(self._scratch)
        """How many values a thread has saved at most, for each array of scratch."""

    def _arguments(
        self, values: Mapping[str, Any], adjoints: Mapping[str, ArrayInfo], device: str
    ) -> dict[str, Any]:
        """Returns the kernel's keywords for a rehearsal."""
        names, found = self.derived.names, dict[str, Any]()
        for name, value in {
            **values,
            **{names.adjoint + x: a for x, a in adjoints.items()},
        }.items():
            if name in self._types:
                is_array = type(value) is ArrayInfo
                found[name] = (
                    Described(value._replace(type=self._types[name])) if is_array else value
                )
        if names.rehearses in self._types:
            found[names.rehearses] = True
        if self._scratch:
            found[names.depths] = zeros(len(self._scratch), np.int64, device=device)
            found |= self._new_scratch([0] * len(self._scratch), 0, device)
        return found

    def launch(
        self,
        threads: Threads,
        values: Mapping[str, Any],
        adjoints: Mapping[str, ArrayInfo],
        device: str,
    ) -> None:
        """Updates the adjoints. `values` are the original launch's, and are left as they are."""
        sizes, shared_bytes, domain = threads
        start: Callable[..., None]
        if domain:
            start = self.kernel.over(sizes if domain.is_tuple else sizes[0])
        else:
            start = self.kernel[sizes[:3], sizes[3:], None, shared_bytes]
        names, footprint = self.derived.names, self.derived.footprint
        wide = {
            name: _WideShadow.of(adjoint, type)
            for name, adjoint in adjoints.items()
            if isinstance(type := self._types[names.adjoint + name], ArrayType)
            if type.element.size != adjoint.type.element.size and adjoint.size
        }
        adjoints = {**adjoints, **{name: each.view for name, each in wide.items()}}
        given = self._arguments({**values, **self._copies(values)}, adjoints, device)
        if names.rehearses in given:
            start(**given)
            if self._scratch:
                depths = self._measured(given[names.depths], device)
                given |= self._new_scratch(depths, math.prod(sizes), device)
            fresh = self._copies(values, footprint.ranked)
            given |= {x: Described(a._replace(type=self._types[x])) for x, a in fresh.items()}  # pyright: ignore
            given[names.rehearses] = False
        start(**given)
        for each in wide.values():
            _add_rounded.over(each.sums.size)(each.adjoints, each.sums)

    def _copies(
        self, values: Mapping[str, Any], kept: frozenset[str] = frozenset()
    ) -> dict[str, ArrayInfo]:
        """Returns copies of the arrays that the kernel overwrites, apart from those `kept`."""
        written, copies = self.derived.footprint.written - kept, dict[str, ArrayInfo]()
        arrays = {x: a for x, a in values.items() if x in self.touched and a.size}
        for range, group in groups_of(arrays.items()) if written & arrays.keys() else ():
            if not written.isdisjoint(group):
                first = arrays[group[0]]
                copy = Buffer(*range, first.device, range[0], first.owner).copy()
                copies |= {name: copy.view(arrays[name]) for name in group if name not in kept}
        return copies

    def _measured(self, depths: Array, device: str) -> list[int]:
        """Reads the result of a rehearsal. A graph cannot wait for that, so it goes by the past."""
        stream = current.stream
        if is_recording() or (stream and get_device(device).is_capturing(stream)):
            return self._depths
        found: list[int] = depths.numpy().tolist()
        self._depths = list(map(max, found, self._depths))
        return found

    def _new_scratch(self, depths: list[int], threads: int, device: str) -> dict[str, Array]:
        """Allocates `[depth, thread]` arrays. A GPU's neighbouring threads are adjacent in them."""
        make = functools.partial(allocate, get_device(device))
        return {
            name: make((threads, depth), x.dtype).T
            if device == CPU
            else make((depth, threads), x.dtype)
            for (name, x), depth in zip(self._scratch.items(), depths, strict=True)
        }
