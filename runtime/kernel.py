"""`@fp.kernel`."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, Generic, NamedTuple, NoReturn, ParamSpec, overload

from ..compiler.job import Artifact, Job
from ..compiler.pipeline import Pipeline
from ..core.arrays import CPU, Described
from ..core.errors import CompileError, LaunchError
from ..core.reads import Check, Interface, Read
from ..core.settings import Options
from ..core.targets import Target, find_target
from .compiled import CompiledKernel
from .device import Geometry, Loaded
from .devices import default_name, get_device
from .examples import examples_from_signature
from .geometry import parse_geometry
from .guards import Guard, make_guard
from .specialisation import guard_for, match_arguments, plain_arity, signature_of, start

P = ParamSpec("P")

_MOST_SPECIALISATIONS = 256


class _Specialisation(NamedTuple):
    guard: Guard
    device: str
    loaded: Loaded


class Kernel(Generic[P]):
    """A function that `k[grid, block](...)` launches. It compiles on first use."""

    def __init__(self, function: Callable[P, Any], options: Options, pipeline: Pipeline) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"@fp.kernel needs a `def` or a `lambda`, not {function!r}")
        functools.update_wrapper(self, function)  # pyright: ignore[reportArgumentType]
        self._function = function
        self._options = options
        self._pipeline = pipeline
        self._arity = plain_arity(function)
        self._specialisations: list[_Specialisation] = []
        """The most recently used first. It is replaced, never changed, so threads can share it."""

    def __repr__(self) -> str:
        return f"<fencepost kernel {self._function.__qualname__}>"

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        name = self._function.__name__
        raise LaunchError(f"a kernel needs a grid and a block: write `{name}[grid, block](...)`")

    def __getitem__(self, config: tuple[Any, ...]) -> Callable[..., None]:
        """`k[grid, block]`. Each size is an int or a tuple `(x, y, z)`."""
        return functools.partial(self._launch, parse_geometry(config))

    def options(self, *, pipeline: Pipeline | None = None, **options: Any) -> Kernel[P]:
        """A copy with other options; they are those of `fp.kernel`."""
        changed = dataclasses.replace(self._options, **options)
        return Kernel(self._function, changed, pipeline or self._pipeline)

    def compile(
        self,
        *arguments: Any,
        target: str | None = None,
        signature: str | None = None,
        **keywords: Any,
    ) -> CompiledKernel:
        """Compiles as a launch with these arguments would, or for the types in `signature`.

        NumPy arrays serve as examples for any `target`, and no GPU is needed. The default target
        is that of the device where the launch would run.
        """
        if signature is None:
            examples = match_arguments(self._function, arguments, keywords)
        elif arguments or keywords:
            raise TypeError("give `compile` either example arguments or a signature, not both")
        else:
            examples = examples_from_signature(self._function, signature)
        chosen = None if target is None else find_target(target)
        if chosen is None and signature is not None:
            chosen = get_device().target
        return CompiledKernel(self._function, self._compile(examples, chosen, readable=True))

    def _launch(self, geometry: Geometry, /, *arguments: Any, **keywords: Any) -> None:
        if keywords or len(arguments) != self._arity:
            arguments = tuple(match_arguments(self._function, arguments, keywords).values())
        known = self._specialisations
        for each in known:
            bound = each.guard(self._function, arguments)
            if not isinstance(bound, Read) and (bound[0] or default_name()) == each.device:
                if each is not known[0]:
                    self._specialisations = [each, *(other for other in known if other is not each)]
                start(each.loaded, geometry, bound[1], arguments)
                return
        loaded, slots = self._specialise(arguments)
        start(loaded, geometry, slots, arguments)

    def _specialise(self, arguments: tuple[Any, ...]) -> tuple[Loaded, tuple[Any, ...]]:
        function = self._function
        names = signature_of(function).parameters
        artifact = self._compile(dict(zip(names, arguments, strict=True)), None, readable=False)
        guard = guard_for(artifact, exact=True)
        bound = guard(function, arguments)
        if isinstance(bound, Read):
            raise LaunchError(f"`{bound.path}` is a different object each time that it is read")
        if bound[0] == CPU:
            _warn_of_cpu(arguments)
        device = get_device(bound[0])
        loaded = device.load(artifact)
        kept = self._specialisations[: _MOST_SPECIALISATIONS - 1]
        self._specialisations = [_Specialisation(guard, device.name, loaded), *kept]
        return loaded, bound[1]

    def _compile(
        self, examples: Mapping[str, Any], target: Target | None, readable: bool
    ) -> Artifact:
        from ..compiler import driver  # noqa: PLC0415 (xDSL and LLVM are slow to import)

        def where_the_arrays_are(interface: Interface) -> Target:
            arrays = [(name, interface.reads[n]) for name, n in interface.parameters.items()]
            typed = [(name, read.expected) for name, read in arrays if read.check is Check.ARRAY]
            bound = make_guard(interface, typed, exact=True)(self._function, [*examples.values()])
            return get_device(None if isinstance(bound, Read) else bound[0]).target

        chosen = target or where_the_arrays_are
        try:
            artifact = driver.run(
                Job(self._function, examples, self._options, self._pipeline, chosen, readable)
            )
        except (CompileError, LaunchError) as error:
            raise error.with_traceback(None) from None  # the compiler's frames would help nobody
        for remark in artifact.remarks:
            if remark.code == "R0102" and remark.span:
                text = f"{remark.message}; {remark.help}"
                warnings.warn_explicit(text, RuntimeWarning, remark.span.file, remark.span.line)
        return artifact


_warned_of_cpu = False


def _warn_of_cpu(arguments: tuple[Any, ...]) -> None:
    global _warned_of_cpu  # noqa: PLW0603
    ours = any(isinstance(argument, Described) for argument in arguments)
    if not (_warned_of_cpu or ours) and (default := default_name()) != CPU:
        _warned_of_cpu = True
        warnings.warn(
            "this launch runs on the CPU, because its arrays are NumPy arrays; to run it on "
            f"{default}, move them there with fp.asarray",
            stacklevel=4,
        )


@overload
def kernel(function: Callable[P, Any], /) -> Kernel[P]: ...
@overload
def kernel(
    *,
    checked: bool = True,
    contract: bool = True,
    fastmath: bool = False,
    max_depth: int = 64,
    pipeline: Pipeline | None = None,
) -> Callable[[Callable[P, Any]], Kernel[P]]: ...
def kernel(
    function: Callable[P, Any] | None = None,
    /,
    *,
    checked: bool = True,
    contract: bool = True,
    fastmath: bool = False,
    max_depth: int = 64,
    pipeline: Pipeline | None = None,
) -> Kernel[P] | Callable[[Callable[P, Any]], Kernel[P]]:
    """Marks a function as a kernel. The functions that it calls need no decorator.

    `checked` turns bad indices and Python ints that do not fit into exceptions. `contract` lets a
    multiply and an add fuse. `fastmath` also lets float arithmetic be reordered and approximated.
    Recursion deeper than `max_depth` raises `RecursionError`.
    """
    options = Options(checked, contract, fastmath, max_depth)

    def decorate(function: Callable[P, Any]) -> Kernel[P]:
        return Kernel(function, options, pipeline or Pipeline.default())

    return decorate if function is None else decorate(function)
