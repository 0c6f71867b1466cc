"""Implements each `Step` as Python source, which launch guards and the disk cache both run."""

import functools
import pickle
import sys
import typing
from collections.abc import Callable, Mapping, Sequence, Sized
from types import MappingProxyType
from typing import Any

import numpy as np

from ..types.arrays import describe_if_supported
from .libraries import describe_original
from .reads import MISSING, Step, class_attribute, contents

# `{key}` and `{parent}` become names of variables, so no text of the user's is ever executed.
SOURCE = {
    Step.ARGUMENT: "arguments[{key}]",
    Step.KERNEL: "kernel",
    Step.OBJECT: "{key}",
    Step.ITSELF: "{parent}",
    Step.ATTRIBUTE: "getattr({parent}, {key}, MISSING)",
    Step.CLASS_ATTRIBUTE: "class_attribute({parent}, {key})",
    Step.ITEM: "item({parent}, {key})",
    Step.ENTRY: "{parent}.get({key}, MISSING)",
    Step.CELL: "cell({parent}, {key})",
    Step.LENGTH: "length({parent})",
    Step.CONTENTS: "contents({parent})",
    Step.SNAPSHOT: "snapshot({parent})",
    Step.KEYS: "keys_text({parent})",
    Step.EXTENT: "extent({parent}, {key})",
    Step.HINTS: "hints({parent})",
    Step.SUBCLASS: "is_subclass({parent}, {key})",
    Step.MODULE: "modules.get({parent}.__module__)",
    Step.ORIGINAL: "original({key})",
    Step.KEYWORD: "keywords.get({key}, MISSING)",
}


def _item(container: Any, key: Any) -> Any:
    try:
        return container[key]
    except (LookupError, TypeError):
        return MISSING


def cell(function: Any, position: int) -> Any:
    """Returns the contents of a function's closure cell, or `MISSING` if it is empty."""
    try:
        return function.__closure__[position].cell_contents
    except ValueError:
        return MISSING


def length(container: Any) -> Any:
    """Returns a container's length, or `MISSING`. A class's cached annotations do not count."""
    if type(container) is MappingProxyType:  # Python 3.14 may add this to a class at any time
        return len(container) - ("__annotations_cache__" in container)  # pyright: ignore
    return len(container) if isinstance(container, Sized) else MISSING


def snapshot(found: Any) -> Any:
    """Returns bytes that hold the types and values in a NumPy array or in a list of numbers."""
    if type(found) is np.ndarray:
        array: Any = found
        kind = (
            array.dtype.str if array.dtype.names is None else f"{array.dtype}{array.dtype.metadata}"
        )
        return f"{kind}{array.shape}".encode() + array.tobytes()
    try:
        return pickle.dumps(found, 5)
    except Exception:  # something other than a number has been put in
        return MISSING


def keys_text(container: Any) -> str:
    return repr([*container])


def _extent(array: Any, axis: int) -> Any:
    info = describe_if_supported(array)
    return info.shape[axis] if info and axis < info.type.ndim else MISSING


def _hints(function: Any) -> Any:
    try:
        return repr(typing.get_type_hints(function, include_extras=True))
    except NameError:
        return MISSING


def is_subclass(cls: type, other: type) -> Any:
    try:
        return issubclass(cls, other)
    except TypeError:
        return MISSING


def _original(path: str) -> str | None:
    module, _, name = path.rpartition(".")
    return describe_original(sys.modules.get(module), name)


NAMES: Mapping[str, Any] = {
    "MISSING": MISSING,
    "cell": cell,
    "class_attribute": class_attribute,
    "contents": contents,
    "extent": _extent,
    "keys_text": keys_text,
    "snapshot": snapshot,
    "hints": _hints,
    "is_subclass": is_subclass,
    "item": _item,
    "length": length,
    "modules": sys.modules,
    "original": _original,
}
"""The globals that the expressions in `SOURCE` use."""


@functools.cache
def function_for(step: Step) -> Callable[[Any, Sequence[Any], Mapping[str, Any], Any, Any], Any]:
    """Compiles a step to a function of the kernel, arguments, keywords, parent and key."""
    source = SOURCE[step].format(parent="parent", key="key")
    return eval(f"lambda kernel, arguments, keywords, parent, key: {source}", dict(NAMES))
