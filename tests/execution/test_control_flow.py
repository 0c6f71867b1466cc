"""Branches and loops do what CPython's do."""

import numpy as np
import pytest
from support import agrees, on_device, refused, same_as_python

import fencepost as fp

pytestmark = pytest.mark.usefixtures("device")

VALUES = np.array([5, -3, 8, 0, 12, 7, -9, 4], np.int32)


def test_elif_chain():
    def classify(a, out):
        for i in range(len(a)):
            if a[i] < 0:
                kind = -1
            elif a[i] == 0:
                kind = 0
            elif a[i] % 2:
                kind = 1
            else:
                kind = 2
            out[i] = kind

    agrees(classify, VALUES, np.zeros(8, np.int8))


@pytest.mark.parametrize("limit", [-5, 3, 100])
def test_while_with_break_continue_and_else(limit):
    def walk(a, limit):
        i = total = 0
        while i < len(a):
            i += 1
            if a[i - 1] < 0:
                continue
            if total > limit:
                break
            total += int(a[i - 1])
        else:
            total = -total
        return i, total

    same_as_python(walk, VALUES, limit)


@pytest.mark.parametrize("wanted", [8, 99])
def test_for_else_assigns_on_both_ways_out(wanted):
    def find(a, wanted):
        for i in range(len(a)):
            if a[i] == wanted:
                where = i
                break
        else:
            where = -1
        return where

    same_as_python(find, VALUES, wanted)


def test_break_in_an_else_leaves_the_outer_loop():
    def first_prime_from(start):
        found = -1
        for n in range(start, 1000):
            for d in range(2, n):
                if n % d == 0:
                    break
            else:
                found = n
                break
        return found

    same_as_python(first_prime_from, 90)


BIG = 2**63 - 1


@pytest.mark.parametrize(
    "bounds",
    [
        *[(0, 10, 3), (10, 0, -3), (5, 5, 1), (0, 5, -1), (5, 0, 1), (-7, 7, 5)],
        *[(BIG - 5, BIG, 4), (-BIG + 4, -BIG - 1, -3), (-BIG, BIG, BIG), (BIG, -BIG, -BIG - 1)],
    ],
)
def test_range_with_run_time_bounds(bounds):
    def visit(start, stop, step):
        count = last = 0
        for i in range(start, stop, step):
            count, last = count + 1, i
        return count, last

    same_as_python(visit, *bounds)


def test_range_with_a_zero_step_raises():
    with pytest.raises(ValueError, match="must not be zero"):
        on_device(lambda step: sum(range(0, 5, step)), 0)


def test_assigning_the_loop_variable_does_not_steer_the_loop():
    def steer(n):
        total = 0
        for i in range(n):
            i *= 10  # noqa: PLW2901
            n = 0
            total += i
        return total

    same_as_python(steer, 5)


def test_return_from_nested_loops():
    def pair_with_sum(a, wanted):
        for i in range(len(a)):
            j = i
            while (j := j + 1) < len(a):
                if a[i] + a[j] == wanted:
                    return i, j
        return -1, -1

    same_as_python(pair_with_sum, VALUES, 19)
    same_as_python(pair_with_sum, VALUES, 1000)


def test_bare_return_and_an_aliased_helper():
    def double(x):
        return 2 * x

    def kernel(a):
        g = double
        a[0] = g(a[1])
        if a[0] < 0:
            return
        a[2] = 77

    agrees(kernel, VALUES)


def test_a_loop_that_certainly_runs_defines_its_variables():
    def last(a):
        never = seldom = -1
        for i in range(3):
            x = a[i] * 2
            if x < 0:
                seldom = i
            if x > 99:
                never = i
        return i, x, seldom, never

    same_as_python(last, VALUES)


def test_while_true_defines_what_each_break_does():
    def collatz(n):
        steps = 0
        while True:
            half = n // 2
            if n == 1:
                break
            n, steps = (3 * n + 1 if n % 2 else half), steps + 1
        return steps, half

    same_as_python(collatz, 27)


def test_types_settle_through_several_iterations():
    def rotate(a):
        x = y = z = 0
        for value in a:
            x, y, z = y, z, value
        return x, y, z

    same_as_python(rotate, VALUES.astype(np.float32))


def test_a_scratch_variable_may_change_its_type():
    def reuse(a, f):
        t = a[0]
        total = 0.0
        for i in range(len(a)):
            if a[i] > 0:
                t = f[i] * 2
                total += float(t)
            else:
                t = (a[i], 1000)
                total += int(t[0]) * t[1]
        return total

    same_as_python(reuse, VALUES, VALUES.astype(np.float32))


def test_a_constant_above_int64_can_start_a_hash():
    def fnv(data):
        h = 0xCBF29CE484222325
        for byte in data:
            h = (h ^ np.uint64(byte)) * 0x100000001B3
        return h

    same_as_python(fnv, np.frombuffer(b"fencepost", np.uint8))


def test_a_chained_comparison_evaluates_its_middle_once():
    def counted(calls):
        calls[0] += 1
        return calls[0]

    same_as_python(lambda c: (0 < counted(c) < 2, 5 < counted(c) < counted(c), c[0]), VALUES * 0)


def test_and_does_not_evaluate_its_right_side():
    same_as_python(lambda v, i: bool(i < len(v) and v[i] > 0), VALUES, 2**40)
    same_as_python(lambda zero: (zero or 7, 0 or 7, zero and 7, 3 and zero), 0)  # noqa: SIM222


@pytest.mark.parametrize("i", [0, 1, 3, 50])
def test_a_walrus_behind_and_is_assigned_in_the_body(i):
    def guarded(a, i):
        if i < len(a) and (x := a[i]) > 0:
            return int(x)
        if not (i >= len(a) or (y := a[i]) == 0):
            return 100 * int(y)
        return -1

    same_as_python(guarded, VALUES, i)


def test_static_range_unrolls_with_break_and_continue():
    def pick(a, items):
        total = 0.0
        for k in fp.static_range(len(items)):
            if a[k] < 0:
                continue
            if a[k] == 0:
                break
            total += float(items[k])
        else:
            total = -1.0
        return total

    same_as_python(pick, VALUES, (1, 2.5, np.float32(4), True, 16))
    same_as_python(pick, VALUES, (1, 2.5))


def test_a_compile_time_branch_compiles_only_its_live_side():
    def scaled(x, factor=None):
        if factor is None:
            return x
        if isinstance(factor, tuple):
            return x * factor[0] + factor[1]
        return x * factor

    same_as_python(lambda x: (scaled(x), scaled(x, 2), scaled(x, (3, 4))), np.float32(1.5))


def test_enumerate_zip_and_reversed():
    def mix(a, b, n):
        total = 0
        for i, (x, y) in enumerate(zip(reversed(a), b[1:], strict=False), 10):
            total = total * 3 + i * int(x) - int(y)
        for k, weight in zip(reversed(range(1, n, 2)), (2, 3, 5, 7), strict=False):
            total += k * weight
        return total

    same_as_python(mix, VALUES, VALUES * 2, 6)


def test_comprehensions_and_generator_arguments():
    def reduce_all(a, n):
        x = 7
        squares = [x * x for x in range(5) if x != 2]
        table = tuple((i, j) for i in range(3) for j in range(i))
        return (
            x,
            squares,
            table,
            sum(a[i] * i for i in range(n) if a[i] > 0),
            sum(int(x) * y for x in a for y in (1, 10)),
            max(a[i] for i in range(4)),
            any(a[i] == 0 for i in range(1000)),
            all(x > 0 for x in a),
        )

    same_as_python(reduce_all, VALUES, 7)


def test_unpacking():
    def shuffle(a, m):
        first, *middle, last = a[0], a[1], a[2], a[3]
        (x, y), [z] = m[1], (5,)
        a[0], a[1] = a[1], a[0]
        return (*middle, last, first, x, y, z, a[0])

    same_as_python(shuffle, VALUES, VALUES.reshape(4, 2))
    with pytest.raises(ValueError, match="expected 2 values to unpack, and got 4"):
        on_device(shuffle, VALUES, VALUES.reshape(2, 4))


def test_generators_and_map_are_lazy():
    def first_above(values, limit):
        for value in values:
            if value > limit:
                return value
        return -1

    def lazy(a, n):
        total, scale = 0, 1
        for k, v in enumerate(a[i] * scale for i in range(n)):
            a[k + 1], scale = 100, 2
            total += v
        for weight, v in zip((1, 2), (a[i] for i in range(999)), strict=False):
            total += weight * v
        first, second = (a[i] for i in range(4) if i % 2)
        return (
            (total, first, second, 5 in (a[i] for i in (0, 999)), sum(map(abs, a))),
            first_above((x * n for x in a), 20),
        )

    same_as_python(lazy, VALUES, 3)


def test_an_iterator_is_never_silently_reused():
    def twice(pairs):
        return sum(x for x, _ in pairs) + sum(y for _, y in pairs)

    error = refused(lambda a: print(twice(zip(a, a, strict=True))), VALUES, code="E0306")
    assert "only once" in error.message
