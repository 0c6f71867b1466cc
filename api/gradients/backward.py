"""Runs a log backwards: finds the launches that matter, and launches their derived kernels."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fencepost.core.errors import Error, refusal
from fencepost.core.types.arrays import ArrayInfo
from fencepost.gradients.buffers import Buffer
from fencepost.gradients.log import Log, Segment
from fencepost.gradients.other_threads import ForeignWrite
from fencepost.gradients.ranges import Cluster, Range, Ranges, overlap
from fencepost.gradients.replaying import preserving, replay, rewind
from fencepost.gradients.saving import Kept
from fencepost.gradients.steps import Fill, Launch, Step
from fencepost.runtime.arrays.strides import byte_range
from fencepost.runtime.devices import get_device

_CHANGED = (
    "the gradient depends on {}, which was changed by something that the tape did not record\n"
    "help: inside the block, write arrays only by launches and by assignments to an `fp.Array`; "
    "after it, take the gradient before you change them"
)


def exposed_array_error(name: str) -> Error:
    """Returns the error for memory in which a derivative could be lost or changed unseen."""
    return Error(
        f"a derivative would pass through {name}, which NumPy or another library can also read "
        "and write, unseen by the tape\nhelp: before the block, give it memory of its own with "
        "`fp.asarray(a, copy=True)`; or see `fp.torch_op` and `fp.jax_op`"
    )


class Backward:
    """One gradient. `inputs` and `outputs` are non-empty arrays with their tape addresses.

    `late_writes` is what other threads wrote to the outputs after the last step that took them.
    """

    def __init__(
        self,
        log: Log,
        inputs: Sequence[ArrayInfo],
        outputs: Sequence[ArrayInfo],
        late_writes: Sequence[ForeignWrite],
    ) -> None:
        self._log = log
        self._steps = [step for segment in log.segments for step in segment.steps]
        varied = Ranges[None](map(byte_range, inputs))
        reached: list[frozenset[str]] = []
        for at, step in enumerate(self._steps):
            for write in log.foreign_before.get(at, ()):
                write.require_constant(varied)
            reached.append(_forward(step, varied))
        for write in late_writes:
            write.require_constant(varied)
        useful = Ranges[None](map(byte_range, outputs))
        self._active = [
            _backward(*pair, useful) for pair in zip(self._steps[::-1], reached[::-1], strict=True)
        ][::-1]
        """For each step, the names of the arrays that get an adjoint."""
        self._shadowed = Ranges[None](map(byte_range, (*inputs, *outputs)))
        used = [x for at, step in enumerate(self._steps) for x in self._ranges(at, step)]
        for range in used:
            if log.exposed.near(range):
                raise exposed_array_error(self._name_of(range))
            self._shadowed.add(range)
        for range in log.watcher.changes() if log.watcher else ():
            raise Error(_CHANGED.format(self._name_of(range)))
        # A shadow is freed once no earlier step uses it.
        self._uses = Counter(map(self._cluster, used))
        self._uses.update(self._cluster(byte_range(array)) for array in inputs)
        self._shadows: dict[Cluster[None], Buffer] = {}

    def _name_of(self, range: Range) -> str:
        launches = (step for step in self._steps if isinstance(step, Launch))
        return next(
            f"`{region.names[0]}` of `{step.loaded.artifact.name}`"
            for step in launches
            for region in step.regions
            if overlap(region.range, range)
        )

    def _ranges(self, at: int, step: Step) -> list[Range]:
        if isinstance(step, Launch):
            return [
                byte_range(step.arrays[name]) for name in self._active[at] if name in step.arrays
            ]
        return (
            [step.region.range, byte_range(step.source)] if self._active[at] and step.source else []
        )

    def _cluster(self, range: Range) -> Cluster[None]:
        (cluster,) = self._shadowed.near(range)
        return cluster

    def _shadow(self, range: Range, device: str) -> Buffer:
        if (cluster := self._cluster(range)) not in self._shadows:
            self._shadows[cluster] = Buffer.zeros((cluster.low, cluster.high), device)
        return self._shadows[cluster].part(range)

    def adjoint(self, array: ArrayInfo) -> ArrayInfo:
        return self._shadow(byte_range(array), array.device).view(array)

    def run(self) -> None:
        """Takes the adjoints of the outputs to those of the inputs."""
        log, end = self._log, len(self._steps)
        needed = {
            at: step.kernel.derived(self._active[at], step.sharing).touched
            for at, step in enumerate(self._steps)
            if isinstance(step, Launch) and self._active[at]
        }
        if log.saver:
            return self._segment(log.segments[0], 0, reversed(log.saver.kept))
        with preserving(log):
            for segment in reversed(log.segments):
                if not any(self._active[:end]):
                    break
                end -= len(segment.steps)
                rewind(segment)
                own = {
                    at: needed[end + at] for at in range(len(segment.steps)) if end + at in needed
                }
                if any(self._active[end : end + len(segment.steps)]):
                    self._segment(segment, end, replay(segment, own))
                    rewind(segment)

    def _segment(self, segment: Segment, start: int, kept: Iterator[dict[str, Kept]]) -> None:
        for at, step in reversed(list(enumerate(segment.steps, start))):
            if isinstance(step, Launch):
                self._launch(step, self._active[at], next(kept))
            elif self._active[at] and step.source:
                target = self._shadow(step.region.range, step.region.first.device)
                source = self._shadow(byte_range(step.source), step.source.device)
                get_device(target.device).read(
                    target.address, data := np.empty(target.size, np.uint8)
                )
                get_device(source.device).write(source.memory, data)
            for cluster in map(self._cluster, self._ranges(at, step)):
                self._uses[cluster] -= 1
                if not self._uses[cluster]:
                    del self._shadows[cluster]

    def _launch(self, step: Launch, active: tuple[str, ...], kept: dict[str, Kept]) -> None:
        if not active:
            return
        derived, values = step.kernel.derived(active, step.sharing), dict(step.values)
        adjoints = {
            x: self.adjoint(step.arrays[x]) if x in step.arrays else values[x] for x in active
        }
        spare = next(adjoints[x] for x in active if x in step.arrays)
        for name, array in step.arrays.items():
            if name in derived.touched:
                values[name] = kept[name].buffer.view(array)
            else:  # only its layout is used
                values[name] = array._replace(
                    words=(array.address % 2**64, *array.words[1:]), owner=spare.owner
                )
        derived.launch(step.threads, values, adjoints, step.device)


def _forward(step: Step, varied: Ranges[None]) -> frozenset[str]:
    """Adds what a step computes from `varied` memory. Returns its arrays that are then varied."""
    if isinstance(step, Fill):
        if not (step.source and varied.near(byte_range(step.source))):
            return frozenset()
        varied.add(step.region.range)
        return frozenset(["source"])
    arrays, flows = step.arrays, step.footprint.flows
    found = {x for x, a in arrays.items() if varied.near(byte_range(a)) and _may_vary(step, x)}
    for name in {written for read in found for written in flows.get(read, ())} & arrays.keys():
        varied.add(byte_range(arrays[name]))
        found.add(name)
    return _interned(frozenset(found))


def _may_vary(step: Launch, name: str) -> bool:
    """An array of integers with gaps lies between other fields. One without holds floats' bits."""
    array = step.arrays[name]
    low, high = byte_range(array)
    return name in step.kernel.floats or high - low == array.size * array.type.element.size


def _backward(step: Step, varied: frozenset[str], useful: Ranges[None]) -> tuple[str, ...]:
    """Adds what a step computes `useful` memory from. Returns its arrays that need an adjoint."""
    if isinstance(step, Fill):
        if not (varied and step.source and useful.near(step.region.range)):
            return ()
        useful.add(byte_range(step.source))
        return ("source",)
    arrays, footprint = step.arrays, step.footprint
    outputs = {x for x in varied & footprint.written if useful.near(byte_range(arrays[x]))}
    inputs = {x for x in varied & footprint.read if footprint.flows[x] & outputs}
    for name in inputs:
        useful.add(byte_range(arrays[name]))
    found, floats = outputs | inputs, step.kernel.floats
    if bits := sorted(found - {*floats}):
        name = step.loaded.artifact.name
        message = f"a derivative would pass through the integers `{bits[0]}` of `{name}`"
        raise refusal(
            "E0411", message, "keep floats as floats, or use `fp.stop_gradient` or `fp.custom_vjp`"
        )
    if not found.isdisjoint(step.sharing.aliased):
        found.update(step.sharing.aliased)
    # An array with no elements has none to follow, but the kernel may still mention it.
    return _interned(tuple(x for x in floats if x in found or (found and x not in arrays)))


@functools.lru_cache(maxsize=256)
def _interned(names: Any) -> Any:
    """Returns the first of equal values, so that a long log does not hold one for each step."""
    return names
