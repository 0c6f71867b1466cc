"""Kernels in pickles. cloudpickle sends functions by value, and their source has to go too."""

import contextlib
import functools
import importlib
import linecache
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from ..core.steps import cell

_MOST_OBJECTS = 20_000


def is_by_value(pickler: types.FrameType) -> bool:
    """Whether the frame that asks how to pickle an object is cloudpickle's, vendored or not."""
    return "cloudpickle" in pickler.f_globals.get("__name__", "")


def find_by_name(module: str, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def name_of(function: types.FunctionType) -> tuple[str, str]:
    """Where `find_by_name` finds the function, or its kernel."""
    place = function.__module__, function.__qualname__
    with contextlib.suppress(ImportError, AttributeError):
        if function in (found := find_by_name(*place), getattr(found, "__wrapped__", None)):
            return place
    raise importlib.import_module("pickle").PicklingError(
        f"the kernel `{function.__qualname__}` is not at the top level of a module, so plain "
        "pickle cannot name it: use cloudpickle"
    )


def sources_for(function: types.FunctionType) -> dict[str, str]:
    """The text of each file of the user's own that the function may reach.

    The script's or the notebook's functions count too, since any of them may be an argument.
    """
    sources: dict[str, str] = {}
    seen: set[int] = set()
    pending: list[Any] = [*vars(sys.modules["__main__"]).values(), function]
    while pending and len(seen) < _MOST_OBJECTS:
        if id(found := pending.pop()) in seen:
            continue
        seen.add(id(found))
        if type(found) is types.FunctionType:
            file = found.__code__.co_filename
            if found is not function and _is_installed(file):
                continue
            if file not in sources:
                sources[file] = "".join(linecache.getlines(file, found.__globals__))
        pending += _parts(found)
    return {file: text for file, text in sources.items() if text}


def _is_installed(file: str) -> bool:
    return "-packages" in file or file.startswith((sys.base_prefix + "/lib", "<frozen"))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)


def _is_users(found: Any) -> bool:
    module = found if isinstance(found, types.ModuleType) else sys.modules.get(found.__module__)
    file, name = getattr(module, "__file__", None), getattr(module, "__name__", "__main__")
    return name == "__main__" or bool(file and not _is_installed(file) and "fencepost" not in name)


def _parts(found: Any) -> Iterable[Any]:
    cls: Any = type(found)  # pyright: ignore[reportUnknownVariableType]
    if cls is types.FunctionType:
        cells = [cell(found, at) for at in range(len(found.__closure__ or ()))]
        named = [found.__globals__.get(name) for name in _names_in(found.__code__)]
        return [*cells, *named, found.__defaults__, *(found.__kwdefaults__ or {}).values()]
    if issubclass(cls, type | types.ModuleType):
        return (
            [*found.__dict__.values(), *getattr(found, "__bases__", ())] if _is_users(found) else ()
        )
    if cls in (staticmethod, classmethod, types.MethodType, property, functools.cached_property):
        return [getattr(found, name, None) for name in ("__func__", "__self__", "fget", "func")]
    if cls is functools.partial:
        return [found.func, *found.args, *found.keywords.values()]
    items: Any = found[:1000] if issubclass(cls, tuple) else ()
    return [*items, cls, *getattr(found, "__dict__", {}).values()] if _is_users(cls) else items
