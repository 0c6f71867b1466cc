"""Stores checksummed files in a folder that many processes and machines may share.

A file is written under a temporary name and then renamed, so a reader finds all of it or none. Any
file may be deleted at any time, which only causes a miss.
"""

import errno
import hashlib
import os
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ...core import settings

_LAYOUT = "entries-1"
_MAGIC = b"fencepost cache entry\n"
_GROUP = re.compile(r"[0-9a-f]{32}")
_TEMPORARY = re.compile(r"(?:(\w+)\.(\d{1,9})\.)?.*\.tmp")
_ABANDONED_AFTER_SECONDS = 3600
_TRANSIENT_ERRORS = (errno.ENOENT, errno.ESTALE, errno.EBUSY, errno.EINTR, errno.EAGAIN, errno.EIO)
"""Errors that a shared file system gives now and then, or that a concurrent eviction causes."""
_FEW_GROUPS = 64
_warned: set[str] = set()
_room: dict[tuple[str, int], int] = {}
"""By folder and size limit, the bytes that were free at the last `tidy`, less our writes since."""


def _warn_once(subject: str, message: str) -> None:
    if subject not in _warned:
        _warned.add(subject)
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _machine() -> str:
    return hashlib.sha256(os.fsencode(os.uname().nodename)).hexdigest()[:8]


def _is_visible(name: str) -> bool:
    """False for a hidden file, such as the `.nfs*` that NFS keeps for a deleted but open one."""
    return not name.startswith(".")


def _header(group: str, name: str, payload: bytes) -> bytes:
    """Returns a file's header. Its checksum covers the name too, so entries cannot be swapped."""
    return _MAGIC + hashlib.sha256(f"{group}/{name}\n".encode() + payload).digest()


class File(NamedTuple):
    group: str
    name: str
    size: int
    used: float

    @property
    def is_temporary(self) -> bool:
        return self.name.endswith(".tmp")


class Store:
    """The cache folder that the settings name. Files lie in groups, one for each kernel."""

    def __init__(self) -> None:
        self.mode = settings.cache_mode()
        self.limit = settings.cache_size()
        self.folder, self._home = settings.cache_folder()
        self._root = os.path.join(self.folder, _LAYOUT)

    def path(self, group: str, name: str = "") -> str:
        return os.path.join(self._root, group, name)

    def names(self, group: str) -> list[str]:
        try:
            found = os.listdir(self.path(group)) if self.mode != "off" else []
        except OSError:
            return []
        return sorted(name for name in found if _is_visible(name) and not name.endswith(".tmp"))

    def check(self, group: str, name: str) -> bytes:
        """Returns a file's payload. Raises `ValueError` if it is damaged."""
        with open(self.path(group, name), "rb") as file:
            head, payload = file.read(len(_MAGIC) + 32), file.read()
        if head != _header(group, name, payload):
            raise ValueError("its checksum is wrong" if head else "it is empty")
        return payload

    def read(self, group: str, name: str) -> bytes | None:
        """Returns a file's payload, or None. A damaged file is discarded with a warning."""
        try:
            return None if self.mode == "off" else self.check(group, name)
        except ValueError as error:
            self.discard(group, name, str(error))
        except OSError as error:
            # Only if the file itself is at fault, and not the folders above it.
            if error.errno not in _TRANSIENT_ERRORS and os.path.lexists(self.path(group, name)):
                self.discard(group, name, f"it cannot be read: {error.strerror}")
        return None

    def discard(self, group: str, name: str, reason: str) -> None:
        path = self.path(group, name)
        if self.mode == "on":
            self.remove(group, name)
        _warn_once(path, f"the cache entry {path} is damaged, so it is compiled again: {reason}")

    def note_use(self, group: str, name: str) -> None:
        """Updates a file's time, so that it is evicted later."""
        if self.mode == "on":
            with suppress(OSError):
                os.utime(self.path(group, name))

    def write(self, group: str, name: str, payload: bytes) -> None:
        """Writes a file if the cache is writable. The first lasting failure gives a warning."""
        try:
            if self.mode == "on":
                self.put(group, name, payload)
        except OSError as error:
            if error.errno not in _TRANSIENT_ERRORS or not os.path.isdir(self._root):
                _warn_once(
                    self.folder,
                    f"compiled kernels are kept only in memory, since {self.folder} cannot be "
                    f"written: {error.strerror}; set FENCEPOST_CACHE_DIR to a folder that can be, "
                    "or FENCEPOST_CACHE to read-only or off",
                )

    def put(self, group: str, name: str, payload: bytes) -> None:
        """Writes a file, or raises `OSError`."""
        if self._home and not os.path.isdir(self._home):
            raise FileNotFoundError(errno.ENOENT, "there is no home folder")
        content = _header(group, name, payload) + payload
        for attempts_left in (2, 1, 0):
            temporary = self.path(group, f"{_machine()}.{os.getpid()}.{os.urandom(8).hex()}.tmp")
            try:
                os.makedirs(self.path(group), exist_ok=True)
                with open(temporary, "xb") as file:
                    file.write(content)
                os.replace(temporary, self.path(group, name))
                break
            except OSError as error:
                # `makedirs` also fails if the folder is there and then is evicted.
                if not attempts_left or error.errno not in (*_TRANSIENT_ERRORS, errno.EEXIST):
                    raise
            finally:
                with suppress(OSError):
                    os.unlink(temporary)
        if self._should_tidy(len(content)):
            self.tidy()

    def _should_tidy(self, written: int) -> bool:
        """Whether to call `tidy` after a write.

        Listing every file is slow, so all writers together do it about 32 times while the cache
        fills once.
        """
        if int.from_bytes(os.urandom(4)) / 2**32 * self.limit < 32 * written:
            return True
        if (key := (self._root, self.limit)) not in _room:
            return len(self._groups()) <= _FEW_GROUPS
        _room[key] -= written
        return _room[key] < 0

    def _groups(self) -> list[str]:
        try:
            return [name for name in os.listdir(self._root) if _GROUP.fullmatch(name)]
        except OSError:
            return []

    def files(self) -> Iterator[File]:
        for group in self._groups():
            with suppress(OSError), os.scandir(self.path(group)) as entries:
                for entry in (entry for entry in entries if _is_visible(entry.name)):
                    with suppress(OSError):
                        status = entry.stat(follow_symlinks=False)
                        yield File(group, entry.name, status.st_size, status.st_mtime)

    def remove(self, group: str, name: str) -> None:
        for remove, path in ((os.unlink, name), (os.rmdir, name), (os.rmdir, "")):
            with suppress(OSError):
                remove(self.path(group, path))

    def tidy(self) -> None:
        """Removes what killed writers left behind, and evicts the least recently used files."""
        kept: list[File] = []
        for file in list(self.files()):
            if not file.is_temporary:
                kept.append(file)
            elif _is_abandoned(file):
                self.remove(file.group, file.name)
        total = sum(file.size for file in kept)
        wanted = self.limit * 0.9 if total > self.limit else total
        for file in sorted(kept, key=lambda file: file.used):
            if total <= wanted:
                break
            self.remove(file.group, file.name)
            total -= file.size
        _room[self._root, self.limit] = self.limit - total


def _is_abandoned(file: File) -> bool:
    """Guesses whether a temporary file's writer is gone. A wrong guess only costs it a retry."""
    owner = _TEMPORARY.fullmatch(file.name)
    if owner and owner[1] == _machine():
        try:
            os.kill(int(owner[2]), 0)
        except ProcessLookupError:
            return True
        except OSError:
            pass
    return time.time() - file.used > _ABANDONED_AFTER_SECONDS
