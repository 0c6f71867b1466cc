"""Loads a traced kernel, and runs a launch of it under the checker."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fencepost.checker.active import count_fault, count_launch, current_check
from fencepost.checker.analysis import Analysis, Setting, too_large
from fencepost.checker.explanation import Explanation
from fencepost.checker.host_arrays import ArrayArgument, arrays_in, on_the_host, overlapping
from fencepost.checker.log_reader import IMPORTS, LogReader
from fencepost.checker.pipeline import foreign_passes
from fencepost.checker.schedule import Schedule, TracedCode
from fencepost.compiler.job import Artifact
from fencepost.compiler.pipeline import Pipeline
from fencepost.core import limits
from fencepost.core.abi import tracing
from fencepost.core.abi.tracing import Kind, Traced
from fencepost.core.types.value_types import Space
from fencepost.runtime.cpu.loader import CpuKernel, CpuLaunch
from fencepost.runtime.device import Device, LaunchConfig
from fencepost.runtime.interop.borrowed import require_unmoved

_WRITING = (*tracing.PLAIN_WRITES, *tracing.ATOMIC_WRITES)


class CheckedKernel(CpuKernel):
    """A traced kernel, which runs on the CPU under the checker but takes the arrays of `device`."""

    def __init__(self, artifact: Artifact, device: Device, pipeline: Pipeline) -> None:
        super().__init__(artifact, IMPORTS)
        self._device, self._passes = device, foreign_passes(pipeline)
        self._sites = [
            Traced.parse(site.help) if site.exception == tracing.SITE else None
            for site in artifact.sites
        ]
        if artifact.walk:  # the checker gives each index a thread of its own
            self.walk = artifact.walk._replace(width=1, is_tiled=False)

    def _written_arrays(self, arrays: Sequence[ArrayArgument]) -> set[str]:
        """Returns the names of the parameters through which the kernel may write.

        If the array of any write is unknown, that is every parameter that is not read-only.
        """
        sites = (each for each in self._sites if each and each.kind in _WRITING)
        names = {each.array for each in sites if each.space in (Space.GLOBAL, Space.GENERIC)}
        writable = {array.name for array in arrays if not array.info.type.readonly}
        return writable if "" in names else names

    def launch(self, config: LaunchConfig, slots: Sequence[Any], owners: Sequence[Any]) -> None:
        if (threads := math.prod(config[0])) > limits.CHECKED_THREADS:
            raise too_large(
                f"it has {threads:,} threads, and the limit is {limits.CHECKED_THREADS:,}"
            )
        require_unmoved(owners)
        layout = self.artifact.layout
        arrays = list(arrays_in(layout, slots, owners))
        written = self._written_arrays(arrays)
        with on_the_host(self._device, arrays, slots, written) as (moved, buffers):
            self._run_checked(
                config, moved, list(arrays_in(layout, moved, owners)), written, buffers
            )

    def _run_checked(
        self,
        config: LaunchConfig,
        slots: Sequence[Any],
        arrays: list[ArrayArgument],
        written: set[str],
        buffers: object,
    ) -> None:
        """Schedules and analyses a launch whose arrays are on the host, and raises any fault."""
        check, (geometry, _, dynamic_bytes) = current_check(), config
        assert check is not None
        count_launch(check)
        running, log = CpuLaunch(self, config, slots), np.zeros(tracing.LOG_WORDS, np.int64)
        step = functools.partial(self.worker, running.parameters, running.launch)
        traced = [(at, each) for at, each in enumerate(self._sites) if each]
        grid_barriers = frozenset(at for at, each in traced if each.kind is Kind.GRID_BARRIER)
        code = TracedCode(step, self.frame_size, self.artifact.shared_bytes, grid_barriers)
        schedule = Schedule(
            code, geometry, dynamic_bytes + self.tiling.shared_bytes, log, check.seed
        )

        groups = ({array.name for array in members} for _, _, members in overlapping(arrays))
        constant = {name for names in groups if not names & written for name in names}
        # Reads of memory that nothing writes cannot race.
        is_relevant = [
            not (s and s.space is Space.GLOBAL and s.array in constant) for s in self._sites
        ]
        block_size = 1 if self.walk else math.prod(geometry[3:])
        setting = Setting(math.prod(geometry), block_size, schedule.addresses)
        reader = LogReader(log, self._sites, is_relevant, Analysis(setting, self._sites), running)
        running.run([lambda: reader.run_schedule(schedule)], keeping=(arrays, schedule, buffers))

        shape = tuple(slots[len(slots) - (self.artifact.layout.rank or 0) :]) if self.walk else None
        explanation = Explanation(
            self.artifact, self._sites, reader.analysis, arrays, geometry, shape, self._passes
        )
        if error := explanation.error(reader.hang, setting, reader.kept_events, check.seed):
            count_fault(check)
            running.write_output()
            raise error
        if reader.failure:
            raise reader.failure
        running.report()
