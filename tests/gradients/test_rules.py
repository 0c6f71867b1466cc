"""The derivative of each function, against differences of what CPython and NumPy compute."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from gradient_support import RNG, differences, taped
from support import thinned

import fencepost as fp

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.compiles_once]

OF_ONE = (
    *(math.sqrt, math.cbrt, math.exp, math.exp2, math.expm1, math.log, math.log2, math.log10),
    *(math.log1p, math.sin, math.cos, math.tan, math.asin, math.acos, math.atan, math.sinh),
    *(math.cosh, math.tanh, math.asinh, math.atanh, math.erf, math.erfc, math.lgamma, math.gamma),
    *(math.degrees, np.square, np.reciprocal, np.sign, np.floor, np.rint, np.negative),
    lambda x: math.acosh(x + 1),
    lambda x: math.lgamma(-5 * x),
    lambda x: abs(-x),
    lambda x: math.ldexp(x, 3),
    lambda x: math.frexp(5 * x)[0],
    lambda x: math.modf(-5 * x)[0],
    lambda x: np.clip(x, 0.1, 0.5),
    lambda x: round(x, 2),
)
OF_TWO = (
    *(math.atan2, math.hypot, math.pow, math.fmod, math.remainder, math.log, np.remainder),
    *(np.floor_divide, np.logaddexp, np.logaddexp2, np.maximum, np.fmin, np.true_divide),
    lambda x, y: math.copysign(x, -y),
)
OF_A_COMPLEX = (
    *(np.exp, np.sqrt, np.log, np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh, np.conj),
    lambda z: abs(z) + 0j,
    lambda z: z**3 / (z + 2j),
    lambda z: (z + 2) ** z,
)


def slopes(functions, *points):
    """Returns the gradient of each function at a point of its own, from one kernel."""

    @fp.kernel
    def each(x, out):
        for k in fp.static_range(len(functions)):
            out[k] = functions[k](*[x[k, j] for j in fp.static_range(len(points))])

    x = np.tile(points, (len(functions), 1))
    return taped(each[1, 1], [x, np.zeros(len(functions), x.dtype)])[0]


def test_functions_of_floats():
    for functions, points in (
        (OF_ONE, [0.3713]),
        (OF_TWO, [1.7, 0.45]),
        (OF_TWO[7:10], [0.7, 0.71]),
    ):
        for function, found in zip(functions, slopes(functions, *points), strict=True):
            expected = differences(lambda x, f=function: f(*x), points)
            np.testing.assert_allclose(found, expected, 1e-8, 1e-10, err_msg=str(function))


def test_functions_of_complex_numbers_on_and_off_the_axes():
    for z in (0.4 + 0.7j, 0.8 + 0j, 0.6j):
        for function, found in zip(OF_A_COMPLEX, slopes(OF_A_COMPLEX, z), strict=True):
            expected = differences(lambda x, f=function: f(x).real, z)
            np.testing.assert_allclose(found, expected, 1e-8, 1e-10, err_msg=f"{function} at {z}")


def test_special_points():
    functions = np.logaddexp, np.hypot, np.power, np.maximum, lambda x, y: abs(x) + y**0
    assert slopes(functions, 0.0, 0.0).tolist() == [[0.5, 0.5], [0, 0], [0, 0], [1, 0], [0, 0]]


WEIGHTS = RNG(3).uniform(-1, 1, (3, 3))


def _polar(a):
    u, values, vh = np.linalg.svd(a)
    return ((u @ vh) * WEIGHTS).sum() + values @ WEIGHTS[0]


def _spectral(a):
    values, vectors = np.linalg.eigh(a)
    return ((vectors * np.exp(values)) @ vectors.T * WEIGHTS).sum()


OF_A_MATRIX = {
    "products": lambda a: np.trace(a @ a.T @ WEIGHTS) + np.cross(a[0], a[1]) @ a[2] + a.max(),
    "solve": lambda a: np.linalg.solve(a, a[0] ** 2) @ WEIGHTS[0] + np.linalg.inv(a)[0, 1],
    "det": lambda a: np.linalg.det(a) + np.linalg.det(a[:2, :2]) + np.linalg.slogdet(a)[1],
    "cholesky": lambda a: (np.linalg.cholesky(a) * WEIGHTS).sum(),
    "eigh": _spectral,
    "eigvalsh": lambda a: np.linalg.eigvalsh(a, "U") @ WEIGHTS[1],
    "svd": _polar,
    "values": lambda a: np.linalg.svd(a, compute_uv=False) @ WEIGHTS[1],
}


@pytest.mark.parametrize("name", thinned(OF_A_MATRIX, 2))
def test_linear_algebra_also_of_a_diagonal_matrix(name):
    function = OF_A_MATRIX[name]

    @fp.kernel
    def apply(x, out):
        out[fp.index()] = function(x[fp.index()])

    x = np.array([np.diag([3.0, 1, 2]) + noise for noise in (0, 0.2 * RNG(5).random((3, 3)))])
    for matrix, found in zip(x, taped(apply.over(2), [x, np.zeros(2)])[0], strict=True):
        np.testing.assert_allclose(found, differences(function, matrix), 1e-7, 1e-9)


def test_the_determinant_of_a_singular_matrix():
    @fp.kernel
    def apply(x, out):
        out[0] = np.linalg.det(x)

    x = np.array([[0.0, 1, 2], [0, 3, 5], [0, 7, 1]])
    np.testing.assert_allclose(
        taped(apply[1, 1], [x, np.zeros(1)])[0], differences(np.linalg.det, x), atol=1e-8
    )


@dataclass
class Particle:
    mass: np.float32
    kind: np.int32
    speed: np.float64


def test_records_have_a_gradient_in_each_float_field():
    @fp.kernel
    def energy(particles, out):
        p = particles[fp.index()]
        particles[fp.index()].speed = 2 * p.speed
        out[fp.index()] = p.kind * p.mass * p.speed

    particles = np.array([(2, 3, 5), (1, -1, 4)], fp.dtype(Particle))
    assert taped(energy.over(2), [particles, np.zeros(2)])[0].tolist() == [(15, 0, 6), (-4, 0, -1)]
