"""The types with which a file in `problems/` describes its benchmarks."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass
class Sample:
    """The expected values of part of an output: all combinations of some indices on each axis."""

    indices: tuple
    """An array of indices for each of the first axes. Any further axes are taken whole."""
    values: np.ndarray

    def places(self, shape):
        """Returns the position of each value in a flattened array of this shape."""
        whole = map(np.arange, shape[len(self.indices) :])
        return np.ravel_multi_index(np.ix_(*self.indices, *whole), shape).ravel()


@dataclass
class Problem:
    """One kernel's data and launch shape, and the answer according to NumPy."""

    grid: int | tuple
    block: int | tuple
    arguments: dict
    """The kernel's arguments by name, in order. Outputs hold their initial values."""
    sizes: dict
    """The extents that CUDA C++ and Triton take as further arguments, by name, in order."""
    expected: dict
    """Each output's expected values by name, as an array or as a `Sample`."""
    tolerance: float = 0.0
    """The error allowed, relative to the expected magnitude or to `scale`, whichever is larger."""
    scale: float = 1.0
    outliers: float = 0.0
    """The fraction of the values that may be wrong, for an iteration that amplifies rounding."""
    seen_as: Callable | None = None
    """Converts an output, as a NumPy array, to the form in which it is compared."""
    over: tuple | None = None
    """The shape for `k.over`, if fencepost launches that way. The others use `grid` and `block`."""
    starts_afresh: bool = False
    """Whether the outputs are reset before each timed launch, which would otherwise do less."""


@dataclass(frozen=True)
class Benchmark:
    """A kernel's name and field, and how to build its problem."""

    build: Callable
    sizes: dict

    @property
    def name(self):
        return self.build.__name__

    @property
    def field(self):
        return self.build.__module__.rpartition(".")[2]

    def problem(self, size):
        """Builds the problem at the size named "small", "gpu" or, if it has one, "cpu"."""
        return self.build(self.sizes[size])


def benchmark(**sizes):
    """Declares a function from a size to a `Problem`. It has the name of its kernel."""
    return functools.partial(Benchmark, sizes=sizes)
