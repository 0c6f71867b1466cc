"""What a kernel is made of, and how a launch's arguments turn that into a job for the compiler."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Self

from ...compiler.building import build
from ...compiler.job import Artifact, Job, LaunchExample, Stage
from ...compiler.pipeline import Pipeline, entries_of
from ...core.abi.assumptions import Symbols, Values
from ...core.abi.domain import Domain
from ...core.abi.layout import Layout
from ...core.errors import CompileError, LaunchError
from ...core.host.guards import make_guard
from ...core.host.reads import Interface, PythonFunction, Read, Step
from ...core.settings import Options
from ...core.targets.target import Target, find_target
from ...core.types.arrays import describe_if_supported
from ...core.types.value_types import ArrayType
from ..device import Device
from ..devices import get_device
from ..instruments import Instrument
from .arguments import match_arguments, require_known, split_keywords
from .examples import examples_from_signature, guessing_the_shape

_NO_NAMES = frozenset[str]()
_REMARKS_THAT_WARN = ("R0102", "R0104", "R0105", "R0111")


@dataclass(frozen=True, eq=False, repr=False)
class KernelDefinition:
    """Everything that determines a kernel's code, apart from its arguments and its target."""

    function: PythonFunction
    options: Options
    pipeline: Pipeline
    _: dataclasses.KW_ONLY
    domain: Domain | None = None
    """The kind of shape that it is launched over, or None for a grid and a block."""
    instrument: Instrument | None = None
    """The tool that this variant of a kernel is for. `pipeline` is already the tool's."""
    allows_instruments: bool = True
    warns_on_cpu: bool = True
    """Whether a launch on host arrays may warn that it leaves a GPU unused."""

    def __post_init__(self) -> None:
        if not isinstance(self.function, FunctionType):
            raise TypeError(f"@fp.kernel needs a `def` or a `lambda`, not {self.function!r}")
        if not isinstance(self.pipeline, Pipeline):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise TypeError(
                f"`pipeline` must be an `fp.Pipeline`, not {self.pipeline!r}; "
                "make one with `fp.Pipeline.default()` or `fp.Pipeline.parse(text)`"
            )

    def with_options(self, options: Options, pipeline: Pipeline) -> Self:
        return dataclasses.replace(self, options=options, pipeline=pipeline)

    @property
    def specialises(self) -> bool:
        """Whether a launch may get code that is only for launches like it."""
        return self.instrument is None and "specialise" in self.pipeline.names

    def split_keywords(
        self, keywords: Mapping[str, Any]
    ) -> tuple[Mapping[str, Any], frozenset[str]]:
        """Returns the function's own keywords, and the names of those that may be for a pass."""
        if keywords and self._may_gain_parameters():
            return split_keywords(self.function, keywords)
        return keywords, _NO_NAMES

    def _may_gain_parameters(self) -> bool:
        """Only a pass that the user supplied can add a parameter."""
        return any(entry.instance is not None for entry in entries_of(self.pipeline))

    def examples(
        self, arguments: tuple[Any, ...], keywords: Mapping[str, Any], signature: str | None = None
    ) -> Mapping[str, Any]:
        """Returns a value for each parameter, from the arguments or made up from `signature`."""
        own = self.split_keywords(keywords)[0]
        if signature is None:
            return match_arguments(self.function, arguments, own)
        if arguments or own:
            raise TypeError("give either example arguments or a signature, not both")
        return examples_from_signature(self.function, signature)

    def job(
        self, examples: Mapping[str, Any], keywords: Mapping[str, Any], target: Target | None = None
    ) -> Job:
        """Returns the compiler's job. The default target is that of the device with the arrays."""
        found: dict[int, Any] = {}

        def where_the_arrays_are(interface: Interface) -> Target:
            return self._target_on(self._device_for(interface, examples, keywords, found))

        def with_all_features(interface: Interface) -> Target | None:
            return self._device_for(interface, examples, keywords, found).specific_target

        chosen = self.instrument.target if self.instrument else target or where_the_arrays_are
        given = self.function, examples, self.options, self.pipeline, chosen, self.domain
        return Job(*given, specific_target=with_all_features, found=found)

    def threads_in(self, sizes: Values | None) -> int | None:
        """Returns the size of a launch's blocks, if it has any."""
        return (math.prod(sizes[3:]) or None) if sizes and self.domain is None else None

    def for_launch(
        self, job: Job, keywords: Mapping[str, Any], sizes: Values, *, may_fix_constants: bool
    ) -> Job:
        """Returns a job like `job`, whose passes may assume facts about a launch of these sizes."""
        launch = self.function, [*job.arguments.values()], keywords

        def values(interface: Interface, layout: Layout, found: Mapping[int, Any]) -> Values | None:
            # A lookup in the disk cache does not see the keywords, so they are read here.
            known = {
                r.index: found[r.index]
                for r in interface.reads
                if r.index in found and r.step is not Step.KEYWORD
            }
            bound = make_guard(interface, layout.parameters, exact=False, found=known)(*launch)
            symbols = Symbols(layout)
            values = None if isinstance(bound, Read) else symbols.values(bound[1], sizes)
            # Saved IR may be for another kind of launch, which the launcher then reports.
            return values if values is not None and len(values) == len(symbols.names) else None

        return dataclasses.replace(job, launch=LaunchExample(values, may_fix_constants))

    def _target_on(self, device: Device) -> Target:
        return device.target

    def _device_for(
        self,
        interface: Interface,
        examples: Mapping[str, Any],
        keywords: Mapping[str, Any],
        found: Mapping[int, Any],
    ) -> Device:
        """Returns the device that holds the arrays which capture found, or the default one."""
        reads = [(name, interface.reads[n]) for name, n in interface.parameters.items()]
        arrays = [(name, r.expected) for name, r in reads if isinstance(r.expected, ArrayType)]
        guard = make_guard(interface, arrays, exact=True, found=found)
        bound = guard(self.function, [*examples.values()], keywords)
        place = None if isinstance(bound, Read) else bound[0]
        # The passes have not run yet, so the interface lacks the arrays that they will add.
        others = [keywords[name] for name in sorted(self.split_keywords(keywords)[1])]
        others += examples.values() if isinstance(bound, Read) else ()
        places = (array.device for array in map(describe_if_supported, others) if array)
        return get_device(place or next(places, None))

    def compile_for_inspection(
        self,
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
        target: str | None,
        signature: str | None,
        observer: Callable[[Stage], None] | None,
        sizes: Values | None,
    ) -> Artifact:
        """Compiles as `k.compile` or, with `sizes`, `k.compile_launch` does, keeping each stage."""
        examples = self.examples(arguments, keywords, signature)
        chosen = None if target is None else find_target(target)
        if chosen is None and signature is not None:
            chosen = get_device().target
        job = self.job(examples, keywords, chosen)
        job = dataclasses.replace(
            job, readable=True, observer=observer, threads=self.threads_in(sizes)
        )
        if sizes is not None and 0 not in sizes and self.specialises:
            job = self.for_launch(job, keywords, sizes, may_fix_constants=True)
        artifact = guessing_the_shape(job, compile_job) if sizes is None else compile_job(job)
        require_known(artifact, self.split_keywords(keywords)[1])
        return artifact


def compile_job(job: Job) -> Artifact:
    """Returns the job's artifact, from the cache or the compiler, and issues its warnings."""
    try:
        artifact = build(job)
    except (CompileError, LaunchError) as error:
        # The compiler's frames would help nobody. Those of a user's pass are in the cause.
        raise error.with_traceback(None) from error.__cause__
    for remark in artifact.remarks:
        if remark.code in _REMARKS_THAT_WARN and remark.span:
            text = f"{remark.message}; {remark.help}"
            warnings.warn_explicit(text, RuntimeWarning, remark.span.file, remark.span.line)
    return artifact
