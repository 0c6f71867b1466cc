"""Records the host reads behind a compile-time question about a user's class.

Python or NumPy answers such a question, as for `issubclass`, by reading the class out of our sight.
These functions record what the answer depends on, so that a launch notices if it changes.
"""

import ast
import sys
import types
import typing
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...core.host.annotations import annotations_of
from ...core.host.libraries import is_frozen
from ...core.host.reads import MISSING, Expectation, Read, Step
from ...core.host.steps import is_subclass
from ...core.python_syntax import parse_python
from ...core.types.dtypes import struct_fields
from .host import Host


def _parts(found: Any) -> Iterator[Any]:
    """Yields the leaves of nested tuples, lists, unions and generic types."""
    if (origin := typing.get_origin(found)) and origin is not found:
        found = origin, *typing.get_args(found)
    if found.__class__ in (tuple, list):
        for part in found:
            yield from _parts(part)
    else:
        yield found


def defines(host: Host, cls: type, name: str) -> bool:
    """Returns whether the class or one of its bases has the attribute, and records the read."""
    found, read = host.class_attribute(cls, name)
    if found is not MISSING:
        host.expect(read, Expectation.TYPE, type(found))  # pyright: ignore[reportUnknownArgumentType]
    return found is not MISSING


def watch_subclass(host: Host, cls: type, classes: Any) -> None:
    """Records `issubclass(cls, c)` for each abstract class or protocol `c` in `classes`.

    Their answer depends on more than the bases of `cls`, so it can change.
    """
    for other in _parts(classes):
        if isinstance(other, type) and type(other).__subclasscheck__ is not type.__subclasscheck__:
            answer, path = is_subclass(cls, other), f"issubclass({cls.__name__}, {other.__name__})"
            start = host.read(None, Step.OBJECT, cls, cls.__name__, cls)
            host.expect(
                host.read(start, Step.SUBCLASS, other, path, answer), Expectation.VALUE, answer
            )


def watch_printed(host: Host, found: Any) -> None:
    """Records what the text of `found` depends on.

    A class prints its module's name and its own. A module prints its path, which other processes
    may not share.
    """
    for part in _parts(found):
        host.portable &= not isinstance(part, types.ModuleType)
        if isinstance(part, type):
            for name in ("__module__", "__qualname__"):
                _watch_attribute(host, host.locate(part), part, name, f"{part.__name__}.{name}")


def watch_dtype(host: Host, spec: Any) -> None:
    """Records what the dtype that `spec` names depends on.

    A class names a dtype by its `dtype` attribute or by its annotations. Annotations that are
    strings may be evaluated only at this point, so the globals in them count too.
    """
    pending, seen = [spec], set[type]()
    while pending:
        for cls in _parts(pending.pop()):
            if not isinstance(cls, type) or cls in seen or is_frozen(cls.__module__):
                continue
            seen.add(cls)
            if struct_fields(cls) is None:
                _watch_attribute(host, host.locate(cls), cls, "dtype", f"{cls.__name__}.dtype")
                continue
            for base in cls.__mro__:
                hints = [*annotations_of(base).values()]
                pending += [
                    hints,
                    vars(base).get("__orig_bases__"),
                    *_resolve_string_annotations(host, base, hints),
                ]


def _resolve_string_annotations(host: Host, cls: type, hints: list[Any]) -> Iterator[Any]:
    """Yields the objects that the string annotations in `hints` name, and records those reads."""
    module = sys.modules.get(cls.__module__)

    def resolve(node: ast.AST) -> tuple[Any, Read | None]:
        if isinstance(node, ast.Name):
            read = host.follow(host.locate(cls), Step.MODULE, None, cls.__module__, module)
            return _watch_attribute(host, read, module, node.id, node.id)
        if isinstance(node, ast.Attribute):
            owner, read = resolve(node.value)
            is_frozen_function = isinstance(owner, types.ModuleType) and is_frozen(owner.__name__)
            if not is_frozen_function and owner is not MISSING:
                return _watch_attribute(host, read, owner, node.attr, ast.unparse(node))
        return MISSING, None

    pending, seen = list(hints), set[str]()
    while pending:
        for hint in _parts(pending.pop()):
            text = hint.__forward_arg__ if isinstance(hint, typing.ForwardRef) else hint
            if isinstance(text, str) and text not in seen:
                seen.add(text)
                with suppress(SyntaxError, ValueError):
                    for node in ast.walk(parse_python(text, mode="eval")):
                        found = node.value if isinstance(node, ast.Constant) else resolve(node)[0]
                        pending.append(found)
                        yield found


def _watch_attribute(
    host: Host, parent: Read | None, owner: Any, name: str, path: str
) -> tuple[Any, Read | None]:
    """Returns `owner.name` and its read, whose value every launch will check."""
    found = getattr(owner, name, MISSING)
    read = host.follow(parent, Step.ATTRIBUTE, name, path, found)
    host.expect(read, Expectation.VALUE, found)
    return found, read
