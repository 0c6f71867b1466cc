"""The launch syntax that `fp.Kernel` and `fp.CompiledKernel` share: `k[...]` and `k.over(...)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...core.abi.domain import Domain
from ...core.errors import LaunchError
from ..device import Launch
from ..instruments import attached, current_instrument
from ..streams import as_device_stream
from .geometry import byte_count, parse_config, threads_in
from .launcher import Launcher
from .shapes import checked_extents, launch_over

if TYPE_CHECKING:
    from .compiled import CompiledKernel


class Launchable:
    """The public methods that launch a kernel. A `Launcher` does the work."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher

    def over(self, shape: int | Sequence[int], stream: Any = None) -> Over:
        """`k.over(shape)(*args)` runs the body once for each index of `shape`, in any order.

        `fp.index()` is that index. The compiler chooses the threads, and may give each several.
        """
        return Over(self, self._launcher, shape, stream)

    def __getitem__(self, config: tuple[Any, ...]) -> Launch:
        """`k[grid, block]` or `k[grid, block, stream, shared_bytes]`; sizes may be `(x, y, z)`."""
        launcher = self._launcher
        if type(config) is tuple and len(config) == 2:
            grid, block = config
            if type(grid) is int is type(block):  # as a key, a float would match the equal int
                return launcher.configured.get(config) or launcher.configure_and_keep(config)
        return launcher.configure(parse_config(config))

    def max_blocks(
        self, block: Any, /, *arguments: Any, shared_bytes: int = 0, **keywords: Any
    ) -> int:
        """Returns how many blocks of this size can run at once, as `fp.grid.sync()` requires."""
        loaded, _ = self._launcher.bind(arguments, keywords)
        sizes = threads_in(block), byte_count(shared_bytes)
        loaded.check_block(*sizes)
        return loaded.max_blocks(*sizes)


class Over:
    """A kernel with the shape to run over. Call it with the kernel's arguments."""

    __module__ = "fencepost"
    __slots__ = ("_domain", "_kernel", "_launcher", "_shape", "_stream")

    def __init__(self, kernel: Launchable, launcher: Launcher, shape: Any, stream: Any) -> None:
        if type(stream) is int and stream:
            raise LaunchError(f"a shape of several axes is one tuple: `.over(({shape}, {stream}))`")
        is_tuple = isinstance(shape, tuple | list)
        self._kernel, self._launcher = kernel, launcher
        self._shape = checked_extents(shape if is_tuple else (shape,), shape)  # pyright: ignore[reportUnknownArgumentType]
        self._domain, self._stream = Domain(len(self._shape), is_tuple), as_device_stream(stream)

    def __repr__(self) -> str:
        return f"{self._kernel!r}.over({self._shape if self._domain.is_tuple else self._shape[0]})"

    def __fencepost_parts__(self) -> tuple[Launchable, Domain]:
        return self._kernel, self._domain

    def __call__(self, /, *arguments: Any, **keywords: Any) -> None:
        launcher = self._launcher
        if attached and (instrument := current_instrument()):
            launcher = launcher.for_instrument(instrument)
        loaded, bound = launcher.for_domain(self._domain).bind(arguments, keywords, self._shape)
        launch_over(loaded, self._shape, self._stream, bound)

    def compile(self, /, *arguments: Any, **keywords: Any) -> CompiledKernel:
        """Compiles as `k.compile` does, for every shape that has as many axes as this one."""
        target, signature = keywords.pop("target", None), keywords.pop("signature", None)
        launcher = self._launcher.for_domain(self._domain)
        return launcher.compile(arguments, keywords, target, signature)

    def compile_launch(self, /, *arguments: Any, **keywords: Any) -> CompiledKernel:
        """Compiles as `k.compile_launch` does, for a launch over this shape."""
        target, launcher = keywords.pop("target", None), self._launcher.for_domain(self._domain)
        return launcher.compile(arguments, keywords, target, None, sizes=self._shape)
