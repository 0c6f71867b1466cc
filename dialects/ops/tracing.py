"""The op with which a kernel reports to the race checker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp, StringAttr, i1, i64
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, traits_def, var_operand_def, var_result_def

from ...core.abi.tracing import QUESTIONS, Traced, checked_atomics
from ...core.targets.atomic_support import CPU_ATOMICS, AtomicSupport, ptx_atomics
from ..attributes import text_attribute, text_of
from ..io.syntax import KernelOp, require
from ..module import target_of
from ..traits import WritesState

SOURCE_ATOMICS = "checker.source_atomics"
"""An attribute that a module has from `prepare-tracing` until `trace-accesses`."""
BORROWED_TARGET = "checker.borrowed_target"
"""An attribute that a module has while `prepare-tracing` gives it a target other than its own."""

_GPU_ORDERINGS = replace(
    ptx_atomics(90),
    operations=CPU_ATOMICS.operations,
    compare_exchange_bits=CPU_ATOMICS.compare_exchange_bits,
)
"""What a user's pass sees if the check has no target. The CPU's wide scopes would hide races."""


def atomics_for(module: ModuleOp) -> AtomicSupport:
    """Returns the set of native atomics that `legalize-atomics` has to produce for the module."""
    if BORROWED_TARGET in module.attributes:
        return checked_atomics(target_of(module).atomics)
    return _GPU_ORDERINGS if SOURCE_ATOMICS in module.attributes else target_of(module).atomics


@irdl_op_definition
class TraceOp(KernelOp):
    """Reports an access, an ordering or a wait to the race checker. `trace-accesses` inserts it.

    The operands are usually an address and a number. Two events have a result: `turn` gives whether
    to yield to other threads, and `skip_tries` whether to skip the remaining iterations of a
    bounded wait.
    """

    name = "kernel.trace"
    SYNTAX: ClassVar[str] = "$event(%words)"

    event = prop_def(StringAttr)
    words = var_operand_def(i64)
    outputs = var_result_def(i1)

    traits = traits_def(WritesState("the race checker's log"))

    def __init__(self, event: Traced, words: Sequence[SSAValue]) -> None:
        self._fill(
            words, [i1] if event.kind in QUESTIONS else [], event=text_attribute(event.text())
        )

    @property
    def traced(self) -> Traced:
        """The event that the op reports."""
        return Traced.parse(text_of(self.event))

    def verify_(self) -> None:
        try:
            results = int(self.traced.kind in QUESTIONS)
        except (ValueError, TypeError):
            results = None
        require(results == len(self.results), "the event is malformed")
        require(len(self.words) == 2, "it takes an address and a number")
