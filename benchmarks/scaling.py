"""Measures how compile time and memory grow with a kernel's size. It needs no GPU."""

import itertools
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.memory import peak_bytes

SIZES = (200, 2000)
STATEMENTS = (
    "x = x * {k}.5 + a[i + {k}]",
    "y = max(y, x) - {k}",
    "if x > {k}: y += a[i]",
    "out[i + {k}] = x - y",
)


def source_of(kind, size):
    """Returns the source of a kernel with `size` statements, or with calls of `size` helpers."""
    if kind == "statements":
        helpers, body = [], [STATEMENTS[k % 4].format(k=k) for k in range(size)]
    else:
        helpers = [f"def f{k}(a, i, x):\n    return x * {k}.5 + a[i + {k}]" for k in range(size)]
        body = [f"x = f{k}(a, i, x)" for k in range(size)]
    body = ["i = fp.global_idx.x", "x = y = a[i]", *body, "out[i] = x + y"]
    kernel = "@fp.kernel\ndef kernel(a, out):\n    " + "\n    ".join(body)
    return "\n".join(["import fencepost as fp", *helpers, kernel, ""])


def compile_here(kind, size, folder):
    """Compiles a kernel as a launch does: to a cubin, without printing the IR of each stage.

    Returns the seconds in all, the seconds outside ptxas, and the growth of peak memory.
    """
    from fencepost.compiler.building import run_compiler  # noqa: PLC0415
    from fencepost.core.targets.target import find_target  # noqa: PLC0415
    from fencepost.runtime.launch.kernel import dispatcher_of  # noqa: PLC0415

    (path := Path(folder, f"{kind}{size}.py")).write_text(source_of(kind, size))
    definition = dispatcher_of(runpy.run_path(str(path))["kernel"]).definition
    examples = definition.examples((), {}, "float32[::1], float32[::1]")
    memory, start = peak_bytes(), time.perf_counter()
    log = run_compiler(definition.job(examples, {}, find_target("sm_90"))).assembler_log
    seconds = time.perf_counter() - start
    assembling = sum(map(float, re.findall(r"Compile time = ([\d.]+) ms", log))) / 1000
    return {"seconds": seconds, "rest": seconds - assembling, "bytes": peak_bytes() - memory}


def measure():
    """Returns the minimum of five runs, each in a new process that a tiny kernel has warmed up."""
    runs = {}
    for _, kind, size in itertools.product(range(5), ("statements", "helpers"), SIZES):
        command = [sys.executable, __file__, kind, str(size)]
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
        runs.setdefault(kind, {}).setdefault(size, []).append(json.loads(done.stdout))
    return {
        kind: {size: {k: min(x[k] for x in own) for k in own[0]} for size, own in sizes.items()}
        for kind, sizes in runs.items()
    }


if __name__ == "__main__":
    os.environ["FENCEPOST_CACHE"] = "off"
    with tempfile.TemporaryDirectory() as folder:
        compile_here(sys.argv[1], 4, folder)
        print(json.dumps(compile_here(sys.argv[1], int(sys.argv[2]), folder)))
