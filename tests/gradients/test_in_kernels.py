"""`fp.grad`, `fp.custom_vjp` and `fp.stop_gradient`."""

from typing import NamedTuple

import numpy as np
import pytest
from gradient_support import RNG, differences, taped
from support import EXPANSIONS, refused

import fencepost as fp

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.compiles_once]


class Spring(NamedTuple):
    stiffness: float
    length: float


def energy(a, b, spring):
    return 0.5 * spring.stiffness * (np.linalg.norm(a - b) - spring.length) ** 2


def test_grad_by_small_arrays_and_structs():
    @fp.kernel
    def forces(x, spring, out):
        by_a, by_spring = fp.grad(energy, (0, 2))(x[0], x[1], spring)
        out[:3], out[3], out[4] = by_a, by_spring.stiffness, by_spring.length

    x, out = RNG(0).random((2, 3)), fp.zeros(5)
    forces[1, 1](fp.asarray(x), Spring(3.0, 0.25), out)
    expected = differences(lambda p: energy(p[:3], x[1], Spring(*p[3:])), [*x[0], 3, 0.25])
    np.testing.assert_allclose(out.numpy(), expected, 1e-9)


def test_grad_in_a_map_and_of_a_grad():
    def cube(a, b):
        total = 1.0
        for _ in range(int(a)):
            total *= b
        return total

    a, b = fp.asarray([3.0, 100]), fp.asarray([2.0, 1])
    assert fp.map(fp.grad(cube, 1), a, b).numpy().tolist() == [12, 100]
    assert fp.map(fp.grad(fp.grad(cube, 1), 1), a, b).numpy().tolist() == [12, 9900]


def test_a_tape_differentiates_forces_that_come_from_a_potential():
    softplus = fp.custom_vjp(
        lambda x: np.log1p(np.exp(x)), lambda x, y, seed: seed * (1 - np.exp(-y))
    )
    x = np.array([-1.0, 0.5])
    found = taped(lambda x, out: fp.map(fp.grad(softplus), x, out=out), [x, np.zeros(2)])[0]
    np.testing.assert_allclose(found, np.exp(x) / (1 + np.exp(x)) ** 2, 1e-13)


def test_the_effects_of_the_function_happen_once_under_any_pipeline():
    @fp.kernel(pipeline=EXPANSIONS)
    def counted(calls, out):
        def square(x):
            calls[0] += 1
            return x * x * calls[0]

        out[0] = fp.grad(square)(out[0])

    calls, out = fp.full(1, 4), fp.full(1, 3.0)
    counted[1, 1](calls, out)
    assert (calls.item(), out.item()) == (5, 30)


def test_a_local_array_in_a_loop_is_saved_or_raises():
    def product(x, n):
        cells = fp.local(2, np.float64)
        cells[:] = 1
        for k in range(n):
            cells[k % 2] *= x
        return cells[0] * cells[1]

    assert fp.map(fp.grad(product), fp.full(1, 1.0), 1024).item() == 1024
    with pytest.raises(MemoryError, match="needs 1025"):
        fp.map(fp.grad(product), fp.full(1, 1.0), 1025).item()


def test_a_rule_takes_small_arrays_and_gives_none_for_zero():
    scaled = fp.custom_vjp(lambda v, s: v * s, lambda v, s, result, seed: (seed[::-1] * 10, None))

    @fp.kernel
    def apply(x, out):
        out[0] = scaled(x[0], x[1, 0]) + fp.stop_gradient(x[1]) * x[1]

    x, seed = np.array([[1.0, 2], [3, 4]]), np.array([[1.0, 2]])
    assert taped(apply[1, 1], [x, seed], seed=seed)[0].tolist() == [[20, 10], [3, 8]]
    assert scaled(2, 3) == fp.stop_gradient(6)


def test_mistakes_are_explained():
    x = np.ones(3)
    assert (
        "returns a float"
        in refused(lambda x: fp.grad(lambda v: v * 2)(x[:2]), x, code="E0303").message
    )
    assert "no gradient" in refused(lambda x: fp.grad(np.sin)(len(x)), x, code="E0303").message
    assert "`argnums`" in refused(lambda x: fp.grad(np.sin, 1)(x[0]), x, code="E0302").message
    wrong = fp.custom_vjp(np.hypot, lambda a, b, result, seed: seed)
    assert "gives a" in refused(lambda x: print(wrong(x[0], x[1])), x, code="E0303").message
    with pytest.raises(fp.Error, match="only inside a kernel"):
        fp.grad(np.sin)(1.0)


def test_a_second_derivative_is_right_where_an_inner_adjoint_is_zero():
    def curvature(function):
        return fp.map(fp.grad(fp.grad(function)), fp.zeros(1)).item()

    doubled = fp.custom_vjp(lambda x: 2 * x, lambda x, result, seed: 2 * seed)
    assert curvature(lambda x: np.sin(x) ** 2 + doubled(x) ** 2) == 10
    assert curvature(lambda x: np.logaddexp(x, 0.0)) == 0.25


def test_a_rule_on_the_side_not_taken_adds_zero():
    root = fp.custom_vjp(np.sqrt, lambda x, result, seed: seed / (2 * result))
    assert fp.map(fp.grad(lambda x: np.where(x > 0, root(x), x)), fp.full(1, -1.0)).item() == 1
