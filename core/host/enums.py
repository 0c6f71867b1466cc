"""Finds the code that runs when the front end computes with enum members at compile time."""

import enum
import types
from collections.abc import Iterator
from typing import Any

from .annotations import ANNOTATE
from .libraries import is_known_by_name, is_versioned, module_of

BUILT_IN = (
    *(types.BuiltinFunctionType, types.WrapperDescriptorType, types.MethodDescriptorType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.ClassMethodDescriptorType),
)
"""The types of functions and descriptors that are written in C."""
_ONLY_WHILE_DEFINING = ("__init__", "_generate_next_value_", ANNOTATE)


def special_methods(cls: type[enum.Enum]) -> Iterator[tuple[str, Any]]:
    """Yields the name and the unwrapped function of each special method of an enum or a mixin.

    These include the standard ones that Python itself copies into the class.
    """
    for base in (base for base in cls.__mro__ if not is_known_by_name(base)):
        for name, member in vars(base).items():
            is_special = name in ("name", "value") or name[0] == name[-1] == "_"
            if is_special and name not in _ONLY_WHILE_DEFINING:
                inner = getattr(member, "__func__", None) or getattr(member, "fget", member)
                is_code = callable(inner) or hasattr(inner, "__get__")
                if is_code and not isinstance(inner, type | enum.Enum):
                    yield name, inner


def has_own_special_methods(cls: type[enum.Enum]) -> bool:
    """Whether the enum has a special method whose result may depend on more than its members."""
    return not all(_depends_only_on_members(method) for _, method in special_methods(cls))


def _depends_only_on_members(method: Any) -> bool:
    if not isinstance(method, types.FunctionType):
        return isinstance(method, BUILT_IN)
    wraps = set(method.__code__.co_freevars) - {"__class__"}
    prints_module = method.__name__.startswith("global_")  # those of `enum.global_enum`
    return is_versioned(module_of(method)) and not wraps and not prints_module
