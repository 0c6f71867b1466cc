"""Misuse of tiles gets a diagnostic at the user's line."""

import dataclasses

import numpy as np
import pytest
from support import refused

import fencepost as fp

A = np.zeros((64, 64), np.float32)


def corner(a):
    return fp.tile.load(a, (0, 0), (8, 8))


def after_a_return(a):
    if fp.thread_idx.x > 3:
        return
    fp.tile.store(a, (0, 0), corner(a))


def in_a_threads_loop(a):
    for _ in range(fp.thread_idx.x):
        fp.tile.store(a, (0, 0), corner(a))


def chosen_by_a_thread(a):
    t, u = corner(a), corner(a.T)
    fp.tile.store(a, (0, 0), t if fp.thread_idx.x else u)


def assigned(a):
    t = corner(a)
    t[0, 0] = 1


def recursive(t, n):
    return t if n == 0 else recursive(t + 1, n - 1)


def stored(make):
    return lambda a: fp.tile.store(a, (0, 0), make(a))


@pytest.mark.parametrize(
    ("function", "code", "words"),
    [
        (after_a_return, "E0413", "may not reach"),
        (in_a_threads_loop, "E0413", "may not reach"),
        (chosen_by_a_thread, "E0413", "the same"),
        (stored(lambda a: fp.tile.load(a, (fp.thread_idx.x, 0), (8, 8))), "E0413", "the same"),
        (stored(lambda a: corner(a) * a[0, fp.thread_idx.x]), "E0413", "the same"),
        (stored(lambda a: corner(a) + fp.atomic.add(a, (0, 0), 1)), "E0413", "the same"),
        (stored(lambda a: fp.tile.map(lambda x: x * fp.warp.lane, corner(a))), "E0412", "thread"),
        (stored(lambda a: fp.tile.map(lambda x: print(x) or x, corner(a))), "E0412", "print"),
        (stored(lambda a: corner(a) + a), "E0412", "cannot be combined"),
        (stored(lambda a: corner(a) + fp.tile.arange(7)), "E0412", "do not broadcast"),
        (stored(lambda a: corner(a) @ fp.tile.zeros((4, 8))), "E0412", "cannot be multiplied"),
        (stored(lambda a: corner(a)[1:]), "E0412", "cannot be indexed"),
        (stored(lambda a: corner(a).sum(axis=2)), "E0412", "axis 2"),
        (stored(lambda a: corner(a).reshape(3, 5)), "E0412", "cannot get the shape"),
        (stored(lambda a: corner(a) * 1j), "E0412", "bools, integers or floats"),
        (stored(lambda a: fp.tile.load(a, 0, 8)), "E0412", "has 2 axes"),
        (stored(lambda a: fp.tile.zeros((0, 8))), "E0412", "none is empty"),
        (stored(lambda a: corner(fp.local((8, 8), np.float32))), "E0412", "cannot be read"),
        (stored(lambda a: 1.0), "E0412", "is not a tile"),
        (stored(lambda a: corner(a) if corner(a) > 0 else -corner(a)), "E0303", "neither true"),
        (stored(lambda a: fp.tile.zeros((int(a[0, 0]), 8))), "E0205", "the shape of a tile"),
        (stored(lambda a: recursive(corner(a), len(a))), "E0404", "recurs"),
        (assigned, "E0207", "cannot be changed"),
    ],
)
def test_misuse_is_refused(function, code, words):
    diagnostic = refused(function, A, code=code)
    assert words in diagnostic.message
    assert diagnostic.span.file == __file__


@pytest.mark.parametrize("dtype", [fp.float8_e4m3fn, bool])
def test_a_fill_that_the_dtype_cannot_hold_is_refused(dtype):
    function = stored(lambda a: fp.tile.load(a, (0, 0), (8, 8), -np.inf))
    assert "cannot hold" in refused(function, A.astype(dtype), code="E0412").message


@pytest.mark.parametrize(
    "make", [lambda t: np.where(t > 0, t, -np.inf), lambda t: t * 1000, lambda t: t.clip(0, 1e9)]
)
def test_a_constant_that_becomes_nan_warns(make):
    function = fp.kernel(stored(lambda a: make(corner(a))))
    with pytest.warns(RuntimeWarning, match="becomes NaN"):
        function.compile(A.astype(fp.float8_e4m3fn), target="cpu")
    function.compile(A.astype(fp.float8_e5m2), target="cpu")


@dataclasses.dataclass
class Running:
    value: object

    def add(self, term):
        self.value = self.value + term


def with_a_field(first):
    def function(a):
        running = Running(first(a))
        running.add(corner(a).max())
        fp.tile.store(a, (0, 0), corner(a) - running.value)

    return function


@pytest.mark.parametrize(
    ("function", "code", "words"),
    [
        (with_a_field(lambda a: np.float32(0)), "E0413", "in a plain variable"),
        (with_a_field(corner), "E0207", "return the new tile"),
        (stored(lambda a: fp.tile.load(a, (fp.tile.arange(8), 0), (8, 8))), "E0412", "gathers"),
        (stored(lambda a: corner(a) + np.arange(8)), "E0412", "`fp.tile.arange`"),
        (stored(lambda a: corner(a).cumsum(0)), "E0206", "`fp.block.scan`"),
        (lambda a: fp.tile.store(a, corner(a), (0, 0)), "E0412", "the tile last"),
        (stored(lambda a: fp.tile.map(lambda x: corner(a).sum(), corner(a))), "E0412", "before"),
    ],
)
def test_the_help_suits_the_mistake(function, code, words):
    assert words in refused(function, A, code=code).help


def test_a_tile_that_cannot_fit_is_refused():
    def square(a):
        t = fp.tile.load(a, (0, 0), (256, 256))
        fp.tile.store(a, (0, 0), t @ t)

    message = refused(square, A, code="E0405").message
    assert "262,144 bytes of shared memory, and sm_90 has 232,448" in message
    huge = stored(lambda a: fp.tile.zeros((10**9, 10**9)))
    assert "takes at most" in refused(huge, A, code="E0412").message


def test_a_launch_over_a_shape_has_no_blocks_for_tiles():
    with pytest.raises(fp.CompileError, match="E0408"):
        fp.kernel(stored(corner)).over(8)(A)
