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
from fencepost.core.host.guards import Bound
from fencepost.core.types.arrays import CPU, ArrayInfo, Described
from fencepost.core.types.value_types import ArrayType, ScalarType
from fencepost.gradients.buffers import Buffer, groups_of
from fencepost.gradients.stand_ins import StandIns
from fencepost.runtime.arrays.array import Array, allocate
from fencepost.runtime.arrays.creation import zeros
from fencepost.runtime.current_stream import current, is_recording
from fencepost.runtime.device import LaunchConfig, LoadedKernel
from fencepost.runtime.devices import get_device
from fencepost.runtime.instruments import current_instrument
from fencepost.runtime.launch.kernel import Kernel, dispatcher_of
from fencepost.runtime.launch.saved import kernel_from_ir
from fencepost.runtime.launch.shapes import launch_over

_MOST_REPEATS = 256


class Threads(NamedTuple):
    """The geometry of a launch or its shape, without its stream."""

    sizes: tuple[int, ...]
    shared_bytes: int
    domain: Domain | None

    @classmethod
    def of(cls, config: LaunchConfig, domain: Domain | None) -> Threads:
        return cls(config[0], config[2], domain)

    def start(self, loaded: LoadedKernel, bound: Bound) -> None:
        """Launches code that has been launched with these threads before."""
        sizes: Any = self.sizes
        if self.domain:
            launch_over(loaded, sizes, None, bound)
        else:
            loaded.launch((sizes, None, self.shared_bytes), bound[1], bound[2])


def _configured(kernel: Any, threads: Threads) -> Callable[..., None]:
    sizes, shared_bytes, domain = threads
    if domain:
        return kernel.over(sizes if domain.is_tuple else sizes[0])
    return kernel[sizes[:3], sizes[3:], None, shared_bytes]


class DerivedKernel:
    """The kernel that takes the adjoints of one launch's outputs to those of its inputs."""

    def __init__(self, derived: Derived) -> None:
        self.derived = derived
        self.touched = derived.footprint.read | derived.footprint.written
        """The arrays that must hold what the original launch found in them."""
        definition = dispatcher_of(kernel_from_ir(derived.saved, derived.pipeline)).definition
        self.kernel: Any = Kernel(dataclasses.replace(definition, warns_on_cpu=False))
        self._configured = functools.lru_cache(8)(functools.partial(_configured, self.kernel))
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
        self._arrays = [name for name, type in types.items() if isinstance(type, ArrayType)]
        self._stand_ins = {
            name: shadow
            for name in self._arrays
            if isinstance(shadow := types.get(derived.names.adjoint + name), ArrayType)
            if isinstance(own := types[name], ArrayType)
            if (own.element.size, own.ndim) != (shadow.element.size, shadow.ndim)
        }
        """The type of each shadow that is wider than its array, or that has stripes."""
        is_copied = not derived.footprint.written.isdisjoint(
            name for name in types if not name.startswith(derived.names.adjoint)
        )
        self._is_one_launch = not (self._stand_ins or is_copied or derived.names.rehearses in types)
        self._repeats: dict[tuple[object, ...], tuple[LoadedKernel, tuple[Any, ...]] | None] = {}
        """The code and the slots for launches that have been seen twice, or None after one."""

    def _by_parameter(
        self, values: Mapping[str, Any], adjoints: Mapping[str, ArrayInfo]
    ) -> dict[str, Any]:
        found = {name: value for name, value in values.items() if name in self._types}
        return found | {self.derived.names.adjoint + name: x for name, x in adjoints.items()}

    def _arguments(
        self, values: Mapping[str, Any], adjoints: Mapping[str, ArrayInfo], device: str
    ) -> dict[str, Any]:
        """Returns the kernel's keywords for a rehearsal."""
        names = self.derived.names
        found: dict[str, Any] = {
            name: Described(x._replace(type=self._types[name])) if type(x) is ArrayInfo else x
            for name, x in self._by_parameter(values, adjoints).items()
        }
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
        if not self._is_one_launch or current_instrument():
            return self._launch(threads, values, adjoints, device)
        # A launch on the same memory as an earlier one needs none of the launcher's checks.
        given = self._by_parameter(values, adjoints)
        words = (x.words if type(x) is ArrayInfo else repr(x) for x in given.values())
        if known := self._repeats.get(key := (threads, device, *words)):
            return threads.start(
                known[0], (device, known[1], tuple([given[x].owner for x in self._arrays]))
            )
        self._launch(threads, values, adjoints, device)
        if key in self._repeats:
            launcher = dispatcher_of(self.kernel)
            launcher = launcher.for_domain(threads.domain) if threads.domain else launcher
            keywords = self._arguments(values, adjoints, device)
            loaded, bound = launcher.bind((), keywords, threads.sizes)
            known = loaded, bound[1]
        elif len(self._repeats) >= _MOST_REPEATS:
            self._repeats.clear()
        self._repeats[key] = known

    def _launch(
        self,
        threads: Threads,
        values: Mapping[str, Any],
        adjoints: Mapping[str, ArrayInfo],
        device: str,
    ) -> None:
        start = self._configured(threads)
        names, footprint = self.derived.names, self.derived.footprint
        stand_ins = StandIns(adjoints, self._stand_ins, math.prod(threads.sizes))
        adjoints = {**adjoints, **stand_ins.views}
        given = self._arguments({**values, **self._copies(values)}, adjoints, device)
        if names.rehearses in given:
            start(**given)
            if self._scratch:
                depths = self._measured(given[names.depths], device)
                given |= self._new_scratch(depths, math.prod(threads.sizes), device)
            fresh = self._copies(values, footprint.ranked)
            given |= {x: Described(a._replace(type=self._types[x])) for x, a in fresh.items()}  # pyright: ignore
            given[names.rehearses] = False
        start(**given)
        stand_ins.finish()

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
