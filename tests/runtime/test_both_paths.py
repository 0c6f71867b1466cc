"""The native launcher and the slow path get the same random launches, and have to agree."""

import collections
import contextlib
import dataclasses
import importlib.util
import operator
import random
import re

import numpy as np
import pytest
from support import EXHAUSTIVE, load, only_the_slow_path, thinned

import fencepost as fp
from fencepost.algorithms.calls import replaying
from fencepost.runtime.cpu.loader import CpuKernel
from fencepost.runtime.launch.dispatcher import Dispatcher

pytestmark = [
    pytest.mark.compiles_once,
    pytest.mark.filterwarnings("ignore:this launch runs on the CPU"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

SOURCE = """
    import dataclasses, types
    OFFSET, config = 1, types.ModuleType("config")
    config.scale = 2

    @dataclasses.dataclass
    class Pair:
        first: object
        second: object

    def shifted(v): return v + OFFSET
    def doubled(v): return v * 2

    def adding(step):
        return lambda v: v + step

    helper = shifted

    def body(out, x, n, number, more):
        i = fp.global_idx.x + fp.global_idx.y
        if i == 0:
            extra = more(1) if isinstance(more, types.FunctionType) else more.second
            out[0] = helper(x[(n // len(x)) % len(x)]) * config.scale + x[len(x) - 1]
            out[1] = number
            out[2] = extra + len(x) + n % fp.grid_dim.x

    def each(out, x, n, number, more):
        i = fp.index()
        if i == 0:
            out[0], out[1] = helper(x[n % len(x)]), number
"""
NUMBERS = [2, -7, 2**63, 0.5, True, np.float32(0.1), np.uint64(2**64 - 1), np.int8(-3)]
NUMBERS += [np.float16(1.5), np.complex64(1 + 2j), 3j, None, "text"]


def makers(device):
    """Returns a function for each library that makes its array from one of NumPy's."""
    found = [fp.asarray, *[np.copy] * (device == "cpu")]
    if importlib.util.find_spec("torch"):
        found.append(lambda a: importlib.import_module("torch").tensor(a, device=device))
    if device == "cuda" and importlib.util.find_spec("cupy"):
        found.append(importlib.import_module("cupy").asarray)
    return found


def outcome(work):
    """Returns what `work` gives, or its exception, with the kernel's own among them."""
    try:
        found = work()
        fp.synchronize()
    except Exception as error:
        return type(error), re.sub(r"0x\w+", "", str(error))
    return found


@pytest.fixture
def calls(monkeypatch):
    """Counts the slow binds, and lists the code and the slots of each launch on the CPU."""
    seen, bind, launch = collections.defaultdict(list), Dispatcher.bind, CpuKernel.launch

    def spy(self, config, slots, owners):
        seen["launches"].append(
            (self.artifact.assumptions, config[0], repr([*map(complex, slots)]))
        )
        launch(self, config, slots, owners)

    monkeypatch.setattr(CpuKernel, "launch", spy)
    monkeypatch.setattr(Dispatcher, "bind", lambda *a: (seen["binds"].append(1), bind(*a))[1])
    return seen


@pytest.mark.parametrize("seed", thinned(range(3), 3) if EXHAUSTIVE else [0])
def test_random_launches_agree(device, seed, tmp_path, calls, monkeypatch):
    monkeypatch.setattr("fencepost.runtime.launch.launcher.RETRY_INTERVAL", 2)
    pick, module = random.Random(seed).choice, load(tmp_path, SOURCE)
    values = np.arange(40_000, dtype=np.float32)
    wholes = [make(values) for make in makers(device)]
    out = fp.zeros(3, np.complex128)
    kernels = [[fp.kernel(module[name]) for name in ("body", "each")] for _ in range(2)]
    strange = [fp.zeros((2, 2), np.float32), fp.zeros(4, np.int16), values[:4], [1.0], out]
    state = {"x": wholes[0], "n": 5, "number": 2, "more": module["adding"](1), "sizes": (1, 1)}
    # Each entry is a change to the arguments or to what the kernel reads. The first are cheap.
    changes = [
        lambda: state.update(x=pick(wholes)[pick([0, 1, 4]) : pick([None, 0, 9, 20_000])]),
        lambda: state.update(n=pick([0, 7, -5, 2**31, -(2**62), 2**63 - 1, 2**63])),
        lambda: state.update(sizes=pick([(1, 1), (3, 1), ((2, 1), (1, 1, 1)), 1, 5, (0, 1)])),
        lambda: state.update(more=module["adding"](pick([1, 2, 3]))),
    ] * 12 + [
        lambda: state.update(x=pick([pick(wholes)[::2], *strange])),
        lambda: state.update(number=pick(NUMBERS)),
        lambda: state.update(more=pick([module["Pair"](1, pick([2, 0.5])), module["doubled"]])),
        lambda: state.update(
            sizes=pick([(1.0, 1), (1, 2000), (1, 1, None, 1 << 40), (1, 1, 0, 8)])
        ),
        lambda: module.update(
            OFFSET=pick([1, 2, 1.0]), helper=module[pick(["shifted", "doubled"])]
        ),
        lambda: setattr(module["config"], "scale", pick([2, 3])),
    ]
    natively = 0
    for _ in range(500):
        pick(changes)()
        arguments = out, *(state[name] for name in ("x", "n", "number", "more"))
        arguments = pick([arguments] * 30 + [arguments[:-1], (*arguments, 1)])
        results, sizes = [], state["sizes"]
        for (body, each), path in zip(
            kernels, (only_the_slow_path, contextlib.nullcontext), strict=True
        ):

            def launch(body=body, each=each, sizes=sizes, arguments=arguments):
                (each.over(sizes) if type(sizes) is int else body[sizes])(*arguments)
                return out.numpy().tobytes()

            out[...] = 0
            calls.clear()
            with path():
                results.append((outcome(launch), calls["launches"]))
        assert results[0] == results[1], state
        natively += not calls["binds"] and type(results[1][0]) is bytes
        if type(results[1][0]) is not bytes:  # so that most launches are valid
            state |= {"x": pick(wholes), "n": 5, "number": 2, "sizes": (1, 1)}
    assert natively > 150


@dataclasses.dataclass
class Scaled:
    by: object

    def __call__(self, x, y):
        return x * self.by + y


def test_random_calls_of_algorithms_agree(device, tmp_path, monkeypatch):
    pick, module = random.Random(0).choice, load(tmp_path, SOURCE)
    values = np.arange(1200, dtype=np.float32) % 7
    replays, run = [], replaying._Replay.run
    monkeypatch.setattr(replaying._Replay, "run", lambda *a: replays.append(r := run(*a)) or r)

    def call(make, parts, kind, number, target):
        whole, other = make(values), make(values)
        a, b = (whole[start : start + 300] for start in parts)
        out = {None: None, "a": a, "near": whole[1:301], "apart": other[:300]}[target]
        found = {
            "closure": lambda: fp.map(lambda x, y: x * number + y, a, b, out=out),
            "global": lambda: fp.map(module["shifted"], a, out=out),
            "object": lambda: fp.map(Scaled(number), a, b, out=out),
            "whole": lambda: fp.map(operator.mul, a, number, out=out),
            "pair": lambda: fp.map(divmod, a.reshape(15, 20), 3)[1],
            "sum": lambda: fp.reduce(np.add, a, init=number),
            "rows": lambda: fp.reduce(lambda x, y: x + y, a.reshape(15, 20), axis=1),
            "scan": lambda: fp.scan(np.add, a, out=out),
        }[kind]().numpy()
        return found.dtype, found.tolist(), fp.asarray(whole).numpy().tolist()

    kinds = ["closure", "global", "object", "whole", "pair", "sum", "rows", "scan"]
    for make in makers(device):
        for kind in kinds * 30:
            module["OFFSET"] = pick([1] * 10 + [2, np.float64(0.5)])
            given = make, pick([(0, 400), (400, 0), (0, 0), (1, 400)]), kind
            given += pick([2, 3, 5, 2, 3, 0.5]), pick([None, None, None, "a", "near", "apart"])
            with only_the_slow_path():
                expected = outcome(lambda: call(*given))  # noqa: B023
            assert outcome(lambda: call(*given)) == expected, given  # noqa: B023
    done = sum(each is not None for each in replays)
    assert 100 < done < len(replays)
