"""The cost of gradients: time against the forward kernel, and the memory of a long simulation.

    python benchmarks/gradients.py [--small] [--steps 10000] [name ...]

By default it takes every kernel of the field `basics` that writes floats. Each is differentiated by
all its arrays of floats. The derived kernel's time includes any copies, scratch and rehearsal.
"""

import argparse
import math
import statistics
import time
import weakref
from unittest import mock

import numpy as np
from harness import contenders
from harness.suite import BENCHMARKS

import fencepost as fp
from fencepost.runtime.devices import get_device

ROUNDS, LAUNCHES = 5, 4


def seconds_for(launch, prepare=lambda: None):
    """Returns the median time of `launch(at)`, among several that are queued without waiting."""
    times = []
    for _ in range(1 + ROUNDS):
        prepare()
        fp.synchronize()
        start = time.perf_counter()
        for at in range(LAUNCHES):
            launch(at)
        fp.synchronize()
        times.append((time.perf_counter() - start) / LAUNCHES)
    return statistics.median(times[1:])


def compare(benchmark, size):
    """Returns the times of a kernel and of its gradient, or None if it writes no floats."""
    problem = benchmark.problem(size)
    given = {name: fp.asarray(x) if np.ndim(x) else x for name, x in problem.arguments.items()}
    floats = [x for x, a in given.items() if isinstance(a, fp.Array) and a.dtype.kind in "fc"]
    if problem.expected.keys().isdisjoint(floats):
        return None
    kernel = contenders.Fencepost().kernel(benchmark.field, benchmark.name)
    # A gradient clears the adjoints of its outputs, so each launch of a round has its own.
    adjoints = [{name: fp.zeros_like(given[name]) for name in floats} for _ in range(LAUNCHES)]

    def seed():
        for array in (array for each in adjoints for array in each.values()):
            array[...] = 1

    forward, derived = (
        each.over(problem.over) if problem.over else each[problem.grid, problem.block]
        for each in (kernel, fp.vjp(kernel))
    )
    return (
        seconds_for(lambda _: forward(*given.values())),
        seconds_for(lambda at: derived(*given.values(), adjoints=adjoints[at]), seed),
    )


@fp.kernel
def relax(u, v):
    i = fp.index()
    v[i] = u[i] + 0.1 * np.sin(u[i - 1] - u[i])


def states_held(steps, size=4096):
    """Returns the most copies of the state that a checkpointed gradient has allocated at once."""
    device, held, most = type(get_device()), {}, 0
    allocate = device.allocate

    def counting(self, wanted):
        nonlocal most
        memory = allocate(self, wanted)
        held[id(memory.owner)] = wanted
        weakref.finalize(memory.owner, held.pop, id(memory.owner))
        most = max(most, sum(held.values()))
        return memory

    u, v = fp.asarray(np.linspace(0, 9, size)), fp.zeros(size)
    with mock.patch.object(device, "allocate", counting):
        with fp.Tape(checkpoints=True) as tape:
            for _ in range(steps):
                relax.over(size)(u, v)
                u, v = v, u
        tape.gradient(u[0], [u, v])
    return most / u.nbytes


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--small", action="store_true", help="small problems, for the CPU")
    parser.add_argument("--steps", type=int, default=10_000)
    options, ratios = parser.parse_args(), []
    print(f"On {get_device().model}\n| kernel | forward, us | gradient, us | both over forward |")
    for name in options.names or [x for x, each in BENCHMARKS.items() if each.field == "basics"]:
        try:
            times = compare(BENCHMARKS[name], "small" if options.small else "gpu")
        except (fp.CompileError, MemoryError) as error:
            print(f"| {name} | {str(error).splitlines()[0]} |", flush=True)
            continue
        if times:
            ratios.append(sum(times) / times[0])
            print(
                f"| {name} | {times[0] * 1e6:,.0f} | {times[1] * 1e6:,.0f} | {ratios[-1]:.1f} |",
                flush=True,
            )
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.1f}")
    for steps in (options.steps // 16, options.steps // 4, options.steps) if options.steps else ():
        held = states_held(steps)
        print(f"{steps:,} steps: {held:.0f} states, {held / math.sqrt(steps):.2f} times the root")


if __name__ == "__main__":
    main()
