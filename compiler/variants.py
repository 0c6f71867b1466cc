"""Precompiles enough variants of a kernel that it can take arrays of any layout."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping

from ..core.errors import CompileError
from ..core.host.reads import Expectation
from ..core.types.value_types import ArrayType
from .building import driver, run_compiler
from .job import Artifact, Job

_Types = Mapping[str, ArrayType]


def variants(job: Job) -> Iterator[tuple[Job, Artifact]]:
    """Compiles the kernel for its arrays as they are, then for any strides, then any alignment.

    An array that the kernel does not write is treated as read-only, which covers writable ones too.
    An array that it accesses atomically keeps the alignment that this needs.
    """
    reads = driver().check(job).reads
    types: _Types = {read.path: read.expected for read in reads if read.check is Expectation.ARRAY}
    steps: list[Callable[[ArrayType], ArrayType]] = [
        lambda type: dataclasses.replace(type, readonly=True),
        lambda type: dataclasses.replace(type, unit_axis=None),
        lambda type: dataclasses.replace(type, alignment=1),
    ]
    done: list[_Types] = []
    for step in steps:
        types = _generalise(job, types, step)
        if types not in done:
            done.append(types)
            general = dataclasses.replace(job, array_types=types)
            yield general, run_compiler(general)


def _generalise(job: Job, types: _Types, step: Callable[[ArrayType], ArrayType]) -> _Types:
    """Applies `step` to the type of as many arrays as possible while the kernel still compiles."""

    def compiles(trial: _Types) -> bool:
        try:
            return trial == types or bool(
                driver().check(dataclasses.replace(job, array_types=trial))
            )
        except CompileError:
            return False

    if compiles(every := {path: step(type) for path, type in types.items()}):
        return every
    for path in types:
        trial = {**types, path: every[path]}
        types = trial if compiles(trial) else types
    return types
