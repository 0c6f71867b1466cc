"""The front end computes with an enum's members on the host. This finds the code that then runs."""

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
_ONLY_WHILE_DEFINING = ("__init__", "_generate_next_value_", ANNOTATE)


def special_methods(cls: type[enum.Enum]) -> Iterator[tuple[str, Any]]:
    """Those in the enum and in its mixins, unwrapped. Python itself copies some there."""
    for base in (base for base in cls.__mro__ if not is_known_by_name(base)):
        for name, member in vars(base).items():
            is_special = name in ("name", "value") or name[0] == name[-1] == "_"
            if is_special and name not in _ONLY_WHILE_DEFINING:
                inner = getattr(member, "__func__", None) or getattr(member, "fget", member)
                is_code = callable(inner) or hasattr(inner, "__get__")
                if is_code and not isinstance(inner, type | enum.Enum):
                    yield name, inner


def has_own_special_methods(cls: type[enum.Enum]) -> bool:
    """If so, then what its members do may depend on anything."""
    return not all(_depends_only_on_members(method) for _, method in special_methods(cls))


def _depends_only_on_members(method: Any) -> bool:
    if not isinstance(method, types.FunctionType):
        return isinstance(method, BUILT_IN)
    wraps = set(method.__code__.co_freevars) - {"__class__"}
    prints_module = method.__name__.startswith("global_")  # those of `enum.global_enum`
    return is_versioned(module_of(method)) and not wraps and not prints_module
