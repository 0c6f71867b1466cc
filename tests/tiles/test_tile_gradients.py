"""Gradients of tile code agree with PyTorch's and NumPy's, or are refused."""

import numpy as np
import pytest
from gradient_support import RNG, differences, refusal, taped
from random_tiles import run_gradient_seed
from support import example, in_ci, refused, thinned

import fencepost as fp

pytestmark = pytest.mark.compiles_once


@pytest.mark.parametrize("seed", thinned(range(24), 8))
def test_a_random_program_has_numpys_derivative(device, seed):
    run_gradient_seed(seed)


def agrees_with_torch(program, model, shapes, dtype, tolerance):
    """Compares the gradients of `program(*inputs, out)` with those of `model` in float64."""
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    *inputs, seed = [RNG(at).normal(0, 0.5, x).astype(dtype) for at, x in enumerate(shapes)]
    exact = [torch.tensor(np.float64(x), requires_grad=True) for x in inputs]
    model(torch.nn.functional, *exact).backward(torch.tensor(np.float64(seed)))
    found = taped(program, [*inputs, np.zeros_like(seed)], seed=seed)
    for ours, theirs in zip(found, (x.grad.numpy() for x in exact), strict=False):
        assert ours.dtype == dtype
        np.testing.assert_allclose(np.float64(ours), theirs, 0, tolerance * abs(theirs).max())


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    in_ci([(fp.bfloat16, 2**-7), (np.float16, 2**-10)], [(fp.bfloat16, 2**-7)]),
)
def test_the_linear_layer(device, dtype, tolerance):
    linear = example("tiles/linear_layer")["linear"]
    shapes = (130, 72), (72, 40), 40, (130, 40)
    model = lambda f, x, weights, bias: f.gelu(x @ weights + bias)  # noqa: E731
    agrees_with_torch(linear[(1, 2), 256], model, shapes, dtype, tolerance)


def test_softmax_and_layer_norm(device):
    kernels = example("tiles/normalise")
    agrees_with_torch(
        lambda *arrays: kernels["softmax"][3, 64](*arrays, 100),
        lambda f, x: f.softmax(x, 1),
        [(3, 100)] * 2,
        np.float32,
        1e-5,
    )
    agrees_with_torch(
        lambda *arrays: kernels["layer_norm"][3, 64](*arrays, 100),
        lambda f, x, gain, bias: f.layer_norm(x, [100], gain, bias),
        [(3, 100), 100, 100, (3, 100)],
        np.float32,
        1e-5,
    )


@pytest.mark.parametrize("is_causal", in_ci([False, True], [True]))
def test_attention(device, is_causal):
    attend = example("tiles/attention")["attend"]
    agrees_with_torch(
        lambda *arrays: attend[(3, 1), 256](*arrays, 16, is_causal),
        lambda f, q, k, v: f.scaled_dot_product_attention(q, k, v, is_causal=is_causal),
        [(1, 260, 16)] * 4,
        fp.bfloat16,
        2**-6,
    )


@pytest.mark.parametrize("dtype", [fp.bfloat16, np.float16])
def test_the_products_of_a_gradient_use_tensor_cores_and_repeat_no_loop(dtype):
    @fp.kernel(max_threads=128)
    def layer(x, weights, out):
        total = fp.tile.zeros((32, 32), np.float32)
        for k in range(0, len(weights), 32):
            total += fp.tile.load(x, (0, k), (32, 32)) @ fp.tile.load(weights, (k, 0), (32, 32))
        fp.tile.store(out, (0, 0), np.tanh(total))

    arrays = [np.zeros((256, 256), dtype) for _ in range(3)]
    c = fp.vjp(layer)[1, 128].compile(*arrays, adjoints=["x", "weights", "out"], target="sm_80")
    ir = c.stage("differentiate").ir
    assert (ir.count("tile.dot"), ir.count("kernel.for")) == (3, 2) and "mma.sync" in c.asm


@fp.kernel
def with_threads(x, scale, out):
    """Threads exchange values with no barrier but the tile's load, whose result has no adjoint."""
    t, staged = fp.thread_idx.x, fp.shared(8, np.float64)
    if fp.block_idx.x > 0:
        return
    staged[t] = x[t] * x[t]
    top = fp.stop_gradient(fp.tile.load(staged, 0, 8)).max()
    row, steps = fp.tile.load(x, 0, 8), 0
    while steps < 3:
        row, steps = np.sin(row * scale[0]), steps + 1
    out[t] = staged[7 - t] * row.sum() * top


def test_tiles_mix_with_threads_loops_and_numbers(device):
    x, scale, seed = RNG(0).normal(size=8), np.array([0.7]), RNG(1).normal(size=8)

    def model(values):
        own, factor = values[:8], values[8]
        row = np.sin(np.sin(np.sin(own * factor) * factor) * factor)
        return (own[::-1] ** 2 * row.sum() * (x * x).max()) @ seed

    with fp.check():
        found = taped(with_threads[2, 8], [x, scale, np.zeros(8)], seed=seed)
    np.testing.assert_allclose(np.concatenate(found[:2]), differences(model, [*x, *scale]), 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_product_ignores_nans_that_are_not_stored_and_keeps_tiny_adjoints(device, dtype):
    @fp.kernel
    def product(a, b, out):
        left, right = (fp.tile.load(x, (0, 0), (16, 16), fill=np.nan) for x in (a, b))
        fp.tile.store(out, (0, 0), left @ right)

    a, b = (RNG(0).integers(1, 5, shape).astype(dtype) for shape in [(15, 16), (16, 9)])
    seed = np.float32(RNG(1).uniform(1, 2, (15, 9)) * 2.0**-26)
    found = taped(product[1, 32], [a * 1024, b * 1024, np.zeros((15, 9), np.float32)], seed=seed)
    for ours, theirs in zip(found, [1024 * seed @ b.T, 1024 * (a.T @ seed)], strict=False):
        np.testing.assert_allclose(ours, theirs, 2**-9)


def test_a_tie_goes_to_the_first_and_a_rule_holds_for_each_element(device):
    rounded = fp.custom_vjp(np.rint, lambda x, result, seed: 3 * seed)

    @fp.kernel
    def peaks(x, out):
        fp.tile.store(out, 0, fp.tile.map(rounded, fp.tile.load(x, (0, 0), (2, 3))).max(axis=1))

    x = np.array([[1.2, 2.1, 1.9], [5, 5, 5]])
    assert taped(peaks[1, 32], [x, np.zeros(2)])[0].tolist() == [[0, 3, 0], [3, 0, 0]]


def line(x):
    return fp.tile.load(x, 0, 8)


def gathers(x, out):
    fp.tile.store(out, 0, fp.tile.map(lambda i: x[7 - i], fp.tile.arange(8)))


def fills(x, out):
    fp.tile.store(out, 0, fp.tile.load(x, 4, 8, fill=x[0]))


def squares_in_place(x, out):
    for _ in range(3):
        fp.tile.store(out, 0, line(out) * line(out) + line(x))


def reads_what_it_wrote(x, out):
    fp.tile.store(out, 0, line(x))
    fp.tile.store(
        x, 0, line(x) * fp.tile.map(lambda i: fp.stop_gradient(out[i]), fp.tile.arange(8))
    )
    fp.tile.store(out, 0, line(x))


def scales_by_a_collective(x, out):
    for _ in range(3):
        fp.tile.atomic_add(out, 0, line(x) * fp.block.reduce(np.add, x[fp.thread_idx.x]))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (gathers, "cannot gather"),
        (fills, "`fill`"),
        (squares_in_place, "save a tile"),
        (reads_what_it_wrote, "reads an array that the kernel writes"),
        (scales_by_a_collective, "each thread has to save"),
    ],
)
def test_what_would_come_out_wrong_is_refused(function, words):
    error = refusal(function, np.ones(8), np.ones(8), launch=(1, 8))
    assert words in error.message and error.span.file == __file__


def test_a_rule_cannot_cover_a_whole_tile():
    doubled = fp.custom_vjp(lambda t: 2 * t, lambda t, result, seed: seed)
    error = refused(lambda x: fp.tile.store(x, 0, doubled(line(x))), np.ones(8), code="E0412")
    assert "fp.tile.map" in error.help


def test_adjoints_are_not_summed_in_eight_bits():
    def spread(x, out):
        out[fp.thread_idx.x] = x[0]

    error = refusal(spread, np.ones(1, fp.float8_e4m3fn), np.ones(64), launch=(1, 64))
    assert "8-bit" in error.message
