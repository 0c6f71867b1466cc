"""Runs one launch under the checker as often as the check asks, and raises the first fault."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fencepost.checker.active import CheckRecord, count_fault, last_launches
from fencepost.checker.analysis import Analysis, Placement, Setting, SiteTable, new_log
from fencepost.checker.exhaustive.promises import EarlyRead
from fencepost.checker.exhaustive.search import Search, too_large_to_list
from fencepost.checker.host_arrays import ArrayArgument, Snapshot, contents_of, overlapping
from fencepost.checker.log_reader import LogReader
from fencepost.checker.reports.explanation import Explanation
from fencepost.checker.schedule import Schedule
from fencepost.checker.stepper import Stepper, TracedCode
from fencepost.core import limits
from fencepost.core.abi import tracing
from fencepost.core.abi.tracing import Kind, Traced
from fencepost.core.errors import RaceError
from fencepost.core.types.dtypes import dtype_of
from fencepost.core.types.value_types import Space
from fencepost.runtime.cpu.loader import CpuKernel, CpuLaunch
from fencepost.runtime.device import LaunchConfig

_CHANCES = (128, 48, 208)
"""Out of 256, how often an access that can miss a write does. A seed uses one, by its remainder."""
_PLACEMENTS = (Placement.BEFORE, Placement.AFTER)
_MOST_SAVED_BYTES = 1 << 28
"""The most that is copied only so that a fault can be tried again without weak memory."""


class _Run(NamedTuple):
    """One finished run of a launch."""

    running: CpuLaunch
    reader: LogReader
    setting: Setting
    early_read: EarlyRead | None = None

    @property
    def has_fault(self) -> bool:
        analysis = self.reader.analysis
        return bool(analysis.race or analysis.uninitialised_read or self.reader.hang)

    @property
    def has_failed(self) -> bool:
        return bool(self.has_fault or self.reader.failure or self.running.raiser())


@dataclass
class CheckedLaunch:
    """A launch whose arrays are on the host."""

    kernel: CpuKernel
    sites: Sequence[Traced | None]
    passes: Sequence[str]
    config: LaunchConfig
    slots: Sequence[Any]
    arrays: Sequence[ArrayArgument]
    written: set[str]
    """The names of the arrays that the kernel may write."""
    buffers: object
    """What keeps the arrays alive."""

    def __post_init__(self) -> None:
        groups = ({array.name for array in members} for _, _, members in overlapping(self.arrays))
        constant = {name for names in groups if not names & self.written for name in names}
        # Reads of memory that nothing writes cannot race.
        self._relevant = [
            None if s and s.space is Space.GLOBAL and s.array in constant else s for s in self.sites
        ]
        self._is_atomic = np.array([bool(s and s.kind in tracing.ATOMICS) for s in self.sites])
        self._results = [array for array in self.arrays if array.name in self.written]
        self._result_bytes = sum(x.info.size * x.info.type.element.size for x in self._results)

    def run(self, check: CheckRecord) -> None:
        check.outcomes = []
        last_launches.pop(check, None)
        if check.exhaustive:
            self._run_exhaustively(check)
        else:
            self._run_seeds(check)

    def _snapshot(self) -> Snapshot:
        return Snapshot([*map(contents_of, self._results)])

    def _dtype_of(self, name: str) -> np.dtype[Any]:
        """Returns the dtype of a parameter. That of a record of saved IR is only bytes."""
        interface = self.kernel.artifact.interface
        dtype = dtype_of(interface.reads[interface.parameters[name]].expected.element)
        return np.dtype(f"V{dtype.itemsize}") if dtype.names == () else dtype

    def _code(self, running: CpuLaunch) -> TracedCode:
        kernel = self.kernel
        step = functools.partial(kernel.worker, running.parameters, running.launch)
        barriers = (at for at, s in enumerate(self.sites) if s and s.kind is Kind.GRID_BARRIER)
        memory = kernel.artifact.shared_bytes, self.config[2] + kernel.tiling.shared_bytes
        return TracedCode(step, kernel.frame_size, *memory, frozenset(barriers))

    def _setting(self, stepper: Stepper) -> Setting:
        geometry = self.config[0]
        block_size = 1 if self.kernel.walk else math.prod(geometry[3:])
        is_stepped = isinstance(stepper, Search)
        return Setting(math.prod(geometry), block_size, stepper.addresses, is_stepped)

    def _run_seed(self, seed: int, *, is_weak: bool = True) -> _Run:
        running, log = CpuLaunch(self.kernel, self.config, self.slots), new_log()
        schedule = Schedule(self._code(running), self.config[0], log, seed)
        setting, table = self._setting(schedule), SiteTable(self._relevant, _PLACEMENTS[seed % 2])
        analysis = Analysis(setting, table, log)
        analysis.totals["chance"] = _CHANCES[seed % len(_CHANCES)] if is_weak else 0
        analysis.totals["random"] = seed % 2**31 << 31
        reader = LogReader(log, self._relevant, self._is_atomic, analysis, running)
        running.run([lambda: reader.run_schedule(schedule)], keeping=(self, schedule))
        return _Run(running, reader, setting)

    def _run_seeds(self, check: CheckRecord) -> None:
        is_weak = any(each and each.kind in tracing.REQUESTS for each in self.sites)
        is_saved = check.seeds > 1 or (is_weak and self._result_bytes <= _MOST_SAVED_BYTES)
        before, seed = self._snapshot() if is_saved else None, check.seed
        last_seed = seed + check.seeds - 1
        while not (run := self._run_seed(seed)).has_failed and before and seed < last_seed:
            before.restore()
            seed += 1
        explanation = self._explanation(run, check, f"with the seed {seed}")
        if before and (run.has_fault or run.running.raiser()) and explanation.reordering:
            # The same fault may not need weak memory, which would then only distract from it.
            after = self._snapshot()
            before.restore()
            plain = self._run_seed(seed, is_weak=False)
            if plain.has_fault or (plain.running.raiser() and not run.has_fault):
                run, explanation = plain, self._explanation(plain, check, f"with the seed {seed}")
            else:
                after.restore()
        self._conclude(run, explanation, check)
        if is_weak:
            last_launches[check] = explanation.weak_execution

    def _run_exhaustively(self, check: CheckRecord) -> None:
        if (threads := math.prod(self.config[0])) > (most := limits.EXHAUSTIVE_THREADS):
            raise too_large_to_list(f"it has {threads:,} threads, and the limit is {most}")
        if self._result_bytes > limits.EXHAUSTIVE_BYTES:
            raise too_large_to_list(f"it writes arrays of over {limits.EXHAUSTIVE_BYTES >> 10} KiB")
        running, before = CpuLaunch(self.kernel, self.config, self.slots), self._snapshot()
        outcomes: dict[tuple[bytes, ...], Snapshot] = {}
        found: list[_Run | None] = []
        running.run([lambda: found.append(self._search(running, before, outcomes))], keeping=self)
        if failed := found[0]:
            if failed.reader.failure:
                before.restore()
            explanation = self._explanation(failed, check, "by an exhaustive check")
            self._conclude(failed, explanation, check)
        dtypes = {array.name: self._dtype_of(array.name) for array in self._results}
        check.outcomes = [
            {name: copy.view(dtypes[name]) for name, copy in zip(dtypes, x.copies, strict=True)}
            for x in outcomes.values()
        ]
        next(iter(outcomes.values())).restore()

    def _search(
        self, running: CpuLaunch, before: Snapshot, outcomes: dict[tuple[bytes, ...], Snapshot]
    ) -> _Run | None:
        """Makes every run up to the first that fails, which it returns. It fills `outcomes`."""
        log, table = new_log(), SiteTable(self._relevant, Placement.BY_HOST)
        search = Search(self._code(running), self.config[0], log, self.sites)
        setting = self._setting(search)
        while True:
            before.restore()
            log[: tracing.TRIES] = 0
            search.analysis = Analysis(setting, table, log)
            reader = LogReader(log, self._relevant, self._is_atomic, search.analysis, running)
            reader.run_schedule(search)
            run = _Run(running, reader, setting, search.promises.early_read)
            is_real = search.promises.are_kept
            if reader.failure or running.is_interrupted or (is_real and run.has_failed):
                return run
            running.reset()
            if is_real and search.is_complete and (key := before.present_bytes()) not in outcomes:
                outcomes[key] = self._snapshot()
            if not search.advance():
                return None

    def _explanation(self, run: _Run, check: CheckRecord, how: str) -> Explanation:
        rank, geometry = self.kernel.artifact.layout.rank or 0, self.config[0]
        shape = tuple(self.slots[len(self.slots) - rank :]) if self.kernel.walk else None
        how += f", as compiled for {check.target}" if check.target else ""
        raiser = None
        if indices := run.running.raiser():
            sizes = *geometry[3:], *geometry[:3]
            raiser = int(np.ravel_multi_index(indices, sizes, mode="clip", order="F"))
        names = self.kernel.artifact, self._relevant, self.arrays, geometry, shape, run.reader
        return Explanation(*names, run.setting, run.early_read, raiser, self.passes, how)

    def _conclude(self, run: _Run, explanation: Explanation, check: CheckRecord) -> None:
        """Prints the run's output, and raises its fault or its exception."""
        if run.has_fault:
            error = RaceError([explanation.fault()])
            count_fault(check)
            run.running.write_output()
            raise error
        if run.reader.failure:
            raise run.reader.failure
        try:
            run.running.report()
        except BaseException as error:
            if run.running.raiser() and (weak := explanation.weak_execution()):
                count_fault(check)
                error.add_note(str(weak))
            raise
