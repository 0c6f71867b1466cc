"""The CUDA driver, through cuda-bindings, with every return code checked."""

import ctypes
import functools
import glob
import os
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from ...core import settings
from ...core.background import meanwhile
from ...core.errors import LaunchError
from ...core.forking import lazy_import
from ...core.targets.ptx_versions import OLDEST_RELEASE, Release

OLDEST_DRIVER = 525
_CUDA_VERSION = 1000 * OLDEST_RELEASE[0] + 10 * OLDEST_RELEASE[1]
_LIBRARY = "libcuda.so.1"
LEGACY_STREAM = 1
"""`CU_STREAM_LEGACY`. An environment variable can make the bindings take 0 for another stream."""
_FORKED = (
    "CUDA cannot be used in a process that was forked after any library first used the GPU\n"
    'help: start workers with `multiprocessing.get_context("spawn")`'
)

_started_in: int | None = None
"""The id of the process that called `cuInit`."""


class DriverError(LaunchError):
    """A driver call failed. `name` is the error's name in `cuda.h`."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


@functools.cache
def api() -> Any:
    """Returns `cuda.bindings.driver`, which is slow to import and has no type annotations."""
    return lazy_import("cuda.bindings.driver")


@functools.cache
def entry_point(function: str, *, may_block: bool) -> Any:
    """Returns a driver function for ctypes to call, which saves a microsecond over `api()`.

    The function takes ctypes objects and returns the error code. It has the signature of CUDA 12.0,
    whereas the bindings may ask for a later one that the driver lacks. It releases the GIL only if
    it `may_block`.
    """
    return (ctypes.CFUNCTYPE if may_block else ctypes.PYFUNCTYPE)(ctypes.c_int)(
        address_of(function)
    )


@functools.cache
def address_of(function: str) -> int:
    """Returns the address of a driver function, in the version that CUDA 12.0 has."""
    legacy = api().CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
    return int(call("cuGetProcAddress", function.encode(), _CUDA_VERSION, legacy)[0])


def failure(function: str, code: Any) -> Exception:
    """Returns the exception for an error code of the driver's."""
    if in_forked_child():
        return DriverError(_FORKED)
    code = api().CUresult(code)
    text = api().cuGetErrorString(code)[1] or b"unknown error"
    message = f"{function} failed: {text.decode()} ({code.name})"
    if code.name == "CUDA_ERROR_OUT_OF_MEMORY":
        return MemoryError(f"the GPU is out of memory: {message}")
    if code.name in ("CUDA_ERROR_ILLEGAL_ADDRESS", "CUDA_ERROR_MISALIGNED_ADDRESS"):
        message += (
            "\nhelp: this process cannot use the GPU again; if a kernel has `checked=False`, "
            "run it with checks to find the bad index"
        )
    if "STREAM_CAPTURE" in code.name:
        message += (
            "\nhelp: no thread may wait for the GPU, or read from it, while one records a graph"
        )
    return DriverError(message, code.name)


def call(function: str, *arguments: Any) -> Any:
    """Calls the driver, and raises if it fails. Returns one result, a tuple of them, or None."""
    code, *results = getattr(api(), function)(*arguments)
    if code:
        raise failure(function, code)
    return results[0] if len(results) == 1 else tuple(results) or None


def call_entry_point(function: str, *arguments: Any) -> None:
    if code := entry_point(function, may_block=True)(*arguments):
        raise failure(function, code)


@contextmanager
def relaxed_capture_mode() -> Generator[None]:
    """Allows this thread the calls that would otherwise invalidate any thread's stream capture."""
    relaxed = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = call("cuThreadExchangeStreamCaptureMode", relaxed)
    try:
        yield
    finally:
        call("cuThreadExchangeStreamCaptureMode", before)


def gpu_of(address: int) -> int | None:
    """Returns the ordinal of the GPU that has memory at this address, or None."""
    if not gpu_count():
        return None
    attribute = api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    code, ordinal = api().cuPointerGetAttribute(attribute, address)
    if code and in_forked_child():
        raise failure("cuPointerGetAttribute", code)
    return None if code else int(ordinal)


def in_forked_child() -> bool:
    """Whether this process was forked from one that had started CUDA, and so cannot use it."""
    return _started_in not in (None, os.getpid())


def _is_loaded() -> bool:
    try:
        ctypes.CDLL(_LIBRARY, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _initialise() -> None:
    """Starts the driver, or raises `OSError` if there is none.

    The bindings take 40 ms to import. So the slow first `cuInit` goes through ctypes during that
    import, and a second one, through the bindings, reports what went wrong. That order has two
    exceptions. It kills a child that was forked after another library started the driver. And
    compute-sanitizer would report each function that the bindings then look up in vain.
    """
    if not (_is_loaded() or settings.is_under_compute_sanitizer()):
        library = ctypes.CDLL(_LIBRARY)
        with meanwhile(api):
            library.cuInit(0)
    if (version := call("cuDriverGetVersion")) < _CUDA_VERSION:
        raise DriverError(f"the driver is for CUDA {version // 1000}.{version % 1000 // 10}")
    call("cuInit", 0)


@functools.cache
def _start() -> tuple[int, str]:
    """Starts CUDA. Returns the number of GPUs, and the reason to give if that is 0."""
    global _started_in  # noqa: PLW0603
    try:
        if in_forked_child():  # forked during another thread's `cuInit`, whose locks stay held
            raise DriverError(_FORKED, "CUDA_ERROR_NOT_INITIALIZED")
        _started_in = os.getpid()
        _initialise()
        return call("cuDeviceGetCount"), "the driver finds no GPU"
    except (DriverError, ImportError, OSError, RuntimeError) as error:
        _started_in = None
        return 0, _reason_for(error)


def _reason_for(error: Exception) -> str:
    """Says why CUDA did not start, and warns if the machine does seem to have a GPU."""
    if isinstance(error, ImportError):
        return "cuda-bindings is not installed"
    if not isinstance(error, DriverError) or error.name == "CUDA_ERROR_STUB_LIBRARY":
        return f"NVIDIA's driver is not installed; a GPU needs {OLDEST_DRIVER} or newer"
    if error.name == "CUDA_ERROR_NO_DEVICE":
        return "the driver finds no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
    if error.name == "CUDA_ERROR_NOT_INITIALIZED":  # `cuInit` returns this only after a fork
        reason = _FORKED
    else:
        reason = f"{error}; fencepost needs a working NVIDIA driver, {OLDEST_DRIVER} or newer"
    warnings.warn(f"no GPU can be used: {reason}", RuntimeWarning, stacklevel=3)
    return reason


def seems_to_have_a_gpu() -> bool:
    """Guesses without starting CUDA, since workers that are forked after that cannot use a GPU."""
    if _started_in is not None:
        return bool(gpu_count())
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()[:1] in ("", "-")
    return not is_hidden and bool(glob.glob("/dev/nvidia[0-9]*"))


@functools.cache
def release() -> Release:
    """Returns the newest release of CUDA that the driver supports."""
    major, rest = divmod(call("cuDriverGetVersion"), 1000)
    return major, rest // 10


def gpu_count() -> int:
    return _start()[0]


def why_no_gpu() -> str:
    return _start()[1]


def description() -> str:
    """Returns the driver's version and path, or why it cannot be used."""
    if not gpu_count():
        return why_no_gpu()
    path = lazy_import("cuda.pathfinder").load_nvidia_dynamic_lib("cuda").abs_path
    return "for CUDA {}.{}, at {}".format(*release(), os.path.realpath(path))
