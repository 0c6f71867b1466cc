"""Finds devices by name. Nothing here touches the driver until a device is asked for."""

import os
import re
import threading
from collections.abc import Iterable

from ..core import settings
from ..core.types.arrays import CPU, Described
from .backends import gpu_count, is_usable, open_device, seems_to_have_a_gpu
from .current_stream import refuse_to_wait_in_a_graph
from .device import Device
from .warning import warn_the_user

_opened: dict[str, Device] = {}
_known: dict[str | None, Device] = {}
"""The open devices by each name that has been used. None stands for the first that there is."""
_lock = threading.Lock()


def _renew_lock() -> None:
    """Runs in a forked child, where the thread that may have held the lock does not exist."""
    global _lock  # noqa: PLW0603
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


def canonical_name(name: str, source: str = "the device") -> str:
    """Returns `"cpu"` or `"cuda:N"`. `source` says in the error message where `name` came from."""
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,4}))?", name) if type(name) is str else None
    if not match:
        raise ValueError(f'{source} must be "cpu", "cuda" or "cuda:N", not {name!r}')
    return CPU if name == CPU else f"cuda:{int(match[1] or 0)}"


def default_name() -> str:
    """Returns the device that `FENCEPOST_DEVICE` names, else the first GPU, else the CPU."""
    if chosen := settings.default_device():
        return canonical_name(chosen, "FENCEPOST_DEVICE")
    return "cuda:0" if gpu_count() else CPU


def get_device(name: str | None = None) -> Device:
    """Returns the device of that name, or the default one, and opens it on first use."""
    given = settings.default_device() if name is None else name
    if (given is None or type(given) is str) and (device := _known.get(given)):
        return device
    name = default_name() if name is None else canonical_name(name)
    with _lock:
        if name not in _opened:
            _opened[name] = open_device(name)
        _known[given] = _opened[name]
        return _opened[name]


def devices() -> list[str]:
    """Returns the names of the devices that kernels can run on: each GPU, then `"cpu"`."""
    return [*(f"cuda:{ordinal}" for ordinal in range(gpu_count())), CPU]


def synchronize() -> None:
    """Waits for all work on every device, and raises any exception that a kernel raised."""
    refuse_to_wait_in_a_graph()
    for device in list(_opened.values()):
        if is_usable(device):
            device.synchronize()


def release_memory() -> None:
    """Gives the memory that is kept for later arrays back to each GPU. It first synchronizes."""
    refuse_to_wait_in_a_graph()
    for device in list(_opened.values()):
        if is_usable(device):
            device.release_memory()


_warned_of_cpu = False


def _likely_default() -> str:
    """Guesses `default_name` without starting CUDA, so that a forked child can still start it."""
    if settings.default_device():
        return default_name()
    return "cuda:0" if seems_to_have_a_gpu() else CPU


def warn_if_gpu_is_unused(arguments: Iterable[object]) -> None:
    """For a launch on the CPU: warns, once in a process, if the default device is a GPU.

    An `fp.Array` among the arguments shows that the user chose the CPU on purpose.
    """
    global _warned_of_cpu  # noqa: PLW0603
    ours = any(isinstance(argument, Described) for argument in arguments)
    if not (_warned_of_cpu or ours) and (default := _likely_default()) != CPU:
        _warned_of_cpu = True
        warn_the_user(
            "this launch runs on the CPU, because its arrays are there; to run it on "
            f"{default}, move them there with fp.asarray",
            UserWarning,
        )
