"""How a tool above the runtime, such as the race checker, takes over launches."""

from abc import ABC, abstractmethod

from ..compiler.job import Artifact
from ..compiler.pipeline import Pipeline
from ..core.targets.target import Target
from .device import Device, LoadedKernel


class Instrument(ABC):
    """A tool that compiles its own variant of each kernel, and runs that in the kernel's place."""

    target: Target
    """What the variant is compiled for, wherever the launch's arrays are."""

    @abstractmethod
    def applies(self) -> bool:
        """Whether to take over the launch that the calling thread is about to make."""

    @abstractmethod
    def rewrite(self, pipeline: Pipeline) -> Pipeline:
        """Returns the variant's pipeline, given the kernel's own."""

    @abstractmethod
    def load(self, artifact: Artifact, device: Device, pipeline: Pipeline) -> LoadedKernel:
        """Loads a variant that `pipeline` compiled, for launches whose arrays are on `device`."""


attached: list[Instrument | None] = []
"""A tool is in this list while it may apply, once for each such scope in any thread. None stands
for a thread's `Recorder`, or for a graph that collects its work for recorders.

The list is changed in place and never rebound, since the native launcher holds it. While it is
empty, a launch pays only for testing that.
"""


def current_instrument() -> Instrument | None:
    """Returns the tool that takes over the calling thread's next launch, if any."""
    return next((each for each in dict.fromkeys(attached) if each and each.applies()), None)
