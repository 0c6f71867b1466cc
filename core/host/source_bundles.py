"""Collects what a kernel needs in another process, and cloudpickle leaves behind.

cloudpickle sends a function's bytecode, but the front end compiles from source. So a pickled
kernel carries a `SourceBundle`, which `received_sources` keeps at the other end.
"""

import contextlib
import dis
import functools
import linecache
import re
import sys
import types
import typing
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..types.dtypes import hints_of, is_generated, struct_fields
from . import received_sources
from .annotations import annotations_of
from .libraries import Origin, origin_of, origin_of_file
from .steps import cell

_MAX_OBJECTS = 20_000


class SourceBundle(NamedTuple):
    """The source text and the annotations that travel with a pickled kernel."""

    sources: dict[str, str]
    """The text of each file or notebook cell, by its name."""
    hints: dict[type, Mapping[str, Any]]
    """The resolved annotations of each struct class that has strings for some of them."""
    names: dict[types.FunctionType, dict[str, Any]]
    """For each of the user's builtins, the globals that only its string annotations use."""


_received_with = weakref.WeakKeyDictionary[Any, Mapping[str, str]]()
"""The sources that arrived with a function. They are sent on with it, as Dask's scheduler needs."""


def make_bundle(function: types.FunctionType, passes: Iterable[Any]) -> SourceBundle:
    """Collects the bundle for a kernel's function and for the user's passes in its pipeline."""
    reached = _reachable_from([function, *passes], function)
    # The script's or the notebook's functions count too, since any of them may be an argument.
    others = _reachable_from([*vars(sys.modules["__main__"]).values()], function)
    sources = _sources(x for x in [function, *reached, *others] if type(x) is types.FunctionType)
    sent = _received_with.get(function, {})
    bundle = SourceBundle(
        {**{f: text for f, text in sources.items() if f not in sent}, **sent}, {}, {}
    )
    for found in reached:
        if type(found) is types.FunctionType:
            if any(name.startswith("__fencepost") for name in vars(found)) and _is_sent_by_value(
                found
            ):
                used = re.findall(r"\w+", " ".join(_string_annotations(found)))
                bundle.names[found] = {
                    n: found.__globals__[n] for n in used if n in found.__globals__
                }
        elif hints := _resolved_hints(found):
            bundle.hints[found] = hints
    return bundle


def receive_bundle(function: types.FunctionType, bundle: SourceBundle) -> None:
    """Makes a bundle's contents available to the front end of this process."""
    received_sources.receive(bundle.sources)
    _received_with[function] = bundle.sources
    received_sources.hints.update(bundle.hints)
    for builtin, names in bundle.names.items():
        builtin.__globals__.update(names | builtin.__globals__)


def _reachable_from(pending: list[Any], kernel: types.FunctionType) -> list[Any]:
    """Returns the objects that `pending` lead to, without library functions other than `kernel`."""
    seen: dict[int, Any] = {}
    while pending and len(seen) < _MAX_OBJECTS:
        found = pending.pop()
        is_other_function = type(found) is types.FunctionType and found is not kernel
        is_library = is_other_function and origin_of_file(_file_of(found)) is not Origin.USER
        if id(found) not in seen and not is_library:
            seen[id(found)] = found
            pending += _referents(found)
    return [*seen.values()]


def _file_of(function: types.FunctionType) -> str:
    """Returns a function's file, even if cloudpickle or autoreload left it out of the code."""
    file = function.__code__.co_filename
    return (
        file in (received_sources.NO_FILE, "<string>") and function.__globals__.get("__file__")
    ) or file


def _sources(functions: Iterable[types.FunctionType]) -> dict[str, str]:
    """Returns the text of each file or notebook cell that the functions come from.

    The first function's text comes last, so that the receiver prefers it to any other text that
    defines an identical function.
    """
    sources: dict[str, str] = {}
    fileless: set[str] = set()
    for function in functions:
        code, file = function.__code__, _file_of(function)
        if file not in sources:
            sources[file] = "".join(linecache.getlines(file, function.__globals__))
        if file == received_sources.NO_FILE and not is_generated(function):
            fileless.add(
                "lambda" if code.co_name == "<lambda>" else rf"def\s+{re.escape(code.co_name)}"
            )
    if fileless:
        # A method loses the name of its notebook cell when Dask sends its class back in a pickle.
        defines = re.compile(rf"\b({'|'.join(sorted(fileless))})\b").search
        for name, text in received_sources.without_files():
            if not sources.get(name) and defines(text):
                sources[name] = text
    return {file: text for file, text in reversed(sources.items()) if text}


def _is_sent_by_value(found: Any) -> bool:
    """Whether cloudpickle sends this class or function by value."""
    registry = getattr(sys.modules.get("cloudpickle"), "list_registry_pickle_by_value", list[str])
    module = f"{found.__module__}."
    is_named = found.__module__ in sys.modules and "<locals>" not in found.__qualname__
    return not is_named or module.startswith(("__main__.", *(f"{name}." for name in registry())))


def _string_annotations(owner: Any) -> list[str]:
    """Returns the annotations that have not been evaluated."""
    hints = (getattr(x, "__forward_arg__", x) for x in annotations_of(owner).values())
    return [hint for hint in hints if isinstance(hint, str)]


def _resolved_hints(found: Any) -> Mapping[str, Any]:
    """Returns the annotations of a struct class, if the receiver could not evaluate them itself."""
    is_struct = issubclass(type(found), type) and struct_fields(found)  # pyright: ignore[reportUnknownArgumentType]
    if is_struct and _is_sent_by_value(found) and any(map(_string_annotations, found.__mro__)):
        with contextlib.suppress(Exception):  # an annotation may fail in any way
            return hints_of(found)
    return {}


@functools.lru_cache(maxsize=4096)
def _global_names(code: types.CodeType) -> tuple[str, ...]:
    """Returns the global names that some code, or any code nested in it, loads."""
    loads = (x for x in dis.get_instructions(code) if x.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    inner = (_global_names(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return sum(inner, tuple(load.argval for load in loads))


def _referents(found: Any) -> Iterable[Any]:
    """Returns the objects that a kernel could reach from `found` in one step."""
    cls: Any = type(found)  # pyright: ignore[reportUnknownVariableType]
    if cls is types.FunctionType:
        cells = [cell(found, at) for at in range(len(found.__closure__ or ()))]
        named = [found.__globals__.get(name) for name in _global_names(found.__code__)]
        return [*cells, *named, found.__defaults__, *(found.__kwdefaults__ or {}).values()]
    if issubclass(cls, type | types.ModuleType):
        if origin_of(found) is not Origin.USER:
            return ()
        hints = _resolved_hints(found) or annotations_of(found)
        return [*found.__dict__.values(), *getattr(found, "__bases__", ()), *hints.values()]
    if cls.__module__ in ("types", "typing") and (origin := typing.get_origin(found)):
        return [origin, *typing.get_args(found)]
    if cls in (staticmethod, classmethod, types.MethodType, property, functools.cached_property):
        return [getattr(found, name, None) for name in ("__func__", "__self__", "fget", "func")]
    if cls is functools.partial:
        return [found.func, *found.args, *found.keywords.values()]
    items: Any = found[:1000] if issubclass(cls, tuple) else ()
    if origin_of(cls) is not Origin.USER:
        return items
    return [*items, cls, *getattr(found, "__dict__", {}).values()]
