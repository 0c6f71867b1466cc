"""Builds and launches CUDA C++, and times work on the GPU."""

import ctypes
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from cuda.bindings import driver

ELEMENTS = {
    "bool": np.bool_,
    "unsigned char": np.uint8,
    "int": np.int32,
    "unsigned": np.uint32,
    "long long": np.int64,
    "float": np.float32,
    "float4": np.float32,
    "double": np.float64,
}
"""The dtype that goes with each C++ type in a kernel's parameters."""


def checked(result):
    """Returns the value from a driver call's result, or raises if the call failed."""
    code, *values = result
    if code:
        raise RuntimeError(f"the CUDA driver returned {code.name}")
    return values[0] if values else None


def gpu_name():
    name = checked(driver.cuDeviceGetName(256, checked(driver.cuCtxGetDevice())))
    return name.partition(b"\0")[0].decode()


def is_usable():
    """Returns whether the context still works. After a kernel has faulted, it never does again."""
    return not driver.cuCtxSynchronize()[0]


def nvcc_version():
    text = subprocess.run(["nvcc", "--version"], check=True, capture_output=True, text=True).stdout
    return re.search(r"V([\d.]+)", text)[1]


def _compile(source, load, *flags, arch="native"):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        subprocess.run(["nvcc", "-O3", f"-arch={arch}", source, *flags, "-o", output], check=True)
        return load(output)


def cubin(source, arch="native"):
    """Compiles a file's kernels with nvcc."""
    return _compile(source, Path.read_bytes, "-cubin", arch=arch)


def load(binary):
    """Loads a cubin into the current context."""
    return checked(driver.cuModuleLoadData(binary))


def library(source, *flags):
    """Compiles a file with its host functions into a shared library, and loads it with ctypes."""
    return _compile(source, ctypes.CDLL, "-shared", "-Xcompiler", "-fPIC", *flags)


def dtype_of(value):
    """Returns the dtype in which C++ takes an array or a number. A Python int is an `int`."""
    return np.dtype(np.int32 if isinstance(value, int) else getattr(value, "dtype", np.float64))


def check_parameters(source, name, arguments):
    """Raises unless a kernel's parameters have the names, order and types of a dict of arguments.

    The driver takes arguments as untyped bytes, so it would notice no such mistake.
    """
    declared = []
    for each in re.search(rf"__global__ void {name}\((.*?)\)", source.read_text(), re.S)[1].split(
        ","
    ):
        *words, parameter = re.sub(r"\bconst\b|__restrict__|\*", " ", each).split()
        declared.append((parameter, np.dtype(ELEMENTS[" ".join(words)]), "*" in each))
    given = [(key, dtype_of(value), np.ndim(value) > 0) for key, value in arguments.items()]
    if declared != given:
        raise TypeError(f"{name} in {source.name} takes {declared}, but its problem gives {given}")


def as_ctypes(value):
    if interface := getattr(value, "__cuda_array_interface__", None):
        return ctypes.c_void_p(interface["data"][0])
    return np.ctypeslib.as_ctypes_type(dtype_of(value))(value)


def launcher(module, name, grid, block, *arguments):
    """Returns a function that launches a kernel on `fp.Array`s and numbers."""
    function = checked(driver.cuModuleGetFunction(module, name.encode()))
    values = [as_ctypes(each) for each in arguments]
    packed = tuple(value.value for value in values), tuple(map(type, values))
    sizes = [n for s in (grid, block) for n in (*(s if isinstance(s, tuple) else [s]), 1, 1)[:3]]
    return lambda: checked(driver.cuLaunchKernel(function, *sizes, 0, 0, packed, 0))


def median_seconds(contenders, rounds=15, launches=10, reset=lambda: None):
    """Returns each contender's median time per launch. They alternate, to even out any drift.

    `reset` is called before each timed series of launches, and its work is not timed.
    """
    start, end = (checked(driver.cuEventCreate(0)) for _ in range(2))
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, launch in contenders.items():
            reset()
            launch()  # keeps the GPU busy while the first timed launch is queued
            reset()
            checked(driver.cuEventRecord(start, 0))
            for _ in range(launches):
                launch()
            checked(driver.cuEventRecord(end, 0))
            checked(driver.cuEventSynchronize(end))
            times[name].append(checked(driver.cuEventElapsedTime(start, end)) / 1e3 / launches)
    return {name: statistics.median(each) for name, each in times.items()}
