"""What the uniformity analysis claims, against threads that run one by one in CPython."""

import itertools
import random
import textwrap
import types
from collections import defaultdict

import numpy as np
import pytest
from support import EXHAUSTIVE, load, thinned

import fencepost as fp
from fencepost.dialects import parse_module
from fencepost.dialects.call_graph import CallGraph
from fencepost.dialects.ops.messages import PrintOp
from fencepost.passes.analysis.uniformity import Uniformity, UniformityAnalysis

pytestmark = pytest.mark.compiles_once

THREAD, BLOCK, LAUNCH = Uniformity
PROGRAM = """
def twice(x):
    return 2 * x

def own(x):
    return x + fp.thread_idx.x

def sign(x):
    if x > 0:
        return 1
    return -1

def show(x):
    print(x)

def kernel(a, n):
    t, b = fp.thread_idx.x, fp.block_idx.x
"""


def analysed(folder, body, stage="capture"):
    """Returns the kernel as a Python function, its analysis, and its `print`s in order."""
    function = load(folder, PROGRAM + textwrap.indent(body, "    "))["kernel"]
    compiled = fp.kernel(function).compile(np.zeros((8, 8), np.int64), 3, target="cpu")
    graph = CallGraph(parse_module(compiled.stage(stage).ir))
    prints = [op for op in graph.all_ops() if isinstance(op, PrintOp)]
    return function, UniformityAnalysis(graph), prints


VALUES = {
    "n + len(a) + fp.block_dim.x + fp.grid_dim.y + fp.global_dim.x": LAUNCH,
    "n * b": BLOCK,
    "b + t": THREAD,
    "fp.global_idx.y": THREAD,
    "fp.warp.lane": THREAD,
    "a[0, 0]": THREAD,
    "fp.atomic.add(a[0], 0, 1)": THREAD,
    "len(a[t])": LAUNCH,
    "len(a[b:])": BLOCK,
    "len(a[t:])": THREAD,
    "fp.block.count(t > 3)": BLOCK,
    "fp.block.reduce(max, t)": BLOCK,
    "fp.block.scan(max, n)": THREAD,
    "fp.warp.reduce(max, t)": THREAD,
    "n if b else 2": BLOCK,
    "n if t else 2": THREAD,
    "twice(t)": THREAD,
    "twice(n)": LAUNCH,
    "own(n)": THREAD,
    "sign(b)": BLOCK,
    "sign(t)": THREAD,
}


@pytest.mark.parametrize("stage", ["capture", "inline"])
def test_values(tmp_path, stage):
    _, analysis, prints = analysed(tmp_path, "".join(f"print({x})\n" for x in VALUES), stage)
    assert dict(zip(VALUES, (analysis.of(op.values[0]) for op in prints), strict=True)) == VALUES
    assert all(analysis.of_control(op) is LAUNCH for op in prints)


@pytest.mark.parametrize(
    ("body", "control", "value"),
    [
        ("if t: print(n)", THREAD, LAUNCH),
        ("if t: a[0, 0] = 1\nprint(n)", LAUNCH, LAUNCH),
        ("if b >= n: return\nprint(n)", BLOCK, LAUNCH),
        ("if t >= n: return\nprint(n)", THREAD, LAUNCH),
        ("print(n)\nif t: return", LAUNCH, LAUNCH),
        ("assert t < n\nif t == 7: raise KeyError\nprint(n)", LAUNCH, LAUNCH),
        ("for i in range(b, n, fp.grid_dim.x): print(i)", BLOCK, BLOCK),
        ("for i in range(t): print(i)", THREAD, LAUNCH),
        ("for i in range(t): n += 1\nprint(n)", LAUNCH, THREAD),
        ("for i in range(n):\n print(i)\n if t == i: break", THREAD, LAUNCH),
        ("for i in range(n):\n print(i)\n if t == i: return", THREAD, LAUNCH),
        ("for i in range(n):\n print(i)\n if t == i: continue\n a[0, 0] = 1", LAUNCH, LAUNCH),
        ("for i in range(n):\n if t == i: continue\n print(i)", THREAD, LAUNCH),
        ("for i in range(n):\n print(n)\n n += t", LAUNCH, THREAD),
        ("for i in range(n):\n if t == i: break\nelse: print(n)", THREAD, LAUNCH),
        ("while n < t:\n print(n)\n n += 1", THREAD, LAUNCH),
        ("while fp.block.any(n < t):\n print(n)\n n += 1", BLOCK, LAUNCH),
        ("show(n)\nshow(b)", LAUNCH, BLOCK),
        ("show(n)\nif t: show(n)", THREAD, LAUNCH),
    ],
)
def test_control_flow(tmp_path, body, control, value):
    _, analysis, (op,) = analysed(tmp_path, body)
    assert (analysis.of_control(op), analysis.of(op.values[0])) == (control, value)
    assert analysis.is_convergent(op) == (control is not THREAD)


def test_expanded_exceptions_make_only_their_handlers_divergent(tmp_path):
    _, analysis, (op,) = analysed(tmp_path, "a[t, t] = 1\nprint(n)", "expand-exceptions")
    assert analysis.is_convergent(op)
    recording = [x for x in op.get_toplevel_object().walk() if x.name == "kernel.record.exception"]
    assert recording and not any(map(analysis.is_convergent, recording))


def test_some_threads_of_a_launch_over_a_shape_have_no_index():
    compiled = fp.kernel(lambda n: print(n, fp.index())).over(5).compile(3, target="cpu")
    graph = CallGraph(parse_module(compiled.stage("capture").ir))
    (op,), analysis = [x for x in graph.all_ops() if type(x) is PrintOp], UniformityAnalysis(graph)
    assert [*map(analysis.of, op.values), analysis.of_control(op)] == [LAUNCH, THREAD, THREAD]


def random_lines(rng, sites, loops=(), depth=0):
    """Each `print` shows its own number, a value, and the iteration of each loop around it."""

    def number():
        first, second = rng.choices("xynbt", [3, 3, 4, 2, 1], k=2)
        return rng.choice([first, f"({first} + {second}) % 3", f"sign({first} - 1)"])

    def nested(loops):
        return ["  " + line for line in random_lines(rng, sites, loops, depth + 1)]

    for _ in range(rng.randint(1, 3) if depth else 4):
        kind, i = rng.randrange(7 if depth < 3 else 3), f"i{depth}"
        if kind < 2:
            yield f"{rng.choice('xy')} = {number()}"
        elif kind == 2:
            leave = rng.choice(["break", "continue"] * 2 * bool(loops) + ["return"])
            yield f"if {number()} == 2: {leave}"
        elif kind < 5:
            yield from [f"if {number()} > 0:", *nested(loops), "else:", *nested(loops)]
        elif kind == 5:
            yield from [f"for {i} in range({number()}):", *nested((*loops, i))]
            yield from ["else:", *nested(loops)] if rng.random() < 0.3 else []
        else:
            yield from [f"{i} = n - n", f"while {i} < {number()}:", f"  {i} += 1"]
            yield from nested((*loops, i))
        yield f"print('site {next(sites)}', {', '.join([rng.choice('xy'), *loops])})"


@pytest.mark.parametrize("seed", thinned(range(200), 13) if EXHAUSTIVE else range(6))
def test_no_claim_about_a_random_program_is_false(tmp_path, seed):
    lines = random_lines(random.Random(seed), itertools.count())
    function, analysis, prints = analysed(tmp_path, "\n".join(["x, y = n, n - 2", *lines]))
    seen = defaultdict(lambda: defaultdict(dict))  # site -> iteration -> (block, thread) -> value
    for b, t in itertools.product(range(3), range(4)):

        def record(site, value, *iteration, where=(b, t)):
            seen[site][iteration][where] = value

        block_idx, thread_idx = types.SimpleNamespace(x=b), types.SimpleNamespace(x=t)
        place = types.SimpleNamespace(block_idx=block_idx, thread_idx=thread_idx)
        function.__globals__.update(fp=place, print=record)
        function(None, 3)

    def groups(level, values):
        key = {THREAD: lambda where: where, BLOCK: lambda where: where[0], LAUNCH: lambda _: 0}
        return [[values[x] for x in part] for _, part in itertools.groupby(values, key[level])]

    for op in prints:
        site = " ".join(op.templates[0].split()[:2])
        control, value = analysis.of_control(op), analysis.of(op.values[0])
        for values in seen[site].values():
            assert all(len(part) == (1, 4, 12)[control] for part in groups(control, values)), site
            assert all(len(set(part)) == 1 for part in groups(value, values)), site
    assert seen.keys() <= {" ".join(op.templates[0].split()[:2]) for op in prints}
