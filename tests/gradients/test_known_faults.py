"""The ways in which other compilers' gradients have gone wrong."""

import numpy as np
import pytest
from gradient_support import RNG, agrees_with_duals, refusal, taped

import fencepost as fp

pytestmark = pytest.mark.usefixtures("device")


def test_a_loop_of_run_time_length_has_the_unrolled_gradient():
    def recurrence(x, w, out):
        state, other = x[0], x[1]
        for k in range(len(w)):
            state, other = state * w[k] / (1 + other * other), 0.99 * other + 0.01 * state
        out[0] = state

    for length in (0, 1, 5, 64, 65, 700):  # the longest ones are recomputed from checkpoints
        agrees_with_duals(recurrence, [0.7, 0.1], RNG(length).uniform(1, 1.04, length), [0])


def test_an_array_that_the_kernel_overwrites_gives_the_value_that_was_read():
    def in_place(w, x):
        for k in range(1, len(x)):
            x[k] = x[k] * x[k - 1] + w[k % 2]
            x[k - 1] = 2 * x[k - 1] * x[k - 1]

    agrees_with_duals(in_place, [0.2, 0.3], RNG(1).uniform(-1, 1, 40))


def test_an_array_that_a_later_kernel_overwrites_gives_the_value_that_was_read():
    def program(x, y):
        fp.map(lambda a: a * a * a, x, out=y)
        x[...] = 100

    x = np.array([1.0, 2.0, 3.0])
    assert taped(program, [x, np.zeros(3)])[0].tolist() == (3 * x * x).tolist()


def test_each_thread_is_followed_along_its_own_path():
    @fp.kernel
    def paths(x, out):
        i, total = fp.index(), 1.0
        for k in range(10):
            if k == i % 3:
                continue
            if k > i:
                break
            total *= x[i]
            if k == 6:
                out[i] = -total
                return
        out[i] = total

    x = np.linspace(0.5, 1.5, 9)
    powers = np.array([0, 1, 2, 3, 4, 5, 6, 6, 6])
    expected = np.where(np.arange(9) < 6, 1, -1) * powers * x ** (powers - 1)
    np.testing.assert_allclose(taped(paths.over(9), [x, np.zeros(9)])[0], expected, 1e-13)


def test_a_dead_write_gets_zero():
    def twice(x, out):
        out[0] = 5 * x[0]
        out[1] = x[0]
        out[0] = 3 * x[1]

    assert [g.tolist() for g in taped(fp.kernel(twice)[1, 1], [np.ones(2), np.ones(3)])] == [
        [1, 3],
        [0, 0, 1],
    ]


def test_threads_that_store_the_same_value_count_once():
    @fp.kernel
    def everyone(x, out):
        out[0] = 3 * x[0]

    assert taped(everyone[4, 64], [np.ones(1), np.ones(1)])[0].tolist() == [3]


def test_updates_in_place_are_as_with_fresh_variables():
    def updates(x, out):
        v = np.array([x[0], x[1], x[2]])
        v[1] *= v[0]
        v *= v[1]
        product = x[0]
        product *= product
        out[0] *= v[0] + v[1] * v[2]
        out[0] *= product

    agrees_with_duals(updates, [0.5, 1.5, -2], [0.7])


def test_the_side_not_taken_adds_exactly_zero():
    def guarded(a):
        with_where = np.where(a > 0, np.sqrt(a) * np.log(a) / a, 3 * a)
        return with_where + (1 / a if a > 0 else a)

    found = taped(lambda x, y: fp.map(guarded, x, out=y), [np.array([0.0, -1, 1]), np.zeros(3)])
    assert found[0].tolist() == [4, 4, 0]


def test_the_square_of_a_norm_has_no_slope_at_zero():
    @fp.kernel
    def squared(x, out):
        out[fp.index()] = np.linalg.norm(x[fp.index()]) ** 2

    x = np.array([[0.0, 0, 0], [3, 4, 0]])
    assert taped(squared.over(2), [x, np.zeros(2)])[0].tolist() == (2 * x).tolist()


def test_arrays_may_be_chosen_and_swapped():
    def chosen(x, y, out):
        a, b = x, y[::-1]
        for k in range(len(x)):
            alias = a if k % 3 else b
            out[0] += alias[k] * a[0]
            a, b = b, a

    agrees_with_duals(chosen, [1, 2, 3, 4], [5, 6, 7, 8], [0])


def test_an_array_with_no_adjoint_may_be_chosen_too():
    @fp.kernel
    def either(x, y, out):
        out[fp.index()] = (x if fp.index() % 2 else y)[fp.index()] ** 2

    x, y, out = fp.full(4, 3.0), fp.full(4, 5.0), fp.zeros(4)
    with fp.Tape() as tape:
        either.over(4)(x, y, out)
    assert tape.gradient(out, [x], np.ones(4))[0].numpy().tolist() == [0, 6, 0, 6]


def test_two_views_of_one_array_are_one_array():
    @fp.kernel
    def shifted(source, target):
        for k in range(len(target)):
            target[k] = source[k] * target[k]

    (found,) = taped(lambda x: shifted[1, 1](x[:-1], x[1:]), [np.array([2.0, 3, 5])])
    assert found.tolist() == [1 + 3 + 15, 2 + 10, 6]


@pytest.mark.parametrize("dtype", [np.float64, np.float16])
def test_an_atomic_add_reaches_every_contributor(dtype):
    @fp.kernel
    def scatter(x, bins):
        fp.atomic.add(bins, fp.index() % 3, x[fp.index() // 2] * 2)
        fp.atomic.sub(bins, 0, x[fp.index() // 2])

    seed = np.array([1, 10, 100], dtype)
    by_x, by_bins = taped(scatter.over(12), [np.ones(6, dtype), np.ones(3, dtype)], seed=seed)
    assert (by_x.tolist(), by_bins.tolist()) == ([20, 200, 218] * 2, [1, 10, 100])


def test_an_atomic_extreme_has_one_winner():
    @fp.kernel
    def extremes(x, low, high):
        i = fp.index()
        fp.atomic.min(low, i % 2, x[i] * 0.1 + 0.3)
        fp.atomic.max(high, i % 2, x[i] * 0.1 + 0.3)

    x = np.tile([7.0, 1, 2, 3], 500)
    arrays = [x, np.array([9.0, -9]), np.zeros(2)]
    by_x, _, by_start = taped(extremes.over(len(x)), arrays)
    assert (sorted(x[by_x != 0]), by_x.sum(), by_start.tolist()) == ([3, 7], 0.2, [0, 0])
    by_x, by_start, _ = taped(extremes.over(len(x)), arrays, output=1)
    assert (x[by_x != 0].tolist(), by_start.tolist()) == ([2], [0, 1])


def test_an_operation_with_no_rule_is_an_error_at_its_line():
    def halved(x, out):
        bits = fp.bitcast(x[0], np.int64)
        out[0] = fp.bitcast(bits - 2**52, np.float64)

    error = refusal(halved, np.ones(1), np.ones(1))
    assert "fp.bitcast(x[0]" in error.span.text
    assert "fp.custom_vjp" in error.help
