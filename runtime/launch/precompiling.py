"""`fp.precompile`."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from ...compiler import building
from ...compiler.cache.files import Store
from ...compiler.cache.kernels import files_for
from ...compiler.job import SavedIr
from ...compiler.variants import variants
from ...core.errors import CompileError, Error
from ...core.targets.target import find_target
from ..devices import get_device
from .definition import KernelDefinition
from .examples import guessing_the_shape
from .kernel import Kernel, dispatcher_of
from .launchable import Over


def precompile(
    kernel: Kernel[...] | Over | None = None,
    /,
    *arguments: Any,
    targets: str | Iterable[str] | None = None,
    signature: str | None = None,
    **keywords: Any,
) -> int:
    """Fills the disk cache for `targets`, so that later launches there need not compile.

    It takes example arguments or a `signature`, as `kernel.compile` does, and needs no GPU. The
    kernel may be a `k.over(shape)`. Beside the kernel for arrays like the examples, it compiles
    ones for any strides and alignment. With no kernel, it prepares each target's whole device
    library. It returns the number of entries.
    """
    names = [targets] if isinstance(targets, str) else targets
    chosen = [get_device().target] if names is None else [find_target(name) for name in names]
    store = Store()
    if store.mode != "on":
        raise Error(f"FENCEPOST_CACHE is {store.mode}, so nothing can be precompiled: unset it")
    try:
        if kernel is None:
            families = {target.family: target for target in chosen}
            return sum(building.driver().prepare_library(t, store) for t in families.values())
        definition = _definition_of(kernel)
        job = definition.job(definition.examples(arguments, keywords, signature), keywords)
        if isinstance(job.source, SavedIr):
            raise TypeError("a kernel that was loaded from IR is never cached on disk")
        written: list[tuple[str, str]] = []
        for target in chosen:
            for_target = dataclasses.replace(job, target=target)
            for rank, (general, artifact) in enumerate(
                guessing_the_shape(for_target, lambda job: list(variants(job)))
            ):
                files = files_for(general, artifact, rank) if artifact.portable else []
                if not files:
                    raise Error(_not_cacheable(artifact.name))
                for file in files:
                    store.put(*file)
                    written.append(file[:2])
    except CompileError as error:
        raise error.with_traceback(None) from error.__cause__
    except OSError as error:
        raise Error(
            f"{store.folder} cannot be written: {error.strerror}\n"
            "help: set FENCEPOST_CACHE_DIR to a folder that can be"
        ) from None
    if not all(name in store.names(group) for group, name in written):
        raise Error(f"the cache holds only {store.limit:,} bytes: raise FENCEPOST_CACHE_SIZE")
    return len(written)


def _definition_of(given: object) -> KernelDefinition:
    kernel, domain = given.__fencepost_parts__() if isinstance(given, Over) else (given, None)
    if not isinstance(kernel, Kernel):
        raise TypeError(f"`precompile` needs an `@fp.kernel`, not {kernel!r}")
    return dataclasses.replace(dispatcher_of(kernel).definition, domain=domain)  # pyright: ignore[reportUnknownArgumentType]


def _not_cacheable(name: str) -> str:
    return (
        f"`{name}` cannot be cached, since another process could not tell whether it is stale\n"
        "help: look for a pass or a builtin that has side effects or reads files, an enum or a "
        "metaclass with special methods, or a file that was edited after it was imported"
    )
