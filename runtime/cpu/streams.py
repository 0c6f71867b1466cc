"""Events and graphs on the CPU, where work has finished when it returns."""

import time
from collections.abc import Callable

from ...core.types.arrays import CPU
from ..device import Marker, Queue, Recording, queue_on


class CpuMarker(Marker):
    time = 0.0

    def record(self, queue: Queue | None) -> None:
        self.time = time.perf_counter()

    def hold_back(self, queue: Queue) -> None:
        pass

    def is_done(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def seconds_since(self, start: "CpuMarker") -> float:
        return self.time - start.time


class CpuRecording(Recording):
    def __init__(self) -> None:
        self.queue = Queue(0, device=CPU)
        self.queue.recording = self
        self.steps: list[Callable[[], object]] = []

    def finish(self) -> None:
        self.queue.recording = None

    def launch(self, queue: Queue | None) -> None:
        for step in self.steps:
            submit(queue, step)


def submit(given: Queue | None, work: Callable[[], object]) -> None:
    queue = queue_on(CPU, given)
    if queue and isinstance(queue.recording, CpuRecording):
        queue.recording.steps.append(work)
    else:
        work()
