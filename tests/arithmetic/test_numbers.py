"""Operators, conversions and functions of numbers give NumPy's value and NumPy's type."""

import cmath
import itertools
import math
import operator
import random

import numpy as np
import pytest
from support import (
    FLOATS,
    INTEGERS,
    agrees,
    is_quick,
    on_device,
    printed_by,
    quickly,
    quiet_numpy,
    same_as_python,
)

import fencepost as fp
from fencepost.frontend.numeric.ufuncs import IMPLEMENTATIONS

pytestmark = pytest.mark.usefixtures("device")

i32, i64, u8, u64, f16, f32, f64 = (
    *(np.int32, np.int64, np.uint8, np.uint64),
    *(np.float16, np.float32, np.float64),
)
NAN, INF = math.nan, math.inf


def both_ways(function, *arguments):
    """Checks `function` on run-time values, and folded on constants."""
    same_as_python(function, *arguments)

    def folded(arguments: fp.Const):
        print(repr(function(*arguments)))

    with quiet_numpy():
        expected = f"{function(*arguments)!r}\n"
    assert printed_by(lambda: fp.kernel(folded)[1, 1](arguments)) == expected
    return expected.strip()


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (i32(-11), i32(4), (-3, 1)),
        (i32(11), i32(-4), (-3, -1)),
        (f32(-5.5), f32(2), (-3, 0.5)),
        (i32(9), i32(0), (0, 0)),
        (i32(-(2**31)), i32(-1), (-(2**31), 0)),
    ],
)
def test_division_rounds_down_and_never_traps(a, b, expected):
    assert both_ways(lambda a, b: (a // b, a % b), a, b) == repr(tuple(map(type(a), expected)))


def test_uint64_never_goes_through_a_float():
    assert both_ways(lambda u: (u + 1, u + 1 > u), u64(2**62)) == repr((u64(2**62 + 1), np.True_))


def test_python_numbers_are_weak():
    both_ways(lambda x: (x * 0.1, x == 0.1, x**2, x / 3), f32(0.1))
    for factor in (2.5, f32(2.5), f64(2.5)):
        both_ways(lambda x, factor: x * factor, f32(4), factor)


def test_the_three_maximums_and_nan():
    def maximums(a, b):
        return max(a, b), np.maximum(a, b), np.fmax(a, b)

    assert both_ways(maximums, f32(1), f32(NAN)) == repr(tuple(map(f32, (1, NAN, 1))))
    assert both_ways(maximums, f32(NAN), f32(1)) == repr(tuple(map(f32, (NAN, NAN, 1))))


def test_shifts():
    shifted = both_ways(
        lambda u, i, n, b: (u >> 4, i >> n, i << n, b << 1), u64(2**63), i32(-20), 32, u8(200)
    )
    assert shifted == repr((u64(2**59), i32(-1), i32(0), u8(144)))


def test_powers():
    powers = both_ways(lambda a, n, b, c: (a**n, a**39, b**3, c**0.5), i64(3), 39, f32(-2), f32(-8))
    assert powers == repr((*[i64(4052555153018976267)] * 2, f32(-8), f32(NAN)))
    with pytest.raises(ValueError, match="negative integer powers"):
        on_device(operator.pow, i32(2), -1)
    same_as_python(lambda n: n**-1, 4)


def test_round_goes_to_even():
    assert both_ways(lambda *xs: [round(x) for x in xs], f32(0.5), 1.5, f64(6.5)) == "[0, 2, 6]"
    same_as_python(lambda x: (round(x, 2), np.round(x, -1), np.round(x)), f64(1234.5678))


def test_numpy_bools_do_not_add_up_but_python_bools_do():
    both_ways(lambda x, y: ((x > 0) + (y > 0), ~(x > 0)), f32(1), f32(2))
    both_ways(lambda x, y: ((x > 0) + (y > 0), (x > 0) & (y > 0), -(x > 0)), 1, 2)


def edge_values(type):
    if type in (bool, np.bool_):
        return np.array([False, True])
    if np.issubdtype(type, np.integer):
        low, high = np.iinfo(type).min, np.iinfo(type).max
        picks = [0, 1, 2, 3, 7, 8, 33, 100, -1, -2, -5, low, low + 1, high, high // 2 + 1]
        return np.array([x for x in picks if low <= x <= high], type)
    picks = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 0.1, 7.75, -100.3, 6e-8, 65504, INF, -INF, NAN]
    if np.issubdtype(type, np.complexfloating):
        return np.array([0, 1, -2, 1j, 1.5 - 0.5j, -3 + 4j, -0.25 - 2j], type)
    return np.array(picks).astype(type)


@fp.kernel(contract=False, checked=False)
def apply_each(functions, columns, outputs):
    for i in range(fp.global_idx.x, len(columns[0]), fp.global_dim.x):
        for function, output in zip(functions, outputs, strict=True):
            result = function(*[column[i] for column in columns])
            assert type(result) is output.dtype.type
            output[i] = result


def check_on_all_edges(functions, *types, ulps=0, signed_zeros=True):
    """Compares with NumPy, for each function that takes these types."""
    rows = list(itertools.product(*map(edge_values, types)))
    columns = [np.array(column) for column in zip(*rows, strict=True)]
    expected = {}
    for function in functions:
        try:
            with quiet_numpy():
                expected[function] = np.array([function(*row) for row in rows])
        except (TypeError, ValueError):
            continue
    outputs = tuple(fp.empty_like(values) for values in expected.values())
    apply_each[4, 32](tuple(expected), tuple(map(fp.asarray, columns)), outputs)
    for (function, wanted), output in zip(expected.items(), outputs, strict=True):
        found = output.numpy()
        with quiet_numpy():
            same = (found == wanted) | ((found != found) & (wanted != wanted))
            if wanted.dtype.kind in "fc" and ulps:
                same |= abs(found - wanted) <= ulps * np.spacing(abs(wanted))
            elif wanted.dtype.kind == "f" and signed_zeros:
                same &= (np.signbit(found) == np.signbit(wanted)) | np.isnan(wanted)
        wrong = [(rows[i], found[i], wanted[i]) for i in np.flatnonzero(~same)]
        assert not wrong, (function, wrong[:3])
    assert expected


OPERATORS = [
    getattr(operator, name)
    for name in (
        *("add", "sub", "mul", "truediv", "floordiv", "mod", "lshift", "rshift"),
        *("and_", "or_", "xor", "eq", "ne", "lt", "le", "gt", "ge"),
    )
]
REALS = [np.bool_, *INTEGERS, *FLOATS]


def partners(type):
    """Every real type, or in a quick run this one and a seeded three of the rest."""
    others = [other for other in REALS if other is not type]
    return [type, *random.Random(type.__name__).sample(others, 3)] if is_quick() else REALS


@pytest.mark.parametrize("left", REALS)
def test_operators_on_all_pairs_of_types(left):
    for right in partners(left):
        check_on_all_edges(OPERATORS, left, right)


INEXACT = {
    *(np.power, np.float_power, np.cbrt, np.hypot, np.logaddexp, np.logaddexp2),
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p),
    *(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2),
    *(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh),
    *(np.radians, np.deg2rad, np.degrees, np.rad2deg),
}
EXTREMES = {np.minimum, np.maximum, np.fmin, np.fmax}


@pytest.mark.parametrize(
    "type", quickly([np.bool_, np.int8, np.uint16, i32, u64, i64, *FLOATS], [np.int8, u64, *FLOATS])
)
def test_numpy_functions(type):
    skipped = {np.ldexp} | ({np.reciprocal} if type not in FLOATS else set())
    skipped |= {np.nextafter} if np.dtype(type).itemsize <= 2 and type is not np.uint16 else set()
    for arity in (1, 2):
        ufuncs = [f for f in IMPLEMENTATIONS if f.nin == arity and f not in skipped]
        exact = [f for f in ufuncs if f not in INEXACT | EXTREMES]
        check_on_all_edges(exact, *[type] * arity)
        # `np.power` takes a square root for 0.5, which differs at -inf. `**` does not.
        inexact = [operator.pow if f is np.power else f for f in ufuncs if f in INEXACT]
        check_on_all_edges(inexact, *[type] * arity, ulps=8)
    check_on_all_edges(sorted(EXTREMES, key=str), type, type, signed_zeros=False)


@pytest.mark.parametrize("type", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("extreme", "zero"), [(np.fmin, 0.0), (np.fmax, -0.0)])
def test_an_extreme_passes_over_a_nan_in_a_variable_that_was_zero(extreme, zero, type):
    def lagging(x, y, out):
        last = type(zero)
        for i in range(len(x)):
            out[i] = extreme(x[i], last)
            last = y[i]

    x, y = np.array([[1, 1, -1, np.nan, 2, 3], [np.nan, np.nan, 5, -4, np.nan, 0]], type)
    out, expected = fp.zeros(6, type), np.zeros(6, type)
    lagging(x, y, expected)
    fp.kernel(lagging)[1, 1](fp.asarray(x), fp.asarray(y), out)
    assert out.numpy().tolist() == expected.tolist()


@pytest.mark.parametrize("type", [np.complex64, np.complex128])
def test_complex_numbers(type):
    check_on_all_edges([operator.add, operator.sub, operator.mul, operator.eq], type, type)
    check_on_all_edges([operator.add, operator.mul, operator.ne], type, f64)
    check_on_all_edges([operator.truediv, operator.pow], type, type, ulps=40)
    functions = [abs, np.conj, np.sqrt, np.exp, np.log, np.sin, np.cos, np.tan, np.tanh, np.angle]
    check_on_all_edges(functions, type, ulps=8)
    same_as_python(lambda z, x: (z.real, z.imag, z * 2j + 1, x * 1j, bool(z)), type(1 - 2j), f32(3))
    same_as_python(lambda z: (z * z, complex(z.imag, 1), cmath.sqrt(z), abs(z)), 3 + 4j)


def test_bfloat16_promotes_like_float16():
    def mix(b, h, small, word):
        return [type(x) for x in (b + 1, b * 0.5, b + small, b + word, b + h, np.sqrt(b))]

    kinds = [fp.bfloat16] * 3 + [f64, f32, fp.bfloat16]
    assert on_device(mix, fp.bfloat16(3), f16(1), u8(1), i32(1)) == repr(kinds)
    check_on_all_edges([operator.add, operator.mul, operator.lt], fp.bfloat16, fp.bfloat16)


@fp.kernel(checked=False)
def convert_all(source, target):
    for i in range(fp.global_idx.x, len(source), fp.global_dim.x):
        target[i] = source[i]


def converted(values, dtype):
    target = fp.empty(len(values), dtype)
    convert_all[8, 64](fp.asarray(values), target)
    return target.numpy()


@pytest.mark.parametrize("half", [f16, fp.bfloat16])
@pytest.mark.parametrize("wide", [f32, f64])
def test_every_16_bit_float_converts_both_ways(half, wide):
    halves = np.arange(2**16, dtype=np.uint16).view(half)
    with quiet_numpy():
        exact = halves.astype(wide)
        np.testing.assert_array_equal(converted(halves, wide), exact)
    # Between each two neighbours: a tie goes to the even one, and anything else to the nearer.
    bits = np.flatnonzero(np.isfinite(exact[:-1]) & np.isfinite(exact[1:])).astype(np.uint16)
    low, high = exact[bits], exact[bits + 1]
    ties = low / 2 + high / 2
    values = np.concatenate([low, ties, np.nextafter(ties, low), np.nextafter(ties, high)])
    expected = np.concatenate([bits, bits + bits % 2, bits, bits + 1])
    np.testing.assert_array_equal(converted(values, half).view(np.uint16), expected)
    specials = np.array([INF, -INF, NAN, np.finfo(wide).max], wide)
    np.testing.assert_array_equal(converted(specials, half).astype(f32), [INF, -INF, NAN, INF])


@pytest.mark.parametrize("source", REALS)
def test_storing_converts_as_astype_does_and_floats_saturate(source):
    values = edge_values(source)
    if source in (f32, f64):
        values = np.append(values, np.array([2**31, -(2**31) - 256, 2**63, 2**64, -0.9], source))
    for target in REALS if source is f32 else partners(source):
        with quiet_numpy():
            expected = values.astype(target)
        if source in FLOATS and target in INTEGERS:
            low, high = np.iinfo(target).min, np.iinfo(target).max
            clipped = [0 if x != x else int(max(low, min(high, x))) for x in values.tolist()]
            expected = np.array(clipped, target)
        np.testing.assert_array_equal(converted(values, target), expected, strict=True)


@pytest.mark.parametrize(("source", "bits"), [(f16, np.uint16), (f32, np.uint32), (f64, u64)])
def test_storing_the_low_bits_of_a_computed_float(source, bits):
    def low_bits(x, bytes, shorts, words):
        bytes[0] = shorts[0] = words[0] = (x[0] + x[1]).view(bits)

    agrees(low_bits, np.array([1.1, 2.7], source), *(np.zeros(1, t) for t in ("u1", "u2", "u4")))


def test_conversion_builtins():
    def convert(x, n):
        return (
            int(x),
            float(x),
            bool(x),
            np.int8(x),
            f16(n),
            x.astype(np.int16),
            x.item(),
            x.view(i32),
        )

    both_ways(convert, f32(-7.75), 2049)
    with pytest.raises(OverflowError, match="Python integer 200 out of bounds for int8"):
        on_device(np.int8, 200)
    with pytest.raises(OverflowError, match="does not fit in 64 signed bits"):
        on_device(int, u64(2**63))


def test_integers_compare_by_value():
    def compare(a, n):
        return a < n, a == n, n <= a, a > -1, a < 2**70, a != 256

    for a, n in [(u8(255), -1), (u8(0), 256), (u64(2**64 - 1), -1), (np.int8(-1), 255)]:
        both_ways(compare, a, n)


def test_run_time_python_numbers_compute_as_64_bits():
    def edges(n, zero):
        return n + 1, n // zero, n % zero, 1 / zero, -1.0 // zero, 1 << (zero + 70)

    assert on_device(edges, 2**63 - 1, 0) == repr((-(2**63), 0, 0, INF, -INF, 0))
    with pytest.raises(ZeroDivisionError):
        on_device(lambda: 1 // 0)


def test_math_keeps_the_float_type_and_does_not_raise():
    def roots(x, y, n):
        return (
            math.sqrt(x),
            math.sqrt(y),
            math.sqrt(n),
            math.log(x - x),
            math.sqrt(-y),
            math.sqrt(-1),
        )

    assert on_device(roots, f32(4), 9.0, i32(16)) == repr((f32(2), 3.0, 4.0, f32(-INF), NAN, NAN))


def test_math_functions_agree_with_python():
    def everything(x, y, n):
        return (
            *(math.sin(x), math.cos(x), math.tan(x), math.asin(x), math.acos(x), math.atan(x)),
            *(
                math.sinh(x),
                math.cosh(x),
                math.tanh(x),
                math.asinh(x),
                math.acosh(y),
                math.atanh(x),
            ),
            *(math.exp(x), math.exp2(x), math.expm1(x), math.log(y), math.log(y, 3), math.log2(y)),
            *(math.log10(y), math.log1p(x), math.cbrt(y), math.pow(y, x), math.atan2(x, y)),
            *(math.erf(x), math.erfc(x), math.gamma(y), math.lgamma(y), math.hypot(x, y, n)),
            *(math.degrees(x), math.radians(y), math.dist((x, y), (1, n)), math.pi * x),
        )

    def exact(x, y, n):
        return (
            *(math.floor(x), math.ceil(x), math.trunc(-y), math.fabs(x), math.copysign(y, x)),
            *(math.fmod(y, x), math.remainder(y, x), math.ldexp(x, n), math.nextafter(x, y)),
            *(math.frexp(y), math.modf(-y), math.isnan(x), math.isinf(x), math.isfinite(x)),
            *(math.gcd(n, 18), math.lcm(n, 18, -5), math.isqrt(n * 1000), math.factorial(n)),
            *(math.isclose(x, y), math.isclose(x, x * 1.01, rel_tol=0.1), math.prod((x, y, n))),
            *(divmod(y, x), abs(x), pow(n, 2), min(x, y, 0.0), n.bit_length(), n.bit_count()),
        )

    arguments = (-0.375, 5.25, 12)
    np.testing.assert_allclose(
        eval(on_device(everything, *arguments)), everything(*arguments), 2e-15
    )
    same_as_python(exact, *arguments)


def test_numpy_helpers():
    def helpers(x, n):
        limits = np.finfo(x.dtype).eps, np.iinfo(n.dtype).max, x.dtype.type(2), np.pi
        return (
            np.clip(x, 0, 1),
            np.clip(n, -500, 2),
            np.where(x > 0, n, 0.5) + 0,
            np.ldexp(x, n),
            limits,
        )

    same_as_python(helpers, f32(1.5), np.int8(3))


def test_where_paths_meet_a_variable_has_one_type():
    def meet(c, a, b):
        return a if c else b

    for a, b, expected in [
        (1, f32(2), f32(1)),
        (1, 2.5, 1.0),
        (True, 5, 1),
        (u8(1), np.int16(2), np.int16(1)),
        (np.int16(1), f32(2), f32(1)),
        (0.5, i32(2), f64(0.5)),
        (f32(1), 1j, np.complex64(1)),
    ]:
        assert on_device(meet, True, a, b) == repr(expected)
    assert on_device(meet, False, 300, u8(2)) == "np.uint8(2)"
    with pytest.raises(OverflowError):
        on_device(meet, True, 300, u8(2))


@pytest.mark.parametrize("kind", [np.int8, np.int16, np.int32])
def test_the_negation_of_the_least_integer_wraps_before_it_widens(kind):
    with quiet_numpy():
        same_as_python(lambda x: (i64(-x), i64(abs(x)), i64(0 - x)), kind(np.iinfo(kind).min))


@pytest.mark.parametrize("kind", [f16, f32, f64])
@pytest.mark.parametrize("zero", [0.0, -0.0], ids=["plus", "minus"])
def test_a_tie_with_a_constant_zero_keeps_the_first_sign(kind, zero):
    bound = kind(zero)

    def extremes(w, x, y, z):
        return min(bound, w), max(bound, x), min(y, bound), max(z, bound)

    def choices(w, x, y, z):
        first = (w if w <= bound else bound, x if x >= bound else bound)
        return first, (bound if y >= bound else y, bound if z <= bound else z)

    for value in (0.0, -0.0, 1.0, -1.0, NAN):
        same_as_python(extremes, *[kind(value)] * 4)
        same_as_python(choices, *[kind(value)] * 4)
