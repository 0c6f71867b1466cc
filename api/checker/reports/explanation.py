"""Turns what the checker found into a `RaceError`, with source locations and advice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fencepost.checker.analysis import Analysis, LogEvent, Race, Setting
from fencepost.checker.blocks import Hang
from fencepost.checker.fixes import Fix, find_fixes
from fencepost.checker.host_arrays import ArrayArgument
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
_MAX_WAITERS = 6


@dataclass
class Explanation:
    """Writes the diagnostic for one checked launch."""

    artifact: Artifact
    sites: Sequence[Traced | None]
    analysis: Analysis
    arrays: Sequence[ArrayArgument]
    geometry: Geometry
    shape: tuple[int, ...] | None
    """The shape of a `k.over(shape)` launch, or None for a launch with a grid."""
    passes: Sequence[str]
    """The names of the user's and xDSL's passes that ran before the tracing."""

    def error(
        self, hang: Hang | None, setting: Setting, log: list[Any] | None, seed: int
    ) -> RaceError | None:
        """Returns the error for the launch's fault, or None if it has no fault.

        A race is reported in preference to any other fault, since it may be the cause. `log` holds
        the batches of events on which fixes are tried, or is None if they were not kept.
        """
        if race := self.analysis.race:
            events = np.concatenate(log)[: self.analysis.events + 1] if log else None
            tried = [] if events is None else find_fixes(setting, self.sites, events, self._span)
            found = self._describe_race(race, tried)
        elif hang and (hang.at_other_barriers or not self.analysis.uninitialised_read):
            found = self._describe_hang(hang)
        elif self.analysis.uninitialised_read:
            found = self._describe_uninitialised_read(self.analysis.uninitialised_read)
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
        """Returns the call stack of a site, innermost frame first."""
        return self.artifact.sites[site].frames or (Frame("", Span("<unknown>", 1, 1, 1)),)

    def _span(self, site: int) -> Span:
        return self._frames(site)[0].span

    def _diagnostic(
        self, code: str, message: str, help: str, marks: list[tuple[int, str]], *notes: str
    ) -> Diagnostic:
        """Builds a diagnostic from `marks`, pairs of a site and a label. The first is primary."""
        (site, label), *others = marks
        labels = tuple(Label(self._span(other), text) for other, text in others)
        calls = self._frames(site)[1:]
        return Diagnostic(code, message, help, self._span(site), label, labels, notes, calls)

    def _block_of(self, thread: int) -> int:
        return thread if self.shape is not None else thread // math.prod(self.geometry[3:])

    def _block_name(self, thread: int) -> str:
        if self.shape is not None:
            return self._thread_name(thread)
        return f"block {_position(self._block_of(thread), self.geometry[:3])}"

    def _thread_name(self, thread: int) -> str:
        if self.shape is not None:
            index = np.unravel_index(self.analysis.index_of(thread), self.shape)
            return f"index {int(index[0]) if len(index) == 1 else tuple(map(int, index))}"
        rank = thread % math.prod(self.geometry[3:])
        return f"thread {_position(rank, self.geometry[3:])} of {self._block_name(thread)}"

    def _element_name(self, event: LogEvent, preferred: str) -> str | None:
        """Names the element of an array argument at the event's address, if there is one.

        If several arrays hold that address, the one named `preferred` is chosen.
        """
        for array in sorted(self.arrays, key=lambda each: each.name != preferred):
            if (index := index_at(array.info, event.address)) is not None:
                return _subscripted(array.name, index)
        return None

    def _location_name(self, event: LogEvent) -> str:
        """Names the memory that an event accesses, as precisely as is known."""
        site = self._traced(event.site)
        if site.itemsize:
            at, unnamed = event.offset // site.itemsize, f"fp.{site.space}(...)"
            index = np.unravel_index(at, site.shape) if all(site.shape) else [at]
            return _subscripted(site.array or unnamed, index)
        kind = "local" if site.space is Space.LOCAL else "shared"
        return self._element_name(event, site.array) or f"an element of a {kind} array"

    def _describe_race(self, race: Race, fixes: list[Fix]) -> Diagnostic:
        """Marks the two accesses and the fixes. Without fixes, it gives general advice."""
        events = race.later, race.earlier
        marks = [
            (e.site, f"{self._thread_name(e.thread)} {_VERBS[self._traced(e.site).kind]}")
            for e in events
        ]
        why, help = self._advice(race)
        if fixes:
            why = "the atomics between them are too weak to order them"
            help = "make the marked change" if len(fixes) == 1 else "make the marked changes"
            if all(map(self._undoes_a_pass, fixes)):
                help = "mend the pass: it may strengthen an ordering or a scope, never weaken one"
            # Legalizing may have made several ops of one atomic, and they need only one mark.
            distinct = {(self._span(r.sites[0]), type(r.wanted)): r for r in fixes}.values()
            marks += [(each.sites[0], self._fix_label(race, each, fixes)) for each in distinct]
        notes = [why]
        first, second = (self._traced(event.site) for event in events)
        if first.array and second.array and first.array != second.array:
            notes.append(f"`{first.array}` and `{second.array}` share that memory")
        if calls := self._frames(race.earlier.site)[1:]:
            notes.append(f"{self._thread_name(race.earlier.thread)} came from {calls[-1].span}")
        message = f"data race on {self._location_name(race.later)}"
        return self._diagnostic("E0601", message, help, list(dict.fromkeys(marks)), *notes)

    def _undoes_a_pass(self, fix: Fix) -> bool:
        """Returns whether the source already has what `fix` asks for, so a pass has weakened it."""
        source = self._traced(fix.sites[0]).source
        if source and isinstance(fix.wanted, Scope):
            return source.scope in fix.wanted.or_wider()
        return bool(source) and source.order.at_least(Ordering(fix.wanted)) is source.order

    def _fix_label(self, race: Race, fix: Fix, fixes: list[Fix]) -> str:
        """Returns the label for the atomic that `fix` changes, with all orderings it needs."""
        site = self._traced(fix.sites[0])
        source = site.source or site
        if isinstance(fix.wanted, Scope):
            if self._undoes_a_pass(fix):
                narrowed = f"a pass has narrowed this {source.kind} to {site.scope} scope"
                return f'{narrowed}; make it keep `scope="{source.scope}"`'
            is_own = race.later.site in fix.sites
            other = self._block_name((race.earlier if is_own else race.later).thread)
            is_either = is_own or race.earlier.site in fix.sites
            whom = other if is_either else "the other block"
            return f'{site.scope} scope does not reach {whom}; make it `scope="device"`'
        order = source.order
        for each in fixes:
            if each.sites == fix.sites and isinstance(each.wanted, Ordering):
                order = order.at_least(each.wanted)
        if order is source.order:
            weakened = f"a pass has weakened this {source.kind} to {site.order}"
            return f'{weakened}; make it keep `order="{order}"`'
        return f'this {source.kind} is {source.order}; make it `order="{order}"`'

    def _advice(self, race: Race) -> tuple[str, str]:
        """Returns a note on why the two accesses are unordered, and help on how to order them."""
        a, b = (event.thread for event in race)
        kinds = [self._traced(event.site).kind for event in race]
        size, is_same_block = math.prod(self.geometry[3:]), self._block_of(a) == self._block_of(b)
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
        if is_same_block and a % size // WARP_SIZE == b % size // WARP_SIZE:
            why = "the lanes of a warp do not run in lockstep, and only `sync` orders their memory"
            return why, f"put `fp.block.sync()` or `fp.warp.sync()` between them, or {atomics}"
        if is_same_block:
            why = "no barrier, and no release and acquire, comes between them"
            return why, f"put `fp.block.sync()` between them, or {atomics}"
        why = "they are in different blocks, and no release and acquire comes between them"
        return why, f"{atomics}, hold one lock over both, or put `fp.grid.sync()` between them"

    def _describe_uninitialised_read(self, event: LogEvent) -> Diagnostic:
        message = f"{self._location_name(event)} is read before it is written"
        marks = [
            (
                event.site,
                f"{self._thread_name(event.thread)} {_VERBS[self._traced(event.site).kind]}",
            )
        ]
        note = "shared and local arrays start with whatever was in their memory"
        help = "give it a value first; if another thread does, put a barrier after that"
        return self._diagnostic("E0602", message, help, marks, note)

    def _describe_hang(self, hang: Hang) -> Diagnostic:
        # Threads at a barrier come last, since they are usually just waiting for the others.
        waiters = sorted(hang.waiters, key=lambda each: self._traced(each.site).kind != Kind.WAIT)
        marks: list[tuple[int, str]] = []
        for site, thread, number in waiters[:_MAX_WAITERS]:
            others = f" and {count(number - 1, 'other')} wait" if number > 1 else " waits"
            calls = "".join(f", from line {call.span.line}" for call in self._frames(site)[1:][-1:])
            marks.append((site, f"{self._thread_name(thread)}{others} here{calls}"))
        if hang.at_other_barriers:
            help = "move the barrier out of the branch, so that every live thread reaches one call"
            return self._diagnostic("E0603", "threads wait at different barriers", help, marks)
        notes: list[str] = []
        help = (
            "look for a flag that is never set, a lock that is never given back, or a warp's call"
        )
        help += " that only some lanes reach"
        if not hang.is_certain:
            notes.append("a loop might yet give up, but nothing has changed for very many turns")
        if hang.unstarted:
            notes.append(
                f"{count(hang.unstarted, 'block')} cannot start until others have ended: "
                f"the checker runs {RESIDENT_BLOCKS} at once, and a GPU too has a limit"
            )
            help = "blocks start in no promised order: number them by an atomic ticket as they do"
        return self._diagnostic("E0604", "deadlock: every thread waits", help, marks, *notes)


def _position(number: int, sizes: Sequence[int]) -> int | tuple[int, ...]:
    """Converts a flat thread or block number to coordinates, without trailing axes of size 1."""
    x, y, z = map(int, np.unravel_index(number, sizes, order="F"))
    return (x, y, z) if sizes[2] > 1 else (x, y) if sizes[1] > 1 else x


def _subscripted(name: str, index: Sequence[Any]) -> str:
    return f"`{name}[{', '.join(str(int(i)) for i in index) or '()'}]`"
