"""Finds the specialisation of a kernel that suits a launch, and compiles one if none does."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...compiler.job import Artifact, Job, Stage
from ...core.abi.domain import Domain
from ...core.errors import LaunchError
from ...core.host.class_snapshots import classes_held_still
from ...core.host.guards import Bound, Guard, MixedDevicesError
from ...core.host.reads import Expectation, Read
from ...core.host.redefinition import RecompileCounter, find_superseded
from ...core.types.arrays import CPU
from ..device import LoadedKernel
from ..devices import default_name, get_device, warn_if_gpu_is_unused
from ..instruments import Instrument
from ..warning import warn_the_user
from .arguments import guard_for, match_arguments, mismatch, plain_arity, require_known
from .compiled import CompiledKernel
from .definition import KernelDefinition, compile_job
from .launcher import Launcher
from .variants import Family, Request, Requirements, Sizes, Variant, admitted, first_request

_MAX_SPECIALISATIONS = 256


class GuardedKernel(NamedTuple):
    """One specialisation, loaded on one device, with the guard that says when it applies."""

    guard: Guard
    device: str
    loaded: LoadedKernel


class Dispatcher(Launcher):
    """The launcher of an `fp.Kernel`, which keeps the specialisations of one definition."""

    def __init__(self, definition: KernelDefinition) -> None:
        super().__init__(definition.function)
        self._by_domain: dict[Domain, Dispatcher] = {}
        self.reset(definition)

    def reset(self, definition: KernelDefinition) -> None:
        """Forgets all compiled code. Launches that were configured earlier get the new code."""
        self.use_function(definition.function)
        self.definition = definition
        self.forget_plans()
        self.specialisations: list[GuardedKernel] = []
        """Most recently used first. The list is replaced and never changed, so needs no lock."""
        for domain, each in list(self._by_domain.items()):
            each.reset(dataclasses.replace(definition, domain=domain))
        self._by_instrument: dict[Instrument, Dispatcher] = {}
        self._recompiles = RecompileCounter()

    def for_domain(self, domain: Domain) -> Dispatcher:
        if (found := self._by_domain.get(domain)) is None:
            variant = dataclasses.replace(self.definition, domain=domain)
            found = self._by_domain[domain] = Dispatcher(variant)
        return found

    def for_instrument(self, instrument: Instrument) -> Dispatcher:
        if not self.definition.allows_instruments:
            return self
        if (found := self._by_instrument.get(instrument)) is None:
            variant = dataclasses.replace(
                self.definition,
                pipeline=instrument.rewrite(self.definition.pipeline),
                domain=None,
                instrument=instrument,
                warns_on_cpu=False,
            )
            found = self._by_instrument[instrument] = Dispatcher(variant)
        return found

    def definition_for(self, domain: Domain | None) -> KernelDefinition:
        return dataclasses.replace(self.definition, domain=domain)

    def compile(
        self,
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
        target: str | None,
        signature: str | None,
        observer: Callable[[Stage], None] | None = None,
        *,
        sizes: Sizes = None,
    ) -> CompiledKernel:
        """As `Launcher.compile`. `observer` is shown each stage as soon as it exists."""
        artifact = self.definition.compile_for_inspection(
            arguments, keywords, target, signature, observer, sizes
        )
        return CompiledKernel(artifact, self)

    def bind(
        self, given: tuple[Any, ...], keywords: Mapping[str, Any], sizes: Sizes = None, /
    ) -> tuple[LoadedKernel, Bound]:
        arguments, for_passes = given, None
        if keywords or len(arguments) != self.arity:
            own, for_passes = self.definition.split_keywords(keywords)
            arguments = tuple(match_arguments(self.function, arguments, own).values())
        known, refusal = self.specialisations, None
        for each in known:
            guard, device, loaded = each
            if loaded.tiling.threads and not loaded.tiling.suits(self.definition.threads_in(sizes)):
                continue
            try:
                bound = guard(self.function, arguments, keywords)
            except MixedDevicesError:
                continue
            if type(bound) is tuple and (bound[0] or default_name()) == device:
                if (gate := loaded.gate) is not None:
                    refusal = refusal or (gate, bound[1])
                    if (bound := admitted(gate, bound, sizes)) is None:
                        continue
                if each is not known[0]:
                    self.specialisations = [each, *(other for other in known if other is not each)]
                if for_passes:
                    require_known(loaded.artifact, for_passes)
                return loaded, bound
        family, request = None, first_request(sizes)
        if refusal and isinstance(refusal[0], Variant):
            family = refusal[0].family
            if not isinstance(request := family.choose(refusal[1], sizes), Request):
                family.remove(request[0])  # it is not among the specialisations any more
                return self.bind(given, keywords, sizes)
        loaded, bound = self._specialise(given, keywords, sizes, family, request)
        if loaded.gate and (bound := admitted(loaded.gate, bound, sizes)) is None:
            return self.bind(given, keywords, sizes)  # the block is too large for the new variant
        return loaded, bound

    def _specialise(
        self,
        given: tuple[Any, ...],
        keywords: Mapping[str, Any],
        sizes: Sizes,
        family: Family | None,
        request: Request,
    ) -> tuple[LoadedKernel, Bound]:
        """Compiles and loads code for a launch, and keeps it for later launches."""
        definition = self.definition
        self.arity = plain_arity(definition.function)  # the function's code may have been replaced
        examples = definition.examples(given, keywords)
        arguments = tuple(examples.values())
        job = definition.job(examples, keywords)
        job = dataclasses.replace(job, threads=definition.threads_in(sizes))
        if definition.specialises and sizes is not None and request is not Request.GENERAL:
            may_fix = request is Request.CONSTANTS
            job = definition.for_launch(job, keywords, sizes, may_fix_constants=may_fix)
        artifact, guard, bound = _compile_and_bind(definition, job, keywords)
        if bound[0] == CPU and definition.warns_on_cpu:
            warn_if_gpu_is_unused((*arguments, *keywords.values()))
        device = get_device(bound[0])
        if definition.instrument:
            loaded = definition.instrument.load(artifact, device, definition.pipeline)
        else:
            loaded = device.load(artifact)
        if not definition.specialises:
            loaded.gate = Requirements.of(artifact)
        elif family and family.takes(artifact):
            loaded.gate = family.add(artifact, request, loaded.max_threads)
        else:
            loaded.gate = Family(artifact).add(artifact, request, loaded.max_threads)
        new = GuardedKernel(guard, device.name, loaded)
        self._add(new, arguments, keywords, is_variant=family is not None)
        return loaded, bound

    def _add(
        self,
        new: GuardedKernel,
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
        *,
        is_variant: bool,
    ) -> None:
        """Adds a specialisation, and drops those that were for a global which has been rebound."""
        known, artifact = self.specialisations, new.loaded.artifact
        interfaces = [each.loaded.artifact.interface for each in known]
        causes = [_outcome(each.guard, self.function, arguments, keywords) for each in known]
        superseded = find_superseded(interfaces, causes)
        kept = [each for at, each in enumerate(known) if at not in superseded]
        if superseded or len(kept) >= _MAX_SPECIALISATIONS:
            self.forget_plans()  # they would keep that code loaded
        self.specialisations = [new, *kept[: _MAX_SPECIALISATIONS - 1]]
        if causes and not is_variant and isinstance(cause := causes[0], Read):
            warning = self._recompiles.count(
                artifact.name, cause, interfaces[0], artifact.interface
            )
            if warning:
                warn_the_user(warning, RuntimeWarning)


def _outcome(guard: Guard, *launch: Any) -> Bound | Read:
    """Runs a guard. Code that is for other devices counts as bound, since no read has failed."""
    try:
        return guard(*launch)
    except MixedDevicesError:
        return None, (), ()


def _compile_and_bind(
    definition: KernelDefinition, job: Job, keywords: Mapping[str, Any]
) -> tuple[Artifact, Guard, Bound]:
    """Returns new code, the guard for its later launches, and the parameters of this launch."""
    launch = definition.function, tuple(job.arguments.values()), keywords
    with classes_held_still():
        artifact = compile_job(job)
        require_known(artifact, definition.split_keywords(keywords)[1])
        guard = guard_for(artifact, exact=True)
        bound = guard(*launch)
        if isinstance(bound, Read):  # a name was rebound meanwhile, so launch with its old value
            bound = guard_for(artifact, exact=True, found=job.found)(*launch)
    if isinstance(bound, Read) and bound.check in (Expectation.DECLARED, Expectation.REPR):
        raise mismatch(artifact, bound, launch[1], keywords, "")
    if isinstance(bound, Read):
        raise LaunchError(f"`{bound.path}` was changed while the kernel was being compiled")
    return artifact, guard, bound
