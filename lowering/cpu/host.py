"""Describes the host CPU. It imports llvmlite but not xDSL, so that a cache lookup can use it."""

import functools
import importlib
from typing import Any

from ...core.targets.target import Target

_binding: Any = importlib.import_module("llvmlite.binding")

LEVELS = {
    1: ("64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2"),
    2: ("crc32", "cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"),
    3: ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"),
    4: ("avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"),
}
"""The features that each x86-64 microarchitecture level adds, by LLVM's names."""


@functools.cache
def features() -> dict[str, bool]:
    return dict(_binding.get_host_cpu_features())


def model() -> str:
    return _binding.get_host_cpu_name()


def triple() -> str:
    return _binding.get_process_triple()


def identity() -> tuple[str, str, list[str]]:
    """Returns a key that is equal on machines that get the same code for the target `cpu`."""
    return triple(), model(), sorted(name for name, present in features().items() if present)


def level() -> int:
    """Returns the host's x86-64 microarchitecture level, or 0 on another architecture.

    It goes by the features and not by the model, since a virtual machine may hide some features.
    """
    lacking = (n for n, names in LEVELS.items() if not all(map(features().get, names)))
    return next(lacking, len(LEVELS) + 1) - 1


def is_model(target: Target) -> bool:
    """Whether `target` names the host's own CPU model."""
    return target.name == f"cpu:{model()}"
