"""The `prepare-tracing` pass, and the record of atomics that it leaves for `trace-accesses`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...core.abi.tracing import Kind, SourceAtomic, Traced
from ...core.targets.target import find_target
from ...dialects import module as header
from ...dialects.call_graph import CallGraph
from ...dialects.locations import frames_of
from ...dialects.ops.atomics import AtomicCmpxchgOp, AtomicLoadOp, AtomicStoreOp, FenceOp, OrderedOp
from ...dialects.ops.tracing import BORROWED_TARGET, SOURCE_ATOMICS
from ..analysis.waiting import may_be_a_poll


@dataclass(frozen=True)
class PrepareTracing(ModulePass):
    """Records the atomics of the source, so that the race checker can tell what a pass changed.

    `fp.check` puts it first in a pipeline that has a user's pass. From then until `trace-accesses`
    has run, `legalize-atomics` keeps the scopes, and places fences as it does for a GPU.

    With `target`, the passes up to the next `prepare-tracing` take the module to be for that
    target.
    """

    name = "prepare-tracing"

    target: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if own := op.attributes.pop(BORROWED_TARGET, None):
            op.attributes[header.TARGET] = own
        if self.target:
            op.attributes[BORROWED_TARGET] = op.attributes[header.TARGET]
            header.set_target(op, find_target(self.target))
        if SOURCE_ATOMICS in op.attributes:
            return
        texts: list[str] = []
        for each in CallGraph(op).all_ops():
            if isinstance(each, OrderedOp) and (place := _place_of(each)):
                found = [SourceAtomic(kind_of(each), each.order, each.scope)]
                if isinstance(each, AtomicCmpxchgOp):
                    found.append(SourceAtomic(Kind.LOAD, each.failure_order, each.scope))
                texts += [f"{atomic.text()} at {place}" for atomic in found]
        header.set_texts(op, SOURCE_ATOMICS, dict.fromkeys(texts))


def kind_of(op: OrderedOp) -> Kind:
    """Returns the kind of event that the race checker logs for an atomic or a fence."""
    if isinstance(op, FenceOp):
        return Kind.FENCE
    if isinstance(op, AtomicStoreOp):
        return Kind.STORE
    if isinstance(op, AtomicLoadOp):
        return Kind.LOAD
    return Kind.EXCHANGE if may_be_a_poll(op) else Kind.UPDATE


def _place_of(op: Operation) -> str | None:
    """Returns the innermost source location of `op`, which inlining and rewriting both keep."""
    frames = frames_of(op.location, "", {})
    span = frames[0].span if frames else None
    return span and f"{span.file}:{span.line}:{span.column}"


@dataclass
class SourceAtomics:
    """The atomics that the user wrote, by location. A helper has one for each specialisation."""

    at: dict[str | None, list[SourceAtomic]]

    @classmethod
    def take_from(cls, module: ModuleOp) -> SourceAtomics:
        """Reads the module's record, if it has one, and removes it."""
        found = cls({})
        for text in header.texts_of(module, SOURCE_ATOMICS):
            atomic, place = text.split(" at ", 1)
            found.at.setdefault(place, []).append(SourceAtomic.parse(atomic))
        module.attributes.pop(SOURCE_ATOMICS, None)
        return found

    def _behind(self, op: Operation) -> list[SourceAtomic]:
        return self.at.get(_place_of(op), []) if self.at else []

    def compared(self, op: Operation, event: Traced) -> Traced:
        """Returns `event`, with the user's original atomic attached if a pass has changed it."""
        sources = self._behind(op) if isinstance(op, OrderedOp) else []
        if not sources or SourceAtomic(*event[:3]) in sources:
            return event
        alike = (source for source in sources if source.kind is event.kind)
        return event._replace(source=next(alike, sources[0]))

    def stands_for_a_load(self, op: AtomicCmpxchgOp) -> bool:
        """Returns whether `op` is a load that `loads=cmpxchg` has rewritten.

        Such an op changes nothing, so it cannot race with a read.
        """
        kinds = {source.kind for source in self._behind(op)}
        return op.expected is op.desired and kinds == {Kind.LOAD}
