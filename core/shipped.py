"""Source text that came with pickled kernels, to a process that may never have seen the files."""

import io
import linecache
import os
from collections.abc import Iterator, Mapping

NO_FILE = "<dynamic-code>"
"""The file name that cloudpickle, from 3.1.3 on, gives all the code that it sends."""

_texts: dict[str, dict[str, None]] = {}
"""One name may have had several, newest last. Only one that gives a function's bytecode is used."""
_MOST_VERSIONS = 16


def _remember(filename: str, text: str) -> None:
    # With no time, Python never takes the entry for stale.
    linecache.cache[filename] = (len(text), None, io.StringIO(text).readlines(), filename)


def receive(sources: Mapping[str, str]) -> None:
    for filename, text in sources.items():
        earlier = [known for known in _texts.pop(filename, ()) if known != text]
        _texts[filename] = dict.fromkeys([*earlier[-_MOST_VERSIONS:], text])
        if not os.path.isfile(filename):
            _remember(filename, text)


def each_in_turn(filename: str) -> Iterator[tuple[str, str]]:
    """Each file and text that code of this file name may be from, newest first.

    Errors and tracebacks quote a text for as long as the next is not asked for.
    """
    for name in reversed([*_texts]) if filename == NO_FILE else [filename]:
        before = linecache.cache.get(name)
        for text in reversed(_texts.get(name, {})):
            _remember(name, text)
            yield name, text
            if before is None:
                del linecache.cache[name]
            else:
                linecache.cache[name] = before
