"""Launches from eight threads, and checks that no reference and no memory is lost.

    python tests/launch_leaks.py --count 10000000

It runs on the default device. The arguments cover each way in which the native launcher reads,
packs or declines.
"""

import argparse
import gc
import importlib.util
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fencepost as fp

THREADS = 8
SLACK_BLOCKS, SLACK_MIB = 2000, 8
SCALE = 1000


class Pair(NamedTuple):
    array: object
    number: object


@fp.kernel
def count(counter, pair, f, kind: fp.Const[int]):
    fp.atomic.add(counter, 0, int(f(pair.array[0]) * pair.number.real > SCALE) + kind // 1000)


@fp.kernel
def count_over(counter, step):
    fp.atomic.add(counter, 0, step + fp.index())


def adding(step):
    return lambda value: value + step


def resident_mib():
    pages = int(Path("/proc/self/statm").read_text(encoding="ascii").split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def libraries_arrays(device):
    arrays = [fp.zeros(8, np.float32)]
    if importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        if device == "cpu" or torch.cuda.is_available():
            arrays.append(torch.zeros(8, device=device))
    if device != "cpu" and importlib.util.find_spec("cupy"):
        arrays.append(importlib.import_module("cupy").zeros(8, np.float32))
    return arrays


def run(launches):
    """Returns the launches that were counted, and the growth in references, blocks and MiB."""
    counter = fp.zeros(1, np.int64)
    arrays, numbers = libraries_arrays(counter.device), [0.5, np.uint16(3), np.complex64(1j)]
    watched = [counter, *arrays, *numbers, SCALE, count, Pair, adding(0).__code__]

    def work(total):
        for i in range(total):
            if i % 8 == 7:
                count_over.over(1)(counter, 1)
                continue
            array = arrays[i // 8 % len(arrays)]
            pair = Pair(array[1:] if i % 64 == 3 else array, numbers[i % 8 // 3])
            count[1, 1](counter, pair, adding(i % 100), 999 + (i >= 0))

    def measure(total):
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(work, [total // THREADS] * THREADS))
        fp.synchronize()
        gc.collect()
        return np.array(
            [sum(map(sys.getrefcount, watched)), sys.getallocatedblocks(), resident_mib()]
        )

    measure(8000)
    before = measure(8000)
    counter[...] = 0
    growth = measure(launches) - before
    return counter.item(), *growth


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=10_000_000)
    launches, start = parser.parse_args().count, time.time()
    counted, references, blocks, mib = run(launches)
    print(
        f"{launches:,} launches in {time.time() - start:.0f} s, of which {counted:,} were counted: "
        f"{references:+.0f} references, {blocks:+.0f} blocks, {mib:+.1f} MiB"
    )
    is_miscounted = counted != launches // THREADS * THREADS
    sys.exit(bool(is_miscounted or references or blocks > SLACK_BLOCKS or mib > SLACK_MIB))


if __name__ == "__main__":
    main()
