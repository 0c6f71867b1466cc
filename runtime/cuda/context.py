"""A GPU's primary context, which is the one that PyTorch, CuPy and JAX use too."""

import ctypes
import weakref
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import Any

from . import driver

_DESTROYED = 709
"""`CUDA_ERROR_CONTEXT_IS_DESTROYED`."""


class PrimaryContext:
    """Makes driver calls with the context current, and notices if another library resets it."""

    def __init__(self, ordinal: int) -> None:
        self.handle = driver.call("cuDevicePrimaryCtxRetain", driver.call("cuDeviceGet", ordinal))
        self.address = int(self.handle)
        # The CUDA runtime takes no context to mean GPU 0, so GPU 0's may stay current after none.
        self._need_no_restoring = (self.address,) if ordinal else (self.address, 0)
        self._query = driver.entry_point("cuCtxGetId", may_block=False)
        self._identity = int(driver.call("cuCtxGetId", self.handle))
        """The context's id. A reset destroys all that is in the context, and changes only this."""
        self._current_id = ctypes.c_uint64()
        self._current_id_pointer = ctypes.byref(self._current_id)

    def is_current(self) -> bool:
        """Whether the context is current and intact. The caller has to hold the device's lock."""
        return (
            not self._query(None, self._current_id_pointer)
            and self._current_id.value == self._identity
        )

    def _refuse_if_reset(self) -> None:
        answer = ctypes.c_uint64()
        code = self._query(None, ctypes.byref(answer))
        if code == _DESTROYED or (not code and answer.value != self._identity):
            raise driver.DriverError(
                "another library has reset the GPU, which destroyed every array and kernel on it\n"
                "help: leave out `cudaDeviceReset` and the like, or start a new process"
            )

    @contextmanager
    def current(self) -> Generator[None]:
        """Makes the context current in this thread, and afterwards restores any other that was."""
        previous = int(driver.call("cuCtxGetCurrent"))
        if previous != self.address:
            driver.call("cuCtxSetCurrent", self.handle)
        try:
            self._refuse_if_reset()
            yield
        finally:
            if previous not in self._need_no_restoring:
                driver.call("cuCtxSetCurrent", previous)

    def call(self, function: str, *arguments: Any) -> Any:
        with self.current():
            return driver.call(function, *arguments)

    def call_during_captures(self, function: str, *arguments: Any) -> Any:
        """Makes a harmless call that the driver would forbid while another library captures."""
        with self.current(), driver.relaxed_capture_mode():
            return driver.call(function, *arguments)

    def release_with(self, owner: object, function: str, resource: Any) -> None:
        """Calls `function(resource)` when `owner` is collected."""
        weakref.finalize(owner, self._release, function, resource).atexit = False

    def _release(self, function: str, resource: Any) -> None:
        # The call fails only if the context is lost, which the user's own calls report.
        with suppress(driver.DriverError):
            if not driver.in_forked_child():
                self.call_during_captures(function, resource)
