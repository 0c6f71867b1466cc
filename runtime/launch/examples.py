"""Makes up example arguments and a shape, for compiling a kernel without launching it."""

import dataclasses
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from ...compiler.job import Job
from ...core import limits
from ...core.abi.call_signature import KNOWN_AT_COMPILE_TIME, marked_parameters
from ...core.abi.domain import Domain
from ...core.errors import CompileError, refusal
from ...core.host.annotations import annotations_of
from ...core.types.arrays import CPU, ArrayInfo, Described, describe_if_supported
from ...core.types.signatures import Known, parse_signature
from ...core.types.value_types import ArrayType, ParameterType
from .arguments import match_arguments

_T = TypeVar("_T")
_MAX_GUESSES = 4
_HELP = 'a signature looks like "float, const float32[::1], int64[:, :], Const[128]"'


def examples_from_signature(function: FunctionType, signature: str) -> dict[str, Any]:
    """Returns a value of the right type for each parameter. The arrays have no memory."""
    try:
        entries = parse_signature(signature)
        examples = match_arguments(function, [_example(entry) for entry in entries], {})
        marked = marked_parameters(function, KNOWN_AT_COMPILE_TIME)
        for name, entry in zip(examples, entries, strict=False):
            is_const = name in marked or "Const" in str(annotations_of(function).get(name))
            if is_const and not isinstance(entry, Known):
                raise ValueError(f"`{name}` is an `fp.Const`, so it needs a value")
        return examples
    except (ValueError, TypeError) as error:
        raise refusal("E0502", f"bad signature: {error}", _HELP) from None


def _example(entry: ParameterType | Known) -> Any:
    if isinstance(entry, Known):
        return entry
    if isinstance(entry, ArrayType):
        shape = [limits.UNKNOWN_EXTENT if n is None else n for n in entry.shape]
        return Described(ArrayInfo(entry, CPU, (0, *shape, *[0] * entry.ndim)))
    zero = entry.dtype.type(0)
    return zero.item() if entry.python else zero


def guessing_the_shape(job: Job, work: Callable[[Job], _T]) -> _T:
    """Returns `work(job)`. If the kernel turns out to call `fp.index()`, it tries with a shape.

    The first guess has as many axes as the array with the most, and each later guess one fewer. If
    all fail, the first guess's error is raised.
    """
    try:
        return work(job)
    except CompileError as error:
        if all(diagnostic.code != "E0409" for diagnostic in error.diagnostics):
            raise
    arrays = filter(None, map(describe_if_supported, job.arguments.values()))
    rank = max([1, *(array.type.ndim for array in arrays)])
    errors: list[CompileError] = []
    for fewer in range(rank, max(0, rank - _MAX_GUESSES), -1):
        try:
            return work(dataclasses.replace(job, domain=Domain(fewer, fewer > 1)))
        except CompileError as error:
            errors.append(error)
    raise errors[0]
