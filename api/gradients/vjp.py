"""`fp.vjp`: the derived kernel of one launch, for those who keep their own adjoints."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fencepost.compiler.deriving import Original
from fencepost.compiler.job import Artifact
from fencepost.core.errors import LaunchError
from fencepost.core.host.guards import refuse_mixed_devices
from fencepost.core.messages.diagnostics import listing, suggestion
from fencepost.core.types.arrays import CPU, ArrayInfo, describe
from fencepost.core.types.value_types import holds_floats
from fencepost.gradients.buffers import overlapping_pairs
from fencepost.gradients.derived import DerivedKernel, Threads
from fencepost.gradients.originals import (
    Sharing,
    arrays_among,
    differentiable_of,
    job_for,
    sharing_of,
    values_of,
)
from fencepost.passes.gradients.differentiate import Differentiate
from fencepost.runtime.current_stream import DeviceStream, using_stream
from fencepost.runtime.devices import get_device
from fencepost.runtime.launch.compiled import CompiledKernel
from fencepost.runtime.launch.geometry import parse_config
from fencepost.runtime.launch.kernel import Kernel, dispatcher_of
from fencepost.runtime.launch.launchable import Over
from fencepost.runtime.recorders import (
    BoundLaunch,
    Recorder,
    Transfer,
    current_recorder,
    recording_with,
    tell_other_threads,
)


def vjp(kernel: Kernel[...]) -> VjpKernel:
    """Returns the kernel that takes the adjoints of a launch's outputs to those of its inputs.

    Launch it as `kernel` was launched, on the arrays as that launch found them, and add
    `adjoints={"x": d_x, ...}`. It changes only the adjoints.
    """
    if not isinstance(kernel, Kernel):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise TypeError(f"`fp.vjp` takes a kernel, not {kernel!r}; for a helper, see `fp.grad`")
    return VjpKernel(kernel)


class _Interceptor(Recorder):
    """Runs the derived kernel in place of a launch, once the launcher has checked that launch."""

    def __init__(self, adjoints: Mapping[str, Any]) -> None:
        self._adjoints = adjoints

    def launch(self, launch: BoundLaunch, start: Callable[[], None]) -> None:
        kernel, values = differentiable_of(launch), values_of(launch)
        _require_names(kernel.floats, self._adjoints)
        adjoints = {
            x: _adjoint(x, self._adjoints[x], values[x])
            for x in kernel.floats
            if x in self._adjoints
        }
        threads = Threads.of(launch.config, launch.domain)
        sharing = _checked_sharing(threads, _layouts(values), _layouts(adjoints))
        derived, device = kernel.derived(tuple(adjoints), sharing), launch.bound[0] or CPU
        owners = [each.owner for each in adjoints.values()]
        stream: DeviceStream | None = launch.config[1]
        written = [*adjoints.values()]
        tell_other_threads(Transfer(written, [*arrays_among(values).values(), *written]))
        with recording_with(None), using_stream(stream), get_device(device).joining_capture(owners):
            derived.launch(threads, values, adjoints, device)

    def allocated(self, array: ArrayInfo) -> None:
        """A launch makes no arrays."""

    def filled(self, array: ArrayInfo, data: Any, source: ArrayInfo | None) -> None:
        """A launch makes no arrays."""

    def missed(self, work: BoundLaunch | Transfer) -> None:
        """The gradient of one launch does not depend on other work."""


def _require_names(floats: Sequence[str], adjoints: Mapping[str, Any]) -> None:
    if not isinstance(adjoints, Mapping):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise TypeError('`adjoints` is a dict from names to arrays, as in `{"x": d_x}`')
    for name in adjoints:
        if name not in floats:
            known = f"those are {listing(floats, 'and')}" if floats else "it has none"
            help = suggestion(str(name), floats) or known
            raise ValueError(f"`{name}` is not one of the kernel's arrays of floats; {help}")


def _adjoint(name: str, given: Any, array: ArrayInfo) -> ArrayInfo:
    if (found := describe(given)) is None:
        raise TypeError(f"the adjoint of `{name}` must be an array, not a `{type(given).__name__}`")
    if found.device != array.device:
        refuse_mixed_devices([name, f"adjoints[{name!r}]"], [array, found])
    if found.type.readonly:
        raise ValueError(f"the adjoint of `{name}` is read-only")
    steps = zip(array.shape, array.strides, found.strides, strict=False)
    own, wanted = found.type.element, array.type.element
    is_alike = own is wanted or (
        own.size == wanted.size and not hasattr(own, "kind") and not hasattr(wanted, "kind")
    )
    if (
        not is_alike
        or found.shape != array.shape
        or (array.size and any(n > 1 and a != b for n, a, b in steps))
    ):
        raise ValueError(
            f"the adjoint of `{name}` must have its dtype, shape {array.shape} and strides "
            f"{array.strides}\nhelp: make it with `fp.zeros_like`, and take the same view of both"
        )
    if found.size and found.type.alignment < array.type.alignment:
        raise ValueError(f"the adjoint of `{name}` is less aligned than `{name}`")
    return found._replace(words=(found.address, *array.words[1:]))


_Layouts = tuple[tuple[str, ArrayInfo], ...]


def _layouts(values: Mapping[str, Any]) -> _Layouts:
    """Returns the arrays in a form that can be a key, and that keeps no memory alive."""
    pairs = ((name, x) for name, x in values.items() if type(x) is ArrayInfo)
    return tuple([(name, ArrayInfo(x.type, x.device, x.words, None)) for name, x in pairs])


@functools.lru_cache(maxsize=256)
def _checked_sharing(threads: Threads, values: _Layouts, adjoints: _Layouts) -> Sharing:
    arrays = arrays_among(dict(values))
    _require_same_overlap(arrays, arrays_among(dict(adjoints)))
    return sharing_of(arrays, threads)


def _require_same_overlap(arrays: dict[str, ArrayInfo], adjoints: dict[str, ArrayInfo]) -> None:
    own = {f"adjoints[{name!r}]": name for name in adjoints}
    for pair in overlapping_pairs(arrays | {shown: adjoints[name] for shown, name in own.items()}):
        if len(own.keys() & pair) == 1:
            raise ValueError(f"`{pair[0]}` overlaps `{pair[1]}`")
        a, b = (own.get(name, name) for name in pair)
        if (
            a in adjoints
            and b in adjoints
            and len({x[a].address - x[b].address for x in (arrays, adjoints)}) > 1
        ):
            raise ValueError(
                f"the adjoints of `{a}` and `{b}` must overlap just as those arrays do"
            )


class VjpKernel:
    """What `fp.vjp` returns. It is launched and compiled as its kernel is, with `adjoints=`."""

    __module__ = "fencepost"

    def __init__(
        self, kernel: Kernel[...], config: tuple[Any, ...] | None = None, over: Over | None = None
    ) -> None:
        self._kernel, self._config, self._over = kernel, config, over
        self._launch: Any = over or (kernel if config is None else kernel[config])

    def __repr__(self) -> str:
        return f"fp.vjp({self._kernel!r})"

    def __getitem__(self, config: tuple[Any, ...]) -> VjpKernel:
        """`k[grid, block]` or `k[grid, block, stream, shared_bytes]`, as for the kernel."""
        return VjpKernel(self._kernel, config)

    def over(self, shape: int | Sequence[int], stream: Any = None) -> VjpKernel:
        """`k.over(shape)`, as for the kernel."""
        return VjpKernel(self._kernel, over=self._kernel.over(shape, stream))

    def __call__(self, /, *arguments: Any, adjoints: Mapping[str, Any], **keywords: Any) -> None:
        if current_recorder():
            raise LaunchError(
                "a tape cannot record a derived kernel\nhelp: for a second derivative, take the "
                "first with `fp.grad`"
            )
        with recording_with(_Interceptor(adjoints)):
            self._launch(*arguments, **keywords)

    def compile(
        self, /, *arguments: Any, adjoints: Sequence[str] | Mapping[str, Any], **keywords: Any
    ) -> CompiledKernel:
        """Compiles for arrays that do not overlap, as `k.compile` does. `adjoints` may be names.

        The result has the stages of both kernels. It takes each of its `layout`'s parameters by
        keyword, and overwrites the arrays that the kernel both reads and writes.
        """
        compiled = (self._over or self._kernel).compile(*arguments, **keywords)
        artifact = compiled.__fencepost_artifact__()
        _, signature = keywords.pop("target", None), keywords.pop("signature", None)
        domain = self._over.__fencepost_parts__()[1] if self._over else None
        if artifact.layout.rank is not None and domain is None:
            raise LaunchError("name the shape, as in `fp.vjp(k).over(shape).compile(...)`")
        definition = dispatcher_of(self._kernel).definition_for(domain)
        job = job_for(
            definition, definition.examples(arguments, keywords, signature), keywords, artifact
        )
        original = Original(dataclasses.replace(job, readable=True))
        floats = [name for name, type in original.parameters if holds_floats(type)]
        _require_names(floats, dict.fromkeys(adjoints))
        sharing: Any = (
            sharing_of({}, Threads.of(parse_config(self._config), None)) if self._config else ()
        )
        derived = original.derive(
            Differentiate(tuple(x for x in floats if x in adjoints), *sharing)
        )
        kernel = DerivedKernel(derived).kernel
        found: Artifact = kernel.compile(target=artifact.target.name).__fencepost_artifact__()
        whole = dataclasses.replace(found, stages=(*derived.stages, *found.stages[1:]))
        return CompiledKernel(whole, dispatcher_of(kernel))
