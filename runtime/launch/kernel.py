"""`@fp.kernel`."""

from __future__ import annotations

import dataclasses
import functools
import sys
import warnings
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn, ParamSpec, overload

from ...compiler.building import build
from ...compiler.job import Artifact, Job, Stage
from ...compiler.pipeline import Pipeline, entries_of
from ...core.abi.domain import Domain
from ...core.errors import CompileError, LaunchError
from ...core.host.annotations import annotations_of
from ...core.host.class_snapshots import classes_held_still
from ...core.host.guards import Bound, Guard, make_guard
from ...core.host.reads import Check, Interface, Read
from ...core.messages.diagnostics import suggestion
from ...core.messages.equivalents import missing
from ...core.settings import Options
from ...core.targets.target import Target, find_target
from ...core.types.arrays import CPU, describe_if_supported
from ...core.types.value_types import ArrayType
from ..device import Device, Loaded
from ..devices import default_name, get_device, warn_of_cpu
from ..instruments import Instrument
from .compiled import CompiledKernel
from .examples import examples_from_signature, guessing_the_shape
from .launching import Launchable
from .pickling import Luggage, find_by_name, is_by_value, name_of, pack, unpack
from .redefinition import Recompiles, comes_from_arguments, follow_autoreload, has_read
from .specialisation import (
    guard_for,
    match_arguments,
    mismatch,
    plain_arity,
    require_known,
    split_keywords,
)

P = ParamSpec("P")

_MOST_SPECIALISATIONS = 256
_MOST_COPIES = 16
_NO_NAMES = frozenset[str]()


class _Specialisation(NamedTuple):
    guard: Guard
    device: str
    loaded: Loaded


class Kernel(Launchable, Generic[P]):
    """A function that `k[grid, block](...)` launches. It compiles on first use."""

    def __init__(self, function: Callable[P, Any], options: Options, pipeline: Pipeline) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"@fp.kernel needs a `def` or a `lambda`, not {function!r}")
        if not isinstance(pipeline, Pipeline):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise TypeError(
                f"`pipeline` must be an `fp.Pipeline`, not {pipeline!r}; "
                "make one with `fp.Pipeline.default()` or `fp.Pipeline.parse(text)`"
            )
        functools.update_wrapper(self, function)  # pyright: ignore[reportArgumentType]
        super().__init__(function)
        self._options = options
        self._pipeline = pipeline
        self._domain: Domain | None = None
        self._instrument: Instrument | None = None
        self._instrumented: dict[Instrument, Kernel[P]] = {}
        self._over: dict[Domain, Kernel[P]] = {}
        self._recompiles = Recompiles()
        follow_autoreload(Kernel, _take_over)
        self._copies: dict[tuple[Options, int], Kernel[P]] = {}
        self._specialisations: list[_Specialisation] = []
        """The most recently used first. It is replaced, never changed, so threads can share it."""

    def __repr__(self) -> str:
        return f"<fencepost kernel {self._function.__qualname__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle takes the function and its source. Plain pickle takes a name, as ever."""
        function = self._function
        if is_by_value(sys._getframe(1)):  # pyright: ignore[reportPrivateUsage]
            luggage = pack(function, [entry.instance for entry in entries_of(self._pipeline)])
            return _unpickle, (function, self._options, self._pipeline, luggage)
        return _unpickle, (name_of(function), self._options, self._pipeline, None)

    def __deepcopy__(self, memo: Any = None) -> Kernel[P]:
        return self

    __copy__ = __deepcopy__

    @property
    def pipeline(self) -> Pipeline:
        """The passes that it goes through."""
        return self._pipeline

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        name = self._function.__name__
        raise LaunchError(
            f"a kernel needs a grid and a block, or a shape: write `{name}[grid, block](...)` or "
            f"`{name}.over(shape)(...)`"
        )

    if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

        def __getattr__(self, name: str) -> NoReturn:
            raise missing("a kernel", "fp.Kernel", name)

    def options(self, *, pipeline: Pipeline | None = None, **options: Any) -> Kernel[P]:
        """A copy with other options; they are those of `fp.kernel`."""
        known = [field.name for field in dataclasses.fields(Options)]
        if unknown := sorted(options.keys() - known):
            hint = suggestion(unknown[0], [*known, "pipeline"]) or "see `fp.kernel`"
            raise TypeError(f"there is no option `{unknown[0]}`; {hint}")
        changed = dataclasses.replace(self._options, **options)
        # The same copy each time, so that `k.options(...)[grid, block](...)` compiles once.
        key = (changed, id(pipeline))
        if (found := self._copies.get(key)) is None:
            found = self._copy(changed, self._pipeline if pipeline is None else pipeline)
            self._copies = dict([*self._copies.items()][-_MOST_COPIES:]) | {key: found}
        return found

    def _copy(self, options: Options, pipeline: Pipeline) -> Kernel[P]:
        return Kernel(self._function, options, pipeline)

    def _for_domain(self, domain: Domain) -> Kernel[P]:
        if (found := self._over.get(domain)) is None:
            found = self._copy(self._options, self._pipeline)
            found._domain, found._instrument, self._over[domain] = domain, self._instrument, found
        return found

    def _for_instrument(self, instrument: Instrument) -> Kernel[P]:
        if (found := self._instrumented.get(instrument)) is None:
            found = self._copy(self._options, instrument.rewrite(self._pipeline))
            found._instrument, self._instrumented[instrument] = instrument, found
        return found

    def compile(
        self,
        *arguments: Any,
        target: str | None = None,
        signature: str | None = None,
        **keywords: Any,
    ) -> CompiledKernel:
        """Compiles as a launch with these arguments would, or for the types in `signature`.

        NumPy arrays serve as examples for any `target`, and no GPU is needed. The default target
        is that of the device where the launch would run. A kernel that calls `fp.index()` is
        compiled for as many axes as its arrays have; `k.over(shape).compile` names the shape.
        """
        return self._inspect(arguments, keywords, target, signature, None)

    def _inspect(
        self,
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
        target: str | None,
        signature: str | None,
        observer: Callable[[Stage], None] | None,
    ) -> CompiledKernel:
        examples = self._examples(arguments, keywords, signature)
        chosen = None if target is None else find_target(target)
        if chosen is None and signature is not None:
            chosen = get_device().target
        job = self._job(examples, keywords, chosen)
        job = dataclasses.replace(job, readable=True, observer=observer)
        artifact = guessing_the_shape(job, _compile)
        require_known(artifact, self._split(keywords)[1])
        return CompiledKernel(self._function, artifact, self)

    def _examples(
        self, arguments: tuple[Any, ...], keywords: Mapping[str, Any], signature: str | None
    ) -> Mapping[str, Any]:
        own = self._split(keywords)[0]
        if signature is None:
            return match_arguments(self._function, arguments, own)
        if arguments or own:
            raise TypeError("give either example arguments or a signature, not both")
        return examples_from_signature(self._function, signature)

    def _split(self, keywords: Mapping[str, Any]) -> tuple[Mapping[str, Any], frozenset[str]]:
        if keywords and self._may_gain_parameters():
            return split_keywords(self._function, keywords)
        return keywords, _NO_NAMES

    def _may_gain_parameters(self) -> bool:
        return any(entry.instance is not None for entry in entries_of(self._pipeline))

    def _bind(self, given: tuple[Any, ...], keywords: Mapping[str, Any]) -> tuple[Loaded, Bound]:
        arguments, others = given, _NO_NAMES
        if keywords or len(arguments) != self._arity:
            own, others = self._split(keywords)
            arguments = tuple(match_arguments(self._function, arguments, own).values())
        known = self._specialisations
        for each in known:
            guard, device, loaded = each
            bound = guard(self._function, arguments, keywords)
            if type(bound) is tuple and (bound[0] or default_name()) == device:
                if each is not known[0]:
                    self._specialisations = [each, *(other for other in known if other is not each)]
                if others:
                    require_known(loaded.artifact, others)
                return loaded, bound
        return self._specialise(given, keywords)

    def _specialise(
        self, given: tuple[Any, ...], keywords: Mapping[str, Any]
    ) -> tuple[Loaded, Bound]:
        function = self._function
        self._arity = plain_arity(function)  # its code may have been replaced
        examples = self._examples(given, keywords, None)
        arguments = tuple(examples.values())
        with classes_held_still():
            job = self._job(examples, keywords, None)
            artifact = _compile(job)
            require_known(artifact, self._split(keywords)[1])
            guard = guard_for(artifact, exact=True)
            bound = guard(function, arguments, keywords)
            if isinstance(bound, Read):  # a name was rebound meanwhile: launch with its old value
                bound = guard_for(artifact, exact=True, found=job.found)(
                    function, arguments, keywords
                )
        if isinstance(bound, Read) and bound.check in (Check.DECLARED, Check.REPR):
            raise mismatch(artifact, bound, keywords, "")
        if isinstance(bound, Read):
            raise LaunchError(f"`{bound.path}` was changed while the kernel was being compiled")
        if bound[0] == CPU and not self._instrument:
            self._note_cpu((*arguments, *keywords.values()))
        device = get_device(bound[0])
        if self._instrument:
            loaded = self._instrument.load(artifact, device, self._pipeline)
        else:
            loaded = device.load(artifact)
        known = self._specialisations
        causes = [each.guard(function, arguments, keywords) for each in known]
        kept = _not_superseded(known, causes)[: _MOST_SPECIALISATIONS - 1]
        self._use(None)  # it would keep code loaded that is superseded
        self._specialisations = [_Specialisation(guard, device.name, loaded), *kept]
        if causes and isinstance(causes[0], Read):
            before = known[0].loaded.artifact.interface
            self._recompiles.note(artifact.name, causes[0], before, artifact.interface)
        return loaded, bound

    def _note_cpu(self, arguments: tuple[Any, ...]) -> None:
        warn_of_cpu(arguments)

    def _job(
        self, examples: Mapping[str, Any], keywords: Mapping[str, Any], target: Target | None
    ) -> Job:
        found: dict[int, Any] = {}

        def where_the_arrays_are(interface: Interface) -> Target:
            return self._target_on(self._device_for(interface, examples, keywords, found))

        chosen = self._instrument.target if self._instrument else target or where_the_arrays_are
        return Job(
            self._function,
            examples,
            self._options,
            self._pipeline,
            chosen,
            self._domain,
            found=found,
        )

    def _target_on(self, device: Device) -> Target:
        return device.target

    def _device_for(
        self,
        interface: Interface,
        examples: Mapping[str, Any],
        keywords: Mapping[str, Any],
        found: Mapping[int, Any],
    ) -> Device:
        reads = [(name, interface.reads[n]) for name, n in interface.parameters.items()]
        arrays = [(name, r.expected) for name, r in reads if isinstance(r.expected, ArrayType)]
        guard = make_guard(interface, arrays, exact=True, found=found)
        bound = guard(self._function, [*examples.values()], keywords)
        place = None if isinstance(bound, Read) else bound[0]
        # The passes have not run yet, so an array that is for one of them is only a keyword.
        others = [keywords[name] for name in sorted(self._split(keywords)[1])]
        others += examples.values() if isinstance(bound, Read) else ()
        places = (array.device for array in map(describe_if_supported, others) if array)
        return get_device(place or next(places, None))


def _not_superseded(known: list[_Specialisation], causes: list[Any]) -> list[_Specialisation]:
    """Leaves out the code for a global, a helper or a method that is gone, which unloads it."""
    interfaces = [each.loaded.artifact.interface for each in known]
    stale = {
        (cause.path, id(cause.expected)): cause
        for interface, cause in zip(interfaces, causes, strict=True)
        if isinstance(cause, Read) and not comes_from_arguments(cause, interface.reads)
    }
    return [
        each
        for each, interface in zip(known, interfaces, strict=True)
        if not any(has_read(interface, read) for read in stale.values())
    ]


def _take_over(old: Kernel[...], new: Kernel[...]) -> None:
    """Makes a kernel that was imported by name, and its copies, follow a reloaded module."""
    before, after = old._function, new._function  # pyright: ignore[reportPrivateUsage]
    if before.__code__.co_freevars == after.__code__.co_freevars == ():
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            setattr(before, name, getattr(after, name))
        before.__annotations__ = annotations_of(after)
        after = before
    Kernel.__init__(old, after, new._options, new._pipeline)  # pyright: ignore[reportPrivateUsage]


def _unpickle(
    function: Any, options: Options, pipeline: Pipeline, luggage: Luggage | None
) -> Kernel[...]:
    if luggage:
        unpack(function, luggage)
    if isinstance(function, tuple):
        function = find_by_name(*function)  # pyright: ignore
        if isinstance(function, Kernel):
            kernel: Kernel[...] = function  # pyright: ignore[reportUnknownVariableType]
            is_same = (kernel._options, kernel._pipeline) == (options, pipeline)  # pyright: ignore[reportPrivateUsage]
            return kernel if is_same else kernel._copy(options, pipeline)  # pyright: ignore[reportPrivateUsage]
    return Kernel(function, options, pipeline)


def _compile(job: Job) -> Artifact:
    try:
        artifact = build(job)
    except (CompileError, LaunchError) as error:
        # The compiler's frames would help nobody, unlike those of a user's pass.
        raise error.with_traceback(None) from error.__cause__
    for remark in artifact.remarks:
        if remark.code in ("R0102", "R0104", "R0105") and remark.span:
            text = f"{remark.message}; {remark.help}"
            warnings.warn_explicit(text, RuntimeWarning, remark.span.file, remark.span.line)
    return artifact


@overload
def kernel(function: Callable[P, Any], /) -> Kernel[P]: ...
@overload
def kernel(
    *,
    checked: bool = True,
    contract: bool = True,
    fastmath: bool = False,
    max_depth: int = 64,
    max_threads: int | None = None,
    min_blocks: int | None = None,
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
    max_threads: int | None = None,
    min_blocks: int | None = None,
    pipeline: Pipeline | None = None,
) -> Kernel[P] | Callable[[Callable[P, Any]], Kernel[P]]:
    """Marks a function as a kernel. The functions that it calls need no decorator.

    `checked` turns bad indices and Python ints that do not fit into exceptions. `contract` lets a
    multiply and an add fuse. `fastmath` also lets float arithmetic be reordered and approximated.
    Recursion deeper than `max_depth` raises `RecursionError`. `max_threads` is the largest block
    that may be launched, and `min_blocks` how many of those a multiprocessor should hold at once.
    """
    options = Options(checked, contract, fastmath, max_depth, max_threads, min_blocks)

    def decorate(function: Callable[P, Any]) -> Kernel[P]:
        return Kernel(function, options, Pipeline.default() if pipeline is None else pipeline)

    return decorate if function is None else decorate(function)
