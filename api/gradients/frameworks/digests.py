"""Tells whether a function did the same work in the backward pass as in the forward pass.

A compiled graph of PyTorch or JAX carries only arrays from one pass to the other, so the backward
pass runs the function again. Each run gets a *digest* of its launches, and of the memory that they
read apart from the arguments. The digests stay on the device, and are compared there.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fencepost.algorithms.mapping import map as map_elements
from fencepost.core.types.arrays import ArrayInfo, info_of
from fencepost.gradients.buffers import Buffer
from fencepost.gradients.kernels.checksums import add_number, require_equal, spoilt_unless_equal
from fencepost.gradients.log import Log, is_private
from fencepost.gradients.originals import differentiable_of, values_of
from fencepost.gradients.ranges import Range
from fencepost.gradients.steps import AddressSpace, Allocation
from fencepost.gradients.watching import add_checksum_of
from fencepost.runtime.arrays.array import Array
from fencepost.runtime.arrays.strides import byte_range
from fencepost.runtime.current_stream import using_stream
from fencepost.runtime.launch.kernel import internal_kernel
from fencepost.runtime.recorders import BoundLaunch, Recorder, Transfer, recording_with

DIGEST_SHAPE = (2,)
"""The libraries hold a digest as two `int32`, since JAX has no wider integers by default."""

_add_number: Any = internal_kernel(add_number)
_require_equal: Any = internal_kernel(require_equal)


class Digester(Recorder):
    """Makes the digest of one run, and passes all that it sees on to `log`."""

    def __init__(self, arguments: Sequence[Array], digest: Array, log: Log | None) -> None:
        self._log, self._addresses, self._hash = log, AddressSpace(), hashlib.blake2b(digest_size=8)
        self._arguments = [info_of(x) for x in arguments]
        self._numbers: dict[Allocation, int] = {}
        self._others: dict[int, tuple[int, object]] = {}
        """A number for each address from outside, and the owner, which keeps that address taken."""
        self._summed: set[Range] = set()
        self._total, self._sums = _as_one_number(digest), 0
        digest[...] = 0

    def allocated(self, array: ArrayInfo) -> None:
        if array.size:
            self._addresses.add(array)
        if self._log:
            self._log.allocated(array)

    def filled(self, array: ArrayInfo, data: Any, source: ArrayInfo | None) -> None:
        self._hash.update(b"" if data is None else data)
        if self._log:
            self._log.filled(array, data, source)

    def missed(self, work: BoundLaunch | Transfer) -> None:
        if self._log:
            self._log.missed(work)

    def launch(self, launch: BoundLaunch, start: Callable[[], None]) -> None:
        with recording_with(None), using_stream(launch.config[1]):
            kernel = differentiable_of(launch)
            read = kernel.footprint(()).read
            plain = [
                self._place(x, is_read=name in read) if type(x) is ArrayInfo else x
                for name, x in values_of(launch).items()
            ]
            self._hash.update(f"{kernel.original.text}{launch.config[0]}{plain!r}".encode())
        if self._log:
            self._log.launch(launch, start)
        else:
            start()

    def _place(self, array: ArrayInfo, *, is_read: bool) -> tuple[object, ...]:
        """Says which array this is, in terms that another run on other memory would repeat.

        Memory from outside the run counts by its contents when it is read.
        """
        layout = array.words[1:]
        if not array.size:
            return layout
        for at, argument in enumerate(self._arguments):
            if array.owner is argument.owner:
                return "argument", at, array.address - argument.address, layout
        if isinstance(made := self._addresses.name(array).owner, Allocation):
            number = self._numbers.setdefault(made, len(self._numbers))
            return "made", number, array.address - made.range[0], layout
        range = byte_range(array)
        is_known = range in self._summed and is_private(array)
        if is_read and not is_known and array.device == self._total.device:
            self._summed.add(range)
            self._sums += 1
            buffer = Buffer(*range, array.device, range[0], array.owner)
            add_checksum_of(buffer, self._total, salt=self._sums)
        number, _ = self._others.setdefault(array.address, (len(self._others), array.owner))
        return "outside", number, layout

    def finish(self, results: Sequence[Array]) -> None:
        self._hash.update(repr([self._place(info_of(x), is_read=True) for x in results]).encode())
        _add_number[1, 1](self._total, np.frombuffer(self._hash.digest(), np.uint64)[0])


def require_same_run(forward: Array, backward: Array, adjoints: Sequence[Array]) -> None:
    """Raises if two digests differ. A GPU raises later, so it also turns the adjoints to NaN."""
    a, b = _as_one_number(forward), _as_one_number(backward)
    for adjoint in adjoints:
        map_elements(spoilt_unless_equal, adjoint, a, b, out=adjoint)
    _require_equal[1, 1](a, b)


def _as_one_number(digest: Array) -> Array:
    return digest.view(np.uint64)[0]
