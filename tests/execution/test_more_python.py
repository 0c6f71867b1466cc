"""Mutation, ordinary classes, generators, `match`, optional values and tables, against CPython."""

import bisect
import colorsys
import copy
import dataclasses
import enum
import functools
import itertools
import math
import types
from typing import Literal

import numpy as np
import pytest
from support import (
    agrees,
    assert_same,
    counting,
    on_device,
    refused,
    run_python,
    same_as_python,
)

import fencepost as fp

pytestmark = pytest.mark.usefixtures("device")
X = np.float32([3, -1, 4, 1.5, -5])


@dataclasses.dataclass
class Point:
    x: float
    y: float

    def move(self, by):
        self.x += by
        return self


class Counter:
    step = 2

    def __init__(self, start):
        self.count = start
        self.reset()

    def reset(self):
        self.count = self.count * 1

    def __call__(self):
        self.count += self.step
        return self.count

    @property
    def twice(self):
        return 2 * self.count

    @twice.setter
    def twice(self, value):
        self.count = value // 2


class Named(Counter):
    def __init__(self, start, scale):
        super().__init__(start)
        self.scale = scale
        for _ in range(start):
            self.scale += 1


@dataclasses.dataclass
class Circle:
    radius: float
    area: float = dataclasses.field(init=False)

    def __post_init__(self):
        self.area = 3 * self.radius**2


def test_a_field_changes_for_every_alias():
    def changes(x, n):
        p, own = Point(0, 0), Point(1, 2)
        q = p
        for i in range(n):
            p.y += x[i]
            own.x += x[i]
            q.move(x[i]).move(1)
        other = dataclasses.replace(q)
        other.x = np.float32(7)
        chosen = p if n > 2 else other
        chosen.y = np.float32(0.5) + chosen.y
        return p, q, own, other, copy.copy(p).move(1), bool(p == q)

    for n in (2, 4):
        same_as_python(changes, X, n)


def test_objects_that_a_loop_makes_stay_apart():
    def chain(x, n):
        last = Point(x[0], x[1])
        for i in range(n):
            before, last = last, Point(x[i], last.x)
            before.move(x[0])
            last.y += before.x
        return last

    same_as_python(chain, X, 4)


def test_instances_of_ordinary_classes():
    def count(n):
        first, second = Counter(n), Named(n, 10)
        for _ in range(n):
            first()
        second.twice = first() + second()
        return first.count, second.count, second.scale, isinstance(second, Counter), Circle(n)

    same_as_python(count, 3)


class Tally:
    count = 0

    def add(self, amount):
        self.count += amount


def test_an_instance_assigns_an_attribute_of_its_class():
    def tallies(n):
        first, second = Tally(), Tally()
        for i in range(n):
            first.add(i)
        return first.count, second.count, Tally.count

    same_as_python(tallies, 4)


class Square:
    def __init__(self, side):
        self.side = side

    def grow(self):
        self.side += 1

    @functools.cached_property
    def area(self):
        return self.side**2

    @functools.cached_property
    def corner(self):
        return np.zeros(2)


def test_a_cached_property_is_refused_where_its_cache_would_matter():
    def stale(n):
        before = (square := Square(n)).area
        square.grow()
        print(before, square.area)

    def written(n):
        square = Square(n)
        square.corner[0] = 5
        print(square.corner[0])

    same_as_python(lambda n: (Square(n).area, Square(n).corner[1]), 3)
    for function in (stale, written):
        assert "cached_property" in str(refused(function, 3, code="E0207"))


class Samples:
    def __init__(self, values):
        self.values = values

    @functools.cached_property
    def first(self):
        return self.values[0]


def test_a_cached_property_may_read_only_arrays_that_stay_the_same():
    def stale(x):
        samples = Samples(x[1:])
        for _ in range(len(x)):
            x[1] += samples.first

    same_as_python(lambda x: Samples(x).first + Samples(x[2:]).first, X)
    assert "also writes" in str(refused(stale, X.copy(), code="E0207"))


def test_the_imaginary_part_of_a_real_array_is_read_only():
    def written(x):
        zeros = (x[:3] * 2).imag
        zeros[0] = 1
        print(zeros[0])

    same_as_python(lambda x: tuple((x[:3] * 2).imag + 1), X)
    assert "read-only" in str(refused(written, X, code="E0207"))


def test_lists_change_and_grow():
    def lists(x, n):
        totals, squares, pairs = [x[0], x[1]], [], ()
        alias = rows = [[0] * 2] * 2
        for i in range(n):
            totals[i % 2] += x[i]
            rows[0][1] += i
        for k in range(3):
            squares.append(x[k] ** 2)
            pairs += (k,)
        squares += [x[4]]
        squares.sort(reverse=True)
        last = squares.pop()
        squares.insert(0, last)
        return totals, squares, pairs, alias, sorted(x[:3], key=abs), sorted([(n, 1), (2, 0)])

    same_as_python(lists, X, 5)


def test_dicts_and_sets_made_in_a_kernel():
    def look_up(n):
        table = {"a": n, **dict(b=2)}  # noqa: C408
        table["a"] += 1
        table["c"] = table["a"] * 2
        names = {1: 10.0, 2: 20.0}
        return table["c"], len(table), names[n], names.get(n + 1, -1.0), n in {1, 2}, len({1, 1})  # noqa: B033

    same_as_python(look_up, 2)
    with pytest.raises(KeyError, match=r"^5\b"):
        on_device(look_up, 5)


def test_nonlocal_variables():
    def outer(x, n):
        total, calls = 0, 0

        def add(value):
            nonlocal total, calls
            total += value
            calls += 1

        for i in range(n):
            add(x[i])
            calls += 10
        return total, calls

    same_as_python(outer, X, 4)


@dataclasses.dataclass
class Cell:
    age: np.int32
    size: tuple[np.float32, np.float32]
    tag: tuple[np.int8, np.float64]
    position: np.ndarray[tuple[Literal[3]], np.dtype[np.float32]]


def cells():
    return fp.asarray([Cell(n, (n, 2), (n, 0.5), np.arange(3) + n) for n in range(3)])


def test_fields_of_an_arrays_elements():
    @fp.kernel
    def change(cells):
        cells[0].age += 5
        cells[0].position[1] = 9
        cells[0].position *= cells[0].size[1]
        a, b = cells[1], cells[2]
        cells[1], cells[2] = b, a
        c = cells[1]
        c.age = len(c.tag) + c.tag[0]
        c.position += 1
        cells[1] = c

    change[1, 1](array := cells())
    found = array.numpy()
    assert found["age"].tolist() == [5, 4, 1]
    assert found["position"].tolist() == [[0, 18, 4], [3, 4, 5], [1, 2, 3]]
    assert found["size"].tolist() == [[0, 2], [2, 2], [1, 2]]
    assert found["tag"].tolist() == [(0, 0.5), (2, 0.5), (1, 0.5)]


SHARED = [1, 2]


def test_a_change_that_would_be_lost_is_refused():
    def to_a_copy(cells):
        c = cells[0]
        c.age += 1

    def to_an_argument(p):
        p.move(1)

    def to_a_global(n):
        SHARED[0] = n

    def through_an_alias(n):
        first = second = []
        first.append(n)
        print(second)

    def in_a_run_time_loop(n):
        found = []
        for i in range(n):
            found.append(i)

    assert "cells[i].age += 1" in refused(to_a_copy, cells(), code="E0207").help
    assert "belongs to the host" in str(refused(to_an_argument, Point(1, 2), code="E0207"))
    refused(to_a_global, 1, code="E0207")
    refused(through_an_alias, 1, code="E0207")
    assert "length" in refused(in_a_run_time_loop, 1, code="E0204").help


def test_a_record_keeps_a_field_that_a_device_cannot_hold():
    records = np.array([("2020-01-01", 1.5, "a"), ("2021-06-01", 2.5, "b")], "M8[D],f4,U2")

    def swap_in(records):
        records[0] = records[1]
        records[1]["f1"] *= 2

    agrees(swap_in, records)
    refused(lambda records: print(records[0]["f0"]), records, code="E0203")


class Simulation:
    def __init__(self):
        self.values, self.step, self.log = fp.zeros(3), 0.5, open  # the last is never used

    @fp.kernel
    def advance(self, times=1):
        self.values[fp.index()] += self.step * times


def test_a_kernel_as_a_method():
    sim = Simulation()
    with counting() as counts:
        for sim.step in (0.5, 1.5, 2.0):
            sim.advance.over(3)(2)
    assert counts[0] <= 1
    sim.advance.over(2)(sim)
    Simulation.advance.over(1)(sim, times=10)
    assert sim.values.numpy().tolist() == [30, 10, 8]
    assert "self.step" in [slot.name for slot in sim.advance.compile(target="sm_90").layout]


def neighbours(i, n):
    for step in (-1, 1):
        if 0 <= i + step < n:
            yield i + step
    if i == 0:
        return
    yield from range(i)


def squares(count):
    for i in range(count):
        yield i * i


def test_helpers_that_yield():
    def walk(x, n):
        total, last = 0, -1
        for i in range(n):
            for at, j in enumerate(neighbours(i, n)):
                if j == 2:
                    continue
                if at == 3:
                    break
                total, last = total + x[j], j
            else:
                total += 100
        for k in squares(n):
            if k > 5:
                return total, last, k, sum(squares(n)), tuple(squares(3)), max(squares(n))
        return total, last, k, 0, (0, 0, 0), min(abs(y) for y in range(-n, n) if y)

    for n in (3, 5):
        same_as_python(walk, X, n)


def test_products_of_iterables():
    def visit(n):
        total = 0
        for i, j, k in itertools.product(range(n), (1, 10), range(2)):
            if i + k == 3:
                break
            total = total * 3 + i * j + k
        for index in np.ndindex(2, n):
            total = (total * 2 + index[0] - index[1]) % 1000
        pairs = [a - b for a, b in itertools.combinations((n, 1, 2), 2)]
        return (
            total,
            pairs,
            list(itertools.product((n, 0), repeat=2)),
            sum(itertools.chain(range(n), (7,))),
        )

    same_as_python(visit, 4)


class Kind(enum.Enum):
    WALL, FLUID = 1, 2


def test_match_statements():
    def classify(value):
        match value:
            case None:
                return -1
            case 0 | 1:
                return 1
            case int(n) if n > 5:
                return n
            case Point(0, y=height):
                return height
            case (first, *rest) if first:
                return len(rest)
            case {"size": size, **others}:
                return size + len(others)
            case Kind.WALL:
                return 7
            case _:
                return 0

    def each(n):
        kind, maybe = Kind.WALL if n else Kind.FLUID, n if n > 3 else None
        values = n, maybe, Point(n, 4), (n, 2, 3), {"size": n, "other": 1}, kind, "text"
        return [classify(value) for value in values]

    for n in (0, 3, 9):
        same_as_python(each, n)


def test_values_that_may_be_none():
    def hit(t):
        return (t, 2 * t) if t > 0 else None

    def nearest(x):
        best = None
        for t in x:
            if (found := hit(t)) is not None and (best is None or found[0] < best):
                best = found[0]
        print(best)
        return best or np.float32(-1), (hit(x[0]) or (x[1], x[1]))[1]

    assert on_device(nearest, X) == "1.5\n(np.float32(1.5), np.float32(6.0))"
    assert on_device(nearest, -abs(X)) == "None\n(np.float32(-1.0), np.float32(-1.0))"
    with pytest.raises(TypeError, match="None"):
        on_device(lambda x: hit(x[1])[0], X)


def test_variables_that_may_be_unassigned():
    def after_a_loop(x, n):
        for i in range(n):
            if i > 0:
                rise = x[i] - before  # noqa: F821
            before = x[i]  # noqa: F841
        return i, rise

    same_as_python(after_a_loop, X, 3)
    for n, name in ((0, "i"), (1, "rise")):
        with pytest.raises(UnboundLocalError, match=f"'{name}'"):
            on_device(after_a_loop, X, n)

    @fp.kernel
    def reverse(x):
        i = fp.thread_idx.x
        if i < len(x):
            value = x[i]
        fp.block.sync()
        if i < len(x):
            x[-1 - i] = value

    reverse[1, 8](array := fp.asarray(X))
    assert_same(array.numpy(), X[::-1])

    def never(n):
        for _ in range(n):
            total += 1  # noqa: F821, F841

    refused(never, 1, code="E0202")


def test_types_that_meet_take_one_that_holds_both():
    def meet(x, k, u, n):
        found = -1
        for each in u:
            found = each if each > n else found
        return float(x[0] if n > 1 else k[0]), int(found)

    k, u = np.int32([2**31 - 1]), np.uint32([2**32 - 1, 0])
    for n in (0, 2**40):
        same_as_python(meet, X, k, u, n)
    remarks = fp.kernel(lambda *a: print(meet(*a))).compile(X, k, u, 1, target="cpu").remarks
    assert "R0110" in {remark.code for remark in remarks}


def test_a_minimum_of_large_ints_starts_at_infinity():
    def least(values, out):
        best, most = math.inf, -math.inf
        for value in values:
            best = min(best, value)
            if value > most:
                most = value
        if best != math.inf:
            out[0], out[1] = best + 1, most
        out[2] = math.isinf(most)

    for values in ([2**62 + 3, 2**62 + 1], []):
        agrees(least, np.int64(values), np.zeros(3, np.int64))


def test_a_ragged_tuple_in_a_constant_range():
    def total(x, k):
        ragged, arrays, found = ((1,), (2, 3), ()), (x, k), []
        for i in range(3):
            found.append(sum(ragged[i]))
        for i in range(2):
            found.append(arrays[i][0])
        return found

    same_as_python(total, X, np.int64([2**60 + 1]))


def test_closure_numbers_that_decide_a_type_stay_constants():
    def choosing(flag):
        return lambda x, k: x[0] if flag else k[0]

    for flag in (True, False):
        same_as_python(choosing(flag), X, np.int32([7]))


def test_a_function_chosen_at_run_time():
    def apply(x, n):
        functions = math.floor, lambda v: int(v) * n, math.ceil
        return functions[n](x[3]), [math.sin, math.cos][n % 2](0.0)

    for n in range(3):
        same_as_python(apply, X, n)


def test_the_standard_library():
    def library(x, h):
        found = (
            bisect.bisect_left(x, 4),
            bisect.bisect(x, 4),
            bisect.bisect_left((1, 5), h, key=abs),
        )
        return found, colorsys.hsv_to_rgb(h, 0.5, 0.75)

    same_as_python(library, np.sort(X), 0.375)


@pytest.mark.parametrize("digits", [2, 0, 15, -2])
def test_round_gives_pythons_digits(digits):
    rng = np.random.default_rng(0)
    ties = (rng.integers(-(10**6), 10**6, 2000) + 0.5) / 10.0**digits
    wide = rng.normal(size=2000) * 10.0 ** rng.integers(-20, 20, 2000)
    values = np.concatenate([ties, wide, [2.675, -0.001, np.inf, np.nan, 1e308]])
    found = fp.map(lambda x: round(float(x), digits), fp.asarray(values))
    assert_same(found.numpy(), [round(x, digits) for x in values.tolist()])


def test_functions_from_sympy():
    sympy = pytest.importorskip("sympy", reason="SymPy is not installed")
    x, y = sympy.symbols("x y")
    piecewise = sympy.Piecewise(
        (x**2, (x < 1) & (y > 0)), (sympy.erf(x), x < 3), (sympy.Max(x, y), True)
    )
    function = sympy.lambdify((x, y), sympy.Matrix([[piecewise, y], [1, sympy.sin(x * y)]]))
    values = np.float64([-1, 0.5, 2, 4])
    found = fp.map(lambda a: function(a, 1.5), fp.asarray(values)).numpy()
    np.testing.assert_allclose(found, [function(a, 1.5) for a in values], rtol=1e-12)


WEIGHTS = [0.25, 0.5, 0.25]
SETTINGS = {"tau": 2.0, "unused": object(), "walls": {1, 3}, "inner": types.SimpleNamespace(n=2)}
LONG, SMALL, LARGE = [*range(100)], np.float32([[1, 2], [3, 4]]), np.arange(8000.0)


def test_tables_are_read_as_they_are_at_each_launch(each_path):
    def read(out, i):
        out[0] = sum(WEIGHTS[q] * i for q in range(len(WEIGHTS))) / SETTINGS["tau"]
        out[1] = (i in SETTINGS["walls"]) + SETTINGS["inner"].n + LONG[i]
        out[2] = SMALL[i % 2] @ SMALL[0] + LARGE[i * 1000] + LARGE[-3:].sum()

    kernel, out, expected = fp.kernel(read), fp.zeros(3), np.zeros(3)
    originals = copy.deepcopy((WEIGHTS, SETTINGS, LONG, SMALL, LARGE))
    changes = [
        lambda: None,
        lambda: (WEIGHTS.append(4.0), SETTINGS["walls"].remove(3)),
        lambda: (SETTINGS.update(tau=4.0), LONG.__setitem__(3, -1), LARGE.__imul__(2)),
        lambda: (setattr(SETTINGS["inner"], "n", 9), SMALL.__iadd__(1)),
    ]
    try:
        for change in changes:
            change()
            for _ in range(3):
                kernel[1, 1](out, 3)
            read(expected, 3)
            assert_same(out.numpy(), expected)
        with counting() as counts:
            SETTINGS["unused"] = 1
            kernel[1, 1](out, 1)
        assert counts[0] == 0
    finally:
        WEIGHTS[:], LONG[:], SMALL[:], LARGE[:] = (originals[i] for i in (0, 2, 3, 4))
        SETTINGS.update(originals[1])


def test_small_numpy_arguments_need_no_copy_to_the_device():
    @fp.kernel
    def fall(v, gravity):
        v[fp.index()] += gravity

    v = fp.zeros((2, 3))
    with counting() as counts:
        for g in range(4):
            fall.over(2)(v, np.array([0.0, 1.0, g]))
    assert counts[0] == 1
    assert v.numpy().tolist() == [[0, 4, 6]] * 2
    shift = np.array([1.0, 2.0])
    assert fp.map(lambda x: x + shift[1], fp.zeros(2)).numpy().tolist() == [2, 2]


def test_define_runs_text_and_errors_show_its_lines():
    text = (
        "\ufeffdef twice(é):\r\n\treturn 2 * é\r\n\r\ndef fail(x):\r\n\treturn x[9]  # too far\r\n"
    )
    names = fp.define(text, {"given": 1})
    assert names["given"] == 1
    same_as_python(names["twice"], 4)
    with pytest.raises(IndexError) as error:
        on_device(names["fail"], X)
    assert "x[9]  # too far" in str(error.getrepr())
    with pytest.raises(SyntaxError):
        fp.define("def")


def test_functions_from_exec_and_from_the_command_line(device):
    source, names = "def triple(x):\n    return 3 * x", {}
    exec(source, names)
    same_as_python(names["triple"], 4)
    script = "import fencepost as fp\nprint(fp.map(lambda x: x + 1, fp.zeros(1)).item())"
    assert run_python("-c", script).stdout == "1.0\n"


def test_help_names_what_to_write():
    def mask(x):
        print(x & 0xFFFFFFFFFFFFFFFF)

    with pytest.raises(OverflowError) as error:
        on_device(mask, 1)
    assert "np.uint64" in str(error.getrepr())
    found = refused(lambda: print(fp.shared(fp.block_dim.x, np.int32)[0]), code="E0205")
    assert "fp.dynamic_shared" in found.help
    assert "dataclass" not in refused(lambda: print(itertools.cycle(())), code="E0301").help


def test_a_generator_draws_what_it_draws_on_the_host():
    def draw(rng):
        return rng.uniform(), rng.integer(1000)

    def draws(i):
        rng = fp.random.Generator(7, i)
        first = draw(rng)
        counts = [rng.poisson(mean) for mean in (0, 2.5, 40, 1e9)]
        total = sum(draw(rng)[1] for _ in range(i))
        return first, counts, total, rng.uniform(dtype=np.float64), round(float(rng.normal()), 4)

    same_as_python(draws, 5)


def test_a_generators_distributions():
    def draws(i):
        rng = fp.random.Generator(1, i)
        found = [rng.uniform(-1, 2), rng.normal(1, 2), rng.exponential(3), rng.integer(10)]
        return np.array([*found, rng.poisson(3), rng.poisson(25), rng.poisson(1e6), rng.uniform()])

    found = fp.map(draws, fp.asarray(np.arange(100_000))).numpy()
    means, variances = [0.5, 1, 3, 4.5, 3, 25, 1e6, 0.5], [0.75, 4, 9, 8.25, 3, 25, 1e6, 1 / 12]
    assert (abs(found.mean(0) - means) < 4 * np.sqrt(np.divide(variances, len(found)))).all()
    np.testing.assert_allclose(found.var(0), variances, rtol=0.04)
    assert abs(np.corrcoef(found.T) - np.eye(8)).max() < 0.015
