"""NumPy inside a kernel. `random_arrays.py` covers the operators and functions one by one."""

import dataclasses
from typing import Literal

import numpy as np
import pytest
from support import agrees, assert_same, counting, on_device, quickly, refused, same_as_python

import fencepost as fp

pytestmark = pytest.mark.usefixtures("device")
RNG = np.random.default_rng(0)


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(dtype)


def test_the_volumes_of_tetrahedra():
    @fp.kernel
    def volumes(points, tets, out):
        e = fp.index()
        corners = points[tets[e]]
        out[e] = abs(np.linalg.det(corners[1:] - corners[0])) / 6

    points, tets, out = whole(9, 3), np.argsort(whole(5, 9))[:, :4], fp.zeros(5, np.float32)
    volumes.over(5)(fp.asarray(points), fp.asarray(tets), out)
    expected = abs(np.linalg.det(points[tets[:, 1:]] - points[tets[:, :1]])) / 6
    np.testing.assert_allclose(out.numpy(), expected, atol=1e-3)


def differences(x, out):
    d = x[1] - x[0]
    out[0] = d @ d


def test_a_kernel_is_specialised_on_the_extents_that_it_needs(each_path):
    kernel, out = fp.kernel(differences), fp.zeros(1, np.float32)
    with counting() as counts:
        for shape in [(2, 3), (9, 3), (2, 3), (2, 2), (2, 3), (2, 2), (5, 2)]:
            kernel[1, 1](fp.asarray(x := whole(*shape)), out)
            assert out.item() == ((x[1] - x[0]) ** 2).sum()
    assert counts[0] <= 3
    found = refused(differences, whole(2, 65), whole(1), code="E0205")
    assert "axis 1 of `x` has 65 elements" in found.notes[0]


@pytest.mark.parametrize("form", ["compiled", "saved", "signature"])
def test_compiled_code_refuses_another_extent(form):
    kernel, x, out = fp.kernel(differences), fp.asarray(whole(2, 3)), fp.zeros(1, np.float32)
    c = (
        kernel.compile(signature="float32[:, 3], float32[::1]")
        if form == "signature"
        else kernel.compile(x, out)
    )
    c = fp.load_ir(c.stage("capture").ir) if form == "saved" else c
    for _ in range(3):
        c[1, 1](x, out)
    assert out.item() == (np.diff(whole(2, 3), axis=0) ** 2).sum()
    with pytest.raises(fp.LaunchError, match="x"):
        c[1, 1](fp.asarray(whole(2, 2)), out)
    with pytest.raises(fp.CompileError, match=r"float32\[:, 3\]"):
        kernel.compile(signature="float32[:, :], float32[::1]")


@pytest.mark.compiles_once
def test_long_rows_are_loops_for_any_length(monkeypatch):
    monkeypatch.delenv("FENCEPOST_DEBUG")

    def rows(a, b, out):
        out[0] = np.dot(a[0], b[1]) + ((a[1] - b[0]) ** 2).sum() + np.count_nonzero(a > 0)
        out[1] = np.linalg.norm(a[0] - b[0], 1) + a.argmax() + np.max(abs(a - b[0]))
        a[0] = a[1]
        a[1] *= 2
        a[2] = np.where(a[0] > 0, 2 * b[1] + a[2], b.sum(axis=0))
        b[:, 0] = a @ a[0]

    kernel = fp.kernel(rows)
    kernel = kernel.options(pipeline=kernel.pipeline.without("specialise"))
    with counting() as counts:
        for n in (1, 3, 70, 3000):
            given = whole(3, n), whole(3, n)[::-1].copy(), whole(2)
            kernel[1, 1](*(found := [fp.asarray(x, copy=True) for x in given]))
            rows(*given)
            for ours, theirs in zip(found, given, strict=True):
                assert np.array_equal(ours.numpy(), theirs)
    assert counts[0] == 1
    with pytest.raises(ValueError, match="5 and 4|4 and 5"):  # noqa: RUF043
        kernel[1, 1](fp.zeros((3, 5), np.float32), fp.zeros((3, 4), np.float32), found[2])
        fp.synchronize()


def test_a_long_sum_of_float32_keeps_growing():
    ones = np.broadcast_to(np.float32(1), 20_000_000)
    same_as_python(lambda x: (x.sum(), x.mean()), ones)


def test_overlapping_assignments_give_numpys_result_or_an_error():
    @fp.kernel
    def assign(a, target, source):
        a[target] = a[source] + 1

    def part(rng, count):
        step = int(rng.choice([1, 1, 1, 2, -1]))
        start = int(rng.integers(8 - (count - 1) * abs(step))) + (count - 1) * (step < 0)
        return slice(
            start, start + count * step - 8 * (step < 0) if step > 0 or start >= count else -9, step
        )

    rng, done = np.random.default_rng(1), 0
    general = assign.options(pipeline=assign.pipeline.without("specialise"))
    for _ in range(300):
        counts, host = rng.integers(1, 4, 2).tolist(), np.arange(64).reshape(8, 8)
        target, source = (tuple(part(rng, n) for n in counts) for _ in "ts")
        if host[target].shape != host[source].shape:
            continue
        try:
            general[1, 1](a := fp.asarray(host, copy=True), target, source)
            found = a.numpy()
        except ValueError as error:
            assert "overlaps" in str(error)
            assert (
                host[target].strides != host[source].strides
                or len({x.step > 0 for x in target}) > 1
            )
        else:
            host[target], done = host[source] + 1, done + 1
            assert_same(found, host)
    assert done > 150


@pytest.mark.parametrize(
    "line",
    [
        "f[i, 0] = c[i] @ f[i, 0]",
        "f[i] += c[i] @ f[i]",
        "f[i] = (f[i] + f[i].T) / 2",
        "f[i] -= f[i, 0]",
        "f[i, 1] = f[i, 1, ::-1]",
        "turn(f[i], f[i], c[i])",
    ],
)
def test_a_short_row_may_be_computed_from_itself(line):
    text = f"def turn(a, b, by):\n    a[:] = by @ b\ndef update(f, c, i):\n    {line}"
    update = fp.define(text, {})["update"]
    kernel = fp.kernel(lambda f, c: update(f, c, fp.index()))
    f, c = whole(4, 3, 3), whole(5, 3, 3)
    kernel.over(4)(found := fp.asarray(f, copy=True), fp.asarray(c))
    for i in range(4):
        update(f, c, i)
    assert_same(found.numpy(), f)


def test_a_shift_and_a_product_into_another_array_are_not_specialised():
    def shift(a, b):
        a[0, 1:] = a[0, :-1]
        b[0] = a @ a[0]

    kernel = fp.kernel(shift).compile(*map(fp.asarray, (whole(3, 3), whole(1, 3))))
    kernel[1, 1](*(found := [fp.asarray(whole(n, 5), copy=True) for n in (5, 1)]))
    shift(*(expected := [whole(5, 5), whole(1, 5)]))
    assert_same(found[1].numpy(), expected[1])


def test_memory_that_changes_inside_an_expression():
    def clear(row):
        row[:] = 0
        return 1

    def interrupted(a):
        a[1] = (a[0] + 1) * clear(a[0])

    agrees(interrupted, whole(2, 5))


def test_a_view_that_meets_a_new_array_stays_a_view():
    def bounce(v, n):
        own = v[0]
        if n > 1:
            own = -own
        v[0, 0] = 100
        own *= 2
        v[1] = own

    for n in (1, 2):
        agrees(bounce, whole(2, 3), n)


@pytest.mark.compiles_once
def test_large_arrays_and_matrices_live_in_local_memory(monkeypatch):
    monkeypatch.delenv("FENCEPOST_DEBUG")

    def large(a, out):
        counts = np.zeros(300, np.int32)
        for x in a.flat:
            counts[int(x) * 7] += 1
        out[0] = (
            (counts * np.arange(300)).sum()
            + np.sort(counts)[-3]
            + np.argsort(-counts, kind="stable")[1]
        )
        square = a @ a.T
        out[1] = np.trace(square) + square[3, 7]
        a[0].sort()

    agrees(large, whole(12, 12), np.zeros(2))


def test_reshape_of_dynamic_shared_memory_is_a_view():
    @fp.kernel
    def transpose(a, n):
        flat = fp.dynamic_shared(np.float32)
        tile = flat[: n * n].reshape(n, -1)
        i, j = fp.thread_idx.y, fp.thread_idx.x
        tile[i, j] = a[i, j]
        fp.block.sync()
        a.ravel()[i * n + j] = flat[j * n + i]

    transpose[1, (4, 4), None, 256](a := fp.asarray(whole(4, 4)), 4)
    assert_same(a.numpy(), whole(4, 4).T)


@dataclasses.dataclass
class Ray:
    origin: np.ndarray[tuple[Literal[2]], np.dtype[np.float32]]
    weight: np.float32

    def __add__(self, other):
        return Ray(self.origin + other.origin, self.weight + other.weight)


def test_rows_unpack_and_small_arrays_are_values():
    def values(x):
        ray = Ray(x[0, :2] * 2, x[1, 0])
        ray.origin[0] += 1
        return tuple(x[0]), complex(*x[1, :2].tolist()), (ray + ray).origin.tolist()

    same_as_python(values, whole(2, 3))
    assert (
        on_device(lambda x: print(x[:2, :2] > 0, x[0]), np.float32([[1, 0], [2.5, 3]]))
        == "[[True False] [True True]] [1.0 0.0]\nNone"
    )


def test_small_arrays_in_map_and_reduce():
    x = whole(4, 5)

    def around(v):
        return np.array([[v, -v], [1, v * v]], np.float32)

    expected = np.array([[around(v) for v in row] for row in x])
    out = fp.zeros((4, 5, 2, 2), np.float32)
    for _ in range(3):  # the last is replayed
        assert_same(fp.map(around, fp.asarray(x)).numpy(), expected)
        assert_same(fp.map(around, fp.asarray(x), out=out).numpy(), expected)
    rays = fp.map(lambda v: Ray(np.array([v, 2 * v]), v), fp.asarray(x))
    total = fp.reduce(Ray.__add__, rays).numpy()
    assert total["origin"].tolist() == [x.sum(), 2 * x.sum()]


def test_small_arrays_in_shuffles_collectives_and_atomics():
    @fp.kernel
    def share(x, out, totals):
        i = fp.thread_idx.x
        other = fp.warp.shuffle_xor(x[i], 1)
        other[0] += 1
        out[i, 0], out[i, 1] = other, fp.block.reduce(np.maximum, x[i])
        out[i, 2] = fp.block.scan(np.add, x[i], exclusive=True)
        fp.atomic.add(totals, i % 2, x[i], order="relaxed")
        fp.atomic.add(totals, (np.array([2, 2]), i % 3), 1, order="relaxed")

    x, out, totals = whole(64, 3), fp.zeros((64, 3, 3), np.float32), fp.zeros((3, 3), np.float32)
    share[1, 64](fp.asarray(x), out, totals)
    assert np.array_equal(out.numpy()[:, 0], x[np.arange(64) ^ 1] + [1, 0, 0])
    assert (out.numpy()[:, 1] == x.max(0)).all()
    assert np.array_equal(out.numpy()[:, 2], x.cumsum(0) - x)
    assert np.array_equal(totals.numpy(), [x[::2].sum(0), x[1::2].sum(0), [44, 42, 42]])


@pytest.mark.compiles_once
def test_special_values_in_sorts_searches_and_interpolation(monkeypatch):
    monkeypatch.delenv("FENCEPOST_DEBUG")

    def functions(a, knots):
        found = (
            np.sort(a),
            np.argsort(a, kind="stable"),
            np.searchsorted(np.sort(a), a, side="right"),
        )
        more = np.interp(a, knots, knots**2, right=-1), np.isclose(a, a[::-1]), np.nan_to_num(a)
        return a.argmin(), a.max(), np.median(a), [each.tolist()[::2] for each in (*found, *more)]

    same_as_python(
        functions, np.float64([2, np.nan, -np.inf, 2, np.inf, 0.5, 2]), np.float64([0, 1, 4])
    )


# Linear algebra


def matrices(n, dtype):
    """Random matrices, and ones that are ill-conditioned, badly scaled or have equal values."""
    rng, digits = np.random.default_rng(n), np.finfo(dtype).precision
    u, v = (np.linalg.qr(rng.normal(size=(600, n, n)))[0] for _ in "uv")
    values = 10.0 ** -rng.uniform(0, digits - 1.5, (600, n))
    values[:100], values[100:200, -1] = rng.uniform(0.5, 2, (100, n)), values[100:200, 0]
    values[200:300] *= 10.0 ** rng.choice([-20, 20], (100, 1))
    return (u * values[:, None]) @ v, (u * values[:, None]) @ u.mT


def applied(function, a, *more):
    arrays = [fp.asarray(x) for x in (a, *more)]
    found = fp.map(lambda i: function(*[x[i] for x in arrays]), fp.asarray(np.arange(len(a))))
    return [x.numpy().astype(complex) for x in found]


def assert_small(residual, scale, dtype, factor=8):
    size = abs(residual).reshape(len(residual), -1).max(1)
    assert (size <= factor * np.finfo(dtype).eps * scale).all(), (size / scale).max()


def largest(a):
    return np.linalg.norm(a.astype(complex), 2, axis=(1, 2))


SIZES = [(2, np.float32), (3, np.float32), (3, np.float64), (4, np.float64)]


@pytest.mark.parametrize("case", quickly([*SIZES, (7, np.float64), (2, np.complex64)], SIZES[:2]))
def test_elimination_has_small_residuals(case):
    n, dtype = case
    a, symmetric = (x.astype(dtype) for x in matrices(n, dtype))
    a = a * (1 + 1j) if dtype is np.complex64 else a
    b = (a @ RNG.normal(size=(600, n, 1)))[..., 0].astype(dtype)

    def solutions(a, symmetric, b):
        sign, logarithm = np.linalg.slogdet(a)
        return (
            np.linalg.solve(a, b),
            np.linalg.inv(a),
            np.linalg.cholesky(symmetric),
            np.linalg.det(a),
            sign,
            logarithm,
        )

    x, inverse, lower, det, sign, logarithm = applied(solutions, a, symmetric, b)
    size = largest(a)
    assert_small((a @ x[..., None])[..., 0] - b, size * np.linalg.norm(x, axis=1), dtype)
    assert_small(a @ inverse - np.eye(n), size * largest(inverse), dtype)
    assert_small(lower @ lower.conj().mT - symmetric, largest(symmetric), dtype)
    assert not np.triu(lower, 1).any()
    exact, usual = np.linalg.det(a.astype(complex)), abs(np.log10(size)) < 10
    error = abs(exact) * size * largest(inverse)
    assert_small((det - exact)[usual], error[usual], dtype, 64)  # NumPy goes through the logarithm
    assert_small((sign * np.exp(logarithm) - exact)[usual], error[usual], dtype, 64)


@pytest.mark.parametrize("case", quickly(SIZES, SIZES[:2]))
def test_decompositions_have_small_residuals(case):
    n, dtype = case
    a, symmetric = (x.astype(dtype) for x in matrices(n, dtype))
    for each in (a, symmetric):
        each[0], each[1], each[2], each[3] = 0, np.eye(n), 1, -np.eye(n)[::-1]

    def decompositions(a, symmetric):
        return *np.linalg.svd(a), *np.linalg.eigh(np.tril(symmetric))

    u, s, vh, w, v = (x.real for x in applied(decompositions, a, symmetric))
    assert_small(u * s[:, None] @ vh - a, largest(a), dtype, 16)
    assert_small(v * w[:, None] @ v.mT - symmetric, largest(symmetric), dtype, 16)
    for q in (u, vh, v):
        assert_small(q @ q.mT - np.eye(n), np.ones(len(q)), dtype, 24)
    assert (s >= 0).all()
    assert (np.diff(s) <= 0).all()
    assert (np.diff(w) >= 0).all()


@pytest.mark.parametrize("name", ["inv", "cholesky"])
def test_a_singular_matrix_raises(name):
    function, a = getattr(np.linalg, name), np.float32([[4, 2, 2], [2, 1, 1], [2, 1, 49]])
    with pytest.raises(np.linalg.LinAlgError) as expected:
        function(a)
    with pytest.raises(np.linalg.LinAlgError, match=str(expected.value)):
        on_device(lambda a: function(a).tolist(), a)


def test_what_numpy_would_refuse_is_a_compile_error():
    def narrowing(k):
        k[0] += np.ones(3)

    refused(narrowing, whole(2, 3, dtype=np.int32), code="E0303")
    assert (
        ".any()" in refused(lambda x: print(1 if x[0] > 0 else 2), whole(2, 3), code="E0303").help
    )
    assert "np.where" in refused(lambda x: print(x[x > 0]), whole(3), code="E0205").help
    refused(lambda: print(np.tile(np.ones(2), (10**6, 10**6)).sum()), code="E0105")


def test_a_constant_array_changes_through_a_run_time_slice():
    def change(j):
        v = np.full(4, 3)
        v[j : j + 1] -= j
        return v.tolist(), np.linalg.norm(np.zeros(0), np.inf)

    same_as_python(change, 2)


def test_an_array_with_no_axes_is_mutable_and_acts_as_a_number():
    def increment(a):
        a += 1

    def counts(x):
        a, b, c = np.array(0.5), np.zeros_like(x[0]), np.asarray(2)
        for each in (a, b, c):
            increment(each)
        x[0] = a
        return x[0], float(b), x[c], np.sqrt(a * 6), a > 1, a[()], bool(b)

    same_as_python(counts, whole(5))


def test_the_calls_that_make_no_copy_in_numpy_make_none():
    def views(m):
        a = m.copy()
        found = np.linalg.matrix_power(a, 1), a.conj(), a.astype(a.dtype, copy=False), np.diag(a)
        more = np.float32(a), np.squeeze(a[None]), np.conj(a), np.take(a, 0, axis=0)
        a[0, 0] = 77
        return [each.flat[0] for each in (*found, *more)]

    def squeezed(m):
        a, b = m.copy(), m.copy()
        found = np.squeeze(a), np.float32(b)
        a[0, 0] = b[0, 0] = 77
        return [each[0, 0] for each in found]

    def without_axes():
        a, b, c = np.ones(2), np.ones(1), np.ones(1)
        first, second, third = a[0, ...], b.reshape(()), np.squeeze(c)
        first += 1
        second += 2
        c += 3
        return a[0], b[0], third + 0

    same_as_python(views, whole(2, 2))
    same_as_python(squeezed, whole(2, 2))
    same_as_python(without_axes)


def test_more_functions_and_their_outputs():
    def functions(m, x):
        a, b = np.zeros_like(x), np.zeros_like(m)
        np.multiply(x, 2, a)
        np.matmul(m, m, out=b)
        found = a, b, np.diff(x, 2), np.polyval([2, 0, 1], x), np.subtract.outer(x[:2], m[0])
        equal = np.array_equal(x, x + 0), np.array_equal(x, m)
        return [each.tolist() for each in (*found, np.take(m, [3, 0]))], equal

    same_as_python(functions, whole(2, 2), whole(3))


def test_the_diagonal_of_an_array_in_memory_with_more_axes_comes_last():
    same_as_python(
        lambda m: (np.trace(m)[1], m.diagonal(1)[2, 0], m.diagonal().shape), whole(2, 3, 4)
    )


def test_a_diagonal_is_read_only():
    def of_a_copy(m):
        d = np.diag(m.copy())
        d *= 2

    def of_an_argument(m):
        m.diagonal()[0] = 9

    for function in (of_a_copy, of_an_argument):
        assert "diagonal" in refused(function, whole(2, 2), code="E0305").message


def test_a_broadcast_has_numpys_values_and_is_read_only():
    def changed(m):
        np.broadcast_to(m.copy(), (2, 3))[0, 0] = 9

    same_as_python(
        lambda m: (*np.broadcast_to(m.copy(), (2, 3))[1], *np.broadcast_to(2, 3)), whole(3)
    )
    assert "read-only" in refused(changed, whole(3), code="E0304").help
    refused(lambda m: np.broadcast_to(m, (2, 3)), whole(3), code="E0304")


def test_an_array_that_may_be_none_is_assigned_to_a_slice():
    def last(x, n):
        found = None
        for _ in range(n):
            found = x * 2
        x[:] = found

    agrees(last, whole(3), 2)
    with pytest.raises(TypeError, match="None"):
        on_device(last, whole(3), 0)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_numpy_matrix_gives_a_warning(each_path):
    @fp.kernel
    def square(m, out):
        out[0] = (m * m)[0, 0]

    for _ in range(3):
        square[1, 1](m := np.float64([[1, 2], [3, 4]]), out := np.zeros(1))
    with pytest.warns(RuntimeWarning, match=r"`np\.matrix` for a plain array"):
        square[1, 1](np.matrix(m), out)


def test_flat_of_a_view_or_a_copy_and_a_search_for_nothing():
    def change(m, n):
        own = m * 1 if n else m
        own.flat[2] = 50
        m[0, 0] = own.flat[2] + np.searchsorted(m[0], np.zeros(0)).dtype.kind.count("i")

    for n in (0, 1):
        agrees(change, whole(2, 2), n)


def test_indices_are_raveled_and_unraveled(device):
    def cells(at, n):
        wrapped = np.ravel_multi_index(at, (n, 4), mode="wrap")
        clipped = np.ravel_multi_index((at, 1), (3, n), mode=("clip", "raise"))
        return wrapped, clipped[0], clipped[1], np.unravel_index(wrapped, (2, n, 2))

    same_as_python(cells, np.array([-1, 6], np.int32), 5)
    with pytest.raises(ValueError, match="invalid entry"):
        on_device(lambda n: np.ravel_multi_index((n, 0), (2, 2)), 2)
