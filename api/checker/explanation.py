"""Puts what the checker found into words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fencepost.checker.analysis import Analysis, LogEvent, Race, Setting
from fencepost.checker.blocks import Stuck
from fencepost.checker.copies import ArrayArgument
from fencepost.checker.remedies import Remedy, find_remedies
from fencepost.compiler.job import Artifact
from fencepost.core.abi.cpu_launch import RESIDENT_BLOCKS
from fencepost.core.abi.tracing import Kind, Traced
from fencepost.core.errors import RaceError
from fencepost.core.messages.diagnostics import Diagnostic, Frame, Label, Span, count, listing
from fencepost.core.targets.geometry import WARP_SIZE
from fencepost.core.targets.memory_model import Ordering, Scope
from fencepost.core.types.value_types import Space
from fencepost.runtime.arrays.strides import index_at
from fencepost.runtime.device import Geometry

_VERBS = {
    Kind.READ: "reads it",
    Kind.WRITE: "writes it",
    Kind.COPY: "starts a copy into it",
    Kind.LOAD: "loads it atomically",
    Kind.STORE: "stores it atomically",
    Kind.UPDATE: "updates it atomically",
    Kind.EXCHANGE: "updates it atomically",
}
_PLAIN = (Kind.READ, Kind.WRITE, Kind.COPY)
_MOST_WAITERS = 6


@dataclass
class Explanation:
    artifact: Artifact
    sites: Sequence[Traced | None]
    analysis: Analysis
    arrays: Sequence[ArrayArgument]
    geometry: Geometry
    shape: tuple[int, ...] | None
    """That of a launch over a shape."""
    passes: Sequence[str]
    """Those of the kernel's pipeline that are not ours."""

    def error(
        self, stuck: Stuck | None, setting: Setting, log: list[Any] | None, seed: int
    ) -> RaceError | None:
        """A race comes first, since it may well be the cause of the rest."""
        if race := self.analysis.race:
            events = np.concatenate(log)[: self.analysis.events + 1] if log else None
            tried = [] if events is None else find_remedies(setting, self.sites, events, self._span)
            found = self._race(race, tried)
        elif stuck and (stuck.at_other_barriers or not self.analysis.unset):
            found = self._stuck(stuck)
        elif self.analysis.unset:
            found = self._unset(self.analysis.unset)
        else:
            return None
        note = f"found in `{self.artifact.name}` with the seed {seed}"
        if self.passes:
            noun = "passes" if len(self.passes) > 1 else "pass"
            note += f", after the {noun} {listing((f'`{name}`' for name in self.passes), 'and')}"
        return RaceError([replace(found, notes=(*found.notes, note))])

    def _traced(self, site: int) -> Traced:
        traced = self.sites[site]
        assert traced is not None
        return traced

    def _frames(self, site: int) -> tuple[Frame, ...]:
        return self.artifact.sites[site].frames or (Frame("", Span("<unknown>", 1, 1, 1)),)

    def _span(self, site: int) -> Span:
        return self._frames(site)[0].span

    def _diagnostic(
        self, code: str, message: str, help: str, marks: list[tuple[int, str]], *notes: str
    ) -> Diagnostic:
        """The first mark is the main one."""
        (site, label), *others = marks
        labels = tuple(Label(self._span(other), text) for other, text in others)
        calls = self._frames(site)[1:]
        return Diagnostic(code, message, help, self._span(site), label, labels, notes, calls)

    def _block_of(self, thread: int) -> int:
        return thread if self.shape is not None else thread // math.prod(self.geometry[3:])

    def _block_name(self, thread: int) -> str:
        if self.shape is not None:
            return self._name(thread)
        return f"block {_position(self._block_of(thread), self.geometry[:3])}"

    def _name(self, thread: int) -> str:
        if self.shape is not None:
            index = np.unravel_index(self.analysis.index_of(thread), self.shape)
            return f"index {int(index[0]) if len(index) == 1 else tuple(map(int, index))}"
        rank = thread % math.prod(self.geometry[3:])
        return f"thread {_position(rank, self.geometry[3:])} of {self._block_name(thread)}"

    def _element(self, event: LogEvent, preferred: str) -> str | None:
        for array in sorted(self.arrays, key=lambda each: each.name != preferred):
            if (index := index_at(array.info, event.address)) is not None:
                return _subscripted(array.name, index)
        return None

    def _place(self, event: LogEvent) -> str:
        site = self._traced(event.site)
        if site.itemsize:
            at, unnamed = event.offset // site.itemsize, f"fp.{site.space}(...)"
            index = np.unravel_index(at, site.shape) if all(site.shape) else [at]
            return _subscripted(site.array or unnamed, index)
        kind = "local" if site.space is Space.LOCAL else "shared"
        return self._element(event, site.array) or f"an element of a {kind} array"

    def _race(self, race: Race, remedies: list[Remedy]) -> Diagnostic:
        events = race.later, race.earlier
        marks = [
            (e.site, f"{self._name(e.thread)} {_VERBS[self._traced(e.site).kind]}") for e in events
        ]
        why, help = self._advice(race)
        if remedies:
            why = "the atomics between them are too weak to order them"
            help = "make the marked change" if len(remedies) == 1 else "make the marked changes"
            if all(map(self._undoes_a_pass, remedies)):
                help = "mend the pass: it may strengthen an ordering or a scope, never weaken one"
            # Legalizing may have made several ops of one atomic, and they need only one mark.
            distinct = {(self._span(r.sites[0]), type(r.wanted)): r for r in remedies}.values()
            marks += [(each.sites[0], self._remedy(race, each, remedies)) for each in distinct]
        notes = [why]
        first, second = (self._traced(event.site) for event in events)
        if first.array and second.array and first.array != second.array:
            notes.append(f"`{first.array}` and `{second.array}` share that memory")
        if calls := self._frames(race.earlier.site)[1:]:
            notes.append(f"{self._name(race.earlier.thread)} came from {calls[-1].span}")
        message = f"data race on {self._place(race.later)}"
        return self._diagnostic("E0601", message, help, list(dict.fromkeys(marks)), *notes)

    def _undoes_a_pass(self, remedy: Remedy) -> bool:
        """Whether the source already has what the remedy asks for."""
        source = self._traced(remedy.sites[0]).source
        if source and isinstance(remedy.wanted, Scope):
            return source.scope in remedy.wanted.or_wider()
        return bool(source) and source.order.at_least(Ordering(remedy.wanted)) is source.order

    def _remedy(self, race: Race, remedy: Remedy, remedies: list[Remedy]) -> str:
        site = self._traced(remedy.sites[0])
        source = site.source or site
        if isinstance(remedy.wanted, Scope):
            if self._undoes_a_pass(remedy):
                narrowed = f"a pass has narrowed this {source.kind} to {site.scope} scope"
                return f'{narrowed}; make it keep `scope="{source.scope}"`'
            is_own = race.later.site in remedy.sites
            other = self._block_name((race.earlier if is_own else race.later).thread)
            is_either = is_own or race.earlier.site in remedy.sites
            whom = other if is_either else "the other block"
            return f'{site.scope} scope does not reach {whom}; make it `scope="device"`'
        order = source.order
        for each in remedies:
            if each.sites == remedy.sites and isinstance(each.wanted, Ordering):
                order = order.at_least(each.wanted)
        if order is source.order:
            weakened = f"a pass has weakened this {source.kind} to {site.order}"
            return f'{weakened}; make it keep `order="{order}"`'
        return f'this {source.kind} is {source.order}; make it `order="{order}"`'

    def _advice(self, race: Race) -> tuple[str, str]:
        """Why nothing orders them, and what would."""
        a, b = (event.thread for event in race)
        kinds = [self._traced(event.site).kind for event in race]
        size, is_near = math.prod(self.geometry[3:]), self._block_of(a) == self._block_of(b)
        atomics = (
            "make both atomic" if all(k in _PLAIN for k in kinds) else "make the plain one atomic"
        )
        if kinds[0] is Kind.COPY:
            help = "call `fp.commit_copies()` and `fp.wait_copies()`, then a barrier, between them"
            return "a copy is under way until its own thread has waited for it", help
        if kinds[1] is Kind.COPY:
            help = (
                "put `fp.block.sync()` after the last use of the buffer, before it is filled again"
            )
            return "a copy may write as soon as it is started", help
        if self.shape is not None:
            if len({self._traced(event.site).array for event in race}) > 1:
                return "indices run in any order, or at once", "write to an array of its own"
            return "indices run in any order, or at once", f"{atomics}, or use two launches"
        if is_near and a % size // WARP_SIZE == b % size // WARP_SIZE:
            why = "the lanes of a warp do not run in lockstep, and only `sync` orders their memory"
            return why, f"put `fp.block.sync()` or `fp.warp.sync()` between them, or {atomics}"
        if is_near:
            why = "no barrier, and no release and acquire, comes between them"
            return why, f"put `fp.block.sync()` between them, or {atomics}"
        why = "they are in different blocks, and no release and acquire comes between them"
        return why, f"{atomics}, hold one lock over both, or put `fp.grid.sync()` between them"

    def _unset(self, event: LogEvent) -> Diagnostic:
        message = f"{self._place(event)} is read before it is written"
        marks = [
            (event.site, f"{self._name(event.thread)} {_VERBS[self._traced(event.site).kind]}")
        ]
        note = "shared and local arrays start with whatever was in their memory"
        help = "give it a value first; if another thread does, put a barrier after that"
        return self._diagnostic("E0602", message, help, marks, note)

    def _stuck(self, stuck: Stuck) -> Diagnostic:
        # Those at a barrier are most often only waiting for the others.
        waiters = sorted(stuck.waiters, key=lambda each: self._traced(each.site).kind != Kind.WAIT)
        marks: list[tuple[int, str]] = []
        for site, thread, number in waiters[:_MOST_WAITERS]:
            others = f" and {count(number - 1, 'other')} wait" if number > 1 else " waits"
            calls = "".join(f", from line {call.span.line}" for call in self._frames(site)[1:][-1:])
            marks.append((site, f"{self._name(thread)}{others} here{calls}"))
        if stuck.at_other_barriers:
            help = "move the barrier out of the branch, so that every live thread reaches one call"
            return self._diagnostic("E0603", "threads wait at different barriers", help, marks)
        notes: list[str] = []
        help = (
            "look for a flag that is never set, a lock that is never given back, or a warp's call"
        )
        help += " that only some lanes reach"
        if not stuck.is_certain:
            notes.append("a loop might yet give up, but nothing has changed for very many turns")
        if stuck.unstarted:
            notes.append(
                f"{count(stuck.unstarted, 'block')} cannot start until others have ended: "
                f"the checker runs {RESIDENT_BLOCKS} at once, and a GPU too has a limit"
            )
            help = "blocks start in no promised order: number them by an atomic ticket as they do"
        return self._diagnostic("E0604", "deadlock: every thread waits", help, marks, *notes)


def _position(number: int, sizes: Sequence[int]) -> int | tuple[int, ...]:
    x, y, z = map(int, np.unravel_index(number, sizes, order="F"))
    return (x, y, z) if sizes[2] > 1 else (x, y) if sizes[1] > 1 else x


def _subscripted(name: str, index: Sequence[Any]) -> str:
    return f"`{name}[{', '.join(str(int(i)) for i in index) or '()'}]`"
