"""Matches a launch's arguments to a kernel's parameters, and explains why they do not fit."""

import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from ...compiler.job import Artifact
from ...core.abi.layout import slot_codes
from ...core.errors import LaunchError
from ...core.host.annotations import signature_of
from ...core.host.guards import Guard, make_guard
from ...core.host.reads import Expectation, Read, Step
from ...core.messages.diagnostics import suggestion
from ...core.types.arrays import describe_if_supported
from ...core.types.value_types import INT, ScalarType


def plain_arity(function: FunctionType) -> int:
    """Returns the number of parameters if all can be given by position, and otherwise -1."""
    kinds = [parameter.kind for parameter in signature_of(function).parameters.values()]
    is_plain = all(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
    return len(kinds) if is_plain else -1


def match_arguments(
    function: FunctionType, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns one value for each parameter, in order, with the defaults filled in."""
    try:
        bound = signature_of(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{function.__name__}(): {error}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def split_keywords(
    function: FunctionType, keywords: Mapping[str, Any]
) -> tuple[Mapping[str, Any], frozenset[str]]:
    """Returns the keywords that the function takes, and the names of the rest."""
    parameters = signature_of(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return keywords, frozenset()
    own = {name: value for name, value in keywords.items() if name in parameters}
    return own, frozenset(keywords.keys() - own.keys())


def added_keywords(artifact: Artifact) -> frozenset[str]:
    """Returns the keywords that a launch has to give, though the function has no such parameters.

    A pass added them, or saved IR cannot find their values by itself.
    """
    return frozenset(read.key for read in artifact.interface.reads if read.step is Step.KEYWORD)


def require_known(artifact: Artifact, keywords: frozenset[str]) -> None:
    """Raises `TypeError` for a keyword that is not among `added_keywords`."""
    known = added_keywords(artifact)
    if unknown := sorted(keywords - known):
        hint = suggestion(unknown[0], known)
        message = f"{artifact.name}(): got an unexpected keyword argument {unknown[0]!r}"
        raise TypeError(message + (f"; {hint}" if hint else ""))


def mismatch(
    artifact: Artifact, read: Read, arguments: Sequence[Any], keywords: Mapping[str, Any], help: str
) -> Exception:
    """Returns the error for a launch that the guard refused at `read`."""
    if read.step is Step.KEYWORD and read.key not in keywords:
        return TypeError(
            f"{artifact.name}(): missing the keyword argument {read.key!r}, of type "
            f"`{read.expected}`, which a pass added or which saved IR cannot find by itself"
        )
    if read.check in (Expectation.ARRAY, Expectation.TYPE, Expectation.DECLARED):
        name = read.expected.__name__ if read.check is Expectation.TYPE else read.expected
        wanted = f"`{read.path}` of type `{name}`, {_as_given(artifact, read, arguments)}"
    else:
        shown = {
            Expectation.VALUE: f" ({read.expected!r})",
            Expectation.REPR: f" ({read.expected})",
        }
        is_table = read.step in (Step.SNAPSHOT, Step.KEYS)
        wanted = f"another value of `{read.path}`{'' if is_table else shown.get(read.check, '')}"
    if read.check is Expectation.REPR:
        help = "pass that value, or save the IR again for this one"
    elif read.check is Expectation.DECLARED and isinstance(read.expected, ScalarType):
        help = "pass a number of the type that the IR declares, or save the IR again for this one"
    elif read.check is Expectation.DECLARED:
        help = (
            "pass that dtype and rank, if need be as a view such as `a.view(np.int8)`; a number is "
            "a fixed extent, `::1` is unit stride, and only a `const` array may be read-only"
        )
    return LaunchError(f"`{artifact.name}` was compiled for {wanted}\nhelp: {help}")


def _as_given(artifact: Artifact, read: Read, arguments: Sequence[Any]) -> str:
    while read.step is Step.ITSELF and read.parent is not None:
        read = artifact.interface.reads[read.parent]
    if read.step is not Step.ARGUMENT:
        return "and this is not one"
    array = describe_if_supported(value := arguments[read.key])
    if array is None:
        return f"and got `{type(value).__name__}`"
    return f"and got `{array.type}` of shape {array.shape}"


def guard_for(artifact: Artifact, *, exact: bool, found: Mapping[int, Any] = {}) -> Guard:
    """Returns the guard of an artifact. `exact` and `found` are as for `make_guard`."""
    parameters = [(parameter.name, parameter.type) for parameter in artifact.layout.parameters]
    return make_guard(artifact.interface, parameters, exact=exact, found=found)


def overflow_in(artifact: Artifact, slots: Sequence[Any]) -> OverflowError | None:
    """Returns the error for a Python int that is too large to pack, if `slots` hold one."""
    at = 0
    for parameter in artifact.layout.parameters:
        if parameter.type is INT and not INT.bounds[0] <= slots[at] <= INT.bounds[1]:
            return OverflowError(
                f"`{parameter.name}` does not fit in 64 signed bits, which a kernel's Python "
                "ints have; pass it as `np.uint64` or as a float"
            )
        at += len(slot_codes(parameter.type))
    return None
