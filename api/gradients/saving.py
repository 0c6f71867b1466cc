"""Keeps the values that a gradient will need, by copying them just before they are overwritten."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from fencepost.core.types.arrays import ArrayInfo
from fencepost.gradients.buffers import Buffer
from fencepost.gradients.ranges import Range, Ranges, overlap
from fencepost.gradients.steps import Launch, Region
from fencepost.runtime.arrays.strides import may_overlap


@dataclass(eq=False)
class Kept:
    """Memory as some launches found it. `buffer` is the memory itself until that is written."""

    buffer: Buffer
    arrays: dict[tuple[int, ...], ArrayInfo]
    """The parts of it that are needed, by their words."""


class Saver:
    """Keeps the memory that gradients need. Call `before` for each launch, just before it runs."""

    def __init__(self) -> None:
        self._pending = Ranges[Kept]()
        self._by_range: dict[Range, Kept] = {}
        self.kept: list[dict[str, Kept]] = []
        """For each launch, the memory of each array that its gradient may need."""

    def live(self) -> list[Buffer]:
        """Returns the needed memory that has not been copied."""
        return [each.buffer for each in self._by_range.values()]

    def before(
        self, launch: Launch, needed: frozenset[str], find: Callable[[Region], Buffer]
    ) -> None:
        self.kept.append(kept := {})
        for region in launch.regions:
            if names := needed.intersection(region.names):
                if (found := self._by_range.get(region.range)) is None:
                    found = self._by_range[region.range] = Kept(find(region), {})
                    self._pending.add(region.range, found)
                views = (found.buffer.view(launch.arrays[name]) for name in names)
                found.arrays.update((view.words, view) for view in views)
                kept.update(dict.fromkeys(names, found))
        for region in launch.written():
            written = launch.footprint.written.intersection(region.names)
            self._overwrite(region.range, [find(region).view(launch.arrays[x]) for x in written])

    def _overwrite(self, range: Range, arrays: list[ArrayInfo]) -> None:
        """Copies the needed memory that writing these arrays, in `range`, would change."""
        for each in self._pending.items_near(range):
            own = each.buffer[:2]
            pairs = ((a, b) for a in arrays for b in each.arrays.values())
            if overlap(own, range) and any(may_overlap(*x) for x in pairs):
                self.copy_now(own)

    def copy_now(self, range: Range) -> None:
        """Copies the memory of a region, if it is needed and has not been copied."""
        if kept := self._by_range.pop(range, None):
            kept.buffer = kept.buffer.copy()
            self._pending.remove(range, kept)
