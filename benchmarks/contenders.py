"""The compilers that are compared.

Each has a `launcher` method, which returns a function that launches a problem's kernel, or None if
the compiler has no version of that kernel.
"""

import ctypes
import importlib
import importlib.metadata
import itertools
import os
import runpy
import tempfile
from pathlib import Path

import cuda_cpp
import numpy as np

KERNELS = Path(__file__).with_name("kernels")
_folder = tempfile.TemporaryDirectory(prefix="fencepost-bench-")
_copies = itertools.count(1)


def with_cold_caches():
    """Gives the compilers empty caches. Call it before any compiler or the driver has started."""
    os.environ |= {
        "FENCEPOST_CACHE_DIR": f"{_folder.name}/fencepost",
        "TRITON_CACHE_DIR": f"{_folder.name}/triton",
        "CUDA_CACHE_DISABLE": "1",
        "NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS": "0",
        "NUMBA_CUDA_ARRAY_INTERFACE_SYNC": "0",
    }


class InPython:
    """A contender whose kernels are in a Python file under `kernels/`."""

    file = ""
    distribution = ""

    def __init__(self):
        self.reload()

    def source(self):
        return (KERNELS / self.file).read_text()

    def reload(self):
        """Redefines the kernels in a new file, at new line numbers, so that no cache has them."""
        number = next(_copies)
        path = Path(_folder.name, f"kernels{number}.py")
        path.write_text("\n" * number + self.source())
        self.kernels = runpy.run_path(str(path))

    @property
    def version(self):
        return importlib.metadata.version(self.distribution)


class Fencepost(InPython):
    name, file, distribution, options = "fencepost", "in_fencepost.py", "fencepost", {}

    def launcher(self, name, problem, arguments):
        kernel = self.kernels[name].options(**self.options)
        return lambda: kernel[problem.grid, problem.block](*arguments)


class Unchecked(Fencepost):
    name, options = "fencepost, checked=False", {"checked": False}


class Numba(InPython):
    name, file, distribution = "numba-cuda", "in_numba.py", "numba-cuda"

    def __init__(self):
        np.row_stack = np.vstack  # Numba imports this, and NumPy 2.5 has dropped it
        importlib.metadata.version(self.distribution)
        super().__init__()

    def array(self, given):
        return self.kernels["cuda"].as_cuda_array(given, sync=False)

    def launcher(self, name, problem, arguments):
        kernel, own = self.kernels[name], [self.array(a) if a.ndim else a for a in arguments]
        return lambda: kernel[problem.grid, problem.block](*own)


class NumbaMlir(Numba):
    name = distribution = "numba-cuda-mlir"

    def source(self):
        return super().source().replace("from numba import", "from numba_cuda_mlir import")


class Triton(InPython):
    name, file, distribution = "Triton", "in_triton.py", "triton"

    def __init__(self):
        self.torch = importlib.import_module("torch")
        super().__init__()

    def launcher(self, name, problem, arguments):
        if name not in self.kernels:
            return None
        own = [self.torch.from_dlpack(a) if a.ndim else a.item() for a in arguments]
        return lambda: self.kernels[name](*own, problem.size)


class CudaCpp:
    name = "CUDA C++"

    def __init__(self):
        self.version = cuda_cpp.nvcc_version()
        self.module = cuda_cpp.build(KERNELS / "in_cuda.cu")

    def launcher(self, name, problem, arguments):
        own = [a if a.ndim else ctypes.c_float(a) for a in arguments]
        size = ctypes.c_int(problem.size)
        return cuda_cpp.launcher(self.module, name, problem.grid, problem.block, *own, size)


ALL = (CudaCpp, Unchecked, Fencepost, Numba, NumbaMlir, Triton)


def installed():
    """Returns the contenders that are installed, by name."""
    found = {}
    for kind in ALL:
        try:
            found[kind.name] = kind()
        except (ImportError, FileNotFoundError) as error:
            print(f"{kind.name} is absent: {error}")
    return found
