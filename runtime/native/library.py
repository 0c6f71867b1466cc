"""Compiles the native launcher, or finds it in the disk cache, and links it into the process."""

import ctypes
import functools
import platform
from typing import Any

from ...compiler.cache.files import Store
from ...compiler.cache.libraries import LAUNCHER, DiskLibraryCache
from ...core.forking import COMPILING, lazy_import
from ..jit import link
from . import shared_words
from .formats import Shared

_FAST_CALL, _KEYWORDS, _ONE_ARGUMENT = 0x80, 0x2, 0x8
"""CPython's `METH_FASTCALL`, `METH_KEYWORDS` and `METH_O`."""
_EXPORTS = {
    "launch": _FAST_CALL | _KEYWORDS,
    "find": _FAST_CALL,
    **dict.fromkeys(("bind", "place_or_none", "__getitem__"), _ONE_ARGUMENT),
}


class _MethodDefinition(ctypes.Structure):
    """A `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def object_code(cache: DiskLibraryCache) -> bytes:
    """Returns the launcher's object file. The cache's key covers all of our own source."""
    key = ("launcher", platform.machine()), LAUNCHER
    if (binary := cache.get(*key)) is None:
        cache.put(*key, binary := _compile())
    return binary


@functools.cache
def _compile() -> bytes:
    sources = [
        lazy_import(".code.arguments", __package__),
        lazy_import(".code.conditions", __package__),
        lazy_import(".code.launch", __package__),
        lazy_import(".code.objects", __package__),
        lazy_import(".code.places", __package__),
    ]
    with COMPILING:
        return lazy_import("...lowering.host_code", __package__).compile_modules(sources, _EXPORTS)


class Library:
    """The loaded launcher. It is never unloaded, since any object may refer to its functions."""

    def __init__(self, launchable: type) -> None:
        shared_words.fill(launchable)
        self._shared = shared_words.KEPT_ALIVE
        imports = {"shared": ctypes.addressof(shared_words.WORDS)}
        found = link(self, object_code(DiskLibraryCache(Store())), [*_EXPORTS], imports)
        self._definitions = {
            name: _MethodDefinition(name.encode(), found[name], flags)
            for name, flags in _EXPORTS.items()
        }
        shared_words.WORDS[Shared.BOUND_LAUNCH] = ctypes.addressof(self._definitions["launch"])
        self.bind, self.find, self.place_of = (
            _call("PyCFunction_NewEx", ctypes.byref(self._definitions[name]), None, None)
            for name in ("bind", "find", "place_or_none")
        )
        ctypes.PYFUNCTYPE(None)(("Py_IncRef", ctypes.pythonapi))(ctypes.py_object(self))

    def replace_getitem(self, cls: type) -> None:
        """Gives `Launchable` the native `__getitem__`, with the signature and docstring it had."""
        definition = self._definitions["__getitem__"]
        definition.doc = (
            f"__getitem__(self, config)\n--\n\n{vars(cls)['__getitem__'].__doc__}".encode()
        )
        method = _call("PyDescr_NewMethod", ctypes.py_object(cls), ctypes.byref(definition))
        setattr(cls, "__getitem__", method)  # noqa: B010


def _call(function: str, *arguments: Any) -> Any:
    """Calls a function of CPython's that returns an object. Others share `pythonapi`'s own."""
    return ctypes.PYFUNCTYPE(ctypes.py_object)((function, ctypes.pythonapi))(*arguments)
