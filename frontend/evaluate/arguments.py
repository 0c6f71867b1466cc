"""Matches the arguments of a call to the callee's parameters, and supplies their defaults."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from ...core.host.reads import Step
from ..objects.host import BindingTime
from ..source.definitions import Definition
from ..source.lookup import (
    FunctionNode,
)
from ..source.syntax_tree import defaults_of, parameters_of
from ..tracer import Tracer
from ..values import (
    Closure,
    Deferred,
    Dict,
    Function,
    Group,
    Tuple,
    Value,
    leaves,
)
from .closures import seal
from .dependence import ask_to_know


@functools.lru_cache(maxsize=1024)
def _signature(node: FunctionNode, optional: frozenset[str]) -> inspect.Signature:
    """Builds the signature of a function from its source. `optional` names those with defaults."""
    kind, a = inspect.Parameter, node.args
    kinds: list[Any] = [kind.POSITIONAL_ONLY] * len(a.posonlyargs)
    kinds += [kind.POSITIONAL_OR_KEYWORD] * len(a.args) + [kind.VAR_POSITIONAL] * bool(a.vararg)
    kinds += [kind.KEYWORD_ONLY] * len(a.kwonlyargs) + [kind.VAR_KEYWORD] * bool(a.kwarg)
    return inspect.Signature(
        [
            kind(p.arg, k, default=... if p.arg in optional else kind.empty)
            for p, k in zip(parameters_of(node), kinds, strict=True)
        ]
    )


def bind(
    t: Tracer,
    name: str,
    signature: inspect.Signature,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> dict[str, Any]:
    """Matches a call's arguments to a signature as Python would, and returns them by name."""
    try:
        return dict(signature.bind(*arguments, **keywords).arguments)
    except TypeError as error:
        shown = ", ".join(
            "*" * (p.kind is p.VAR_POSITIONAL) + p.name + "=..." * (p.default is not p.empty)
            for p in signature.parameters.values()
        )
        t.fail("E0302", f"bad call of `{name}`: {error}", f"in a kernel it is `{name}({shown})`")


def _default_locations(function: FunctionType) -> dict[str, tuple[str, int | str]]:
    """For each parameter with a default, returns the function's attribute and key that hold it."""
    code, given = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[: code.co_argcount]
    places: dict[str, tuple[str, int | str]] = {
        name: ("__defaults__", -1 - i) for i, name in enumerate(names[::-1][: len(given)])
    }
    return places | {name: ("__kwdefaults__", name) for name in function.__kwdefaults__ or ()}


def default_of(t: Tracer, callee: Function | Closure, name: str) -> Value:
    """Returns the default value of the parameter `name`, and records the read of it."""
    if isinstance(callee, Closure):
        return callee.items[list(defaults_of(callee.definition.node)).index(name)]
    host = t.program.host
    where, key = _default_locations(callee.function)[name]
    path = f"{callee.read.path if callee.read else callee.function.__name__}.{name}"
    table = getattr(callee.function, where)
    read = host.follow(callee.read, Step.ATTRIBUTE, where, path, table)
    read = host.follow(read, Step.ITEM, key, path, table[key])
    binding_time = BindingTime.RUN_TIME_UNLESS_NEEDED if callee.passed else BindingTime.COMPILE_TIME
    return host.adopt(t.ir, table[key], read, binding_time, path)


def bind_parameters(
    t: Tracer,
    callee: Function | Closure,
    definition: Definition,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> list[Value]:
    """Returns a value for each parameter, in order, with defaults filled in and closures sealed."""
    node = definition.node
    optional = (
        _default_locations(callee.function) if isinstance(callee, Function) else defaults_of(node)
    )
    bound = bind(t, definition.name, _signature(node, frozenset(optional)), arguments, keywords)
    inputs: list[Value] = []
    for parameter in parameters_of(node):
        name = parameter.arg
        if parameter is node.args.vararg:
            value = Tuple(bound.get(name, ()))
        elif parameter is node.args.kwarg:
            value = Dict(tuple(bound.get(name, {}).values()), tuple(bound.get(name, {})))
        else:
            value = bound[name] if name in bound else default_of(t, callee, name)
        if name in definition.compile_time_parameters and next(leaves(value), None):
            ask_to_know(t, value)
            t.fail(
                "E0205",
                f"`{name}` of `{definition.name}` must be known at compile time",
                "pass a constant, or a kernel parameter that is annotated `fp.Const`",
            )
        inputs.append(value := seal(t, value if isinstance(value, Deferred) else t.settle(value)))
        if isinstance(value, Group):
            t.check_size(value)
    return inputs
