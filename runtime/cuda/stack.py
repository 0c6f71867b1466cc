"""The stack of a recursive kernel, whose size the driver cannot work out."""

import ctypes
import re

from ...compiler.job import Artifact
from ...core.errors import LaunchError
from . import driver

_MAX_BYTES = 500 * 1024


class RecursionStack:
    """Reserves enough stack for the deepest recursion that `max_depth` allows.

    The limit on the stack belongs to the context, and another library may lower it. So each launch
    checks it.
    """

    def __init__(self, artifact: Artifact, log: str) -> None:
        frames = [int(size) for size in re.findall(r"(\d+) bytes stack frame", log)]
        if not frames:
            raise LaunchError(f"the assembler did not say how much stack `{artifact.name}` needs")
        self._name, depth = artifact.name, artifact.options.max_depth
        self._bytes = sum(frames) + depth * max(frames)
        self._advice = f"lower `max_depth`, which is {depth}; each level takes {max(frames)} bytes"
        if self._bytes > _MAX_BYTES:
            raise LaunchError(
                f"`{self._name}` needs {self._bytes:,} bytes of stack for each thread, and the "
                f"limit is {_MAX_BYTES:,}\nhelp: {self._advice}"
            )
        self._limit = driver.api().CUlimit.CU_LIMIT_STACK_SIZE
        self._query = driver.entry_point("cuCtxGetLimit", may_block=True)

    def is_reserved(self) -> bool:
        size = ctypes.c_size_t()
        return not self._query(ctypes.byref(size), int(self._limit)) and size.value >= self._bytes

    def reserve(self) -> None:
        if not self.is_reserved():
            try:
                with driver.relaxed_capture_mode():
                    driver.call("cuCtxSetLimit", self._limit, self._bytes)
            except MemoryError as error:
                error.add_note(f"it was reserving stacks for `{self._name}`\nhelp: {self._advice}")
                raise
