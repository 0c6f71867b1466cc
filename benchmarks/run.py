"""Measures kernels, launches and compile times beside the peers that are installed.

The exit status is non-zero if a kernel fails or gives a wrong result in fencepost or in CUDA C++.
"""

import argparse
import json
import platform
import sys
from pathlib import Path

import launches
import scaling
from harness import contenders, cpu, gpu, results
from harness.suite import BENCHMARKS, FIELDS

PARTS = ("kernels", "launches", "compiles", "cpu", "scaling")


def host():
    cpus = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    return {"host": cpus[0].partition(": ")[2] if cpus else platform.machine(), "cores": len(cpus)}


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    lists = {"parts": PARTS, "fields": FIELDS, "kernels": BENCHMARKS, "contenders": contenders.KEYS}
    for option, choices in lists.items():
        parser.add_argument(
            f"--{option}",
            nargs="+",
            choices=list(choices),
            default=list(choices),
            metavar="NAME",
            help=f"by default all of: {', '.join(choices)}",
        )
    parser.add_argument("--small", action="store_true", help="use the tests' sizes, for a dry run")
    parser.add_argument("--compiles", type=int, default=5, help="how often to time each compile")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="a folder")
    options = parser.parse_args(arguments)
    options.kernels = [
        name
        for name, each in BENCHMARKS.items()
        if name in options.kernels and each.field in options.fields
    ]
    if not options.kernels:
        parser.error("none of these kernels is in one of these fields")
    return options


def main(arguments=None):
    options = parse(arguments)
    parts = set(options.parts)
    found = {"hardware": host(), "versions": {"Python": platform.python_version()}}
    found["fields"] = {name: BENCHMARKS[name].field for name in options.kernels}
    if parts & {"kernels", "launches", "compiles"}:
        present = gpu.start(options.contenders, found)
    if "launches" in parts:  # This comes first, since a kernel that faults ends the context.
        found["launches"] = launches.measure(present)
    if parts & {"kernels", "compiles"}:
        gpu.measure(options.kernels, options, present, found)
    if "cpu" in parts:
        cpu.measure(options.kernels, options, found)
    if "scaling" in parts:
        found["scaling"] = scaling.measure()

    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "results.json").write_text(json.dumps(found, indent=1) + "\n")
    (options.out / "results.md").write_text(results.markdown(found))
    if "kernels" in found:
        (options.out / "kernels.svg").write_text(results.chart(found))
    print("", results.markdown(found), f"The results are in {options.out}", sep="\n", flush=True)
    if failures := results.essential_failures(found):
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
