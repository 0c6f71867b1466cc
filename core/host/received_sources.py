"""What came with pickled kernels, to a process that may never have seen their files."""

import io
import linecache
import os
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from ..forking import NO_FORK

NO_FILE = "<dynamic-code>"
"""The file name that cloudpickle, from 3.1.3 on, gives all the code that it sends."""

_texts: dict[str, dict[str, None]] = {}
"""One name may have had several, newest last. Only one that gives a function's bytecode is used."""
_MOST_VERSIONS = 16

hints = weakref.WeakKeyDictionary[type, Mapping[str, Any]]()
"""What the annotations of each class meant to its sender, if some of them are strings."""


def _remember(filename: str, text: str) -> None:
    # With no time, Python never takes the entry for stale.
    linecache.cache[filename] = (len(text), None, io.StringIO(text).readlines(), filename)


def receive(sources: Mapping[str, str]) -> None:
    for filename, text in sources.items():
        with NO_FORK:
            earlier = [known for known in _texts.pop(filename, ()) if known != text]
            _texts[filename] = dict.fromkeys([*earlier[-_MOST_VERSIONS:], text])
        if not os.path.isfile(filename):
            _remember(filename, text)


def versions(filename: str) -> list[str]:
    """The texts that were received under this name, newest first."""
    with NO_FORK:
        return [*reversed(_texts.get(filename, {}))]


def without_files() -> list[tuple[str, str]]:
    """The name and text of all that was received, then of each notebook cell, newest first."""
    entries: list[tuple[str, Any]] = [*linecache.cache.copy().items()]
    cells = [(name, "".join(e[2])) for name, e in entries if len(e) == 4 and e[1] is None]
    with NO_FORK:
        received = [(name, text) for name, texts in _texts.items() for text in texts]
    return [*dict.fromkeys(reversed(cells + received))]


def each_in_turn(filename: str) -> Iterator[tuple[str, str]]:
    """Each file and text that code of this file name may be from, newest first.

    Errors and tracebacks quote a text for as long as the next is not asked for.
    """
    # A class that comes back in a pickle overwrites the original's methods, so cells count too.
    named = [(filename, text) for text in versions(filename)]
    for name, text in without_files() if filename == NO_FILE else named:
        before = linecache.cache.get(name)
        if is_other := before is None or len(before) == 1 or "".join(before[2]) != text:
            _remember(name, text)
        yield name, text
        if before is None:
            linecache.cache.pop(name, None)
        elif is_other:
            linecache.cache[name] = before
