"""`fp.map`, and the fills and copies of `fp.Array`, against NumPy."""

import operator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, codes, counting
from views import layouts, numbers, quick, room, shapes, transposed

import fencepost as fp
from fencepost.core.types.arrays import describe

T = TypeVar("T")
pytestmark = pytest.mark.usefixtures("device")


@dataclass(frozen=True)
class Bar(Generic[T]):
    a: T
    b: T


def test_a_closure_over_a_constructor_maps_as_the_constructor_does():
    foo = lambda f: lambda *args: f(*args)  # noqa: E731, PLW0108
    a, b = numbers(1001, np.float32), numbers(1001, np.float32, 1)
    wrapped, direct = (fp.map(f, fp.asarray(a), fp.asarray(b)) for f in (foo(Bar), Bar))
    assert wrapped.dtype == direct.dtype == fp.dtype(Bar[np.float32])
    assert wrapped.numpy().tolist() == direct.numpy().tolist() == list(zip(a, b, strict=True))
    assert_same(fp.map(lambda bar: bar.a * isinstance(bar, Bar), wrapped).numpy(), a)


def broadcastable(data, shape):
    kept = shape[data.draw(st.integers(0, len(shape))) :] if data.draw(st.booleans()) else shape
    return tuple(n if data.draw(st.integers(0, 3)) else 1 for n in kept)


def mix(x, y):
    return x * y + x


@pytest.mark.compiles_once
@pytest.mark.parametrize(
    "dtypes",
    [
        (np.float32, np.float32),
        (np.uint8, np.int8),
        (np.bool_, np.bool_),
        (np.float16, np.int64),
        (np.complex64, np.float32),
    ],
)
def test_any_shapes_strides_and_offsets(dtypes):
    @quick(12)
    @given(st.data(), shapes())
    def check(data, shape):
        host, moved = [], []
        for seed, dtype in enumerate(dtypes):
            own = broadcastable(data, shape) if seed else shape
            flat, view = numbers(room(own), dtype, seed), data.draw(layouts(own))
            host.append(view(flat))
            moved.append(view(fp.asarray(flat)))
        result, expected = fp.map(mix, *moved), np.asarray(mix(*host))
        assert result.shape == expected.shape
        assert_same(result.numpy(), expected)

    check()


@pytest.mark.compiles_once
def test_out_may_be_an_input_or_overlap_one():
    @quick(40)
    @given(st.data(), shapes(ranks=(0, 2)))
    def check(data, shape):
        host = np.arange(room(shape), dtype=np.int32)
        flat, out = fp.asarray(host), data.draw(layouts(shape))
        x = out if data.draw(st.booleans()) else data.draw(layouts(shape))
        y = data.draw(layouts(broadcastable(data, shape)))
        target = out(flat)
        assert fp.map(np.subtract, x(flat), y(flat), out=target) is target
        out(host)[...] = x(host) - y(host)
        assert np.array_equal(flat.numpy(), host)

    check()


def test_a_square_is_transposed_onto_itself_and_a_line_is_shifted():
    host = np.arange(300 * 300, dtype=np.float32).reshape(300, 300)
    a = fp.asarray(host)
    fp.map(operator.add, transposed(a, (1, 0)), a, out=a)
    host = host.T + host
    assert np.array_equal(a.numpy(), host)
    line = a.reshape(-1)
    fp.map(operator.neg, line[:-1], out=line[1:])
    assert np.array_equal(line.numpy()[1:], -host.ravel()[:-1])


def test_numbers_are_weak_and_other_arguments_are_passed_whole():
    x = numbers(9, np.uint8)
    a = fp.asarray(x)
    assert_same(fp.map(np.add, a, 250).numpy(), x + 250)
    assert_same(fp.map(np.multiply, np.float32(0.5), a).numpy(), np.float32(0.5) * x)
    assert_same(
        fp.map(lambda x, s, f: f(x * s.a), a, Bar(1j, 0), np.exp).numpy().round(9),
        np.exp(x * 1j).round(9),
    )
    assert_same(fp.map(lambda: 7).numpy(), np.int64(7))
    with pytest.raises(OverflowError):
        fp.map(np.add, a, 300).numpy()


class Polar(NamedTuple):
    radius: np.float32
    turns: np.int16


@dataclass
class Nested:
    polar: Polar
    pair: tuple


def test_tuples_give_several_arrays_and_structs_one():
    x = numbers(70, np.float32)
    a = fp.asarray(x)
    (quotient, rest), big = fp.map(lambda x: (divmod(x, 3), x > 4), a)
    for actual, expected in zip((quotient, rest, big), (*divmod(x, 3), x > 4), strict=True):
        assert_same(actual.numpy(), expected)
    nested = fp.map(lambda x: Nested(Polar(x, 2), (x, -x)), a).numpy()
    assert nested.dtype["polar"] == fp.dtype(Polar)
    assert nested["polar"].tolist() == [(v, 2) for v in x]
    assert_same(nested["pair"], np.stack([x, -x], 1))


def test_several_outputs_may_swap_their_inputs():
    host = np.array([(i, -i) for i in range(50)], [("p", "i4"), ("q", "i4")])
    a = fp.asarray(host)
    fp.map(lambda p, q: (q, p), a["p"], a["q"], out=(a["p"], a["q"]))
    assert a.numpy().tolist() == [(-i, i) for i in range(50)]
    old = fp.empty_like(a)
    fp.map(lambda r: ((0, 0), r), a, out=(a, old))
    assert old.numpy().tolist() == [(-i, i) for i in range(50)]
    assert fp.map(lambda r: r, old).numpy().tolist() == old.numpy().tolist()


def test_out_converts_and_may_be_larger_than_the_inputs():
    out = fp.map(lambda x: x * 1.5, fp.asarray([1, 3]), out=fp.zeros((2, 2), np.int8))
    assert_same(out.numpy(), np.int8([[1, 4], [1, 4]]))


def test_a_sweep_over_a_captured_number_compiles_once_in_all():
    a, table = fp.asarray(np.arange(4)), fp.asarray(np.float32([5, 6, 7, 8]))
    compiles = []
    for s in (1.0, 2.5, -3.0):
        with counting() as counts:
            result = fp.map(lambda i: table[i] * s, a)  # noqa: B023
        assert_same(result.numpy(), table.numpy() * s)
        compiles += counts[:1]
    assert compiles[1:] == [0, 0]


def test_an_exception_shows_the_line_of_the_function():
    def root(x):
        if x < 0:
            raise ValueError(f"{x} is negative")
        return np.sqrt(x)

    with pytest.raises(ValueError, match=r"-2\.0 is negative") as error:
        fp.map(root, fp.asarray([1.0, 4.0, -2.0, 9.0, 16.0])).numpy()
    assert error.traceback[-1].name == "root"


def undecided(x):
    if x > 0:
        return x
    return None


def test_a_function_with_no_single_type_is_refused():
    with pytest.raises(fp.CompileError) as error:
        fp.map(undecided, fp.zeros(3))
    (diagnostic,) = error.value.diagnostics
    assert (diagnostic.code, "None" in diagnostic.message) == ("E0410", True)
    assert diagnostic.span.file == __file__


@pytest.mark.parametrize(
    ("f", "code"),
    [
        (lambda x: None, "E0410"),
        (lambda x: (x, "m"), "E0410"),
        (lambda x, y: x, "E0302"),
        (lambda x: fp.thread_idx.x, "E0408"),
        (hex, "E0301"),
    ],
)
def test_an_error_points_at_the_users_code_and_never_at_ours(f, code):
    with pytest.raises(fp.CompileError) as error:
        fp.map(f, fp.zeros(3))
    assert codes(error) == [code]
    assert error.value.diagnostics[0].span.file == __file__
    assert "kernels" not in str(error.value)


def test_bad_arguments():
    a, b = fp.zeros(3), fp.zeros(4)
    frozen = a._derive(lambda layout: np.broadcast_to(layout, (2, 3)))
    for kind, message, call in [
        (ValueError, r"`args\[0\]` \(3,\), `args\[1\]` \(4,\)", lambda: fp.map(max, a, b)),
        (ValueError, r"the shape \(1,\), and the result", lambda: fp.map(abs, a, out=b[:1])),
        (ValueError, "share their memory", lambda: fp.map(abs, a, out=frozen)),
        (ValueError, "gives one value", lambda: fp.map(abs, a, out=(a, b[:3]))),
        (ValueError, "overlaps", lambda: fp.map(divmod, a, 2, out=(b[1:], b[:3]))),
        (TypeError, r"is a `list`: pass `fp\.asarray", lambda: fp.map(abs, [1])),
        (TypeError, "must be a function, not an array", lambda: fp.map(a, abs)),
        (TypeError, "`out` must be an array", lambda: fp.map(abs, a, out=3)),
        (TypeError, "string", lambda: fp.map(abs, np.array(["a"]))),
        (TypeError, r"fp\.map", lambda: a + a),
    ]:
        with pytest.raises(kind, match=message):
            call()


@pytest.mark.parametrize("value", [np.float32(1.5), np.int16(-2), np.float64(0.1), np.int64(-1)])
def test_fills_small_and_large(value):
    for size in (1001, (9 << 20) // value.itemsize):
        a, host = fp.zeros(size, value.dtype), np.zeros(size, value.dtype)
        for part in (slice(3, -2), slice(None, None, -7)):
            a[part] = host[part] = value * (part.step is None or 2)
        assert np.array_equal(a.numpy(), host)


@pytest.mark.compiles_once
def test_assignment_between_views_that_may_overlap():
    @quick(25)
    @given(st.data(), shapes())
    def check(data, shape):
        host = np.arange(room(shape), dtype=np.int32)
        flat, target = fp.asarray(host), data.draw(layouts(shape))
        source = data.draw(layouts(broadcastable(data, shape)))
        target(flat)[...] = source(flat)
        target(host)[...] = source(host).copy()
        assert np.array_equal(flat.numpy(), host)

    check()


@pytest.mark.parametrize("out", [None, "given"])
def test_a_mapped_function_has_no_index(out):
    a = fp.zeros((2, 3))
    with pytest.raises(fp.CompileError, match=r"(?s)has no index.*one more array"):
        fp.map(lambda x: x + fp.index()[0], a, out=out and a)


def test_a_function_that_cannot_be_compiled_is_named():
    for function, name in ((np.unique, "this call was given"), (np.spacing, "`spacing`")):
        with pytest.raises(fp.CompileError, match=f"{name} cannot be compiled"):
            fp.map(function, fp.zeros(3))


@pytest.mark.compiles_once
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32])
def test_numpy_functions_with_two_results(dtype):
    x = np.array([-2.5, 0, 7, 1000.25]).astype(dtype)
    results = fp.map(lambda x: (*np.modf(x), *np.frexp(x)), fp.asarray(x))
    for result, expected in zip(results, (*np.modf(x), *np.frexp(x)), strict=True):
        assert_same(result.numpy(), expected)


def test_assignments_that_cannot_be():
    a = fp.zeros((2, 3))
    with pytest.raises(ValueError, match=r"\(4,\) cannot be broadcast to \(2, 3\)"):
        a[...] = np.zeros(4)
    with pytest.raises(TypeError, match="complex64 cannot become float64"):
        a[...] = fp.zeros(3, np.complex64)


def test_a_function_that_always_raises_is_told_what_it_raises():
    with pytest.raises(fp.CompileError, match="it raises OverflowError: Python integer -1 out of"):
        fp.map(lambda v: v + (-1), fp.zeros(2, np.uint8))


@pytest.mark.parametrize("rank", [33, 64])
def test_as_many_axes_as_numpy_has(rank):
    x, y = np.arange(6).reshape((2, *[1] * (rank - 2), 3)), np.arange(3)
    assert_same(fp.map(operator.add, fp.asarray(x), fp.asarray(y)).numpy(), x + y)
    assert_same(fp.reduce(np.add, fp.asarray(x), axis=-1).numpy(), x.sum(axis=-1))
    with pytest.raises(ValueError, match="cannot be broadcast"):
        fp.map(operator.add, fp.asarray(x), fp.asarray(y[:2]))


def test_a_numpy_scalar_that_offers_dlpack_is_a_number(device):
    class Scalar(np.float32):
        """Like every scalar of NumPy 2.6."""

        def __dlpack__(self, **options):
            return np.array(self).__dlpack__(**options)

        def __dlpack_device__(self):
            return 1, 0

    assert describe(Scalar(2)) is None
    assert fp.map(lambda x, y: x * y, fp.asarray([1.5]), Scalar(2)).numpy().tolist() == [3]


def test_the_result_of_a_reduction_is_an_array_with_no_axes():
    x = fp.full(4, 1.0)
    total = fp.reduce(np.add, x)
    assert fp.map(lambda v: v / total, x).numpy().tolist() == [0.25] * 4
    assert fp.map(lambda v: v / total[()], x).numpy().tolist() == [0.25] * 4
