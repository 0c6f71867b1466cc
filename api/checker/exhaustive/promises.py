"""Load buffering: a thread's write is read before the thread's earlier read has its value.

A thread that waits at a read may *promise* a write that it has gone on to make in other runs, with
no other thread's help. So no value comes out of thin air. The promise is made only when another
thread wants to read it, and a run counts only if the thread then makes that very write.
"""

import ctypes
from collections.abc import Iterator
from typing import Any, NamedTuple

from fencepost.checker.analysis import Analysis, LogEvent
from fencepost.checker.exhaustive.choices import Choice, LaterWrite, set_bits
from fencepost.checker.kernels import choosing
from fencepost.core.abi import tracing


class Offer(NamedTuple):
    """A write that could be promised, and the depth that it would have."""

    write: LaterWrite
    depth: int


class EarlyRead(NamedTuple):
    """A read of a promised write. The writer was still at the read with the site `overtaken`."""

    read: LogEvent
    write: LogEvent
    overtaken: int


class Promises:
    """What the threads of one run could promise. One promise is open at a time."""

    def __init__(self, analysis: Analysis, log: Any) -> None:
        self._analysis, self._log = analysis, log
        self._possible: dict[int, dict[LaterWrite, None]] = {}
        """By thread, what it may promise while it waits at its present read."""
        self._declined: dict[int, set[LaterWrite]] = {}
        self._runner = -1
        self._learning: list[tuple[Choice, set[int]]] = []
        """The reads that `_runner` has made alone, each with the addresses used since."""
        self.early_read: EarlyRead | None = None
        """The run's latest."""

    @property
    def are_kept(self) -> bool:
        totals = self._analysis.totals
        return not (totals["promise"] or totals["is_broken"])

    def note_step(self, thread: int) -> None:
        """Notes that a thread makes an access or a fence. -1 stands for a barrier."""
        if thread != self._runner:
            self._runner, self._learning = thread, []
        self._possible.pop(thread, None)
        self._declined.pop(thread, None)

    def note_read(self, choice: Choice, address: int) -> None:
        self._learning.append((choice, {address}))

    def note_wait(self, thread: int, choice: Choice) -> None:
        self._possible.setdefault(thread, {}).update(choice.later_writes)

    def note_write(self, event: LogEvent, depth: int, size: int) -> None:
        """Adds the write that has just been made to the reads that led to it."""
        written = self._log[tracing.WRITTEN :][:2].tobytes()[:size]
        write = LaterWrite(event, written if depth else ctypes.string_at(event.address, size))
        for choice, used in self._learning:
            if event.address not in used:
                used.add(event.address)
                choice.later_writes[write] = None

    def offers(self, thread: int, address: int) -> Iterator[Offer]:
        """Yields what the thread's read could be promised, and has not been offered before."""
        declined = self._declined.setdefault(thread, set())
        for other, writes in self._possible.items() if self.are_kept else ():
            for write in writes:
                if other != thread and write.event.address == address and write not in declined:
                    declined.add(write)
                    self._ask(choosing.SURVEY_PROMISE, write)
                    depths = set_bits(int(self._analysis.totals["promise_depths"]))
                    yield from (Offer(write, depth) for depth in depths)

    def make(self, offer: Offer, thread: int) -> None:
        """Promises a write, and makes it the only one that the thread's read may see."""
        (event, bits), depth = offer
        totals, requests = self._analysis.totals, self._analysis.requests
        self._put(tracing.NEWEST, ctypes.string_at(event.address, len(bits)))
        self._put(tracing.WRITTEN, bits)
        totals["forced"] = depth
        self._ask(choosing.PROMISE, offer.write)
        if not depth:
            ctypes.memmove(event.address, bits, len(bits))
        requests[thread]["since"] = totals["promise"]
        read = event._replace(thread=thread, site=int(requests[thread]["site"]))
        self.early_read = EarlyRead(read, event, int(requests[event.thread]["site"]))

    def _put(self, word: int, bits: bytes) -> None:
        self._log[word : word + 2].cast("B")[:] = bits.ljust(16, b"\0")

    def _ask(self, question: int, write: LaterWrite) -> None:
        self._log[tracing.ADDRESS] = write.event.address
        self._analysis.ask(question, write.event.thread, write.event.site)
