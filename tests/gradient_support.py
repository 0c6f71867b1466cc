"""Helpers for the tests of gradients."""

import duals
import numpy as np
import pytest

import fencepost as fp

RNG = np.random.default_rng


def taped(program, arrays, *, output=-1, seed=None, **options):
    """Returns the gradient of one array, as `program` leaves it, by each array."""
    given = [fp.asarray(array) for array in arrays]
    with fp.Tape(**options) as tape:
        program(*given)
    seed = np.ones(arrays[output].shape, arrays[output].dtype) if seed is None else seed
    return [each.numpy() for each in tape.gradient(given[output], given, seed)]


def agrees_with_duals(function, *arrays):
    """Compares the gradient of a one-thread kernel, by all its arrays, with CPython's."""
    arrays = [np.array(array, float) for array in arrays]
    seed = RNG(0).uniform(0.5, 1.5, arrays[-1].shape)
    function(*(outputs := duals.as_inputs(arrays)))
    expected = duals.gradient(outputs[-1:], [seed], arrays)
    for found, wanted in zip(
        taped(fp.kernel(function)[1, 1], arrays, seed=seed), expected, strict=True
    ):
        np.testing.assert_allclose(found, wanted, 1e-11, 1e-13)


def differences(function, x, step=1e-4):
    """Returns the gradient of a function that NumPy runs, by differences of the fourth order."""
    x, found = np.array(x), []
    for unit in [1, 1j][: 1 + np.iscomplexobj(x)]:
        moves = unit * step * np.eye(x.size).reshape(-1, *x.shape)
        at = lambda k: np.array([function(x + k * move) for move in moves])  # noqa: B023, E731
        found.append(unit * (8 * (at(1) - at(-1)) - at(2) + at(-2)) / (12 * step))
    return sum(found).reshape(x.shape)


def refusal(kernel, *arrays, launch=(1, 1)):
    """Returns the diagnostic for a launch that runs, and whose gradient is refused."""
    with pytest.raises(fp.CompileError) as error:
        taped(fp.kernel(kernel)[launch], arrays)
    assert {each.code for each in error.value.diagnostics} == {"E0411"}
    return error.value.diagnostics[0]
