"""Python ints near the ends of int64, where a step inside one of our helpers could wrap."""

import itertools
import math
import random
import sys

import numpy as np
import pytest
from support import on_device, same_as_python

import fencepost as fp

pytestmark = pytest.mark.usefixtures("device")

MOST, LEAST = sys.maxsize, -sys.maxsize - 1
EDGES = [LEAST, LEAST + 1, -(2**62), -5, -1, 0, 1, 7, 2**61, 2**62 + 1, MOST - 1, MOST]


def for_each_row(function, rows, width):
    """What `function` returns for each row of Python ints, from one launch."""

    @fp.kernel
    def each(given, out):
        i = fp.global_idx.x
        out[i] = function(*[int(given[i, k]) for k in range(arity)])

    arity, out = len(rows[0]), fp.zeros((len(rows), width), np.int64)
    each[len(rows), 1](fp.asarray(np.array(rows, np.int64)), out)
    assert out.numpy().tolist() == [[*map(int, function(*row))] for row in rows]


def first_two(items):
    first = second = 11
    for i, item in enumerate(items):
        if i == 1:
            second = item
            break
        first = item
    return first, second


def test_the_items_of_any_range():
    def look(start, stop, step, x):
        r = range(start, stop, step)
        ends = (r[0], r[-1]) if r else (0, 0)
        return *first_two(r), *first_two(reversed(r)), *ends, bool(r), x in r

    for_each_row(look, [row for row in itertools.product(EDGES, repeat=4) if row[2]], 8)


def test_the_length_of_any_range():
    rows = [row for row in itertools.product(EDGES, repeat=3) if row[2]]
    short = [row for row in rows if not range(*row)[MOST:]]
    for_each_row(lambda *bounds: (len(range(*bounds)),), short, 1)
    for row in [(-1, MOST, 1), (LEAST, MOST, 2), (MOST, LEAST, -1)]:
        with pytest.raises(OverflowError):
            on_device(lambda *bounds: len(range(*bounds)), *row)


def test_any_slice():
    def look(start, stop, step):
        a = make(5, np.int64)
        a[:] = 0, 1, 2, 3, 4
        return len(a[start:stop:step]), len(a[::step]), *first_two(map(int, a[start:stop:step]))

    rows = [row for row in itertools.product([*EDGES, 2, -2], repeat=3) if row[2]]
    make = np.empty
    expected = [[*look(*row)] for row in rows]
    make, out = fp.local, fp.zeros((len(rows), 4), np.int64)

    @fp.kernel
    def each(given):
        out[fp.global_idx.x] = look(*[int(given[fp.global_idx.x, k]) for k in range(3)])

    each[len(rows), 1](fp.asarray(rows))
    assert out.numpy().tolist() == expected


@pytest.mark.parametrize(
    "function",
    [
        lambda a, n: first_two(range(n, sys.maxsize)),
        lambda a, n: len(range(5 * n, sys.maxsize, 2**61)),
        lambda a, n: len(range(LEAST, MOST, 3 - n)),
        lambda a, n: range(LEAST - n, MOST, 2**62)[3],
        lambda a, n: (len(a[:: -(2**63)]), len(a[:: 10**30]), len(a[-(10**30) : 10**30])),
        lambda a, n: range(MOST, n)[MOST] if range(MOST, n) else 0,
        lambda a, n: len(a[: np.uint64(2**63) + np.uint64(-n)]),
        lambda a, n: (2.0**62 in range(2**62 - n, 2**62 + 9), 10**20 in range(10**30)),
        lambda a, n: (math.lcm(2**31 - n, 2**31), math.gcd(LEAST, 6 * n), math.factorial(19 - n)),
    ],
)
def test_constants_beside_run_time_bounds(function):
    same_as_python(function, np.arange(4), -1)


@pytest.mark.parametrize(
    "function",
    [
        lambda n: math.factorial(20 + n),
        lambda n: math.lcm(2**62 + n, 2**62),
        lambda n: math.gcd(LEAST, n - 1),
        lambda n: first_two(i for i, _ in enumerate(range(3 * n), MOST)),
    ],
)
def test_a_result_of_a_function_that_does_not_fit_raises(function):
    with pytest.raises(OverflowError):
        on_device(function, 1)


def remainders(a, b, c, m):
    product = a * b
    return (
        (a * b + 11) % (2**61 - 1),
        (product + c) % m,
        (c - a * b * c) % m,
        -(a**3) % m,
        divmod(3 * a - b, m)[1],
        ((a << 40) + (b << (c & 127))) % m,
        (a * (b + c)) % -(10**9 + 7),
        math.prod((a, b, c)) % 1000,
    )


def test_a_product_under_a_remainder_is_exact():
    generator = random.Random(0)

    def number():
        magnitude = generator.getrandbits(generator.choice([4, 20, 31, 32, 33, 62, 63]))
        near_a_power = min((1 << generator.randrange(64)) + generator.randint(-2, 2), MOST)
        return generator.choice([magnitude, -magnitude, near_a_power, generator.choice(EDGES)])

    for_each_row(
        remainders, [[number(), number(), number(), number() or 3] for _ in range(9000)], 8
    )


def test_a_product_over_a_constant_is_exact_under_a_remainder():
    def sums(n, m):
        squares = n * (n + 1) * (2 * n + 1) // 6
        return n * (n + 1) // 2 % 1_000_000_007, (squares + n) % m, (n * n >> 16) % m, n**2 // 3 % 8

    rows = itertools.product([*EDGES, 5 * 10**9, -(10**15)], [1, 2, 1009, -1009, 2**46 + 1])
    for_each_row(sums, list(rows), 4)
    same_as_python(lambda n, m: n * (n + 1) // 6 % m, 2**31 + 5, MOST)


def test_a_power_under_a_remainder_is_exact():
    rows = list(itertools.product([-7, 0, 3, 2**62 + 1], [0, 1, 65, 1000], [1, -97, MOST]))
    for_each_row(lambda a, e, m: (a**e % m,), rows, 1)


def test_a_hash_is_pythons():
    def hashed(data, factor):
        h = 0
        for byte in data:
            h *= factor
            h += int(byte)
            h %= 2**61 - 1
        return h

    same_as_python(hashed, np.arange(50, dtype=np.uint8), 6364136223846793005)


def test_a_product_of_numpy_ints_still_wraps_under_a_remainder():
    same_as_python(lambda a: (a[0] * a[1] % 1009, int(a[0] * a[1]) % 1009), np.full(2, MOST - 9))


def test_a_remainder_by_zero_is_zero_for_a_large_product_too():
    assert on_device(lambda a, m: (a * a + 1) % m, MOST, 0) == "0"
