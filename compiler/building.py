"""Gets a job's artifact from the disk cache, or else from the compiler."""

from collections import Counter
from typing import Any, NamedTuple

from ..core import settings
from ..core.forking import lazy_import
from .job import Artifact, Job, SavedIr


class CacheInfo(NamedTuple):
    """How many kernels this process has compiled, and how many it found in the disk cache."""

    compiles: int
    disk_hits: int


_counts = Counter[str]()


def cache_info() -> CacheInfo:
    """This process's counts of compiled kernels, and of those that came from the disk cache."""
    return CacheInfo(_counts["compiles"], _counts["disk_hits"])


def _count(name: str) -> None:
    _counts.update([name])  # atomic under the GIL, unlike `+=`


def driver() -> Any:
    """Imports and returns the module `driver`."""
    return lazy_import(".driver", __package__)  # xDSL and LLVM are slow to import


def reading() -> Any:
    """Imports and returns the module `reading`."""
    return lazy_import(".reading", __package__)


def _cache() -> Any:
    return lazy_import(".cache.kernels", __package__)


def prepare_cache_for_gpu() -> None:
    """Does the slow parts of a process's first cache lookup ahead of it."""
    _cache().tool_versions("nvptx")


def run_compiler(job: Job) -> Artifact:
    """Compiles a job without using the disk cache's kernels."""
    artifact = driver().run(job)
    _count("compiles")
    return artifact


def build(job: Job) -> Artifact:
    """Returns the job's artifact, or raises `CompileError`. A faulty cache only causes a miss."""
    # The stages of code for one launch show that launch's values.
    is_unique = job.readable and job.launch
    is_unique = is_unique or (isinstance(job.source, SavedIr) and not job.source.is_cacheable)
    if settings.cache_mode() == "off" or is_unique:
        return run_compiler(job)
    kernels = _cache()
    store = kernels.Store()
    wants_stages = job.observer or settings.dump_folder()
    if not wants_stages and (artifact := kernels.find(store, job)):
        _count("disk_hits")
        return artifact
    artifact = run_compiler(job)
    if artifact.portable and store.mode == "on":
        for file in kernels.files_for(job, artifact):
            store.write(*file)
    return artifact
