"""Events and graphs on the CPU, where all work is synchronous."""

import time
from collections.abc import Callable

from ...core.types.arrays import CPU
from ..current_stream import DeviceGraph, DeviceStream, chosen_stream
from ..device import DeviceEvent


class CpuEvent(DeviceEvent):
    time = 0.0

    def record(self, stream: DeviceStream | None) -> None:
        self.time = time.perf_counter()

    def make_wait(self, stream: DeviceStream) -> None:
        pass

    def is_done(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def seconds_since(self, start: "CpuEvent") -> float:
        return self.time - start.time


class CpuGraph(DeviceGraph):
    def __init__(self) -> None:
        self.stream = DeviceStream(0, device=CPU)
        self.stream.graph = self
        self.steps: list[Callable[[], object]] = []

    def finish(self) -> None:
        self.stream.graph = None

    def launch(self, stream: DeviceStream | None) -> None:
        for step in self.steps:
            submit(stream, step)


def submit(given: DeviceStream | None, work: Callable[[], object]) -> None:
    """Runs `work` now, or adds it to the graph that is being recorded."""
    stream = chosen_stream(CPU, given)
    if stream and isinstance(stream.graph, CpuGraph):
        stream.graph.steps.append(work)
    else:
        work()
