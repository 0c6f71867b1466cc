"""Measures the kernels' speed and compile time on a GPU."""

import functools
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import fencepost as fp

from . import contenders, cuda_cpp, results
from .suite import BENCHMARKS
from .trial import Trial

BYTES_PER_PROBLEM = 3 << 30
"""The host memory to allow for each problem that is built ahead."""


def start(keys, found):
    """Starts the GPU, notes the hardware and the versions, and returns the contenders by name."""
    contenders.with_cold_caches()
    if fp.zeros(1).device == "cpu":
        sys.exit("The benchmarks need an NVIDIA GPU, apart from `--parts cpu scaling`.")
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    driver = subprocess.run(query, check=True, capture_output=True, text=True).stdout.split()[0]
    found["hardware"] |= {"gpu": cuda_cpp.gpu_name(), "driver": driver}
    present = contenders.installed(contenders.ON_GPU, keys)
    found["versions"] |= {name: each.version for name, each in present.items()}
    return present


def time_kernel(trial):
    """Returns each contender's median time for one launch."""
    if trial.data.problem.starts_afresh:
        seconds = cuda_cpp.median_seconds(trial.launches, launches=1, reset=trial.data.reset)
    else:
        once = min(cuda_cpp.median_seconds(trial.launches, rounds=1, launches=1).values())
        launches = min(max(round(2e-3 / once), 1), 10)
        seconds = cuda_cpp.median_seconds(trial.launches, launches=launches)
    fp.synchronize()  # raises what a timed launch raised
    return seconds


def until_done(launch):
    """Returns the seconds from calling `launch` until the GPU has finished."""
    fp.synchronize()
    begin = time.perf_counter()
    launch()
    fp.synchronize()
    return time.perf_counter() - begin


def time_compiles(present, repeats, trial):
    """Returns each contender's compile time: the time of a first launch minus that of a second."""
    times = {name: [] for name in results.COMPILES.names if name in trial.launches}
    for name in [*times] * repeats:
        present[name].reload()
        launch = present[name].launcher(trial.benchmark, trial.data)
        times[name].append(until_done(launch) - until_done(launch))
    return {name: statistics.median(each) for name, each in times.items()}


def built_ahead(benchmarks, size, present):
    """Yields each benchmark with a function that returns its problem.

    Threads build as many problems as fit in memory, and run nvcc. They have all finished before
    anything is yielded, so that they disturb no timing.
    """
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    count = max(1, memory // BYTES_PER_PROBLEM)
    for first in range(0, len(benchmarks), count):
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            if first == 0 and results.CPP in present:
                present[results.CPP].compile_ahead({each.field for each in benchmarks}, pool)
            batch = [(b, pool.submit(b.problem, size).result) for b in benchmarks[first:][:count]]
        while batch:
            yield batch.pop(0)


def measure(names, options, present, found):
    """Adds the parts "kernels" and "compiles" to `found`, if they are among `options.parts`."""
    parts = {}
    if "kernels" in options.parts:
        parts["kernels"] = results.KERNELS, time_kernel
    if "compiles" in options.parts:
        timer = functools.partial(time_compiles, present, options.compiles)
        parts["compiles"] = results.COMPILES, timer
    for comparison, _ in parts.values():
        print(comparison.head(found), flush=True)
    benchmarks, left = [BENCHMARKS[name] for name in names], list(names)
    for benchmark, build in built_ahead(benchmarks, "small" if options.small else "gpu", present):
        trial = Trial(benchmark, build, present, "cuda", cuda_cpp.is_usable)
        for comparison, timer in parts.values():
            trial.record(comparison, timer, found)
        del trial
        left.remove(benchmark.name)
        if left and not cuda_cpp.is_usable():
            break
    if left:
        print("A kernel has faulted, so the others run in a new process.", flush=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found |= pool.submit(_resume, left, options, found).result()


def _resume(names, options, found):
    measure(names, options, start(options.contenders, found), found)
    return found
