"""The error for IR that the exporter does not translate."""

from collections.abc import Set
from typing import Any, NoReturn

from xdsl.dialects.builtin import IntegerAttr, i64

from ...core.errors import refusal

_PARSED_DEFAULTS = dict.fromkeys(("unnamed_addr", "visibility_"), IntegerAttr(0, i64))
"""The values that xDSL's parser gives these properties when an op's text leaves them out."""


def refuse(what: str) -> NoReturn:
    help = "a pass after `lower-to-llvm` may use only the ops and properties that lowering does"
    raise refusal("E0503", f"{what} cannot be exported to LLVM", help)


def check_properties(op: Any, known: Set[str]) -> None:
    """Refuses an op that has a property outside `known`, unless that has its default value."""
    for name in op.properties.keys() - known:
        defined = op.get_irdl_definition().properties[name].default_value
        if op.properties[name] not in (defined, _PARSED_DEFAULTS.get(name)):
            refuse(f"the property `{name}` of `{op.name}`")
