"""`lower-builtins`: expands the ops of users' builtins."""

from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..dialects.builder import Builder
from ..dialects.builtin_ops import DEFINED, BuiltinOp
from ..dialects.call_graph import ops_in
from ..dialects.module import fix_target

_MOST_ROUNDS = 16


@dataclass(frozen=True)
class LowerBuiltins(ModulePass):
    """Replaces the op of each user-defined builtin by the ops that its `lower` method builds."""

    name = "lower-builtins"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for _ in range(_MOST_ROUNDS):
            if not (found := builtins_in(op)):
                return
            fix_target(op)  # a lowering may ask what the target is
            for each in found:
                _lower(each)
        if found := builtins_in(op):
            raise ValueError(f"`{found[0].name}` is still there after {_MOST_ROUNDS} lowerings")


def builtins_in(module: ModuleOp) -> list[BuiltinOp]:
    """Returns the module's ops that belong to user-defined builtins."""
    ops = ops_in(module.body.block) if DEFINED else []
    return [op for op in ops if isinstance(op, BuiltinOp)]


def _lower(op: BuiltinOp) -> None:
    given: Any = op.lower(Builder.before(op))
    values: list[Any] = list(given) if isinstance(given, tuple | list) else [given]  # pyright: ignore
    values = [] if given is None else values
    found = [value.type if isinstance(value, SSAValue) else type(value) for value in values]  # pyright: ignore
    if found != list(op.result_types):
        shown = ", ".join(getattr(each, "__name__", str(each)) for each in found)  # pyright: ignore
        raise TypeError(
            f"`{type(op).__name__}.lower` must return values of the types "
            f"({', '.join(map(str, op.result_types))}), not ({shown})"
        )
    Rewriter.replace_op(op, [], values)
