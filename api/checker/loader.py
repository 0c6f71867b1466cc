"""Loads a traced kernel, and hands each launch of it to the checker."""

import math
from collections.abc import Sequence
from typing import Any

from fencepost.checker.active import count_launch, current_check
from fencepost.checker.analysis import engine, too_large
from fencepost.checker.host_arrays import ArrayArgument, arrays_in, on_the_host
from fencepost.checker.launch import CheckedLaunch
from fencepost.checker.log_reader import imports
from fencepost.checker.pipeline import foreign_passes
from fencepost.compiler.job import Artifact
from fencepost.compiler.pipeline import Pipeline
from fencepost.core import limits
from fencepost.core.abi import tracing
from fencepost.core.abi.tracing import Traced
from fencepost.core.types.value_types import Space
from fencepost.runtime.cpu.loader import CpuKernel
from fencepost.runtime.device import Device, LaunchConfig
from fencepost.runtime.interop.borrowed import require_unmoved

_WRITING = (*tracing.PLAIN_WRITES, *tracing.ATOMIC_WRITES)


class CheckedKernel(CpuKernel):
    """A traced kernel, which runs on the CPU under the checker but takes the arrays of `device`."""

    def __init__(self, artifact: Artifact, device: Device, pipeline: Pipeline) -> None:
        self._engine = engine()  # the code is linked to it
        super().__init__(artifact, imports(self._engine))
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
            check, arrays = current_check(), list(arrays_in(layout, moved, owners))
            assert check is not None
            count_launch(check)
            given = config, moved, arrays, written, buffers
            CheckedLaunch(self, self._sites, self._passes, *given).run(check)
