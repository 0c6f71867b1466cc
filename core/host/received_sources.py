"""Keeps source text that has no file here: that of pickled kernels, and of `fp.define`."""

import io
import linecache
import os
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from ..forking import NO_FORK, lazy_import

NO_FILE = "<dynamic-code>"
"""The file name that cloudpickle, from 3.1.3 on, gives all the code that it sends."""

_texts: dict[str, dict[str, None]] = {}
"""The texts received under each file name, newest last.

The front end uses only a text that compiles to the function's bytecode.
"""
_MOST_VERSIONS = 16

hints = weakref.WeakKeyDictionary[type, Mapping[str, Any]]()
"""For a class with string annotations, what they evaluated to in the sending process."""


def _remember(filename: str, text: str) -> None:
    # `linecache` never discards an entry that has no modification time.
    linecache.cache[filename] = (len(text), None, io.StringIO(text).readlines(), filename)


def receive(sources: Mapping[str, str]) -> None:
    """Stores texts by file name. Tracebacks quote them too, unless the file exists here."""
    for filename, text in sources.items():
        with NO_FORK:
            earlier = [known for known in _texts.pop(filename, ()) if known != text]
            _texts[filename] = dict.fromkeys([*earlier[-_MOST_VERSIONS:], text])
        if not os.path.isfile(filename):
            _remember(filename, text)


def named_after_itself(text: str) -> tuple[str, str]:
    """Returns a file name for source text that has no file, and the text as a file would read."""
    source = io.StringIO(text.removeprefix("\ufeff"), newline=None).read()
    digest = lazy_import("hashlib").sha256(source.encode(errors="replace"))  # slow to import
    return f"<text {digest.hexdigest()[:12]}>", source


def versions(filename: str) -> list[str]:
    """Returns the texts that were received under this name, newest first."""
    with NO_FORK:
        return [*reversed(_texts.get(filename, {}))]


def without_files() -> list[tuple[str, str]]:
    """Returns the name and text of each received source, then of each notebook cell.

    Both come newest first.
    """
    entries: list[tuple[str, Any]] = [*linecache.cache.copy().items()]
    cells = [(name, "".join(e[2])) for name, e in entries if len(e) == 4 and e[1] is None]
    with NO_FORK:
        received = [(name, text) for name, texts in _texts.items() for text in texts]
    return [*dict.fromkeys(reversed(cells + received))]


def each_in_turn(filename: str) -> Iterator[tuple[str, str]]:
    """Yields each file name and text that code with this `co_filename` may be from, newest first.

    Each text stays in `linecache`, where errors and tracebacks find it, until the next one is
    requested.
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
