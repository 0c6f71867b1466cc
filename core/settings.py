"""Settings that come from the environment, and a kernel's options."""

import os
from dataclasses import dataclass


def default_device() -> str | None:
    """The device that `FENCEPOST_DEVICE` names."""
    return os.environ.get("FENCEPOST_DEVICE") or None


def debugging() -> bool:
    """Whether `FENCEPOST_DEBUG` asks for the compiler's own tracebacks and checks."""
    return os.environ.get("FENCEPOST_DEBUG", "0") not in ("", "0")


def dump_folder() -> str | None:
    """Where `FENCEPOST_DUMP` wants every stage of every kernel; `"1"` is standard error."""
    folder = os.environ.get("FENCEPOST_DUMP", "0")
    return None if folder in ("", "0") else folder


@dataclass(frozen=True)
class Options:
    """What `fp.kernel(...)` was given, apart from the pipeline."""

    checked: bool = True
    contract: bool = True
    fastmath: bool = False
    max_depth: int = 64

    def __post_init__(self) -> None:
        for name in ("checked", "contract", "fastmath"):
            if not isinstance(value := getattr(self, name), bool):
                raise TypeError(f"`{name}` must be True or False, not {value!r}")
        if type(self.max_depth) is not int or not 1 <= self.max_depth < 2**31:
            raise ValueError(f"`max_depth` must be an int from 1 to 2**31 - 1: {self.max_depth!r}")
