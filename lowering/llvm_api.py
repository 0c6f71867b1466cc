"""llvmlite, initialised. It has no type annotations, so its two halves are `Any`."""

import importlib
from typing import Any

ir: Any = importlib.import_module("llvmlite.ir")
binding: Any = importlib.import_module("llvmlite.binding")

binding.initialize_all_targets()
binding.initialize_all_asmprinters()
