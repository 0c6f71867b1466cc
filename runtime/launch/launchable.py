"""The launch syntax that `fp.Kernel` and `fp.CompiledKernel` share: `k[...]` and `k.over(...)`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ...core.abi.domain import Domain
from ...core.errors import LaunchError
from ..current_stream import DeviceStream
from ..device import Launch
from ..instruments import attached, current_instrument
from ..native.loading import native
from ..native.sites import shape_site
from ..recorders import BoundLaunch, is_taken_by_a_recorder
from ..streams import as_device_stream
from .geometry import byte_count, parse_config, threads_in
from .launcher import Launcher
from .shapes import checked_extents, launch_over

if TYPE_CHECKING:
    from .compiled import CompiledKernel


_T = TypeVar("_T")
_MAX_KEPT = 64


def _keep(kept: dict[Any, Any], sizes: Any, made: _T) -> _T:
    """Keeps `made`, once the native launcher is there to find it, and returns it."""
    if native.bind is not None:
        if len(kept) >= _MAX_KEPT:
            kept.clear()
        with suppress(TypeError):  # a list or an array has no hash
            kept[sizes] = made
    return made


class Launchable:
    """The public methods that launch a kernel. A `Launcher` does the work."""

    __slots__ = ("__dict__", "__weakref__", "_recent")
    _recent: tuple[tuple[int, ...], Launch]
    """The newest entry of `_grids` whose key is all ints. It is found with no hashing."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._grids: dict[Any, Launch] = {}
        """What `k[...]` has returned lately. The native `__getitem__` looks here."""
        self._shapes: dict[Any, Over] = {}

    def over(self, shape: int | Sequence[int], stream: Any = None) -> Over:
        """`k.over(shape)(*args)` runs the body once for each index of `shape`, in any order.

        `fp.index()` is that index. The compiler chooses the threads, and may give each several.
        """
        if stream is not None:
            return Over(self, self._launcher, shape, stream)
        kept = self._shapes
        return native.find(kept, shape) or _keep(
            kept, shape, Over(self, self._launcher, shape, None)
        )

    def __getitem__(self, config: tuple[Any, ...]) -> Launch:
        """`k[grid, block]` or `k[grid, block, stream, shared_bytes]`; sizes may be `(x, y, z)`."""
        return self._configure(config)

    def _configure(self, config: tuple[Any, ...]) -> Launch:
        parsed = parse_config(config)
        launch = self._launcher.configure(parsed)
        if parsed[1]:
            return launch
        if native.bind and type(config) is tuple and all(type(size) is int for size in config):
            self._recent = config, launch
        return _keep(self._grids, config, launch)

    def max_blocks(
        self, block: Any, /, *arguments: Any, shared_bytes: int = 0, **keywords: Any
    ) -> int:
        """Returns how many blocks of this size can run at once, as `fp.grid.sync()` requires."""
        loaded, _ = self._launcher.bind(arguments, keywords)
        sizes = threads_in(block), byte_count(shared_bytes)
        loaded.check_block(*sizes)
        return loaded.max_blocks(*sizes)


native.launchable = Launchable


class Over:
    """A kernel with the shape to run over. Call it with the kernel's arguments."""

    __module__ = "fencepost"
    __slots__ = ("_domain", "_kernel", "_launch", "_launcher", "_shape", "_stream")

    def __init__(self, kernel: Launchable, launcher: Launcher, shape: Any, stream: Any) -> None:
        if type(stream) is int and stream:
            raise LaunchError(f"a shape of several axes is one tuple: `.over(({shape}, {stream}))`")
        is_tuple = isinstance(shape, tuple | list)
        self._kernel, self._launcher = kernel, launcher
        self._shape = checked_extents(shape if is_tuple else (shape,), shape)  # pyright: ignore[reportUnknownArgumentType]
        self._domain, self._stream = Domain(len(self._shape), is_tuple), as_device_stream(stream)
        self._launch: Launch | None = None

    def __repr__(self) -> str:
        return f"{self._kernel!r}.over({self._shape if self._domain.is_tuple else self._shape[0]})"

    def __fencepost_parts__(self) -> tuple[Launchable, Domain]:
        return self._kernel, self._domain

    def __call__(self, /, *arguments: Any, **keywords: Any) -> None:
        return (self._launch or self._find_launch())(*arguments, **keywords)

    def _find_launch(self) -> Launch:
        given = self._shape, self._stream
        slow_path = partial(_slowly, self._launcher, self._domain, *given)
        if native.bind is None:
            return slow_path
        plans = self._launcher.for_domain(self._domain).plans
        self._launch = native.bind(shape_site(plans, *given, slow_path))
        return self._launch

    def compile(self, /, *arguments: Any, **keywords: Any) -> CompiledKernel:
        """Compiles as `k.compile` does, for every shape that has as many axes as this one."""
        target, signature = keywords.pop("target", None), keywords.pop("signature", None)
        launcher = self._launcher.for_domain(self._domain)
        return launcher.compile(arguments, keywords, target, signature)

    def compile_launch(self, /, *arguments: Any, **keywords: Any) -> CompiledKernel:
        """Compiles as `k.compile_launch` does, for a launch over this shape."""
        target, launcher = keywords.pop("target", None), self._launcher.for_domain(self._domain)
        return launcher.compile(arguments, keywords, target, None, sizes=self._shape)


def _slowly(
    launcher: Launcher,
    domain: Domain,
    shape: tuple[int, ...],
    stream: DeviceStream | None,
    /,
    *arguments: Any,
    **keywords: Any,
) -> None:
    """The slow path of a launch over a shape."""
    instrument = current_instrument() if attached else None
    own = launcher
    launcher = (launcher.for_instrument(instrument) if instrument else launcher).for_domain(domain)
    loaded, bound = launcher.bind(arguments, keywords, shape)
    if attached and 0 not in shape:
        config: Any = shape, stream, 0
        launch = BoundLaunch(own, loaded, arguments, keywords, bound, config, domain)
        if is_taken_by_a_recorder(launch, partial(launch_over, loaded, shape, stream, bound)):
            return
    launch_over(loaded, shape, stream, bound)
    if not (instrument or keywords or 0 in shape):
        launcher.note_slow_launch(loaded, arguments, bound[0])
