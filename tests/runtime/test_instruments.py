"""A tool above the runtime takes over launches through `Instrument` alone."""

import numpy as np
import pytest

import fencepost as fp
from fencepost.core.targets.target import CPU_TARGET
from fencepost.runtime.instruments import Instrument, attached

pytestmark = [
    pytest.mark.compiles_once,
    pytest.mark.filterwarnings("ignore:this launch runs on the CPU"),
]


class WithoutInlining(Instrument):
    target = CPU_TARGET

    def __init__(self):
        self.is_on, self.pipelines = True, []

    def applies(self):
        return self.is_on

    def rewrite(self, pipeline):
        return pipeline.without("inline")

    def load(self, artifact, device, pipeline):
        self.pipelines.append(pipeline)
        return device.load(artifact)


@pytest.fixture
def tool():
    attached.append(tool := WithoutInlining())
    yield tool
    attached.remove(tool)


def test_a_variant_is_compiled_once_and_runs_only_while_the_tool_applies(tool):
    @fp.kernel
    def count(a):
        a[fp.index()] += 1

    a = np.zeros(2)
    tool.is_on = False
    count.over(2)(a)
    assert tool.pipelines == []
    tool.is_on = True
    count.over(2)(a)
    count.over(2)(a)
    assert ["inline" in pipeline.names for pipeline in tool.pipelines] == [False]
    assert a.tolist() == [3, 3]


def test_the_runtimes_own_kernels_are_left_alone(tool):
    a = fp.zeros(2, np.float32, device="cpu")
    a[...] = fp.asarray([1, 2], device="cpu")  # a conversion needs a kernel
    assert (a.numpy().tolist(), tool.pipelines) == ([1, 2], [])
