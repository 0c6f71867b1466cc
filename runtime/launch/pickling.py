"""The two forms of a kernel's function in a pickle: by name, or by value with its source."""

import contextlib
import functools
import importlib
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from ...compiler.pipeline import entries_of
from ...core.host.reads import PythonFunction
from ...core.host.source_bundles import SourceBundle, make_bundle, receive_bundle
from .definition import KernelDefinition


class FunctionByName(NamedTuple):
    """For plain pickle, and so for `multiprocessing`."""

    module: str
    name: str

    def load(self) -> Any:
        """Returns what the module holds under that name: the function, or its kernel."""
        return functools.reduce(getattr, self.name.split("."), importlib.import_module(self.module))


class FunctionByValue(NamedTuple):
    """For cloudpickle, and so for Dask, Ray and joblib."""

    function: PythonFunction
    bundle: SourceBundle

    def load(self) -> Any:
        receive_bundle(self.function, self.bundle)
        return self.function


def pickled_function(
    definition: KernelDefinition, reducer: FrameType | None
) -> FunctionByName | FunctionByValue:
    """Returns the form that suits the pickler. `reducer` is the frame of `Kernel.__reduce__`."""
    function: FunctionType = definition.function
    if _is_called_by_cloudpickle(reducer):
        passes = [entry.instance for entry in entries_of(definition.pipeline)]
        return FunctionByValue(function, make_bundle(function, passes))
    named = FunctionByName(function.__module__, function.__qualname__)
    with contextlib.suppress(ImportError, AttributeError):
        if function in (found := named.load(), getattr(found, "__wrapped__", None)):
            return named
    raise importlib.import_module("pickle").PicklingError(
        f"the kernel `{function.__qualname__}` is not at the top level of a module, so plain "
        "pickle cannot name it: use cloudpickle"
    )


def _is_called_by_cloudpickle(reducer: FrameType | None) -> bool:
    """Whether cloudpickle, or a vendored copy of it, is the pickler.

    The pickle protocol does not tell `__reduce__` who asks, and no one form suits both: plain
    pickle cannot send a function by value, and cloudpickle has to, even from an importable module.
    Two ways to let the pickler choose work for cloudpickle itself, but joblib 1.6 then gets the
    name, which its workers cannot find if the kernel is in the script. A reducer that is added to
    cloudpickle's `dispatch_table` misses joblib's earlier copy of that table. A bound method, whose
    function only cloudpickle sends, goes through joblib's own reducer for methods.
    """
    caller = reducer and reducer.f_back
    return caller is not None and "cloudpickle" in caller.f_globals.get("__name__", "")
