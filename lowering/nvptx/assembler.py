"""Assembles PTX into a cubin with nvJitLink, which is loaded by its path and called through ctypes.

`cuda.core.Linker` has the same options and logs, and it too needs no driver. It is not used, for
three reasons that were measured with cuda-core 1.3.1:

- It runs whichever nvJitLink the process loaded first, as `cuda.bindings` does. Once a library such
  as PyTorch for CUDA 12 has loaded 12.9, it runs that copy even if 13 is loaded too. The cubin
  would depend on the order of imports, and the cache key would name a tool that did not run.
- It cannot be imported with cuda-bindings 12.9.4 or 13.3, since it needs 12.9.8 or 13.5. PyTorch
  pins the bindings, so fencepost has to work with the older ones.
- Importing it takes 0.15 s, plus about 1 s for `ml_dtypes` 0.7, which it imports and fencepost
  loads only for bfloat16. Loading the library by its path takes 0.02 s.
"""

import ctypes
import functools
from typing import Any

from ...core.errors import refusal
from ...core.targets import nvjitlink

_INPUT_PTX = 2
_OPTIONS = ("-lineinfo", "-Xptxas=-v", "-verbose", "-no-cache")


class NoAssemblerError(Exception):
    """nvJitLink is missing or does not know the target, so the driver has to assemble the PTX."""


class Assembler:
    """One loaded copy of nvJitLink."""

    def __init__(self, path: str) -> None:
        major, minor = ctypes.c_uint(), ctypes.c_uint()
        try:
            self._library: Any = ctypes.CDLL(path)
            self._library.nvJitLinkVersion(ctypes.byref(major), ctypes.byref(minor))
        except OSError as error:
            raise NoAssemblerError(f"nvJitLink cannot be loaded: {error}") from None
        self.path, self.version = path, (major.value, minor.value)

    def __str__(self) -> str:
        return "nvJitLink {}.{}".format(*self.version)

    def assemble(self, ptx: str, target: str, *extra_options: str) -> tuple[bytes, str]:
        """Returns the cubin and the log, or raises `CompileError` with the log as its note."""
        library, handle = self._library, ctypes.c_void_p()
        options = [option.encode() for option in (f"-arch={target}", *_OPTIONS, *extra_options)]
        array = (ctypes.c_char_p * len(options))(*options)
        try:
            if library.nvJitLinkCreate(ctypes.byref(handle), len(options), array):
                raise NoAssemblerError(f"{self} does not know {target}")
            data = ptx.encode()
            size = ctypes.c_size_t(len(data) + 1)
            failed = library.nvJitLinkAddData(handle, _INPUT_PTX, data, size, b"kernel")
            if failed or library.nvJitLinkComplete(handle):
                help = (
                    "check any inline assembly and passes of your own; "
                    "without those, please report this"
                )
                log = self._fetch(handle, "ErrorLog").decode(errors="replace").strip("\0\n")
                raise refusal("E0504", f"{self} rejects the PTX", help, log)
            log = self._fetch(handle, "InfoLog").decode(errors="replace")
            return self._fetch(handle, "LinkedCubin"), log
        finally:
            if handle:
                library.nvJitLinkDestroy(ctypes.byref(handle))

    def _fetch(self, handle: ctypes.c_void_p, what: str) -> bytes:
        """Returns the output of `nvJitLinkGet<what>`, such as a log or the cubin."""
        size = ctypes.c_size_t()
        code = self._library[f"nvJitLinkGet{what}Size"](handle, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value + 1)  # a log's size may leave out its NUL
        if code := code or (size.value and self._library[f"nvJitLinkGet{what}"](handle, data)):
            raise RuntimeError(f"nvJitLinkGet{what} failed with the code {code}")
        return data.raw[:-1]


@functools.cache
def assembler() -> Assembler:
    """Returns the nvJitLink that the cache key names, or raises `NoAssemblerError`."""
    if (found := nvjitlink.installed()) is None:
        raise NoAssemblerError("nvJitLink is not installed (the `nvidia-nvjitlink` wheel)")
    return Assembler(found.path)
