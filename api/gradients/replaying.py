"""Runs the launches between two checkpoints again, and this time keeps what the gradient needs."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fencepost.core.abi.layout import slot_codes
from fencepost.core.types.value_types import ArrayType
from fencepost.gradients.buffers import Buffer
from fencepost.gradients.log import Log, Segment
from fencepost.gradients.saving import Kept, Saver
from fencepost.gradients.steps import Allocation, Fill, Launch, Region
from fencepost.runtime.devices import get_device


@contextmanager
def preserving(log: Log) -> Generator[None]:
    """Puts back, at the end, the memory that replays overwrite."""
    written = {x: each.older[x] for each in log.segments for x in each.undo}
    copies = [(buffer, buffer.copy()) for buffer in written.values()]
    try:
        yield
    finally:
        for buffer, copy in copies:
            buffer.assign(copy)


def rewind(segment: Segment) -> None:
    """Takes memory from its state at the end of a segment to that at the start."""
    for range, copy in reversed(segment.undo.items()):
        segment.older[range].assign(copy)


def replay(segment: Segment, needed: Mapping[int, frozenset[str]]) -> Iterator[dict[str, Kept]]:
    """Runs a segment from its start, and returns the kept memory of its launches, last first.

    `needed` has, by a launch's position, the arrays that its gradient reads.
    """
    saver, made = Saver(), dict[Allocation, Buffer]()

    def find(region: Region) -> Buffer:
        owner = region.first.owner
        if not (isinstance(owner, Allocation) and owner in segment.made):
            return segment.older[region.range]
        if owner not in made:
            range = owner.range[0] + owner.shift, owner.range[1] + owner.shift
            made[owner] = Buffer.new(range, region.first.device)
        return made[owner].part(region.range)

    for at, step in enumerate(segment.steps):
        if isinstance(step, Fill):
            buffer = find(step.region)
            device = get_device(buffer.device)
            if step.data is None:
                device.fill(buffer.memory, buffer.size, b"\0")
            else:
                device.write(buffer.memory, step.data)
            continue
        saver.before(step, needed.get(at, frozenset()), find)
        if step.results is None:
            _launch(step, {name: find(each) for each in step.regions for name in each.names})
        for region, result in zip(step.written(), step.results or (), strict=False):
            find(region).assign(result)
    return reversed(saver.kept)


def _launch(step: Launch, buffers: Mapping[str, Buffer]) -> None:
    """Launches the same code as before, on memory that may lie elsewhere."""
    slots, owners, at = list(step.slots), list[Any](), 0
    for name, type in step.loaded.artifact.layout.parameters:
        if isinstance(type, ArrayType):
            array = buffers[name].view(step.arrays[name]) if name in buffers else step.values[name]
            slots[at] = array.address
            owners.append(array.owner)
        at += len(slot_codes(type))
    step.threads.start(step.loaded, (step.device, tuple(slots), tuple(owners)))
