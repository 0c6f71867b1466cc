"""Decides whose code an object is: fencepost's, Python's, an installed package's or the user's.

`origin_of` and its two variants give that answer, from where the code was loaded and not from its
name alone. `is_versioned` and `is_frozen` build on it to say which libraries need no watching.
"""

import enum
import math
import os
import sys
import types
from typing import Any

import numpy as np

OURS = __name__.partition(".")[0]
"""The name of fencepost's top-level package."""

# Links are not resolved. An editable install is a tree of links, Python names files by those
# links, and the checkout that they point into also holds code that is not part of the package.
_OUR_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep
_INSTALL_FOLDERS = frozenset(("site-packages", "dist-packages"))

_VERSIONED_PACKAGES = {OURS, "ml_dtypes", "numpy", "xdsl"}
_FROZEN_PACKAGES = {
    *(OURS, "builtins", "cmath", "dataclasses", "functools"),
    *("math", "ml_dtypes", "numpy", "operator", "typing"),
}
_ORIGINAL_CONSTANTS = {
    "pi": 3.141592653589793,
    "e": 2.718281828459045,
    "tau": 6.283185307179586,
    "inf": math.inf,
    "nan": math.nan,
    "euler_gamma": 0.5772156649015329,
    "newaxis": None,
}


class Origin(enum.Enum):
    """Whose code something is."""

    FENCEPOST = enum.auto()
    """This package, including the kernels that it ships and the launch code that it generates."""
    STANDARD = enum.auto()
    """Python's standard library."""
    INSTALLED = enum.auto()
    """Any other package in `site-packages` or `dist-packages`."""
    USER = enum.auto()
    """Everything else: scripts, notebooks, and packages that are installed as editable."""


def origin_of(found: Any) -> Origin:
    """Classifies a module, a function, a stack frame or a class, or else the object's class."""
    if isinstance(found, types.FunctionType):
        return _origin_of_code(found.__code__, found.__globals__)
    if isinstance(found, types.FrameType):
        return _origin_of_code(found.f_code, found.f_globals)
    if isinstance(found, types.ModuleType):
        return _origin_of_module(module_of(found), found)
    return origin_of_module(module_of(found))


def origin_of_module(name: str) -> Origin:
    """Classifies the module that is imported under `name`. If none is, it counts as the user's."""
    return _origin_of_module(name, sys.modules.get(name))


def origin_of_file(path: str) -> Origin:
    """Classifies a file, given its name as `__file__` or `co_filename` has it."""
    if path.startswith((_OUR_FOLDER, f"<{OURS} ")):
        return Origin.FENCEPOST
    folders = path.removeprefix(_STANDARD_FOLDER).split(os.sep)[:-1]
    if not _INSTALL_FOLDERS.isdisjoint(folders):
        return Origin.INSTALLED
    if path.startswith((_STANDARD_FOLDER, "<frozen ")) or folders[-1:] == ["lib-dynload"]:
        return Origin.STANDARD
    return Origin.USER


def _origin_of_module(name: str, module: object) -> Origin:
    package = package_of(name)
    if package == OURS:
        return Origin.FENCEPOST
    if name == "__main__":  # even if `python -m` runs the user's code through an installed tool
        return Origin.USER
    namespace = getattr(module, "__dict__", {})
    if getattr(namespace.get("__spec__"), "origin", None) in ("built-in", "frozen"):
        return Origin.STANDARD if package in sys.stdlib_module_names else Origin.USER
    if isinstance(file := namespace.get("__file__"), str):
        return origin_of_file(file)
    return Origin.USER if name == package else origin_of_module(package)


def _origin_of_code(code: types.CodeType, namespace: dict[str, Any]) -> Origin:
    module, origin = str(namespace.get("__name__")), origin_of_file(code.co_filename)
    # Code from `exec`, a notebook or a pickle has no file, and belongs to the module that holds it.
    has_no_file = origin is Origin.USER and code.co_filename.startswith("<")
    return origin_of_module(module) if has_no_file or package_of(module) == OURS else origin


def module_of(found: Any) -> str:
    """Returns the name of the module that defines a function or a class, or an object's class.

    For a module, that is its own name. It is "" for a class whose module is unknown.
    """
    if isinstance(found, types.ModuleType):
        return str(getattr(found, "__name__", ""))
    if isinstance(found, types.FunctionType):  # `functools.wraps` overwrites `__module__`
        return str(found.__globals__.get("__name__", ""))
    if not isinstance(found, type | types.BuiltinFunctionType):
        return module_of(found.__class__)
    name = str(found.__module__ or "builtins")
    # A class that was made by a call claims the module of its metaclass.
    is_false_claim = name in ("abc", "types") and not hasattr(sys.modules[name], found.__name__)
    return "" if is_false_claim else name


def package_of(module: str) -> str:
    """Returns the top-level package in a module's dotted name."""
    return module.partition(".")[0]


def is_versioned(module: str) -> bool:
    """Whether every key of the disk cache holds this module's version, so names identify its code.

    That is true of fencepost, NumPy, ml_dtypes, xDSL and the standard library. It is not true of a
    user's `wave.py`, which takes the place of the standard module.
    """
    package = package_of(module)
    return package in _VERSIONED_PACKAGES or origin_of_module(package) is Origin.STANDARD


def is_frozen(module: str) -> bool:
    """Whether we assume that nobody redefines what this module came with.

    No launch checks the functions and classes that a kernel takes from such a module.
    """
    return package_of(module) in _FROZEN_PACKAGES and is_versioned(module)


def is_frozen_function(function: Any) -> bool:
    """Whether a function is fencepost's or another frozen module's, and so not the user's."""
    return is_frozen(module_of(function))


def is_dim3(found: object) -> bool:
    """Whether it is a coordinate such as `fp.thread_idx`, whose class `core` cannot import."""
    return type(found).__name__ == "Dim3" and origin_of(found) is Origin.FENCEPOST


def is_known_by_name(found: Any) -> bool:
    """Whether a versioned module holds this very object under the object's own name."""
    module, name = str(getattr(found, "__module__", None)), getattr(found, "__name__", "")
    return is_versioned(module) and getattr(sys.modules.get(module), name, None) is found


def describe_original(module: Any, name: str) -> str | None:
    """Describes what a library's module holds under `name`, in text that any process agrees on.

    Returns None if it may be something that a user put there.
    """
    found: Any = getattr(module, name, ...)
    if found is None or type(found) is float:
        return repr(found) if repr(found) == repr(_ORIGINAL_CONSTANTS.get(name, ...)) else None
    if isinstance(found, types.ModuleType):
        return found.__name__ if is_versioned(found.__name__) else None
    if isinstance(found, np.ufunc):
        return found.__name__ if getattr(np, found.__name__, None) is found else None
    return f"{found.__module__}.{found.__name__}" if is_known_by_name(found) else None
