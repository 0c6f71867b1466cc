"""Imports and initialises llvmlite. It has no annotations, so `ir` and `binding` are `Any`."""

import importlib
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

ir: Any = importlib.import_module("llvmlite.ir")
binding: Any = importlib.import_module("llvmlite.binding")

binding.initialize_all_targets()
binding.initialize_all_asmprinters()
binding.initialize_native_asmparser()  # for inline assembly in users' bitcode


@contextmanager
def option(name: str, value: str, default: str) -> Generator[None]:
    """Sets an LLVM command-line option, and resets it to `default` on exit.

    The options are global to the process, and other users of llvmlite, such as Numba, share them.
    """
    binding.set_option("fencepost", f"-{name}={value}")
    try:
        yield
    finally:
        binding.set_option("fencepost", f"-{name}={default}")


def parsing() -> AbstractContextManager[None]:
    """Returns the context manager under which to parse any module.

    It turns off the upgrade of debug information, which aborts the process on an invalid module.
    """
    return option("disable-auto-upgrade-debug-info", "true", "false")
