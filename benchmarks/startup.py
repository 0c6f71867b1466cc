"""How soon a new process with a warm cache has its first result, beside one that does no work.

The other process imports NumPy and starts the device: a context on a GPU, and LLVM's loader on the
CPU. Each is timed from inside, from just after `import numpy`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

START = "import time, numpy as np\nstart = time.perf_counter()\n"
END = "\nprint(time.perf_counter() - start)\n"
DEVICE_ONLY = {
    "cuda": """
from cuda.bindings import driver
driver.cuInit(0)
error, context = driver.cuDevicePrimaryCtxRetain(driver.cuDeviceGet(0)[1])
assert not error and not driver.cuCtxSetCurrent(context)[0]
""",
    "cpu": """
from llvmlite import binding
binding.initialize_native_target(), binding.initialize_native_asmprinter()
binding.create_lljit_compiler()
""",
}
KERNEL = """
import math
import fencepost as fp

def wave(x):
    return math.sin(x) ** 2 + math.cos(x) ** 2

@fp.kernel
def apply(x):
    x[fp.global_idx.x] = wave(x[fp.global_idx.x])

x = fp.asarray(np.arange(1024, dtype=np.float32))
apply[4, 256](x)
assert abs(x.numpy() - 1).max() < 1e-5
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=DEVICE_ONLY)
    parser.add_argument("--runs", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        settings = {"FENCEPOST_DEVICE": options.device, "FENCEPOST_CACHE": "on"}
        settings |= {"FENCEPOST_CACHE_DIR": folder, "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
        environment = os.environ | settings | {"PYTHONDONTWRITEBYTECODE": ""}

        def seconds(program):
            (script := Path(folder, "program.py")).write_text(START + program + END)
            return float(subprocess.check_output([sys.executable, script], env=environment))

        cold, _ = seconds(KERNEL), seconds(DEVICE_ONLY[options.device])
        warm = KERNEL + "assert fp.cache_info() == (0, 1)"
        pairs = [(seconds(DEVICE_ONLY[options.device]), seconds(warm)) for _ in range(options.runs)]
    for title, times in (
        ("device only", [pair[0] for pair in pairs]),
        ("first result, warm cache", [pair[1] for pair in pairs]),
        ("difference", [pair[1] - pair[0] for pair in pairs]),
    ):
        low, middle, high = (1000 * x for x in statistics.quantiles(times, n=4))
        print(f"{title:26} {middle:7.1f} ms  (quartiles {low:.1f} to {high:.1f})")
    print(f"{'cold cache, no bytecode':26} {1000 * cold:7.1f} ms")


if __name__ == "__main__":
    main()
