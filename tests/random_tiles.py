"""Seeded programs on tiles, which NumPy runs too, one block after another.

    python tests/random_tiles.py [--first 0] [--count 100] [--device cuda] [--target sm_80]

All numbers are small integers, so every sum is exact in any order and results must be equal. With
`--gradients` they are real, and `fp.vjp` has to agree with NumPy's derivative by a complex step.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import linecache
import math
import multiprocessing
import os
import random
import re
import sys
import time
import traceback
import types
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple
from unittest import mock

import ml_dtypes
import numpy as np

import fencepost as fp
from fencepost.compiler import driver
from fencepost.core.targets.target import find_target
from fencepost.runtime.devices import get_device

NARROW = ["float16", "bfloat16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8", "uint8"]
WIDE = ["float32", "float32", "float32", "float64", "int32", "int64"]
THREADS = [*[128, 256] * 7, 32, 64, 512, 1, 48, 96, 384, (16, 8), (8, 4, 8)]
INSTRUCTIONS = ["wgmma.mma", "cp.async.bulk", "mma.sync", "ldmatrix", "cp.async.c"]
LARGEST = 2**20
HELPERS = """
def tent(x, peak):
    return x if x < peak else peak - x
"""


class Tile(NamedTuple):
    name: str
    shape: tuple
    dtype: str
    bound: int
    """No element is larger than this in magnitude."""


def spelled(dtype):
    return f"np.{dtype}" if hasattr(np, dtype) else f"fp.{dtype}"


class Generator:
    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.lines, self.arrays, self.tiles, self.depth = [], {}, [], 1
        self.names = (f"t{n}" for n in itertools.count())
        self.blocks, self.threads = self.pick([1, 2, 3]), self.pick(THREADS)
        self.is_tidy = self.chance(0.65)
        """Whether arrays are aligned and extents are powers of two, as the fast paths need."""

    def pick(self, options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    @contextlib.contextmanager
    def nested(self, header):
        self.emit(header)
        outer, self.depth = list(self.tiles), self.depth + 1
        yield
        self.tiles, self.depth = outer, self.depth - 1

    def define(self, expression, shape, dtype, bound):
        self.tiles.append(tile := Tile(next(self.names), tuple(shape), dtype, bound))
        self.emit(f"{tile.name} = {expression}")
        return tile

    def extent(self, options):
        extent = self.pick(options)
        return extent if self.is_tidy or self.chance(0.6) else self.random.randint(1, extent)

    def new_shape(self):
        few = np.prod(self.threads) < 32
        options = [[8, 256, 1024], [4, 32, 64], [2, 8, 16]][rank := self.pick([0, 1, 1, 1, 2])]
        return tuple(self.extent(options[: 2 if few else 3]) for _ in range(rank + 1))

    # Arrays

    def array(self, shape, dtype, *, is_input=True):
        """Adds an argument of about this shape for each block, and returns the block's view."""
        is_tidy = self.is_tidy or self.chance(0.3)
        step = 16 if is_tidy else 1
        shape = [max(step, (n + step * self.random.randint(-2, 2)) // step * step) for n in shape]
        is_shared = is_input and self.chance(0.4)
        shape = shape if is_shared else [self.blocks, *shape]
        order = list(range(len(shape)))
        if self.chance(0.35) and len(shape) > 2 - is_shared:
            order[-2:] = order[:-3:-1]
        views = [(0, 1)] if is_tidy else [(0, 1), (0, 1), (1, 1), (0, 2), (0, -1)]
        first, stride = self.pick(views)
        whole = [shape[axis] for axis in order]
        whole[-1] = first + whole[-1] * abs(stride) + self.pick([0, step])
        data = self.rng.integers(0 if dtype == "uint8" else -2, 3, whole).astype(dtype)
        part = slice(first, first + shape[order[-1]] * abs(stride), abs(stride))

        def view(a):
            a = a[..., part][..., :: 1 if stride > 0 else -1]
            return a if order == sorted(order) else a.mT

        self.arrays[name := f"a{len(self.arrays)}"] = data, view
        return name if is_shared else f"{name}[block]"

    def start(self, rank):
        options = ["0", "0", "0", "16 * block", "-16"] + ["block - 1", "3"] * (not self.is_tidy)
        return [self.pick(options) for _ in range(rank)]

    def load(self, shape=None, dtype=None):
        shape, dtype = shape or self.new_shape(), dtype or self.pick(NARROW + WIDE)
        fill = self.pick([0, 0, 0, 1])
        start = ", ".join(self.start(len(shape)))
        call = f"fp.tile.load({self.array(shape, dtype)}, ({start},), {shape}, {fill})"
        return self.define(call, shape, dtype, 2)

    def store(self, tile):
        adds = self.chance(0.25) and tile.bound < LARGEST
        dtypes = ["float32", "float64", "int32"] if adds else ["float32", "float64", tile.dtype]
        dtypes += ["bfloat16"] * (not adds)
        array = self.array(tile.shape, self.pick(dtypes), is_input=False)
        start = ", ".join(self.start(len(tile.shape)))
        self.emit(f"fp.tile.{'atomic_add' if adds else 'store'}({array}, ({start},), {tile.name})")

    def round_trip(self):
        """Stores a tile, lets single threads change it, and loads it again at another place."""
        tile = self.small(self.any_tile())
        array, rank = self.array(tile.shape, "float32", is_input=False), len(tile.shape)
        self.emit(f"fp.tile.store({array}, {(0,) * rank}, {tile.name})")
        if self.chance(0.5):
            with self.nested("if fp.thread_idx.x + fp.thread_idx.y + fp.thread_idx.z == 0:"):
                self.emit(f"{array}[{(-1,) * rank}] += {array}[{(0,) * rank}]")
        call = f"fp.tile.load({array}, ({', '.join(self.start(rank))},), {tile.shape})"
        self.define(call, tile.shape, "float32", 4 * self.blocks)

    # Values

    def any_tile(self):
        return self.pick(self.tiles[-4:]) if self.tiles else self.load()

    def wide(self, tile):
        if tile.bound > 2**10:
            return self.small(tile, "float32")
        if tile.dtype in WIDE:
            return tile
        return self.define(f"{tile.name}.astype(np.float32)", tile.shape, "float32", tile.bound)

    def small(self, tile, dtype=None):
        dtype = dtype or tile.dtype
        if tile.dtype == dtype and tile.bound <= 2:
            return tile
        call = f"({tile.name}.astype(np.int32) % 3).astype({spelled(dtype)})"
        return self.define(call, tile.shape, dtype, 2)

    def like(self, shape, dtype):
        """Returns a tile that broadcasts to `shape`."""
        found = [x for x in self.tiles if x.shape == shape]
        if found and self.chance(0.5):
            return self.small(self.pick(found), dtype)
        if self.chance(0.3):
            axis = self.random.randrange(len(shape))
            index = ", ".join(":" if at == axis else "None" for at in range(len(shape)))
            call = f"(fp.tile.arange({shape[axis]})[{index}] + block).astype({spelled(dtype)})"
            own = [n if at == axis else 1 for at, n in enumerate(shape)]
            return self.define(call, own, dtype, shape[axis] + 2)
        return self.load(tuple(n if self.chance(0.7) else 1 for n in shape), dtype)

    def elementwise(self):
        a = self.wide(self.any_tile())
        b = self.like(a.shape, a.dtype)
        x, y = self.pick([(a.name, b.name), (b.name, a.name)])
        forms = [f"{x} + {y}", f"{x} - 2 * {y}", f"np.maximum({x}, {y})", f"abs({x}) - {y}"]
        forms += [f"np.where({x} < {y}, {x}, -{y})", f"fp.tile.map(tent, {x}, {y})"]
        if self.chance(0.2) and a.bound * b.bound < LARGEST:
            return self.define(f"{x} * {y}", a.shape, a.dtype, a.bound * b.bound)
        return self.define(self.pick(forms), a.shape, a.dtype, 2 * (a.bound + b.bound))

    def relabel(self):
        tile = self.any_tile()
        size = math.prod(tile.shape)
        if self.chance(0.3) and size > 4 and all(n & (n - 1) == 0 for n in tile.shape):
            shape = self.pick([(size,), (4, size // 4), (size // 2, 2)])
            return self.define(f"{tile.name}.reshape{shape}", shape, tile.dtype, tile.bound)
        axes = self.random.sample(range(len(tile.shape)), len(tile.shape))
        shape = [tile.shape[axis] for axis in axes]
        return self.define(f"{tile.name}.transpose({axes})", shape, tile.dtype, tile.bound)

    def reduce(self):
        tile, kind = self.wide(self.any_tile()), self.pick(["sum", "max", "min"])
        rank = len(tile.shape)
        axes = tuple(sorted(self.random.sample(range(rank), self.random.randint(1, rank))))
        bound = tile.bound * math.prod(tile.shape[axis] for axis in axes if kind == "sum")
        if bound >= LARGEST:
            kind, bound = "max", tile.bound
        keeps = len(axes) < rank and self.chance(0.5)
        call = f"{tile.name}.{kind}({axes}, keepdims={keeps or rank > len(axes) > 0})"
        if self.chance(0.6) or len(axes) == rank:
            call = f"({tile.name} - {call}).astype({spelled(tile.dtype)})"
            return self.define(call, tile.shape, tile.dtype, bound + tile.bound)
        shape = [n for at, n in enumerate(tile.shape) if at not in axes]
        call = f"{tile.name}.{kind}({axes}).astype({spelled(tile.dtype)})"
        return self.define(call, shape, tile.dtype, bound)

    def divide(self):
        """Stores the quotients at once, since they are not integers."""
        tile = self.small(self.any_tile(), "float32")
        axis = self.pick([None, -1])
        divisor = f"(abs({tile.name}).sum({axis}, keepdims={axis is not None}) + 3)"
        self.store(
            Tile(f"({tile.name} + {self.pick([0, 5])}) / {divisor}", tile.shape, "float32", LARGEST)
        )

    # Control flow

    def branch(self):
        tile = self.small(self.any_tile(), "float32")
        result = self.define(tile.name, tile.shape, "float32", 2**11)
        with self.nested(f"if {self.pick(['block == 1', f'{tile.name}.sum() > 0'])}:"):
            self.emit(f"{result.name} = {tile.name} + {self.like(tile.shape, 'float32').name}")

    def loop(self):
        tile = self.small(self.any_tile(), "float32")
        a, b = (self.define(f"{tile.name} + {n}", tile.shape, "float32", 2**14) for n in (0, 1))
        self.tiles[-2:] = []
        with self.nested(f"for _ in range({self.pick(['2', 'block', 'block + 1'])}):"):
            other = self.like(tile.shape, "float32")
            self.emit(f"{a.name}, {b.name} = {b.name}, {a.name} + {other.name}")
        self.tiles += [a, b]

    # Products

    def product_sizes(self):
        if np.prod(self.threads) < 64:
            return [self.extent([16, 32]) for _ in range(3)]
        return [self.extent(x) for x in ([16, *[64, 128] * 3], [16, 32, 64, 64], [16, 32, 64, 128])]

    def factor(self, rows, columns, dtype, axis, length):
        """Returns the load of an operand for step `k`, which runs along `axis`."""
        shape, whole, start = (rows, columns), [rows, columns], self.start(2)
        whole[axis], start[axis] = length, "k"
        if is_transposed := self.chance(0.35):
            shape, whole, start = shape[::-1], whole[::-1], start[::-1]
        array = self.array(whole, dtype)
        return f"fp.tile.load({array}, ({', '.join(start)}), {shape})" + ".T" * is_transposed

    def product(self, a, b, dtype):
        """In NumPy, `dot` converts its operands to the type of the sums."""
        sums = {"int8": "int32", "uint8": "int32"}.get(dtype, dtype if dtype in WIDE else "float32")
        return f"dot({a}, {b}, {spelled(sums)})", sums

    def looped_product(self):
        (rows, depth, columns), dtype = self.product_sizes(), self.pick(NARROW * 3 + WIDE[2:])
        if dtype in WIDE:
            rows, columns = min(rows, 32), min(columns, 32)
        steps = self.pick([1, 2, 3, 5, 7])
        length = steps * depth
        a = self.factor(rows, depth, dtype, 1, length)
        b = self.factor(depth, columns, dtype, 0, length)
        term, sums = self.product(a, b, dtype)
        zeros = f"fp.tile.zeros({(rows, columns)}, {spelled(sums)})"
        total = self.define(zeros, (rows, columns), sums, 2 * 8 * (length + depth))
        stop = self.pick([length, f"{length} - {depth} * block", f"{length} + block"])
        steps = self.pick([f"0, {stop}, {depth}"] * 3 + [f"{length}, block - 1, -{depth}"])
        with (
            self.nested("for _ in range(2):") if self.chance(0.15) else contextlib.nullcontext(),
            self.nested(f"for k in range({steps}):"),
        ):
            if self.chance(0.3) and dtype in NARROW:  # as in attention
                first = self.define(term, total.shape, sums, 4 * depth)
                weights = self.small(first, dtype).name
                values = self.factor(columns, columns, dtype, 0, length)
                term = self.product(weights, values, dtype)[0]
                self.tiles[self.tiles.index(total)] = total = total._replace(bound=2**14)
            self.emit(f"{total.name} = {total.name} + {term}")
        self.tiles[-1] = total

    def single_product(self):
        matrices = [x for x in self.tiles if len(x.shape) == 2 and max(x.shape) <= 128]
        (rows, depth, columns), dtype = self.product_sizes(), self.pick(NARROW + WIDE[:1])
        a = self.small(self.pick(matrices), dtype) if matrices else self.load((rows, depth), dtype)
        b = self.load((a.shape[1], columns), dtype)
        if self.chance(0.3):
            a, b = (self.define(f"{x.name}.T", x.shape[::-1], dtype, 2) for x in (b, a))
        call, sums = self.product(a.name, b.name, dtype)
        self.define(call, (a.shape[0], b.shape[1]), sums, 4 * a.shape[1])

    def program(self):
        steps = [self.elementwise] * 3 + [self.relabel, self.reduce] * 2
        steps += [self.branch, self.loop, self.round_trip, self.divide, self.single_product]
        chosen = [self.pick(steps) for _ in range(self.random.randint(1, 4))]
        if self.chance(0.85):
            product = self.pick([self.looped_product] * 3 + [self.single_product])
            chosen.insert(self.pick([0, 0, 1]), product)
        for step in chosen:
            step()
            if step == self.looped_product or step is chosen[-1] or self.chance(0.2):
                self.store(self.tiles[-1])
        head = f"def program({', '.join(self.arrays)}):\n    block = fp.block_idx.x"
        return "\n".join([HELPERS, head, *self.lines, ""])


class SmoothGenerator(Generator):
    """Makes programs in float64, in which no derivative is lost by a conversion to integers."""

    def small(self, tile, dtype=None):
        return self.define(f"np.sin({tile.name})", tile.shape, dtype or tile.dtype, 2)

    def product_sizes(self):
        return [self.extent([16, 32]) for _ in range(3)]

    def new_shape(self):
        return tuple(min(n, 256 if at == 0 else 16) for at, n in enumerate(super().new_shape()))

    def program(self):
        source = re.sub(r"\b(np|fp)\.(u?int|b?float)\w+", "np.float64", super().program())
        source = source.replace("x < peak", "x.real < peak.real")
        for name, (data, view) in self.arrays.items():
            self.arrays[name] = self.rng.uniform(-1, 1, data.shape), view
        return source


def overlap(array, start, shape):
    """Returns the slices of an array and of a tile that cover the same elements."""
    axes = zip(start, shape, array.shape, strict=True)
    ends = [(max(0, at), max(0, at, min(n, at + size))) for at, size, n in axes]
    inside = tuple(slice(*each) for each in ends)
    return inside, tuple(slice(a - at, b - at) for (a, b), at in zip(ends, start, strict=True))


class NumpyTiles:
    """`fp.tile`, for one block that NumPy runs."""

    zeros, arange = np.zeros, np.arange

    def load(a, start, shape, fill=0):
        tile, (inside, part) = np.full(shape, fill, a.dtype), overlap(a, start, shape)
        tile[part] = a[inside]
        return tile

    def store(a, start, tile):
        inside, part = overlap(a, start, tile.shape)
        a[inside] = tile[part].astype(a.dtype)

    def atomic_add(a, start, tile):
        inside, part = overlap(a, start, tile.shape)
        a[inside] += tile[part].astype(a.dtype)

    def map(f, *tiles):
        return np.vectorize(f, [tiles[0].dtype])(*tiles)


def function_of(source, fp, dot, **more):
    source += f"\ndef dot(a, b, dtype):\n    return {dot}\n"
    name = f"<tiles {hash(source)}>"
    linecache.cache[name] = (0, None, source.splitlines(True), name)
    exec(
        compile(source, name, "exec"), scope := {"np": np, "fp": fp, "__name__": "generated"} | more
    )
    return scope["program"]


def run_in_numpy(source, blocks, arrays, **names):
    model = types.SimpleNamespace(**vars(ml_dtypes), tile=NumpyTiles)
    program = function_of(source, model, "a.astype(dtype) @ b.astype(dtype)", **names)
    for block in range(blocks):
        model.block_idx = types.SimpleNamespace(x=block)
        model.thread_idx = types.SimpleNamespace(x=0, y=0, z=0)
        program(*arrays)


def run_seed(seed, *, races=False):
    """Raises `AssertionError` unless a program gives what NumPy gives."""
    generator = Generator(seed)
    source, arrays = generator.program(), generator.arrays.values()
    given = [fp.asarray(data.copy()) for data, _ in arrays]
    kernel = fp.kernel(function_of(source, fp, "a @ b"))
    with fp.check() if races else contextlib.nullcontext():
        views = (view(x) for x, (_, view) in zip(given, arrays, strict=True))
        kernel[generator.blocks, generator.threads](*views)
    run_in_numpy(source, generator.blocks, [view(data) for data, view in arrays])
    for name, found, (data, _) in zip(generator.arrays, given, arrays, strict=True):
        np.testing.assert_array_equal(np.float64(found.numpy()), np.float64(data), name)


def run_gradient_seed(seed, *, races=False):
    """Raises `AssertionError` unless the gradient gives NumPy's derivative in random directions."""
    generator, step = SmoothGenerator(seed), 1e-30
    source, arrays, rng = generator.program(), generator.arrays, generator.rng
    seeds = [rng.normal(size=data.shape) for data, _ in arrays.values()]
    adjoints, views = [*map(fp.asarray, seeds)], [view for _, view in arrays.values()]
    with fp.check() if races else contextlib.nullcontext():
        fp.vjp(fp.kernel(function_of(source, fp, "a @ b")))[generator.blocks, generator.threads](
            *(view(fp.asarray(data)) for data, view in arrays.values()),
            adjoints={x: view(d) for x, view, d in zip(arrays, views, adjoints, strict=True)},
        )
    complex_numpy = types.SimpleNamespace(**vars(np) | {"float64": np.complex128})
    for name, adjoint in zip(arrays, adjoints, strict=True):
        direction = rng.normal(size=adjoint.shape)
        moved = [x + 1j * step * (direction if y == name else 0) for y, (x, _) in arrays.items()]
        given = [view(x) for view, x in zip(views, moved, strict=True)]
        signless = lambda x: np.where(x.real < 0, -x, x)  # noqa: E731
        run_in_numpy(source, generator.blocks, given, np=complex_numpy, abs=signless)
        terms = [x.imag / step * y for x, y in zip(moved, seeds, strict=True)]
        error = (adjoint.numpy() * direction).sum() - sum(x.sum() for x in terms)
        assert abs(error) <= 1e-9 * (1 + sum(abs(x).sum() for x in terms)), name


_CROWDED = "out of memory beside the other processes"


def report(seed, target, races, gradients, is_alone=False):
    """Returns the outcome, the instructions of interest in the code, and any failure's text."""
    if target:
        get_device().target, get_device().specific_target = find_target(target), None
    artifacts, run = [], driver.run
    try:
        with mock.patch.object(
            driver, "run", lambda job: artifacts.append(run(job)) or artifacts[-1]
        ):
            (run_gradient_seed if gradients else run_seed)(seed, races=races)
    except Exception as error:
        if target and "bytes of shared memory" in str(error):
            return "too large for the target", [], ""
        if gradients and "E0411" in str(error):
            return f"refused: {error.diagnostics[0].message}", [], ""
        if isinstance(error, MemoryError) and not is_alone:
            return _CROWDED, [], ""
        return "failed", [], f"seed {seed}:\n{traceback.format_exc(-1)[:1000]}\n"
    return "agreed", [x for x in INSTRUCTIONS if x in artifacts[-1].asm], ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--target", help="compile for an older GPU, to take its path")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--check", action="store_true", help="use the race checker")
    parser.add_argument("--gradients", action="store_true", help="test derivatives")
    parser.add_argument("--show", action="store_true", help="print the first program and stop")
    options = parser.parse_args()
    if options.show:
        generator = (SmoothGenerator if options.gradients else Generator)(options.first)
        print(generator.program(), f"# in blocks of {generator.threads} threads")
        return
    os.environ |= {"FENCEPOST_DEVICE": options.device, "FENCEPOST_CACHE": "off"}
    start, counts = time.time(), collections.Counter()
    seeds = range(options.first, options.first + options.count)
    work = functools.partial(
        report, target=options.target, races=options.check, gradients=options.gradients
    )
    spawn, crowded = multiprocessing.get_context("spawn"), []

    def note(seed, outcome, instructions, failure):
        if outcome == _CROWDED:
            crowded.append(seed)
        else:
            counts.update([outcome, *instructions])
        print(failure, end="", flush=True)

    with ProcessPoolExecutor(options.jobs, spawn) as pool:
        for seed, result in zip(seeds, pool.map(work, seeds), strict=True):
            note(seed, *result)
    for seed in crowded:  # a GPU reserves a kernel's local memory once in each process
        print(f"seed {seed} ran {_CROWDED}, and runs again alone", flush=True)
        note(seed, *work(seed, is_alone=True))
    where = options.target or options.device
    print(f"{options.count} programs on {where} in {time.time() - start:.0f} s: {dict(counts)}")
    sys.exit(bool(counts["failed"]))


if __name__ == "__main__":
    main()
