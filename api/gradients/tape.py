"""`fp.Tape`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from fencepost.algorithms.mapping import map as map_elements
from fencepost.core.errors import Error
from fencepost.core.types.arrays import ArrayInfo, info_of
from fencepost.core.types.value_types import holds_floats
from fencepost.gradients.backward import Backward, exposed_array_error
from fencepost.gradients.log import Log, is_private
from fencepost.gradients.steps import Allocation
from fencepost.runtime.arrays.array import Array, borrow, duplicate
from fencepost.runtime.arrays.creation import asarray, zeros
from fencepost.runtime.arrays.strides import may_overlap, overlaps_itself
from fencepost.runtime.device import Memory
from fencepost.runtime.devices import get_device
from fencepost.runtime.instruments import attached
from fencepost.runtime.recorders import (
    Transfer,
    current_recorder,
    recording_with,
    tell_other_threads,
)


class Tape:
    """Records this thread's launches, maps, reductions, scans and copies in a `with` block.

    With `checkpoints`, the gradient runs the launches again, and memory grows only with the square
    root of their number.
    """

    __module__ = "fencepost"

    def __init__(self, *, checkpoints: bool = False) -> None:
        self._log = Log(checkpoints=bool(checkpoints))
        self._block: ExitStack | None = None
        self._is_complete = False

    def __repr__(self) -> str:
        steps = sum(len(segment.steps) for segment in self._log.segments)
        return f"<fp.Tape of {steps} steps>"

    def __enter__(self) -> Self:
        if self._block:
            raise Error("a tape records one block: make another `fp.Tape()`")
        require_no_tape("another tape")
        self._block = ExitStack()
        self._block.enter_context(recording_with(self._log))
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        assert self._block
        self._block.close()
        if failure is None:
            self._log.finish()
            self._is_complete = True

    def gradient(self, output: Any, inputs: Sequence[Any], seed: Any = None) -> list[Array]:
        """Returns the derivative of `output` with respect to each input, as new arrays.

        That is of `output` as the block left it, and of each input as the block found it. `seed`
        is the adjoint of `output`, and is 1 for a single element. Both may be lists. Views count
        by their memory, and all arrays keep their values.
        """
        if not self._is_complete:
            raise Error("the tape has no recording: ask for a gradient after its `with` block")
        require_no_tape("a gradient")
        if not isinstance(inputs, list | tuple):
            raise TypeError("`inputs` is a list of arrays, even if there is only one")
        is_list = isinstance(output, list | tuple)
        outputs: list[Any] = list(output) if is_list else [output]  # pyright: ignore[reportUnknownArgumentType]
        seeds: list[Any] = [None] * len(outputs) if seed is None else seed if is_list else [seed]
        if not isinstance(seeds, list | tuple) or len(seeds) != len(outputs):  # pyright: ignore
            raise ValueError("for a list of outputs, `seed` is a list with an entry for each")
        return gradients(self._log, outputs, inputs, seeds)


def require_no_tape(what: str) -> None:
    if current_recorder():
        raise Error(
            f"a tape cannot record {what}\nhelp: for a second derivative, take the first with "
            "`fp.grad` inside a kernel"
        )


def gradients(
    log: Log, outputs: Sequence[Any], inputs: Sequence[Any], seeds: Sequence[Any]
) -> list[Array]:
    """Does the work of `Tape.gradient`, for a finished log."""
    targets = [_floats("an output", each) for each in outputs]
    sources = [_floats("an input", each) for each in inputs]
    given = [_seed(target, seed) for target, seed in zip(targets, seeds, strict=True)]
    named = {id(x): log.addresses.name(info_of(x)) for x in (*targets, *sources) if x.size}
    for at, source in enumerate(sources):
        if source.size:
            _require_traceable(log, f"`inputs[{at}]`", named[id(source)])
    if log.has_failed:
        raise Error("a launch raised an exception under the tape, so there is no gradient")
    for target in (named[id(x)] for x in targets if x.size and log.watcher):
        if not (
            log.has_seen(target)
            or any(may_overlap(target, named[id(x)]) for x in sources if x.size)
        ):
            raise ValueError("an output was not computed under the tape: move that into its block")
    log.look_for_changes()
    backward = Backward(
        log,
        [named[id(x)] for x in sources if x.size],
        [named[id(x)] for x in targets if x.size],
        [write for x in targets if x.size for write in log.foreign.find("an output", info_of(x))],
    )

    def adjoint(array: Array) -> Array:
        info = backward.adjoint(named[id(array)])
        memory = Memory(info.address, info.owner)
        return Array(get_device(array.device), memory, array.shape, array.strides, array.dtype)

    for at, (target, seed) in enumerate(zip(targets, given, strict=True)):
        for own, part in _leaves(adjoint(target), seed) if target.size else ():
            if at:  # it may overlap an earlier output
                map_elements(operator.add, own, part, out=own)
            else:
                own[...] = part
    backward.run()
    found = [
        duplicate(adjoint(x)) if x.size else zeros(x.shape, x.dtype, device=x.device)
        for x in sources
    ]
    if attached:
        read = [*log.older_arrays(), *map(info_of, given)]
        tell_other_threads(Transfer([*map(info_of, found)], read))
    return found


def _floats(what: str, value: Any) -> Array:
    array = borrow(value)
    if array is None or not holds_floats(info_of(array).type):
        kind = type(value).__name__ if array is None else array.dtype
        raise TypeError(
            f"{what} must be an array of floats, not `{kind}`\n"
            "help: for the gradient with respect to a number, pass it to the kernel in an array"
        )
    return array


def _seed(output: Array, seed: Any) -> Array:
    if output.size and overlaps_itself(info_of(output)):
        raise ValueError("some elements of an output share their memory, as a broadcast's do")
    if seed is None:
        if output.size != 1 or output.dtype.kind == "c" or output.dtype.names:
            raise ValueError(
                f"an output of shape {output.shape} and dtype {output.dtype} needs a `seed`, or "
                "reduce it to one real number"
            )
        seed = np.ones(output.shape)
    found = asarray(seed, output.dtype, device=output.device)
    if found.shape != output.shape:
        raise ValueError(f"a seed has the shape {found.shape}, and its output {output.shape}")
    return found


def _leaves(a: Array, b: Array) -> list[tuple[Array, Array]]:
    """Returns the pairs of fields that hold floats, or for arrays of numbers the arrays."""
    if a.dtype.names is None:
        return [(a, b)] if holds_floats(info_of(a).type) else []
    return [pair for name in a.dtype.names for pair in _leaves(a[name], b[name])]


def _require_traceable(log: Log, name: str, array: ArrayInfo) -> None:
    """Refuses an input whose gradient would come out too small."""
    if isinstance(array.owner, Allocation):
        raise ValueError(f"{name} was made inside the tape's block: make it before")
    if log.watcher and not is_private(array):
        raise exposed_array_error(name)
