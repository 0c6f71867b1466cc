"""What lowering records on its module, for code generation and for the launch."""

from dataclasses import dataclass
from typing import Any, cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    IntegerAttr,
    LocationAttr,
    ModuleOp,
    StringAttr,
    i1,
    i64,
)
from xdsl.ir import Attribute

from ..core.status import Site
from ..dialects.attributes import text_attribute, text_of
from ..dialects.locations import frames_of
from ..dialects.module import sources_of

_LOWERED = "kernel.lowered"


@dataclass(frozen=True)
class Facts:
    symbol: str
    isa_version: int
    recursive: bool
    prints: bool
    sites: tuple[Site, ...]


def site_attribute(
    function: str, location: LocationAttr, exception: str, templates: tuple[str, ...], help: str
) -> Attribute:
    texts = ArrayAttr([text_attribute(text) for text in (function, exception, help, *templates)])
    return ArrayAttr([location, texts])


def record_facts(
    module: ModuleOp,
    symbol: str,
    isa_version: int,
    sites: list[Attribute],
    *,
    recursive: bool,
    prints: bool,
) -> None:
    module.attributes[_LOWERED] = DictionaryAttr(
        {
            "symbol": StringAttr(symbol),
            "isa_version": IntegerAttr(isa_version, i64),
            "recursive": IntegerAttr(int(recursive), i1),
            "prints": IntegerAttr(int(prints), i1),
            "sites": ArrayAttr(sites),
        }
    )


def is_lowered(module: ModuleOp) -> bool:
    return _LOWERED in module.attributes


def facts_of(module: ModuleOp) -> Facts:
    stored: Any = cast(DictionaryAttr, module.attributes[_LOWERED]).data
    sources = sources_of(module)
    sites: list[Site] = []
    for location, texts in stored["sites"]:
        function, exception, help, *templates = map(text_of, texts)
        frames = tuple(frames_of(location, function, sources))
        sites.append(Site(frames, exception, tuple(templates), help))
    return Facts(
        stored["symbol"].data,
        stored["isa_version"].value.data,
        bool(stored["recursive"].value.data),
        bool(stored["prints"].value.data),
        tuple(sites),
    )
