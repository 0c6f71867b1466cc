"""The host's steps for a launch over a grid, and the switch to the native launcher."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from ...core.abi.domain import Domain
from ...core.forking import lazy_import
from ...core.host.guards import Bound
from ...core.host.reads import PythonFunction
from ..device import Launch, LaunchConfig, LoadedKernel
from ..instruments import Instrument, attached, current_instrument
from ..native.loading import native
from ..native.sites import grid_site
from ..recorders import BoundLaunch, is_taken_by_a_recorder
from .arguments import overflow_in, plain_arity
from .variants import Sizes

if TYPE_CHECKING:
    from ..native.tables import Plan

LAUNCHES_BEFORE_PLAN = 4
"""A plan takes a millisecond to make, so code gets one only after this many launches."""
RETRY_INTERVAL = 64
"""Code whose launches keep taking the slow path asks for a new plan this often."""
_MAX_PLANS = 8


class Launcher(ABC):
    """Launches one kernel. A subclass decides which compiled code serves a launch's arguments."""

    def __init__(self, function: PythonFunction) -> None:
        self.use_function(function)
        self.plans: list[Plan] = []
        """What the native launcher tries, in order. Sites hold the list, so it is never rebound."""

    def use_function(self, function: PythonFunction) -> None:
        self.function, self.arity = function, plain_arity(function)

    @abstractmethod
    def bind(
        self, given: tuple[Any, ...], keywords: Mapping[str, Any], sizes: Sizes = None, /
    ) -> tuple[LoadedKernel, Bound]:
        """Returns the loaded code for a launch, and the values of its parameters.

        Without `sizes`, the code is only going to be asked about, as by `k.max_blocks`.
        """

    @abstractmethod
    def for_domain(self, domain: Domain) -> Launcher:
        """Returns the launcher that serves `k.over(shape)` for shapes of this kind."""

    @abstractmethod
    def for_instrument(self, instrument: Instrument) -> Launcher:
        """Returns the launcher that serves the launches which `instrument` takes over."""

    @abstractmethod
    def definition_for(self, domain: Domain | None) -> Any:
        """Returns the `KernelDefinition` behind launches with a grid, or over such a shape."""

    @abstractmethod
    def compile(
        self,
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
        target: str | None,
        signature: str | None,
        *,
        sizes: Sizes = None,
    ) -> Any:
        """Does the work of `k.compile`, or with `sizes` that of `k.compile_launch`."""

    def forget_plans(self) -> None:
        """Sends every launch the slow way, until it has repeated again."""
        while self.plans:
            self.plans.pop().retire()  # a replay of an algorithm may hold it too

    def configure(self, config: LaunchConfig) -> Launch:
        """Returns the function that takes the arguments of a launch with this configuration."""
        if native.bind is None:
            return partial(self._launch, config)
        return native.bind(grid_site(self.plans, config, partial(_slowly, self, config)))

    def _launch(self, config: LaunchConfig, /, *arguments: Any, **keywords: Any) -> None:
        # The user may have kept `k[grid, block]` from before the native launcher was loaded.
        if native.bind is not None:
            return self.configure(config)(*arguments, **keywords)
        return self.launch_slowly(config, arguments, keywords)

    def launch_slowly(
        self, config: LaunchConfig, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        """The slow path, which handles every case and raises every error."""
        instrument = current_instrument() if attached else None
        launcher = self.for_instrument(instrument) if instrument else self
        geometry = config[0]
        loaded, bound = launcher.bind(arguments, keywords, geometry)
        if 0 in geometry:
            return
        if config[2] or geometry[3] * geometry[4] * geometry[5] > loaded.max_plain_threads:
            loaded.check(geometry, config[2])
        if attached:
            launch = BoundLaunch(self, loaded, arguments, keywords, bound, config, None)
            if is_taken_by_a_recorder(launch, partial(_start, loaded, config, bound)):
                return
        _start(loaded, config, bound)
        if not (instrument or keywords):
            self.note_slow_launch(loaded, arguments, bound[0])

    def note_slow_launch(
        self, loaded: LoadedKernel, arguments: tuple[Any, ...], device: str | None
    ) -> None:
        """Counts a launch that has succeeded, and adds a plan for ones like it if that is due."""
        if not native.note_slow_launch():
            return
        if loaded.table and not loaded.table[0]:  # its plan has been retired, so it starts afresh
            loaded.table, loaded.slow_launches = None, 0
        loaded.slow_launches += 1
        if loaded.slow_launches % RETRY_INTERVAL == LAUNCHES_BEFORE_PLAN:
            plan = self.plan_for(loaded, arguments, device)
            loaded.table = plan and plan.table

    def plan_for(
        self,
        loaded: LoadedKernel,
        arguments: tuple[Any, ...],
        device: str | None,
        *,
        takes_views: bool = False,
    ) -> Plan | None:
        """Returns a plan for launches like one that has just succeeded, and adds it to `plans`.

        With `takes_views`, the caller is going to pass a `View` in place of each internal array.
        """
        if len(arguments) != self.arity:
            return None
        arrays = loaded.find_arrays(self.function, arguments, {}, device)
        if not arrays:
            return None
        tables = lazy_import("..native.tables", __package__)
        plan = tables.plan_for(loaded, self.function, self.arity, arrays, self.plans, takes_views)
        if plan:
            others = [each for each in self.plans if each.is_valid and each is not plan]
            self.plans[:] = [plan, *others[: _MAX_PLANS - 1]]
        return plan


def _start(loaded: LoadedKernel, config: LaunchConfig, bound: Bound) -> None:
    try:
        loaded.launch(config, bound[1], bound[2])
    except struct.error as error:
        raise overflow_in(loaded.artifact, bound[1]) or error from None


def _slowly(launcher: Launcher, config: LaunchConfig, /, *arguments: Any, **keywords: Any) -> None:
    launcher.launch_slowly(config, arguments, keywords)
