"""Writes and reads `kernel.lowered`, which holds what code generation and launches need to know."""

import operator
from dataclasses import dataclass
from typing import Any, cast

from xdsl.dialects import llvm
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

from ..core.abi.status import Site
from ..core.abi.templates import hole_types
from ..core.errors import refusal
from ..dialects.attributes import text_attribute, text_of
from ..dialects.locations import frames_of
from ..dialects.module import LOWERED, sources_of


@dataclass(frozen=True)
class Facts:
    """The contents of `kernel.lowered`."""

    name: str
    """The kernel's name in Python."""
    symbol: str
    """The function to launch."""
    isa_version: int
    recursive: bool
    prints: bool
    cooperative: bool
    """Whether all blocks have to be resident at once, for a grid barrier."""
    spins: bool
    """Whether a thread may wait for another in a loop."""
    shared_bytes: int
    sites: tuple[Site, ...]


def site_attribute(
    function: str, location: LocationAttr, exception: str, templates: tuple[str, ...], help: str
) -> Attribute:
    """Returns one entry of the table of sites, in the form that `kernel.lowered` stores."""
    texts = ArrayAttr([text_attribute(text) for text in (function, exception, help, *templates)])
    return ArrayAttr([location, texts])


def record_facts(
    module: ModuleOp,
    name: str,
    symbol: str,
    isa_version: int,
    sites: list[Attribute],
    shared_bytes: int,
    *,
    recursive: bool,
    prints: bool,
    cooperative: bool,
    spins: bool,
) -> None:
    module.attributes[LOWERED] = DictionaryAttr(
        {
            "name": text_attribute(name),
            "symbol": StringAttr(symbol),
            "isa_version": IntegerAttr(isa_version, i64),
            "recursive": IntegerAttr(int(recursive), i1),
            "prints": IntegerAttr(int(prints), i1),
            "cooperative": IntegerAttr(int(cooperative), i1),
            "spins": IntegerAttr(int(spins), i1),
            "shared_bytes": IntegerAttr(shared_bytes, i64),
            "sites": ArrayAttr(sites),
        }
    )


def facts_of(module: ModuleOp) -> Facts:
    """Reads `kernel.lowered`, and validates it, since the module may have been edited."""
    try:
        facts = _read_facts(module)
        for site in facts.sites:
            hole_types(site.templates)
    except (AttributeError, LookupError, TypeError, ValueError):
        help = "edit a stage before `lower-to-llvm` instead"
        raise refusal("E0507", f"the module has a malformed `{LOWERED}`", help) from None
    if not any(
        isinstance(op, llvm.FuncOp) and op.sym_name.data == facts.symbol for op in module.ops
    ):
        help = f"keep the function that `{LOWERED}` names"
        raise refusal("E0507", f"the module has no function `{facts.symbol}` to launch", help)
    return facts


def _read_facts(module: ModuleOp) -> Facts:
    stored: Any = cast(DictionaryAttr, module.attributes[LOWERED]).data
    sources = sources_of(module)
    sites: list[Site] = []
    for location, texts in stored["sites"]:
        function, exception, help, *templates = map(text_of, texts)
        frames = tuple(frames_of(location, function, sources))
        sites.append(Site(frames, exception, tuple(templates), help))
    return Facts(
        text_of(stored["name"]),
        stored["symbol"].data,
        operator.index(stored["isa_version"].value.data),
        bool(stored["recursive"].value.data),
        bool(stored["prints"].value.data),
        bool(stored["cooperative"].value.data),
        "spins" in stored and bool(stored["spins"].value.data),
        operator.index(stored["shared_bytes"].value.data),
        tuple(sites),
    )
