"""Turns what the checker found into a diagnostic, with source locations and advice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fencepost.checker.analysis import LogEvent, Race, Setting
from fencepost.checker.blocks import Hang
from fencepost.checker.exhaustive.promises import EarlyRead
from fencepost.checker.reports.fixes import Fix, fixes_for_race, fixes_for_reordering
from fencepost.checker.reports.names import Names
from fencepost.checker.reports.reordering import Reordering, find_reordering
from fencepost.core.abi.cpu_launch import RESIDENT_BLOCKS
from fencepost.core.abi.tracing import Kind
from fencepost.core.messages.diagnostics import Diagnostic, Label, count, listing
from fencepost.core.targets.geometry import WARP_SIZE
from fencepost.core.targets.memory_model import Ordering, Scope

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
_WEAK = "this result needs weak memory"
_NO_INTERLEAVING = "no interleaving of the threads gives this, but the atomics' orderings allow it"


@dataclass
class Explanation(Names):
    """Writes the diagnostic for one run of a launch."""

    setting: Setting
    early_read: EarlyRead | None
    """The run's read of a write that had not been made, if it has one. It then has no replay."""
    raiser: int | None
    """The thread that raised an exception, if one is known to have."""
    passes: Sequence[str]
    """The names of the user's and xDSL's passes that ran before the tracing."""
    how: str
    """How the run was chosen, as in "with the seed 3"."""

    @cached_property
    def _events(self) -> Any:
        # The cause of a deadlock comes before all the waiting, which may be too long to keep.
        has_enough = self.reader.has_kept_all or self.reader.hang
        return self.reader.kept_events() if has_enough and not self.early_read else None

    @cached_property
    def _fixes_for_race(self) -> list[Fix]:
        if self._events is None or not self.reader.analysis.race:
            return []
        return fixes_for_race(self.setting, self.sites, self._events, self._span)

    @cached_property
    def reordering(self) -> Reordering | None:
        """The access by which the run needs weak memory, unless its race has a plainer cause."""
        if self._events is None or self._fixes_for_race:
            return None
        race, hang = self.reader.analysis.race, self.reader.hang
        threads = {each.thread for each in race or (hang.waiters if hang else ())}
        threads |= set() if self.raiser is None else {self.raiser}
        return find_reordering(self.setting, self.sites, self._events, threads)

    def fault(self) -> Diagnostic:
        """Describes the run's fault. A race comes before any other, since it may be the cause."""
        analysis, hang = self.reader.analysis, self.reader.hang
        if analysis.race:
            found = self._describe_race(analysis.race, self._fixes_for_race)
        elif hang and (hang.at_other_barriers or not analysis.uninitialised_read):
            found = self._describe_hang(hang)
        else:
            assert analysis.uninitialised_read
            found = self._describe_uninitialised_read(analysis.uninitialised_read)
        if weak := self._weakness():
            assert weak.span
            labels = *found.labels, Label(weak.span, weak.label), *weak.labels
            notes = found.notes[bool(analysis.race) :]  # a race's first note would now mislead
            found = replace(found, labels=labels, notes=(*weak.notes, *notes), help=weak.help)
        return self._signed(found)

    def weak_execution(self) -> Diagnostic | None:
        """Describes how a run that has no fault of its own needs weak memory, if it does."""
        return (weak := self._weakness()) and self._signed(weak)

    def _weakness(self) -> Diagnostic | None:
        if self.early_read:
            return self._describe_early_read(self.early_read)
        return self.reordering and self._describe_reordering(self.reordering)

    def _describe_early_read(self, early: EarlyRead) -> Diagnostic:
        """Marks a case of load buffering, which a release and an acquire always rule out."""
        (read, write, overtaken), place = early, self._location_name(early.write)
        marks = [
            (read.site, f"{self._thread_name(read.thread)} reads {place}, and sees a write early"),
            (write.site, f"{self._thread_name(write.thread)} makes that write here"),
            (overtaken, "it takes effect before this read has its value"),
        ]
        help = (
            "make that write a release, and its read an acquire, in a scope that has both threads"
        )
        return self._diagnostic("E0605", _WEAK, help, marks, _NO_INTERLEAVING)

    def _signed(self, found: Diagnostic) -> Diagnostic:
        note = f"found in `{self.artifact.name}` {self.how}"
        if self.passes:
            noun = "passes" if len(self.passes) > 1 else "pass"
            note += f", after the {noun} {listing((f'`{name}`' for name in self.passes), 'and')}"
        return replace(found, notes=(*found.notes, note))

    def _describe_reordering(self, reordering: Reordering) -> Diagnostic:
        """Marks the access, the write that it missed, the one that it saw, and the fixes."""
        access, missed, seen = reordering.access, reordering.missed, reordering.seen
        place, kind = self._location_name(access), self._traced(access.site).kind
        who, other = self._thread_name(access.thread), self._thread_name(missed.thread)
        if kind is Kind.STORE:
            marks = [(access.site, f"{who} stores {place} last, but its store counts as earlier")]
            marks.append((missed.site, f"{other} stores the value of {place} that stays"))
        else:
            source = "an older value" if seen else "the value from before any atomic wrote it"
            marks = [(access.site, f"{who} reads {place}, and sees {source}")]
            marks.append((missed.site, f"{other} had already written a newer {place} here"))
            if seen:
                marks.append((seen.site, f"{self._thread_name(seen.thread)} wrote the older value"))
        fixes = fixes_for_reordering(self.setting, self.sites, self._events, self._span, reordering)
        help = self._help_for(fixes) if fixes else 'give these atomics `order="seq_cst"`'
        marks += self._marks_for(fixes, None)
        return self._diagnostic("E0605", _WEAK, help, marks, _NO_INTERLEAVING)

    def _help_for(self, fixes: list[Fix]) -> str:
        if all(map(self._undoes_a_pass, fixes)):
            return "mend the pass: it may strengthen an ordering or a scope, never weaken one"
        return "make the marked change" if len(fixes) == 1 else "make the marked changes"

    def _marks_for(self, fixes: list[Fix], race: Race | None) -> list[tuple[int, str]]:
        # Legalizing may have made several ops of one atomic, and they need only one mark.
        distinct = {
            (self._span(x.sites[0]), type(x.wanted), self._is_failed_compare(x.sites[0])): x
            for x in fixes
        }
        return [(x.sites[0], self._fix_label(race, x, fixes)) for x in distinct.values()]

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
            help = self._help_for(fixes)
            marks += self._marks_for(fixes, race)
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

    def _fix_label(self, race: Race | None, fix: Fix, fixes: list[Fix]) -> str:
        """Returns the label for the atomic that `fix` changes, with all orderings it needs."""
        site = self._traced(fix.sites[0])
        source = site.source or site
        if isinstance(fix.wanted, Scope):
            if self._undoes_a_pass(fix):
                narrowed = f"a pass has narrowed this {source.kind} to {site.scope} scope"
                return f'{narrowed}; make it keep `scope="{source.scope}"`'
            whom = "the other block"
            for own, other in (race, race[::-1]) if race else ():
                whom = self._block_name(other.thread) if own.site in fix.sites else whom
            return f'{site.scope} scope does not reach {whom}; make it `scope="device"`'
        order = source.order
        for each in fixes:
            if each.sites == fix.sites and isinstance(each.wanted, Ordering):
                order = order.at_least(each.wanted)
        if order is source.order:
            weakened = f"a pass has weakened this {source.kind} to {site.order}"
            return f'{weakened}; make it keep `order="{order}"`'
        if self._is_failed_compare(fix.sites[0]):
            return f'this is {site.order} when it fails; make it `failure_order="{order}"`'
        return f'this {source.kind} is {source.order}; make it `order="{order}"`'

    def _is_failed_compare(self, site: int) -> bool:
        """Returns whether a site is the load that a compare-exchange makes when it fails."""
        updates = (at for at, each in enumerate(self.sites) if each and each.kind is Kind.UPDATE)
        is_load = self._traced(site).kind is Kind.LOAD and not self._traced(site).source
        return is_load and any(self._span(at) == self._span(site) for at in updates)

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
            notes.append("a loop might yet give up, but none has seen anything new for long")
        if hang.unstarted:
            notes.append(
                f"{count(hang.unstarted, 'block')} cannot start until others have ended: "
                f"the checker runs {RESIDENT_BLOCKS} at once, and a GPU too has a limit"
            )
            help = "blocks start in no promised order: number them by an atomic ticket as they do"
        return self._diagnostic("E0604", "deadlock: every thread waits", help, marks, *notes)
