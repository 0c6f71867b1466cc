"""What a module says about itself. Every stage carries all that the later ones need."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    i1,
    i64,
)

from ..core.layout import Layout, Parameter
from ..core.settings import Options
from ..core.signatures import parse_type
from ..core.targets import Target, find_target
from .attributes import erased, text_attribute, text_of

TARGET = "kernel.target"
OPTIONS = "kernel.options"
PARAMETERS = "kernel.parameters"
"""`"name: type"` for each parameter. The entry function's arguments are the first of them."""
SOURCES = "kernel.sources"
"""The path behind each short file name in a location."""


def target_of(module: ModuleOp) -> Target:
    """What the module is being compiled for."""
    return find_target(cast(StringAttr, module.attributes[TARGET]).data)


def set_target(module: ModuleOp, target: Target) -> None:
    module.attributes[TARGET] = StringAttr(target.name)


def options_of(module: ModuleOp) -> Options:
    """The options that the kernel was given."""
    stored = cast(DictionaryAttr, module.attributes.get(OPTIONS, DictionaryAttr({}))).data
    values: dict[str, Any] = {}
    for name, attribute in stored.items():
        number = cast(IntegerAttr, attribute)
        values[name] = bool(number.value.data) if number.type == i1 else number.value.data
    return Options(**values)


def set_options(module: ModuleOp, options: Options) -> None:
    values = {field.name: getattr(options, field.name) for field in fields(options)}
    module.attributes[OPTIONS] = DictionaryAttr(
        {
            name: IntegerAttr(int(v), i1 if isinstance(v, bool) else i64)
            for name, v in values.items()
        }
    )


def layout_of(module: ModuleOp) -> Layout:
    """The kernel's parameters."""
    entries = cast(ArrayAttr[StringAttr], module.attributes[PARAMETERS])
    pairs = (text_of(entry).rpartition(": ") for entry in entries)
    return Layout(tuple(Parameter(name, parse_type(type)) for name, _, type in pairs))


def set_parameters(module: ModuleOp, parameters: Sequence[Parameter]) -> None:
    module.attributes[PARAMETERS] = ArrayAttr(
        [text_attribute(f"{p.name}: {erased(p.type)}") for p in parameters]
    )


def sources_of(module: ModuleOp) -> dict[str, str]:
    """The path of each source file, by its name in locations."""
    stored = cast(DictionaryAttr, module.attributes.get(SOURCES, DictionaryAttr({}))).data
    return {name: text_of(cast(StringAttr, path)) for name, path in stored.items()}


def set_sources(module: ModuleOp, sources: Mapping[str, str]) -> None:
    module.attributes[SOURCES] = DictionaryAttr(
        {name: text_attribute(path) for name, path in sources.items()}
    )
