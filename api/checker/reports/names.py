"""Names a checked launch's threads, elements and source lines, for its diagnostics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fencepost.checker.analysis import LogEvent
from fencepost.checker.host_arrays import ArrayArgument
from fencepost.checker.log_reader import LogReader
from fencepost.compiler.job import Artifact
from fencepost.core.abi.tracing import Traced
from fencepost.core.messages.diagnostics import Diagnostic, Frame, Label, Span
from fencepost.core.types.value_types import Space
from fencepost.runtime.arrays.strides import index_at
from fencepost.runtime.device import Geometry


@dataclass
class Names:
    """What is known of one run of a launch."""

    artifact: Artifact
    sites: Sequence[Traced | None]
    arrays: Sequence[ArrayArgument]
    geometry: Geometry
    shape: tuple[int, ...] | None
    """The shape of a `k.over(shape)` launch, or None for a launch with a grid."""
    reader: LogReader

    def _traced(self, site: int) -> Traced:
        traced = self.sites[site]
        assert traced is not None
        return traced

    def _frames(self, site: int) -> tuple[Frame, ...]:
        """Returns the call stack of a site, innermost frame first."""
        return self.artifact.sites[site].frames or (Frame("", Span("<unknown>", 1, 1, 1)),)

    def _span(self, site: int) -> Span:
        return self._frames(site)[0].span

    def _diagnostic(
        self, code: str, message: str, help: str, marks: list[tuple[int, str]], *notes: str
    ) -> Diagnostic:
        """Builds a diagnostic from `marks`, pairs of a site and a label. The first is primary."""
        (site, label), *others = marks
        labels = tuple(Label(self._span(other), text) for other, text in others)
        calls = self._frames(site)[1:]
        return Diagnostic(code, message, help, self._span(site), label, labels, notes, calls)

    def _block_of(self, thread: int) -> int:
        return thread if self.shape is not None else thread // math.prod(self.geometry[3:])

    def _block_name(self, thread: int) -> str:
        if self.shape is not None:
            return self._thread_name(thread)
        return f"block {_position(self._block_of(thread), self.geometry[:3])}"

    def _thread_name(self, thread: int) -> str:
        if self.shape is not None:
            index = np.unravel_index(self.reader.analysis.index_of(thread), self.shape)
            return f"index {int(index[0]) if len(index) == 1 else tuple(map(int, index))}"
        rank = thread % math.prod(self.geometry[3:])
        return f"thread {_position(rank, self.geometry[3:])} of {self._block_name(thread)}"

    def _element_name(self, event: LogEvent, preferred: str) -> str | None:
        """Names the element of an array argument at the event's address, if there is one.

        If several arrays hold that address, the one named `preferred` is chosen.
        """
        for array in sorted(self.arrays, key=lambda each: each.name != preferred):
            if (index := index_at(array.info, event.address)) is not None:
                return _subscripted(array.name, index)
        return None

    def _location_name(self, event: LogEvent) -> str:
        """Names the memory that an event accesses, as precisely as is known."""
        site = self._traced(event.site)
        if site.itemsize:
            at, unnamed = event.offset // site.itemsize, f"fp.{site.space}(...)"
            index = np.unravel_index(at, site.shape) if all(site.shape) else [at]
            return _subscripted(site.array or unnamed, index)
        kind = "local" if site.space is Space.LOCAL else "shared"
        return self._element_name(event, site.array) or f"an element of a {kind} array"


def _position(number: int, sizes: Sequence[int]) -> int | tuple[int, ...]:
    """Converts a flat thread or block number to coordinates, without trailing axes of size 1."""
    x, y, z = map(int, np.unravel_index(number, sizes, order="F"))
    return (x, y, z) if sizes[2] > 1 else (x, y) if sizes[1] > 1 else x


def _subscripted(name: str, index: Sequence[Any]) -> str:
    return f"`{name}[{', '.join(str(int(i)) for i in index) or '()'}]`"
