"""Runs the examples under compute-sanitizer, and fails if it finds anything. It needs a GPU."""

import argparse
import importlib.util
import itertools
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
TOOLS = ["memcheck", "racecheck", "synccheck"]
SECONDS = 300
# racecheck keeps host memory for each launch until the stream is synchronised, which would come to
# 80 GiB for the 8,000 launches of the lattice Boltzmann example.
OPTIONS = ["--error-exitcode", "9", "--force-synchronization-limit", "100"]
# These need no cluster and no file, and run the example's own kernel.
PROGRAMS = {
    "dask_blocks": "m['on_a_worker'](m['plane'](20))",
    "histogram": "m['count_bytes'](pathlib.Path(sys.argv[1]))[0].numpy()",
}


def sanitize(name, tool):
    program = (
        f"import pathlib, runpy, sys; m = runpy.run_path(sys.argv[1]); {PROGRAMS.get(name, '')}"
    )
    arguments = ["-c", program] if name in PROGRAMS else []
    command = ["compute-sanitizer", "--tool", tool, *OPTIONS, sys.executable]
    command += [*arguments, str(EXAMPLES / f"{name}.py")]
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, timeout=SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            print(f"{name}, {tool}: not finished in {SECONDS} s", flush=True)
            return False
    output = done.stdout + done.stderr
    is_clean = done.returncode == 0 and " SUMMARY: 0 " in output
    print(f"{name}, {tool}: {'clean' if is_clean else output[:1500] + output[-500:]}", flush=True)
    return is_clean


def main():
    names = sorted(str(x.relative_to(EXAMPLES).with_suffix("")) for x in EXAMPLES.rglob("*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--examples", nargs="+", choices=names, default=names)
    parser.add_argument("--jobs", type=int, default=4)
    options = parser.parse_args()
    for name, module in [
        ("dask_blocks", "dask"),
        ("torch_op", "torch"),
        ("gradients/torch_layer", "torch"),
    ]:
        if name in options.examples and not importlib.util.find_spec(module):
            print(f"{name}: skipped, since {module} is not installed")
            options.examples.remove(name)
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = itertools.product(options.examples, options.tools)
        return 0 if all([*pool.map(lambda run: sanitize(*run), runs)]) else 1


if __name__ == "__main__":
    sys.exit(main())
