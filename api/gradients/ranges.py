"""Sets of address ranges."""

import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

_T = TypeVar("_T")

Range: TypeAlias = tuple[int, int]
"""A first address, and the one just past the last."""


@dataclass(eq=False)
class Cluster(Generic[_T]):
    """The union of ranges that overlap, with the items that they were added with."""

    low: int
    high: int
    items: dict[_T, None]


class Ranges(Generic[_T]):
    """Ranges, merged wherever they overlap."""

    def __init__(self, ranges: Iterable[Range] = ()) -> None:
        self._clusters: list[Cluster[_T]] = []
        for each in ranges:
            self.add(each)

    def __iter__(self) -> Iterator[Cluster[_T]]:
        return iter(self._clusters)

    def _bounds(self, range: Range) -> slice:
        first = bisect.bisect_right(self._clusters, range[0], key=lambda each: each.high)
        return slice(first, bisect.bisect_left(self._clusters, range[1], key=lambda each: each.low))

    def near(self, range: Range) -> list[Cluster[_T]]:
        """Returns the clusters that overlap a range."""
        return self._clusters[self._bounds(range)]

    def items_near(self, range: Range) -> list[_T]:
        return [item for cluster in self.near(range) for item in cluster.items]

    def add(self, range: Range, *items: _T) -> None:
        near = self._clusters[bounds := self._bounds(range)]
        merged = max(near, key=lambda each: len(each.items), default=Cluster[_T](*range, {}))
        for other in near:
            merged.items.update({} if other is merged else other.items)
        merged.low = min([range[0], *(each.low for each in near[:1])])
        merged.high = max([range[1], *(each.high for each in near[-1:])])
        merged.items.update(dict.fromkeys(items))
        self._clusters[bounds] = [merged]

    def drop_near(self, range: Range) -> None:
        """Removes the clusters that overlap a range."""
        del self._clusters[self._bounds(range)]

    def remove(self, range: Range, item: _T) -> None:
        """Removes an item that was added with this range, and its cluster if that is then empty."""
        (cluster,) = self._clusters[bounds := self._bounds(range)]
        del cluster.items[item]
        if not cluster.items:
            del self._clusters[bounds]


def overlap(a: Range, b: Range) -> bool:
    return a[0] < b[1] and b[0] < a[1]
