"""Chooses among the back ends. No other generic runtime code imports `cpu/` or `cuda/`."""

from ..compiler.building import prepare_cache_for_gpu
from ..core.background import meanwhile
from ..core.errors import LaunchError
from ..core.forking import lazy_import
from ..core.types.arrays import CPU
from .cuda.driver import gpu_count, gpu_of, in_forked_child, seems_to_have_a_gpu, why_no_gpu
from .device import Device

__all__ = ["gpu_count", "gpu_of", "is_usable", "open_device", "seems_to_have_a_gpu", "why_no_gpu"]


def open_device(name: str) -> Device:
    """Opens `"cpu"` or `"cuda:N"`. Only that back end is imported, since few programs need both."""
    if name == CPU:
        return lazy_import(".cpu.device", __package__).CpuDevice()
    # An import inside the block would wait for those of the other thread.
    ordinal, contexts = _ordinal(name), lazy_import(".cuda.context", __package__)
    with meanwhile(_prepare_for_a_gpu):
        context = contexts.PrimaryContext(ordinal)
    return lazy_import(".cuda.device", __package__).CudaDevice(ordinal, context)


def _prepare_for_a_gpu() -> None:
    lazy_import(".cuda.device", __package__)
    prepare_cache_for_gpu()


def is_usable(device: Device) -> bool:
    """Whether this process can use an open device. The child of a fork cannot use a GPU."""
    return device.name == CPU or not in_forked_child()


def _ordinal(name: str) -> int:
    ordinal, count = int(name.partition(":")[2]), gpu_count()
    if count == 0:
        raise LaunchError(f'there is no "{name}": {why_no_gpu()}')
    if ordinal >= count:
        raise LaunchError(f'there is no "{name}": the last GPU is "cuda:{count - 1}"')
    return ordinal
