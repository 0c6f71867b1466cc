"""The host's steps for a launch over a grid, and the switch to a fast path once it repeats."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

from ...core.abi.domain import Domain
from ...core.host.guards import Bound, arrays_read
from ...core.host.reads import PythonFunction
from ..device import FastPath, Launch, LaunchConfig, LoadedKernel
from ..instruments import Instrument, attached, current_instrument
from .arguments import overflow_in, plain_arity
from .geometry import parse_config
from .variants import Sizes

LAUNCHES_BEFORE_FAST_PATH = 4
"""A fast path takes a millisecond to generate, so code gets one only after this many launches."""
_RETRY_INTERVAL = 64
"""Code whose launches keep taking the slow path asks for a new fast path this often."""
_MAX_CONFIGURED = 64


class Launcher(ABC):
    """Launches one kernel. A subclass decides which compiled code serves a launch's arguments."""

    def __init__(self, function: PythonFunction) -> None:
        self.function = function
        self.arity = plain_arity(function)
        self.use_fast_path(None)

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

    def use_fast_path(self, fast_path: FastPath | None) -> None:
        self._fast_path = fast_path
        self.configured: dict[tuple[int, int], Launch] = {}
        """What `k[grid, block]` returns, for the pairs of ints that were used lately."""

    def configure(self, config: LaunchConfig) -> Launch:
        """Returns the function that takes the arguments of a launch with this configuration."""
        fast_path = self._fast_path
        return (fast_path and fast_path(self, config)) or partial(self._launch, config)

    def configure_and_keep(self, sizes: tuple[int, int]) -> Launch:
        """As `configure`, for a grid and a block, and stores the result in `configured`."""
        configured = self.configured
        if len(configured) >= _MAX_CONFIGURED:
            configured.clear()
        launch = configured[sizes] = self.configure(parse_config(sizes))
        return launch

    def _launch(self, config: LaunchConfig, /, *arguments: Any, **keywords: Any) -> None:
        # The user may have kept `k[grid, block]` from before there was a fast path.
        if (fast_path := self._fast_path) and (launch := fast_path(self, config)):
            return launch(*arguments, **keywords)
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
        try:
            loaded.launch(config, bound[1], bound[2])
        except struct.error as error:
            raise overflow_in(loaded.artifact, bound[1]) or error from None
        loaded.slow_launches += 1
        is_due = loaded.slow_launches % _RETRY_INTERVAL == LAUNCHES_BEFORE_FAST_PATH
        if is_due and not keywords and len(arguments) == self.arity:
            arrays = arrays_read(loaded.artifact.interface, self.function, arguments, bound[0])
            if arrays is not None and (fast_path := loaded.fast_path(self.arity, arrays)):
                self.use_fast_path(fast_path)
