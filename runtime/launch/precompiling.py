"""Compiles kernels into the disk cache, for `fp.precompile`."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Self

from ...compiler import building
from ...compiler.cache.files import Store
from ...compiler.cache.kernels import files_for
from ...compiler.cache.libraries import DiskLibraryCache
from ...compiler.job import Artifact, Job
from ...compiler.variants import variants
from ...core.abi.domain import Domain
from ...core.errors import CompileError, Error
from ...core.targets.target import Target, find_target
from ...core.types.results import ResultType
from ..devices import get_device
from ..native.library import object_code
from .definition import KernelDefinition
from .examples import guessing_the_shape
from .kernel import Kernel, dispatcher_of
from .launchable import Over


class Precompiler:
    """Writes entries to the cache. Use it in a `with` statement, at whose end it checks them."""

    def __init__(self, targets: str | Iterable[str] | None) -> None:
        names = [targets] if isinstance(targets, str) else targets
        self.targets = [get_device().target] if names is None else [*map(find_target, names)]
        self._store = store = Store()
        if store.mode != "on":
            raise Error(f"FENCEPOST_CACHE is {store.mode}, so nothing can be precompiled: unset it")
        self._written: list[tuple[str, str]] = []
        self.count = 0
        """The number of entries so far."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, *_traceback: object) -> None:
        store = self._store
        if isinstance(error, CompileError):
            raise error.with_traceback(None) from error.__cause__
        if isinstance(error, OSError):
            raise Error(
                f"{store.folder} cannot be written: {error.strerror}\n"
                "help: set FENCEPOST_CACHE_DIR to a folder that can be"
            ) from None
        if error is None:  # so that a launch which repeats does not compile the launcher
            object_code(DiskLibraryCache(store))
        if not (error or all(name in store.names(group) for group, name in self._written)):
            raise Error(f"the cache holds only {store.limit:,} bytes: raise FENCEPOST_CACHE_SIZE")

    def add(
        self,
        kernel: object,
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
        signature: str | None,
    ) -> None:
        """Adds a kernel for any strides and alignment, or with None, the device libraries."""
        if kernel is None:
            for target in {target.family: target for target in self.targets}.values():
                self.count += building.driver().prepare_library(target, self._store)
            return
        definition = _definition_of(kernel)
        job = definition.job(definition.examples(arguments, keywords, signature), keywords)
        for target in self.targets:
            for_target = dataclasses.replace(job, target=target)
            found = guessing_the_shape(for_target, lambda job: list(variants(job)))
            for rank, (general, artifact) in enumerate(found):
                self._write(general, artifact, rank)

    def add_exactly(
        self, kernel: Kernel[...], domain: Domain | None, arguments: tuple[Any, ...], target: Target
    ) -> ResultType | None:
        """Adds a kernel for arrays of just these types. If it is a probe, returns its result."""
        definition = dataclasses.replace(dispatcher_of(kernel).definition, domain=domain)
        job, artifact = next(
            variants(definition.job(definition.examples(arguments, {}), {}, target))
        )
        self._write(job, artifact, 0)
        return artifact.interface.result

    def _write(self, job: Job, artifact: Artifact, rank: int) -> None:
        files = files_for(job, artifact, rank) if artifact.portable else []
        if not files:
            raise Error(_not_cacheable(artifact.name))
        for file in files:
            self._store.put(*file)
            self._written.append(file[:2])
            self.count += 1


def _definition_of(given: object) -> KernelDefinition:
    kernel, domain = given.__fencepost_parts__() if isinstance(given, Over) else (given, None)
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"`precompile` needs an `@fp.kernel` or an algorithm like `fp.map`, not {kernel!r}\n"
            "help: for a gradient or anything else, run the program once, which fills the cache"
        )
    return dataclasses.replace(dispatcher_of(kernel).definition, domain=domain)  # pyright: ignore[reportUnknownArgumentType]


def _not_cacheable(name: str) -> str:
    return (
        f"`{name}` cannot be cached, since another process could not tell whether it is stale\n"
        "help: look for a pass or a builtin that has side effects or reads files, an enum or a "
        "metaclass with special methods, or a file that was edited after it was imported"
    )
