"""Settings that come from the environment, and a kernel's options."""

import os
import re
import sys
from dataclasses import dataclass
from typing import NamedTuple


def default_device() -> str | None:
    """Returns the device that `FENCEPOST_DEVICE` names, if any."""
    return os.environ.get("FENCEPOST_DEVICE") or None


def debugging() -> bool:
    """Whether `FENCEPOST_DEBUG` asks for the compiler's own tracebacks and checks."""
    return os.environ.get("FENCEPOST_DEBUG", "0") not in ("", "0")


CHECK, CHECKED, FAULTY, EXPECTED = "FENCEPOST_CHECK_FOR_COMMAND", b".", b"!", b"?"
"""The environment variable by which `fencepost check` configures a script's processes.

They append to the command's tally file: `CHECKED` for each launch, and `FAULTY` for each fault,
or `EXPECTED` for one inside the script's own `fp.check()`.
"""


class CheckingCommand(NamedTuple):
    """The options of `fencepost check`, and its tally file."""

    seed: int
    seeds: int
    target: str | None
    tally: str

    def __str__(self) -> str:
        return f"{self.seed} {self.seeds} {self.target or ''} {self.tally}"


def checking_command() -> CheckingCommand | None:
    """Returns the `fencepost check` that this process runs under, if any."""
    if not (text := os.environ.get(CHECK)):
        return None
    seed, seeds, target, tally = text.split(" ", 3)
    return CheckingCommand(int(seed), int(seeds), target or None, tally)


def is_under_compute_sanitizer() -> bool:
    return "NV_SANITIZER_INJECTION_PORT_BASE" in os.environ


def dump_folder() -> str | None:
    """Returns the folder that `FENCEPOST_DUMP` names, `"1"` for standard error, or None."""
    folder = os.environ.get("FENCEPOST_DUMP", "0")
    if folder.lower() in ("", "0", "false", "no", "off"):
        return None
    return "1" if folder.lower() in ("true", "yes", "on") else folder


def cache_mode() -> str:
    mode = os.environ.get("FENCEPOST_CACHE") or "on"
    if mode not in ("on", "read-only", "off"):
        raise ValueError(f'FENCEPOST_CACHE must be "on", "read-only" or "off", not {mode!r}')
    return mode


def cache_size() -> int:
    """Returns the most bytes that the disk cache may keep."""
    text = os.environ.get("FENCEPOST_CACHE_SIZE") or "1G"
    match = re.fullmatch(r"\s*([0-9]{1,18}(?:\.[0-9]+)?)\s*(?:([KMGT])I?)?B?\s*", text.upper())
    if not match:
        raise ValueError(f"FENCEPOST_CACHE_SIZE must be a size such as 500M or 2G, not {text!r}")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def cache_folder() -> tuple[str, str]:
    """Returns the cache's folder, and the home folder if the cache lies in it, or else "".

    The cache creates its own folder, but never a missing home folder.
    """
    if folder := os.environ.get("FENCEPOST_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(folder)), ""
    if os.path.isabs(base := os.environ.get("XDG_CACHE_HOME", "")):
        return os.path.join(base, "fencepost"), ""
    home = os.path.expanduser("~")
    base = "Library/Caches" if sys.platform == "darwin" else ".cache"
    return os.path.join(home, base, "fencepost"), home


@dataclass(frozen=True)
class Options:
    """The options of `fp.kernel(...)`, apart from the pipeline."""

    checked: bool = True
    contract: bool = True
    fastmath: bool = False
    max_depth: int = 64
    max_threads: int | None = None
    min_blocks: int | None = None

    def __post_init__(self) -> None:
        for name in ("checked", "contract", "fastmath"):
            if not isinstance(value := getattr(self, name), bool):
                raise TypeError(f"`{name}` must be True or False, not {value!r}")
        for name, most in (("max_threads", 1024), ("min_blocks", 32)):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or not 1 <= value <= most):
                raise ValueError(f"`{name}` must be None or an int from 1 to {most}, not {value!r}")
        if self.min_blocks and not self.max_threads:
            raise ValueError("`min_blocks` needs `max_threads`, to say how large those blocks are")
        if type(self.max_depth) is not int or not 1 <= self.max_depth < 2**31:
            raise ValueError(f"`max_depth` must be an int from 1 to 2**31 - 1: {self.max_depth!r}")
