"""The compilers that are compared.

Each has a `launcher` method, which returns a function that launches a benchmark's kernel on the
data of an `OnDevice`, or None if the compiler has no version of that kernel.
"""

import importlib
import importlib.metadata
import itertools
import os
import runpy
import tempfile
from pathlib import Path

import numpy as np

import fencepost as fp

from . import cuda_cpp

KERNELS = Path(__file__).parent.with_name("kernels")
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


def converted(data, convert):
    """Returns a problem's arguments, with `convert` applied to each array."""
    return [convert(a) if isinstance(a, fp.Array) else a for a in data.arguments]


class InPython:
    """A contender whose kernels are in a folder under `kernels/`, in a Python file per field."""

    folder = ""

    def __init__(self):
        self._fields = {}
        self._from_copies = False

    def kernel(self, field, name):
        """Returns the kernel of this name, or None."""
        if field not in self._fields:
            path = KERNELS / self.folder / f"{field}.py"
            self._fields[field] = self._load(path) if path.exists() else {}
        return self._fields[field].get(name)

    def reload(self):
        """Redefines the kernels in new files, at new line numbers, so that no cache has them."""
        self._fields, self._from_copies = {}, True

    def source(self, path):
        return path.read_text()

    def _load(self, path):
        if self._from_copies:
            number, text = next(_copies), self.source(path)
            path = Path(_folder.name, f"kernels{number}.py")
            path.write_text("\n" * number + text)
        return runpy.run_path(str(path))

    def launcher(self, benchmark, data):
        kernel = self.kernel(benchmark.field, benchmark.name)
        return None if kernel is None else self.bind(kernel, data)


class Fencepost(InPython):
    key, name, folder, checked = "fencepost", "fencepost", "in_fencepost", True
    version = fp.__version__

    def bind(self, kernel, data):
        kernel, problem = kernel.options(checked=self.checked), data.problem
        if problem.over:
            return lambda: kernel.over(problem.over)(*data.arguments)
        return lambda: kernel[problem.grid, problem.block](*data.arguments)

    def compile(self, benchmark, target="sm_90"):
        """Compiles a benchmark's kernel for the arguments of its small problem. It needs no GPU."""
        problem = benchmark.problem("small")
        kernel = self.kernel(benchmark.field, benchmark.name).options(checked=self.checked)
        arguments = [
            fp.asarray(a, device="cpu") if np.ndim(a) else a for a in problem.arguments.values()
        ]
        launched = kernel.over(problem.over) if problem.over else kernel
        return launched.compile(*arguments, target=target)


class Unchecked(Fencepost):
    key, name, checked = "unchecked", "fencepost, checked=False", False


class Numba(InPython):
    key, name, folder, package = "numba", "numba-cuda", "in_numba", "numba"

    def __init__(self):
        super().__init__()
        np.row_stack = np.vstack  # Numba imports this, and NumPy 2.5 has dropped it
        self.version = importlib.metadata.version(self.name)
        self.cuda = importlib.import_module(f"{self.package}.cuda")

    def array(self, given):
        return self.cuda.as_cuda_array(given, sync=False)

    def bind(self, kernel, data):
        problem, own = data.problem, converted(data, self.array)
        return lambda: kernel[problem.grid, problem.block](*own)


class NumbaMlir(Numba):
    key, name, package = "numba-mlir", "numba-cuda-mlir", "numba_cuda_mlir"

    def __init__(self):
        super().__init__()
        self.reload()

    def source(self, path):
        return path.read_text().replace("from numba import", "from numba_cuda_mlir import")


class NumbaOnCpu(InPython):
    key, name, folder = "numba-cpu", "Numba", "in_numba_cpu"

    def __init__(self):
        super().__init__()
        np.row_stack = np.vstack
        self.version = importlib.import_module("numba").__version__

    def bind(self, kernel, data):
        own = converted(data, np.from_dlpack)
        return lambda: kernel(*own)


class Triton(InPython):
    key, name, folder = "triton", "Triton", "in_triton"

    def __init__(self):
        super().__init__()
        self.version = importlib.metadata.version("triton")
        self.torch = importlib.import_module("torch")

    def bind(self, kernel, data):
        own = converted(data, self.torch.from_dlpack)
        own = [a.item() if isinstance(a, np.generic) else a for a in own]
        return lambda: kernel(*own, *data.problem.sizes.values())


class CudaCpp:
    """Each kernel takes the Python kernel's arguments and then the sizes, under the same names."""

    key, name = "cpp", "CUDA C++"

    def __init__(self):
        self.version = cuda_cpp.nvcc_version()
        self._cubins, self._modules = {}, {}

    @staticmethod
    def path(field):
        return KERNELS / "in_cuda" / f"{field}.cu"

    def compile_ahead(self, fields, pool):
        self._cubins |= {field: pool.submit(cuda_cpp.cubin, self.path(field)) for field in fields}

    def launcher(self, benchmark, data):
        field, name, problem = benchmark.field, benchmark.name, data.problem
        if field not in self._modules:
            ahead = self._cubins.get(field)
            cubin = ahead.result() if ahead else cuda_cpp.cubin(self.path(field))
            self._modules[field] = cuda_cpp.load(cubin)
        cuda_cpp.check_parameters(self.path(field), name, problem.arguments | problem.sizes)
        own = *data.arguments, *problem.sizes.values()
        return cuda_cpp.launcher(self._modules[field], name, problem.grid, problem.block, *own)


ON_GPU = (CudaCpp, Unchecked, Fencepost, Numba, NumbaMlir, Triton)
ON_CPU = (NumbaOnCpu, Unchecked, Fencepost)
KEYS = list(dict.fromkeys(kind.key for kind in ON_GPU + ON_CPU))
ESSENTIAL = (CudaCpp.name, Unchecked.name, Fencepost.name)
"""A failure of one of these makes the run's exit status non-zero."""


def installed(kinds, keys):
    """Returns the contenders that have one of these keys and are installed, by name."""
    found = {}
    for kind in kinds:
        try:
            if kind.key in keys:
                found[kind.name] = kind()
        except (ImportError, FileNotFoundError) as error:
            print(f"{kind.name} is absent: {error}", flush=True)
    return found
