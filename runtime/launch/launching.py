"""`k[...]`, `k.over` and `k.max_blocks`, for a kernel and for a compiled one."""

import struct
from collections.abc import Sequence
from functools import partial
from types import FunctionType
from typing import Any

from ...core.abi.domain import Domain
from ...core.host.guards import Bound, arrays_read
from ..device import Config, Launch, Loaded, Shortcut
from ..instruments import Instrument, attached, current_instrument
from .geometry import byte_count, parse_config, threads_in
from .over import Over
from .specialisation import overflow_in, plain_arity

PATIENCE = 4
"""Code gets a shortcut after this many launches, since that takes a millisecond to make."""
_RARELY = 64
"""How often launches that keep going the long way ask for another."""
_MOST_READY = 64


class Launchable:
    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._arity = plain_arity(function)
        self._use(None)

    def _bind(self, given: tuple[Any, ...], keywords: dict[str, Any], /) -> tuple[Loaded, Bound]:
        """The code for these arguments, and their slots."""
        raise NotImplementedError

    def _for_domain(self, domain: Domain) -> "Launchable":
        """What to bind the arguments of a launch over such a shape to."""
        return self

    def _for_instrument(self, instrument: Instrument) -> "Launchable":
        """What to bind the arguments of a launch under the race checker to."""
        raise NotImplementedError

    def over(self, shape: int | Sequence[int], stream: Any = None) -> Over:
        """`k.over(shape)(*args)` runs the body once for each index of `shape`, in any order.

        `fp.index()` is that index. The compiler chooses the threads, and may give each several.
        """
        return Over(self, shape, stream)

    def __getitem__(self, config: tuple[Any, ...]) -> Launch:
        """`k[grid, block]` or `k[grid, block, stream, shared_bytes]`; sizes may be `(x, y, z)`."""
        if type(config) is tuple and len(config) == 2:
            grid, block = config
            if type(grid) is int is type(block):  # a float would find the int that it equals
                return self._ready.get(config) or self._keep_ready(config)
        return self._configured(parse_config(config))

    def _keep_ready(self, config: tuple[int, int]) -> Launch:
        ready = self._ready
        if len(ready) >= _MOST_READY:
            ready.clear()
        launch = ready[config] = self._configured(parse_config(config))
        return launch

    def _configured(self, config: Config) -> Launch:
        shortcut = self._shortcut
        return (shortcut and shortcut(self, config)) or partial(self._launch, config)

    def _use(self, shortcut: Shortcut | None) -> None:
        self._shortcut = shortcut
        self._ready: dict[tuple[int, int], Launch] = {}

    def _launch(self, config: Config, /, *arguments: Any, **keywords: Any) -> None:
        # The user may have kept `k[grid, block]` from before there was a shortcut.
        if (shortcut := self._shortcut) and (launch := shortcut(self, config)):
            return launch(*arguments, **keywords)
        return self._launch_the_long_way(config, arguments, keywords)

    def _launch_the_long_way(
        self, config: Config, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        kernel = self._for_instrument(tool) if attached and (tool := current_instrument()) else self
        loaded, bound = kernel._bind(arguments, keywords)
        geometry = config[0]
        if 0 in geometry:
            return
        if config[2] or geometry[3] * geometry[4] * geometry[5] > loaded.plain_threads:
            loaded.check(geometry, config[2])
        try:
            loaded.launch(config, bound[1], bound[2])
        except struct.error as error:
            raise overflow_in(loaded.artifact, bound[1]) or error from None
        loaded.long_launches += 1
        is_due = loaded.long_launches % _RARELY == PATIENCE
        if is_due and not keywords and len(arguments) == self._arity:
            arrays = arrays_read(loaded.artifact.interface, self._function, arguments, bound[0])
            if arrays is not None and (shortcut := loaded.shortcut(self._arity, arrays)):
                self._use(shortcut)

    def max_blocks(
        self, block: Any, /, *arguments: Any, shared_bytes: int = 0, **keywords: Any
    ) -> int:
        """The largest grid of such blocks that runs all at once, as `fp.grid.sync()` needs."""
        loaded, _ = self._bind(arguments, keywords)
        sizes = threads_in(block), byte_count(shared_bytes)
        loaded.check_block(*sizes)
        return loaded.max_blocks(*sizes)
