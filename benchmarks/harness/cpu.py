"""Measures the kernels on the CPU device, beside Numba's parallel loops. It needs no GPU."""

import functools
import statistics
import time

from . import contenders, results
from .suite import BENCHMARKS
from .trial import Trial

ROUNDS = 7


def time_kernel(trial):
    """Returns each contender's median time for one launch. They alternate, to even out drift."""
    times = {name: [] for name in trial.launches}
    for _ in range(ROUNDS):
        for name, launch in trial.launches.items():
            time.sleep(0.05)  # the previous contender's threads may still be spinning
            launch()
            if trial.data.problem.starts_afresh:
                trial.data.reset()
            start = time.perf_counter()
            launch()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def measure(names, options, found):
    """Adds the part "cpu" to `found`, for those of the benchmarks that have a size for the CPU."""
    present = contenders.installed(contenders.ON_CPU, options.contenders)
    found["versions"] |= {name: each.version for name, each in present.items()}
    print(results.CPU.head(found), flush=True)
    for benchmark in (BENCHMARKS[name] for name in names if "cpu" in BENCHMARKS[name].sizes):
        build = functools.partial(benchmark.problem, "small" if options.small else "cpu")
        Trial(benchmark, build, present, "cpu").record(results.CPU, time_kernel, found)
