"""Counts the bytes of a file, on the GPU if there is one, and shows the compiler at work."""

import argparse
import re
import sys
import sysconfig
from pathlib import Path

import numpy as np

import fencepost as fp

BLOCKS, THREADS = 512, 256
CHUNK_BYTES = 1 << 26


@fp.kernel
def histogram(data, counts):
    local = fp.shared(256, np.int32)
    local[fp.thread_idx.x] = 0
    fp.block.sync()
    for i in range(fp.global_idx.x, len(data), fp.global_dim.x):
        fp.atomic.add(local, data[i], 1, order="relaxed", scope="block")
    fp.block.sync()
    fp.atomic.add(counts, fp.thread_idx.x, local[fp.thread_idx.x], order="relaxed")


def large_file_of_python():
    """The interpreter itself, which is a program or a shared library."""
    library = Path(*(sysconfig.get_config_var(name) or "" for name in ("LIBDIR", "LDLIBRARY")))
    files = [path for path in (Path(sys.executable).resolve(), library) if path.is_file()]
    return max(files, key=lambda path: path.stat().st_size)


def count_bytes(path):
    """The kernel's counts, and NumPy's."""
    counts, expected = fp.zeros(256, np.int64), np.zeros(256, np.int64)
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            data = np.frombuffer(chunk, np.uint8)
            histogram[BLOCKS, THREADS](fp.asarray(data), counts)
            expected += np.bincount(data, minlength=256)
    return counts, expected


def show_legalization(target):
    """Prints the IR on each side of the pass, and says whether the pass changed it."""
    stages = histogram.compile(signature="uint8[::1], int64[::1]", target=target).stages
    at = [stage.name for stage in stages].index("legalize-atomics")
    before, after = (
        re.sub(r" loc\(.*", "", stage.ir.partition("\n} {\n")[2]).splitlines()[:-1]
        for stage in stages[at - 1 : at + 1]
    )
    for title, lines, other in (("before", before, after), ("after", after, before)):
        print(f"\nThe IR {title} legalize-atomics, for {target}:")
        print("\n".join(("  " if line in other else "> ") + line for line in lines))
    return before != after


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="by default, Python's own binary")
    path = parser.parse_args().file or large_file_of_python()
    try:
        on_device, expected = count_bytes(path)
    except OSError as error:
        sys.exit(f"Cannot read {path}: {error.strerror}. Name a file: make demo FILE=path")
    counts = on_device.numpy()

    target = histogram.compile(signature="uint8[::1], int64[::1]").target
    if not show_legalization(target):
        print(f"\n{target} has these atomics as they are. An older GPU has no block scope:")
        show_legalization("sm_50")

    place = "the CPU" if on_device.device == "cpu" else f"the GPU ({on_device.device}, {target})"
    print(f"\nCounted the {counts.sum():,} bytes of {path} on {place}.")
    if not np.array_equal(counts, expected):
        sys.exit("The counts differ from np.bincount!")
    if not counts.any():
        print("The file is empty, so every count is 0.")
    else:
        top = [byte for byte in np.argsort(-counts, kind="stable")[:5] if counts[byte]]
        print("Most common:", ", ".join(f"0x{byte:02x} ({counts[byte]:,})" for byte in top))
    print("The counts match np.bincount.")


if __name__ == "__main__":
    main()
