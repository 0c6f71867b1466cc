"""Builds and launches CUDA C++, and times work on the GPU."""

import ctypes
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

from cuda.bindings import driver


def checked(result):
    """Returns the value from a driver call's result, or raises if the call failed."""
    code, *values = result
    if code:
        raise RuntimeError(f"the CUDA driver returned {code.name}")
    return values[0] if values else None


def gpu_name():
    name = checked(driver.cuDeviceGetName(256, checked(driver.cuCtxGetDevice())))
    return name.partition(b"\0")[0].decode()


def nvcc_version():
    text = subprocess.run(["nvcc", "--version"], check=True, capture_output=True, text=True).stdout
    return re.search(r"V([\d.]+)", text)[1]


def _compile(source, load, *flags):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        subprocess.run(["nvcc", "-O3", "-arch=native", source, *flags, "-o", output], check=True)
        return load(output)


def build(source):
    """Compiles a file's kernels with nvcc, and loads them into the current context."""
    return checked(driver.cuModuleLoadData(_compile(source, Path.read_bytes, "-cubin")))


def library(source, *flags):
    """Compiles a file with its host functions into a shared library, and loads it with ctypes."""
    return _compile(source, ctypes.CDLL, "-shared", "-Xcompiler", "-fPIC", *flags)


def launcher(module, name, grid, block, *arguments):
    """Returns a function that launches a kernel on `fp.Array`s and ctypes numbers."""
    function = checked(driver.cuModuleGetFunction(module, name.encode()))
    values = [
        ctypes.c_void_p(a.__cuda_array_interface__["data"][0]) if hasattr(a, "shape") else a
        for a in arguments
    ]
    packed = tuple(value.value for value in values), tuple(map(type, values))
    sizes = [n for s in (grid, block) for n in (*(s if isinstance(s, tuple) else [s]), 1, 1)[:3]]
    return lambda: checked(driver.cuLaunchKernel(function, *sizes, 0, 0, packed, 0))


def median_seconds(contenders, rounds=15, launches=10):
    """Returns each contender's median time per launch. They alternate, to even out any drift."""
    start, end = (checked(driver.cuEventCreate(0)) for _ in range(2))
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, launch in contenders.items():
            launch()  # keeps the GPU busy while the first timed launch is queued
            checked(driver.cuEventRecord(start, 0))
            for _ in range(launches):
                launch()
            checked(driver.cuEventRecord(end, 0))
            checked(driver.cuEventSynchronize(end))
            times[name].append(checked(driver.cuEventElapsedTime(start, end)) / 1e3 / launches)
    return {name: statistics.median(each) for name, each in times.items()}
