"""Compares the gradients of random kernels with dual numbers in CPython.

    python tests/random_gradients.py --count 2000 --device cpu [--check]

Each kernel has branches, loops with early exits, small and local arrays, views, updates in place
and atomics. Half also have shared memory, barriers and collectives, which CPython runs as one
generator for each thread. `--check` runs the gradients under the race checker.
"""

import argparse
import collections
import contextlib
import functools
import multiprocessing
import operator
import os
import random
import re
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import duals
import numpy as np

import fencepost as fp

TOLERANCE = 1e-9
NAMES = "x", "w", "y", "total", "peak"
FLOATS = "a", "b", "c"
HELPERS = """
def bent(p, q):
    if p > q:
        return p * math.cos(q)
    for k in range(3):
        q = math.sin(q + p)
        if q < 0.1 * k:
            return q
    return p - q

def spread(row, p):
    row[0], row[2] = row[2] * math.cos(p), row[0] - 0.5 * row[1]
    return row[1]

def affine(p, q):
    return p[0] * q[0], p[1] * q[0] + q[1]
"""


class Generator:
    """Writes one kernel. `SYNC(...)` marks a call that waits for other threads."""

    def __init__(self, seed):
        self.random = r = random.Random(seed)
        self.is_cooperative = r.random() < 0.5
        self.block = r.choice([3, 8, 37]) if self.is_cooperative else 1
        self.blocks = r.choice([1, 2]) if self.is_cooperative else 5
        self.counters, self.has_returns, self.clears_tile = [], False, False

    def index(self, length):
        r = self.random
        if r.random() < 0.4:
            return str(r.randrange(-length, length))
        return f"({r.choice(['i', 'n', *self.counters * 2])} + {r.randrange(4)}) % {length}"

    def atom(self):
        r = self.random
        return r.choice(
            [
                *FLOATS * 2,
                f"({r.uniform(-2, 2):.3f})",
                f"w[{self.index(5)}]",
                f"x[i, {self.index(4)}]",
                f"row[{self.index(3)}]",
                f"t[{self.index(4)}]",
                f"v[{r.randrange(3)}]",
            ]
        )

    def expression(self, depth=2):
        if depth == 0:
            return self.atom()
        form = self.random.choice(
            [
                *("({} + {})", "({} - {})", "({} * {})", "({} * {})", "({} / (1.5 + {} ** 2))"),
                *("math.sin({})", "math.tanh({})", "math.atan({})", "math.erf({})", "(-{})"),
                *("math.exp(math.cos({}))", "math.log(1.1 + abs({} + 0.013))", "{}", "{}"),
                *("math.sqrt(0.5 + {} ** 2)", "math.hypot({}, 0.7)", "math.atan2({}, 1.3)"),
                *(
                    "math.pow(2.1 + math.sin({}), math.cos({}))",
                    "max({}, 0.11)",
                    "min({}, {} + 0.07)",
                ),
                *(
                    "({} if {} > 0.03 else {})",
                    "bent({} + 0.017, {})",
                    "(v * v).sum()",
                    "(v @ row[:3])",
                ),
            ]
        )
        return form.format(*(self.expression(depth - 1) for _ in range(3)))

    def bounded(self):
        return f"math.sin({self.expression()})"

    def condition(self):
        r = self.random
        if r.random() < 0.3:
            return f"{self.index(3)} == {r.randrange(3)}"
        return f"{self.expression(1)} {r.choice('<>')} {r.uniform(-0.6, 0.6):.4f}"

    def simple(self):
        r, e = self.random, self.bounded
        name, other = r.sample(FLOATS, 2)
        return r.choice(
            [
                lambda: [f"{name} = {e()}"],
                lambda: [f"{name} = 0.6 * {name} + 0.3 * {e()}"],
                lambda: [f"{name} {r.choice('+-*')}= {e()}"],
                lambda: [f"{name}, {other} = {other}, {name}"],
                lambda: [f"y[i, {self.index(3)}] {r.choice(['', '+', '*'])}= {e()}"],
                lambda: [f"x[i, {self.index(4)}] {r.choice(['', '*'])}= {e()}"],
                lambda: [f"t[{self.index(4)}] {r.choice(['', '+', '*'])}= {e()}"],
                lambda: [f"v = v * {e()} + np.array([{name}, {other}, 0.2]) / 2"],
                lambda: [f"v[{r.randrange(3)}] *= {e()}"],
                lambda: [f"row = x[i, 1:] if {self.condition()} else y[i, ::-1]"],
                lambda: [f"{name} = spread(row, {other})"],
                lambda: [f"fp.atomic.add(total, {self.index(2)}, {e()})"],
                lambda: [f"fp.atomic.max(peak, 0, {e()} + 0.01 * i + w[0] * 0.1)"],
            ]
        )()

    def cooperative(self):
        r, e, name = self.random, self.bounded, self.random.choice(FLOATS)
        group, neighbour = (
            r.choice(["block", "warp"]),
            f"s[(me + {r.randrange(1, 4)}) % {self.block}]",
        )
        return r.choice(
            [
                lambda: [
                    f"s[me] = {e()}",
                    "SYNC(block.sync)",
                    f"{name} = {neighbour}",
                    "SYNC(block.sync)",
                ],
                lambda: [
                    f"fp.atomic.add(s, 0, 0.1 * {e()})",
                    "SYNC(block.sync)",
                    f"{name} = math.sin(s[0])",
                    "SYNC(block.sync)",
                ],
                lambda: [f"{name} = math.sin(0.2 * SYNC({group}.reduce, operator.add, {e()}))"],
                self.tiled,
                lambda: [f"{name} = SYNC({group}.reduce, max, {e()} + 0.01 * me)"],
                lambda: [f"{name} = math.sin(0.2 * SYNC({group}.scan, operator.add, {e()}))"],
                lambda: [f"a, b = SYNC({group}.scan, affine, (0.9 * {e()}, 0.1 * {e()}))"],
                lambda: [f"{name} = SYNC(warp.shuffle, {e()}, (me * {r.randrange(4)} + 1) % 35)"],
            ]
        )()

    def tiled(self):
        """Returns a loop that fills a tile, and then reads it, as a matrix product does."""
        r, (name, other) = self.random, self.random.sample(FLOATS, 2)
        self.clears_tile |= self.has_returns  # a thread that has returned fills nothing
        value = r.choice([self.bounded(), "w[(me + j) % 5] * w[j]"])
        fill = r.choice(
            [
                ["for q in range(2):", f"    tile[me, q] = {value} + q"],
                ["for q in range(2):", "    if j == 0 or q:", f"        tile[me, q] = {value}"],
            ]
        )
        term = f"math.sin(tile[q % {self.block}, 0] * {other}) * tile[{r.choice(['0', 'me'])}, 1]"
        update = f"    {name} {r.choice(['+= 0.1 *', f'= 0.5 * {name} +'])} {term}"
        body = [*fill, "SYNC(block.sync)", "for q in range(6):", update, "SYNC(block.sync)"]
        return ["for j in range(n):", *indented(body)]

    def statements(self, depth, *, is_uniform, in_loop, count=None):
        """`is_uniform` means that every thread that has not returned gets here."""
        r, lines = self.random, []
        for _ in range(count or r.randint(1, 3)):
            kind = r.random()
            if kind < 0.17 and depth:
                same = is_uniform and r.random() < 0.4
                inner = functools.partial(
                    self.statements, depth - 1, is_uniform=same, in_loop=in_loop
                )
                lines += [
                    f"if {f'n % 2 == {r.randrange(2)}' if same else self.condition()}:",
                    *indented(inner()),
                ]
                lines += ["else:", *indented(inner())] if r.random() < 0.5 else []
            elif kind < 0.37 and depth:
                lines += self.loop(depth, is_uniform and r.random() < 0.6)
            elif kind < 0.47:
                leaves = r.choice(["break", "continue", "return"]) if in_loop else "return"
                condition = self.condition() + (
                    f" and {self.index(3)} == 1" if leaves == "return" else ""
                )
                lines += [f"if {condition}:", f"    {leaves}"]
                self.has_returns |= leaves == "return"
            elif kind < 0.7 and is_uniform and self.is_cooperative:
                lines += self.cooperative()
            else:
                lines += self.simple()
        return lines

    def loop(self, depth, is_uniform):
        r, counter = self.random, f"k{depth}"
        is_uniform &= self.is_cooperative
        ranges = ["range(3)", "range(n)", "range(n + 2, 0, -2)", "range(1, 9, n)"]
        ranges += [] if is_uniform else ["range(i % 4)", None]
        ranges += ["range(25 * n)"] if depth == 1 and not self.is_cooperative else []
        chosen = r.choice(ranges)
        self.counters.append(counter)
        body = self.statements(depth - 1, is_uniform=is_uniform, in_loop=not is_uniform)
        self.counters.pop()
        if chosen:
            return [f"for {counter} in {chosen}:", *indented(body)]
        test = f"while {counter} < 5 and {self.condition()}:"
        return [f"{counter} = 0", test, f"    {counter} += 1", *indented(body)]

    def program(self):
        start = [
            "i = fp.global_idx.x" if self.is_cooperative else "i = fp.index()",
            "a, b, c, row = x[i, 0], w[1], 0.3, x[i, 1:]",
            "v, t = np.array([a, b, 0.5]), fp.local(4, np.float64)",
            "t[:] = w[1:]",
        ]
        if self.is_cooperative:
            start += [
                f"me, s = fp.thread_idx.x, fp.shared({self.block}, np.float64)",
                f"tile, s[me] = fp.shared(({self.block}, 2), np.float64), a",
                "SYNC(block.sync)",
            ]
        body = self.statements(3, is_uniform=True, in_loop=False, count=self.random.randint(3, 6))
        start += ["tile[me, :] = a", "SYNC(block.sync)"] if self.clears_tile else []
        end = ["y[i, 0] += a * b + c * v[1] + t[i % 4]"]
        return HELPERS + "\n".join(
            [f"\ndef kernel({', '.join(NAMES)}, n):", *indented(start + body + end)]
        )


def indented(lines):
    return ["    " + line for line in lines]


def for_fencepost(source):
    return re.sub(r"SYNC\(([\w.]+),? ?", r"fp.\1(", source)


def for_python(source):
    """Each `SYNC(...)` becomes a `yield`. A line has at most one."""
    lines = []
    for line in source.splitlines():
        if (at := line.find("SYNC(")) >= 0:
            depth, end = 1, at + 5
            while depth:
                depth, end = depth + {"(": 1, ")": -1}.get(line[end], 0), end + 1
            name, _, rest = line[at + 5 : end - 1].partition(",")
            line = f"{line[:at]}(yield ({name!r}, {rest})){line[end:]}"  # noqa: PLW2901
        lines.append(line)
    return "\n".join(lines)


def answer(requests):
    """Carries out the call that each thread of a block has made, by its position in the block."""
    (name,) = {request[0] for request in requests.values()}
    group, _, what = name.partition(".")
    results = {}
    for me, (_, *given) in requests.items():
        members = [x for x in requests if group == "block" or x // 32 == me // 32]
        if what == "shuffle":
            source = me // 32 * 32 + given[1]
            results[me] = requests[source if source in members else me][1]
        elif what != "sync":
            values = [requests[x][2] for x in members if what == "reduce" or x <= me]
            results[me] = functools.reduce(given[0], values)
    return results


def in_python(generator, source, arrays, n):
    def update(combine):
        return lambda array, at, value: array.__setitem__(at, combine(array[at], value))

    stand_in = SimpleNamespace(
        local=lambda size, _: np.empty(size, object),
        atomic=SimpleNamespace(add=update(operator.add), max=update(max)),
    )
    numpy = SimpleNamespace(array=lambda items: np.array(items, object), float64=None)
    scope = {"fp": stand_in, "np": numpy, "math": duals.MATH, "operator": operator}
    exec(for_python(source), scope)
    for block in range(generator.blocks):
        threads, requests = {}, {}
        stand_in.shared, stand_in.index = functools.cache(stand_in.local), lambda at=block: at
        for me in range(generator.block):
            stand_in.thread_idx = SimpleNamespace(x=me)
            stand_in.global_idx = SimpleNamespace(x=block * generator.block + me)
            if thread := scope["kernel"](*arrays, n):
                threads[me], requests[me] = thread, next(thread)
        while requests:
            results, waiting, requests = answer(requests), list(requests), {}
            for me in waiting:
                with contextlib.suppress(StopIteration):
                    requests[me] = threads[me].send(results.get(me))


class IllConditioned(Exception):
    """CPython's own gradient moves by more than the tolerance if the last bits of the input do."""


def check(seed, *, races=False):
    """Returns the largest error, relative to the largest derivative. Raises if it is too large."""
    generator, rng = Generator(seed), np.random.default_rng(seed)
    source, threads, n = generator.program(), generator.blocks * generator.block, 3 + seed % 2
    given = [rng.uniform(-1, 1, shape) for shape in ((threads, 4), 5, (threads, 3), 2, 1)]
    seeds = [rng.uniform(-1, 1, array.shape) for array in given]
    in_python(generator, source, outputs := duals.as_inputs(given), n)
    expected = duals.gradient(outputs, seeds, given)

    header = "import math, operator\nimport numpy as np\nimport fencepost as fp\n"
    kernel = fp.kernel(fp.define(header + for_fencepost(source))["kernel"])
    launch = (
        kernel[generator.blocks, generator.block]
        if generator.is_cooperative
        else kernel.over(threads)
    )
    arrays = [fp.asarray(array) for array in given]
    with fp.Tape(checkpoints=seed % 5 == 0) as tape:
        launch(*arrays, n)
    with fp.check(seed) if races else contextlib.nullcontext():
        found = tape.gradient(arrays, arrays, seeds)
    scale, worst = max(1, *(abs(each).max() for each in expected)), 0
    if not all(
        abs(a.numpy() - b).max() <= TOLERANCE * scale for a, b in zip(found, expected, strict=True)
    ):
        nearby = [array * (1 + 4e-16 * rng.uniform(-1, 1, array.shape)) for array in given]
        in_python(generator, source, moved := duals.as_inputs(nearby), n)
        pairs = zip(duals.gradient(moved, seeds, nearby), expected, strict=True)
        if not all(abs(a - b).max() <= TOLERANCE * scale for a, b in pairs):
            raise IllConditioned
    for name, array, output, own, wanted in zip(
        NAMES, arrays, outputs, found, expected, strict=True
    ):
        np.testing.assert_allclose(array.numpy(), output.astype(float), 1e-9, 1e-9, err_msg=name)
        np.testing.assert_allclose(own.numpy(), wanted, 0, TOLERANCE * scale, err_msg=f"d_{name}")
        worst = max(worst, abs(own.numpy() - wanted).max() / scale)
    return worst


def report(seed, races):
    try:
        return "agreed", check(seed, races=races), ""
    except IllConditioned:
        return "ill-conditioned", 0, f"seed {seed} is ill-conditioned, and shows nothing"
    except Exception:
        return "failed", 0, f"seed {seed}:\n{traceback.format_exc(limit=-3)[-1500:]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--check", action="store_true", help="use the race checker")
    parser.add_argument("--show", action="store_true", help="print the first program and stop")
    options = parser.parse_args()
    if options.show:
        print(for_fencepost(Generator(options.first).program()))
        return
    os.environ |= {"FENCEPOST_DEVICE": options.device, "FENCEPOST_CACHE": "off"}
    start, counts, worst = time.time(), collections.Counter(), 0
    seeds = range(options.first, options.first + options.count)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for outcome, error, failure in pool.map(
            functools.partial(report, races=options.check), seeds
        ):
            counts[outcome] += 1
            worst = max(worst, error)
            print(failure, end="\n" * bool(failure), flush=True)
    seconds = time.time() - start
    summary = f"{dict(counts)}, largest error {worst:.1e}"
    print(f"{options.count} programs on {options.device} in {seconds:.0f} s: {summary}")
    sys.exit(bool(counts["failed"]))


if __name__ == "__main__":
    main()
