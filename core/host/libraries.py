"""Tells a library's objects from a user's, whatever the user's module is named."""

import math
import os
import sys
import types
from typing import Any

import numpy as np

OURS = __name__.partition(".")[0]
_PACKAGES = {OURS, "ml_dtypes", "numpy", "xdsl"}
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep
_NUMBERS = {
    "pi": 3.141592653589793,
    "e": 2.718281828459045,
    "tau": 6.283185307179586,
    "inf": math.inf,
    "nan": math.nan,
    "euler_gamma": 0.5772156649015329,
    "newaxis": None,
}


def is_library(module: object) -> bool:
    """Whether the module of this name is one whose version is in every key of the cache."""
    top = str(module).partition(".")[0]
    if top not in sys.stdlib_module_names:
        return top in _PACKAGES
    # A user's `wave.py` takes the place of the standard one.
    origin = str(getattr(getattr(sys.modules.get(top), "__spec__", None), "origin", ""))
    folder, _, _ = origin.rpartition(os.sep)
    is_standard = origin.startswith(_STANDARD_FOLDER) or folder.endswith("lib-dynload")
    return origin in ("built-in", "frozen") or (is_standard and "-packages" not in origin)


def is_known_by_name(found: Any) -> bool:
    """Whether a library has this very object under the name that it gives itself."""
    module, name = getattr(found, "__module__", None), getattr(found, "__name__", "")
    return is_library(module) and getattr(sys.modules.get(str(module)), name, None) is found


def original(module: Any, name: str) -> str | None:
    """What a library's module has under `name`, in words; None if a user may have put it there."""
    found: Any = getattr(module, name, ...)
    if found is None or type(found) is float:
        return repr(found) if repr(found) == repr(_NUMBERS.get(name, ...)) else None
    if isinstance(found, types.ModuleType):
        return found.__name__ if is_library(found.__name__) else None
    if isinstance(found, np.ufunc):
        return found.__name__ if getattr(np, found.__name__, None) is found else None
    return f"{found.__module__}.{found.__name__}" if is_known_by_name(found) else None
