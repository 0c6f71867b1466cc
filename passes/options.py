"""Converts between a pass and its text, and finds xDSL's stock passes.

xDSL's own `from_spec` is not used, since it converts neither enums nor ints to floats, and its
errors cannot point at an option.
"""

import dataclasses
import enum
import typing
from collections.abc import Callable, Mapping
from typing import Any

from xdsl.passes import ModulePass
from xdsl.transforms import get_all_passes
from xdsl.utils.hints import isa, type_repr

from ..core.messages.diagnostics import listing, suggestion
from ..core.pipeline_text import PassText, Placeholder, is_pass_name, spell_pass

Pass = ModulePass


def stock_passes() -> Mapping[str, Callable[[], type[Pass]]]:
    """Returns xDSL's passes by name, each as a function that imports its class."""
    return get_all_passes()


def require_pass(found: object) -> Pass:
    """Returns `found`, or raises `TypeError` unless it is a pass that a pipeline can hold."""
    if isinstance(found, type) and issubclass(found, ModulePass):
        raise TypeError(f"a pipeline holds instances of passes: write `{found.__name__}()`")
    if not isinstance(found, ModulePass):
        raise TypeError(f"expected an `xdsl.passes.ModulePass` or a pass's text, not {found!r}")
    require_pass_class(type(found))
    return found


def require_pass_class(found: object) -> type[Pass]:
    if not (isinstance(found, type) and issubclass(found, ModulePass)):
        raise TypeError(f"expected a subclass of `xdsl.passes.ModulePass`, not {found!r}")
    if not is_pass_name(name := getattr(found, "name", None)) or name == "capture":
        raise TypeError(f'`{found.__name__}` needs a name of its own, as in `name = "my-pass"`')
    return found


def _fields(cls: type[Pass]) -> dict[str, dataclasses.Field[Any]]:
    return {f.name: f for f in dataclasses.fields(cls) if f.init and f.name != "name"}


def text_of_pass(instance: Pass) -> str:
    """Returns the name of a pass, with the options that differ from their defaults."""
    options: dict[str, Any] = {}
    for name, field in _fields(type(instance)).items():
        value, factory = getattr(instance, name), field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        if type(value) is not type(default) or repr(value) != repr(default):
            options[name] = value
    return spell_pass(instance.name, options)


def build_pass(cls: type[Pass], text: PassText) -> Pass:
    """Returns an instance of `cls`, or raises a `CompileError` that points at the faulty option."""
    fields = _fields(cls)
    values: dict[str, Any] = {}
    for option in text.options:
        name = option.name.replace("-", "_")
        if name not in fields:
            known = f"its options are {listing(fields, 'and')}" if fields else "it has no options"
            message = f"`{cls.name}` has no option `{option.name}`"
            raise option.place.error(message, suggestion(name, fields) or known)
        if name in values:
            raise option.place.error(f"`{option.name}` is given twice", "remove one")
        if any(isinstance(value, Placeholder) for value in option.values):
            help = "give the option a default, or `Pipeline.parse` the instance in `passes=`"
            raise option.place.error(f"no text can spell this value of `{option.name}`", help)
        hint = _type_of_field(cls, name)
        values[name] = _convert(option.values, hint)
        if values[name] is dataclasses.MISSING:
            choices = typing.get_args(hint) if typing.get_origin(hint) is typing.Literal else ()
            wanted = listing(choices) if choices else f"of type `{type_repr(hint)}`"
            given = ",".join(map(str, option.values))
            help = suggestion(given, map(str, choices)) or f"write `{option.name}=...`"
            raise option.place.error(f"`{option.name}` is {wanted}, not `{given}`", help)
    if missing := sorted(cls.required_fields() - values.keys() - {"name"}):
        help = f"write `{cls.name}{{{missing[0]}=...}}`"
        raise text.place.error(f"`{cls.name}` needs the option `{missing[0]}`", help)
    without_default = (
        n for n, f in fields.items() if f.default is f.default_factory and n not in values
    )
    try:
        return cls(
            **dict.fromkeys(without_default), **values
        )  # as in xDSL, `X | None` needs no default
    except Exception as error:
        message = f"`{cls.name}` refuses its options: {error}"
        raise text.place.error(message, "see the pass's definition") from error


def _type_of_field(cls: type[Pass], name: str) -> Any:
    try:
        return typing.get_type_hints(cls)[name]
    except NameError:  # the class is local to a function, and so is a name in its annotations
        return Any


def _convert(given: tuple[Any, ...], hint: Any) -> Any:
    """Converts an option's parsed values to the type `hint`, or returns `MISSING`.

    An option with no value stands for None, an empty tuple or True, whichever fits the type.
    """
    if isinstance(hint, type) and issubclass(hint, enum.Enum):
        members = (m for m in hint if given in ((m.value,), (m.name,)))
        return next(members, dataclasses.MISSING)
    floats = tuple(float(x) if type(x) is int and abs(x) < 2**53 else x for x in given)
    candidates: list[Any] = [None, ()] if not given else []
    for values in (given, floats) if given else ():
        candidates += [values[0], values] if len(values) == 1 else [values]
    candidates += [list(given), list(floats)] * (hint is not Any)
    candidates += [True] * (not given and hint is bool)
    return next((value for value in candidates if _is_of_type(value, hint)), dataclasses.MISSING)


def _is_of_type(value: Any, hint: Any) -> bool:
    try:
        return hint is Any or isa(value, hint)
    except (ValueError, TypeError):  # xDSL cannot check this type, so text cannot give it
        return False
