"""Misuse of tiles gets a diagnostic at the user's line."""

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


def test_a_fill_that_would_become_nan_is_refused():
    function = stored(lambda a: fp.tile.load(a, (0, 0), (8, 8), -np.inf))
    assert "cannot hold" in refused(function, A.astype(fp.float8_e4m3fn), code="E0412").message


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


def test_the_gradient_of_tile_code_is_refused():
    kernel = fp.kernel(lambda a, out: fp.tile.store(out, (0, 0), 2 * corner(a)))
    a, out = (fp.zeros((8, 8)) for _ in range(2))
    with pytest.raises(fp.CompileError, match="E0411") as error:
        fp.vjp(kernel)[1, 32](a, out, adjoints={"a": fp.zeros_like(a), "out": fp.zeros_like(a)})
    assert "tile" in error.value.diagnostics[0].message
