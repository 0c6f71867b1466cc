"""Keeps the functions that lowering has pruned out of a device library."""

from typing import Any

from ...core.host.fingerprints import digest
from .files import Store
from .tools import tool_versions

KIND = "library"


class LibraryCache:
    """If `strict`, a file that cannot be written is an `OSError`, and not a warning."""

    def __init__(self, store: Store, *, strict: bool = False) -> None:
        self._store = store
        self._write = store.put if strict else store.write

    @staticmethod
    def _place(library: Any, function: str) -> tuple[str, str]:
        return digest(library, tool_versions("cpu")), f"{KIND}.{function}"

    def get(self, library: Any, function: str) -> bytes | None:
        bitcode = self._store.read(*self._place(library, function))
        if bitcode is not None:
            self._store.note_use(*self._place(library, function))
        return bitcode

    def put(self, library: Any, function: str, bitcode: bytes) -> None:
        self._write(*self._place(library, function), bitcode)
