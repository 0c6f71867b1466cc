"""Whether host and device memory stay flat over a million launches and many allocations."""

import argparse
import os
import sys
import time
from pathlib import Path

import numpy as np
from cuda.bindings import driver

import fencepost as fp

SLACK_MIB = 8


@fp.kernel
def count(a):
    a[0] += 1


def used_mib():
    """Returns the process's resident memory and the GPU's used memory, in MiB."""
    fp.synchronize()
    host = int(Path("/proc/self/statm").read_text(encoding="ascii").split()[1])
    _, free, total = driver.cuMemGetInfo()
    return np.array([host * os.sysconf("SC_PAGE_SIZE"), total - free]) / 2**20


def is_flat(name, times, step):
    """Calls `step` repeatedly, and returns whether memory grew by less than `SLACK_MIB`.

    A tenth as many calls come first, as a warm-up. Nothing waits for the GPU between the two
    readings.
    """
    for i in range(times // 10):
        step(i)
    before, start = used_mib(), time.perf_counter()
    for i in range(times):
        step(i)
    host, device = used_mib() - before
    each = (time.perf_counter() - start) / times * 1e6
    print(f"{times:,} {name}: host {host:+.1f} MiB, device {device:+.1f} MiB, {each:.1f} us each")
    return max(host, device) < SLACK_MIB


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    a, streams = fp.zeros(1, np.int64, device="cuda"), [fp.Stream(), fp.Stream()]
    scratch = fp.zeros(1, np.int64)  # the streams race for it, and nobody reads it

    def allocate(i):
        count[1, 1](fp.zeros(1 + i % 97 * 10_000, np.int64))

    def allocate_on_streams(i):
        with streams[i % 2]:
            allocate(i)

    def export(i):
        count[1, 1](Foreign(fp.zeros(1 + i % 97 * 10_000, np.int64)))

    results = [
        is_flat("launches", 1_000_000, lambda i: count[1, 1](a)),
        is_flat("launches on a stream", 200_000, lambda i: count[1, 1, streams[0]](a)),
        is_flat("launches on new streams", 10_000, lambda i: count[1, 1, fp.Stream()](scratch)),
        is_flat("allocations", 10_000, allocate),
        is_flat("allocations on two streams", 10_000, allocate_on_streams),
        is_flat("allocations through DLPack", 10_000, export),
    ]
    assert a.item() == 1_320_000
    return 0 if all(results) else 1


class Foreign:
    """Exposes an array only through DLPack, like an array of another library."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


if __name__ == "__main__":
    sys.exit(main())
