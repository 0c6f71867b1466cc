"""What a family of targets lets through to LLVM, beyond the portable IR that every family takes.

LLVM aborts the process on some input, and silently drops meaning from other input. Which input that
is depends on its back end, so each family describes its own in an `ExportPolicy`.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from xdsl.ir import Attribute


class ExportPolicy(NamedTuple):
    """The target-specific IR that the exporter accepts. The defaults accept none."""

    intrinsics: Sequence[str] = ()
    """Regular expressions for the names of the family's own intrinsics, after `llvm.`."""
    function_attributes: Sequence[str] = ()
    """Regular expressions for the string attributes, `"key"="value"`, that a function may have."""
    sync_scopes: Collection[str] = ()
    """The names that an atomic instruction's `syncscope` may have."""
    scoped_rmw_metadata: Sequence[str] = ()
    """The kinds of empty metadata to attach to each `atomicrmw` that has a `syncscope`."""
    atomics_hazard: str | None = None
    """If set, all of LLVM's atomic instructions are refused. It is a clause that tells why."""
    register_constraint: Callable[[Attribute], str] | None = None
    """Maps an operand's type to its inline assembly constraint. If None, assembly is refused."""
    tensor_map_attributes: str = ""
    """The attributes of an argument that is a tensor map. If empty, such an argument is refused."""
