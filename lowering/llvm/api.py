"""llvmlite, initialised. It has no type annotations, so its two halves are `Any`."""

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
    """Sets one of LLVM's options for a moment. They are shared with other users, such as Numba."""
    binding.set_option("fencepost", f"-{name}={value}")
    try:
        yield
    finally:
        binding.set_option("fencepost", f"-{name}={default}")


def parsing() -> AbstractContextManager[None]:
    """Without this, an invalid module with line information aborts the process as it is parsed."""
    return option("disable-auto-upgrade-debug-info", "true", "false")
