"""Measures kernels, launches and compile times beside the peers that are installed."""

import argparse
import json
import platform
import statistics
import subprocess
import sys
import time
from pathlib import Path

import contenders
import cuda_cpp
import launches
import results
import scaling
from problems import PROBLEMS, OnDevice

import fencepost as fp

PARTS = ("kernels", "launches", "compiles", "scaling")
COMPILES = 5


def those_right(name, data, present):
    """Returns the contenders that give no wrong result, by name, and the names of those that do.

    A wrong result from fencepost or from the CUDA C++ baseline ends the run.
    """
    right, wrong = {}, []
    for each in present.values():
        launch = each.launcher(name, data.problem, data.arguments)
        if not launch or data.is_right(launch):
            right[each.name] = each
        elif isinstance(each, contenders.Fencepost | contenders.CudaCpp):
            sys.exit(f"{name}: the result of {each.name} is wrong")
        else:
            wrong.append(each.name)
    return right, wrong


def time_kernel(name, data, present):
    """Returns each contender's median time for one launch of a kernel."""
    problem, runs = data.problem, {}
    for each in present.values():
        if launch := each.launcher(name, problem, data.arguments):
            afresh = problem.starts_afresh
            runs[each.name] = (lambda go=launch: (data.clear(), go())) if afresh else launch
    once = cuda_cpp.median_seconds({0: runs["fencepost"]}, rounds=1, launches=1)[0]
    return cuda_cpp.median_seconds(runs, launches=10 if once < 2e-3 else 1)


def until_done(launch):
    """Returns the seconds from calling `launch` until the GPU has finished."""
    fp.synchronize()
    start = time.perf_counter()
    launch()
    fp.synchronize()
    return time.perf_counter() - start


def time_compiles(name, data, present):
    """Returns each contender's compile time: the time of a first launch minus that of a second."""
    times = {}
    in_python = [each for each in present.values() if each.name in results.NAMES[2:]]
    for each in in_python * (1 + COMPILES):
        each.reload()
        if launch := each.launcher(name, data.problem, data.arguments):
            times.setdefault(each.name, []).append(until_done(launch) - until_done(launch))
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def host():
    cpus = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    return {"host": cpus[0].partition(": ")[2] if cpus else platform.machine(), "cores": len(cpus)}


def card():
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    driver = subprocess.run(query, check=True, capture_output=True, text=True).stdout.split()[0]
    return {"gpu": cuda_cpp.gpu_name(), "driver": driver}


def measure_on_gpu(options, found):
    contenders.with_cold_caches()
    if fp.zeros(1).device == "cpu":
        sys.exit("The benchmarks need an NVIDIA GPU, apart from `--parts scaling`.")
    present = contenders.installed()
    found["hardware"] |= card()
    found["versions"] |= {name: each.version for name, each in present.items()}
    parts = {"kernels": time_kernel, "compiles": time_compiles}
    parts = {part: measure for part, measure in parts.items() if part in options.parts}
    for make in PROBLEMS if parts else ():
        if (name := make.__name__) in options.kernels:
            data = OnDevice(make())
            right, found.setdefault("wrong", {})[name] = those_right(name, data, present)
            for part, measure in parts.items():
                found.setdefault(part, {})[name] = measure(name, data, right)
    if "launches" in options.parts:
        found["launches"] = launches.measure(present)


def main():
    names = [make.__name__ for make in PROBLEMS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--kernels", nargs="+", choices=names, default=names)
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="a folder")
    options = parser.parse_args()
    found = {"hardware": host(), "versions": {"Python": platform.python_version()}}
    if set(options.parts) != {"scaling"}:
        measure_on_gpu(options, found)
    if "scaling" in options.parts:
        found["scaling"] = scaling.measure()

    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "results.json").write_text(json.dumps(found, indent=1) + "\n")
    (options.out / "results.md").write_text(results.markdown(found))
    if "kernels" in found:
        (options.out / "kernels.svg").write_text(results.chart(found))
    print(results.markdown(found), f"The results are in {options.out}", sep="\n")


if __name__ == "__main__":
    main()
