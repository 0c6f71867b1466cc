"""What `Kernel` and `CompiledKernel` share: matching arguments, and running loaded code."""

import inspect
import struct
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from ..compiler.job import Artifact
from ..core.layout import slot_codes
from ..core.types import INT
from .device import Geometry, Loaded
from .guards import Guard, make_guard


def signature_of(function: FunctionType) -> inspect.Signature:
    """The function's own parameters, even if it claims to wrap another."""
    return inspect.signature(function, follow_wrapped=False)


def plain_arity(function: FunctionType) -> int:
    """How many positional arguments match the parameters one for one; -1 if no number does."""
    code = function.__code__
    is_plain = not (
        code.co_kwonlyargcount or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    )
    return code.co_argcount if is_plain else -1


def match_arguments(
    function: FunctionType, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """One value for each parameter, in order."""
    try:
        bound = signature_of(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{function.__name__}(): {error}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def guard_for(artifact: Artifact, *, exact: bool) -> Guard:
    parameters = [(parameter.name, parameter.type) for parameter in artifact.layout.parameters]
    return make_guard(artifact.interface, parameters, exact=exact)


def start(loaded: Loaded, geometry: Geometry, slots: Sequence[Any], owners: object) -> None:
    if 0 in geometry:
        return
    try:
        loaded.launch(geometry, slots, owners)
    except struct.error:
        at = 0
        for parameter in loaded.artifact.layout.parameters:
            if parameter.type is INT and not INT.bounds[0] <= slots[at] <= INT.bounds[1]:
                raise OverflowError(
                    f"`{parameter.name}` does not fit in 64 signed bits, which a kernel's Python "
                    "ints have; pass it as `np.uint64` or as a float"
                ) from None
            at += len(slot_codes(parameter.type))
        raise
