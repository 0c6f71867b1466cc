"""Generators that stand for Python's own iterators."""

from collections.abc import Iterator
from typing import Any


def product(so_far: tuple[Any, ...], *pools: Any) -> Iterator[Any]:
    """Implements `itertools.product` and `np.ndindex`, as a nest of loops."""
    if not pools:
        yield so_far
    else:
        for item in pools[0]:
            yield from product((*so_far, item), *pools[1:])


def chain(*iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


def enumerated(items: Any, start: int) -> Iterator[Any]:
    for item in items:
        yield start, item
        start += 1


def mapped(function: Any, items: Any) -> Iterator[Any]:
    for item in items:
        yield function(item)
