"""Stands in for `operator.attrgetter` and `operator.itemgetter`, which have no Python source."""

import operator
from typing import Any, NamedTuple


class Attributes(NamedTuple):
    paths: tuple[tuple[str, ...], ...]

    def __call__(self, element: Any) -> Any:
        return tuple([_follow(element, path) for path in self.paths])


def _follow(value: Any, path: Any) -> Any:
    return _follow(getattr(value, path[0]), path[1:]) if path else value


class Items(NamedTuple):
    indices: tuple[Any, ...]

    def __call__(self, element: Any) -> Any:
        return tuple([element[index] for index in self.indices])


def as_function(key: Any) -> Any:
    """Returns a key that a kernel can call, and that sorts as this one does."""
    if key.__class__ is operator.attrgetter:
        return Attributes(tuple(tuple(name.split(".")) for name in key.__reduce__()[1]))
    return Items(key.__reduce__()[1]) if key.__class__ is operator.itemgetter else key
