"""Many processes on one empty cache, while some are killed in mid-write and others damage it.

python tests/cache_stress.py --processes 32
"""

import argparse
import builtins
import contextlib
import errno
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import fencepost as fp

FACTOR = 0


def scaled(x):
    return x * FACTOR


def work(x, offset: fp.Const[int]):
    x[fp.thread_idx.x] = scaled(np.exp2(x[fp.thread_idx.x])) + offset


def die_in_mid_write():
    class Dying:
        def __init__(self, file):
            self.file = file

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        def write(self, data):
            self.file.write(data[: len(data) // 2])
            self.file.flush()
            os.kill(os.getpid(), signal.SIGKILL)

    real = builtins.open

    def opened(path, mode="r", *rest, **options):
        file = real(path, mode, *rest, **options)
        return Dying(file) if str(path).endswith(".tmp") else file

    builtins.open = opened


def fail_at_times(chance):
    """As a shared file system does."""

    def flaky(function):
        def call(path, *rest, **options):
            if os.environ["FENCEPOST_CACHE_DIR"] in str(path) and chance.random() < 0.15:
                number = chance.choice([errno.ESTALE, errno.EBUSY, errno.ENOENT])
                raise OSError(number, os.strerror(number))
            return function(path, *rest, **options)

        return call

    builtins.open, os.replace, os.listdir = map(flaky, (builtins.open, os.replace, os.listdir))


def worker(number, rounds):
    """Half of its kernels are everyone's, and half its own. Each is checked against NumPy."""
    global FACTOR
    chance = random.Random(number)
    warnings.filterwarnings("ignore", ".*(is damaged|cannot be written)")
    if number % 4 == 1:
        fail_at_times(chance)
    for turn in range(rounds):
        if number % 4 == 3 and turn == rounds // 2:
            die_in_mid_write()
        FACTOR, offset = chance.randrange(2), chance.randrange(2) + (turn % 2) * 100 * number
        offset += 10**6 * (number % 4 == 3 and turn == rounds // 2)  # so that it has to write
        x = fp.asarray(np.arange(8, dtype=np.float32))
        fp.kernel(work)[1, 8](x, offset)
        np.testing.assert_allclose(x.numpy(), FACTOR * 2.0 ** np.arange(8) + offset, rtol=1e-6)
    if number % 4 == 0:  # the device library's entries are shared too
        assert "ex2" in fp.kernel(work).compile(x, 0, target="sm_90").asm
    print(fp.cache_info().disk_hits)


def damage(folder, chance):
    files = [path for path in folder.glob("*/*/*") if path.suffix != ".tmp"]
    if not files:
        return 0
    with contextlib.suppress(OSError):
        path, kind = chance.choice(files), chance.randrange(4)
        data = bytearray(path.read_bytes() or b"x")
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        path.write_bytes(
            [data, data[: len(data) // 2], b"", chance.choice(files).read_bytes()][kind]
        )
        return 1
    return 0


def stress(processes, rounds, size="60K"):
    """The survivors' disk hits, the number of processes killed, and of files damaged."""
    chance, damaged = random.Random(0), 0
    with tempfile.TemporaryDirectory() as folder:
        settings = {"FENCEPOST_CACHE": "on", "FENCEPOST_CACHE_DIR": folder}
        running = [
            subprocess.Popen(
                [sys.executable, __file__, "--worker", str(number), "--rounds", str(rounds)],
                # Every other one has a limit so small that it keeps evicting.
                env=os.environ | settings | {"FENCEPOST_CACHE_SIZE": size * (number % 2 == 0)},
                stdout=subprocess.PIPE,
                text=True,
            )
            for number in range(processes)
        ]
        deadline = time.monotonic() + 280
        while any(each.poll() is None for each in running) and time.monotonic() < deadline:
            damaged += damage(Path(folder), chance)
            time.sleep(0.1)
        for each in running:
            each.terminate()
        outputs = [each.communicate()[0] for each in running]
        expected = [-signal.SIGKILL if number % 4 == 3 else 0 for number in range(processes)]
        assert [each.returncode for each in running] == expected
        verify = [sys.executable, "-m", "fencepost", "cache", "verify"]
        subprocess.run(verify, env=os.environ | settings, capture_output=True, check=False)
        subprocess.run(verify, env=os.environ | settings, capture_output=True, check=True)
        assert not list(Path(folder).rglob("*.tmp"))
    return sum(int(output or 0) for output in outputs), expected.count(-signal.SIGKILL), damaged


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker is not None:
        worker(options.worker, options.rounds)
    else:
        hits, killed, damaged = stress(options.processes, options.rounds)
        print(
            f"Every survivor was right: {hits} disk hits, {killed} killed, {damaged} files damaged."
        )
