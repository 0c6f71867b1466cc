"""`fp.torch_op` and `fp.jax_op`, under those libraries' own checks."""

import copy
import functools
import pickle
import warnings

import numpy as np
import pytest
from gradient_support import RNG

import fencepost as fp

pytestmark = pytest.mark.compiles_once


@fp.kernel
def scatter(x, weight, index, scale, out):
    i, j = fp.index()
    fp.atomic.add(out, (index[i], j), np.tanh(x[i, j] * weight[j]) * scale)


def layer(x, weight, index, bins: int, scale: float):
    out = fp.zeros((bins, x.shape[1]), x.dtype, device=x.device)
    scatter.over(x.shape)(x, weight, index, scale, out)
    return out


def binned(x, weight, index, bins, scale):
    return (bins, x.shape[1]), x.dtype


def pair(a, b):
    return fp.map(lambda p, q: p * p * q, a, b), fp.reduce(np.add, b)


RESULTS = (lambda a, b: (a.shape, a.dtype), lambda a, b: ((), b.dtype))
X, WEIGHT, INDEX = RNG(0).random((5, 3)), RNG(1).random(3), np.array([1, 0, 1, 3, 1])
WAVE = RNG(2).random(3) + 1j * RNG(3).random(3)


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


def tensors(torch, device, *arrays):
    return [torch.tensor(x, device=device, requires_grad=x.dtype.kind != "i") for x in arrays]


def test_torch_checks_pass(torch, device):
    op, arguments = fp.torch_op(layer, binned), (*tensors(torch, device, X, WEIGHT, INDEX), 4, 0.5)
    assert torch.autograd.gradcheck(op, arguments, nondet_tol=1e-14)
    assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}
    both, (wave,) = fp.torch_op(pair, RESULTS), tensors(torch, device, WAVE)
    assert torch.autograd.gradcheck(lambda z: both(z, z) + both(z[:1].expand(3), z.conj()), wave)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from within Inductor
def test_torch_compiles_the_whole_graph(torch, device):
    op, (x, weight, index) = fp.torch_op(layer, binned), tensors(torch, device, X, WEIGHT, INDEX)
    backend = "inductor" if device == "cuda" else "aot_eager"  # on the CPU, Inductor needs g++
    model = torch.compile(
        lambda x, w: op(x * 2, w, index, 4, 0.5).square().sum(), fullgraph=True, backend=backend
    )
    plain = x.new_zeros(4, 3).index_add(0, index, torch.tanh(x * 2 * weight) * 0.5).square().sum()
    found, expected = (torch.autograd.grad(loss, [x, weight]) for loss in (model(x, weight), plain))
    torch.testing.assert_close(found, expected)


def test_torch_captures_the_op_and_its_gradient_in_a_graph(torch, gpu):
    op, (x, weight, index) = fp.torch_op(layer, binned), tensors(torch, "cuda", X, WEIGHT, INDEX)

    def step():
        return torch.autograd.grad(op(x, weight, index, 4, 0.5).square().sum(), [x, weight])

    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = step()
    for _ in range(2):
        x.data.add_(0.25)
        graph.replay()
        torch.testing.assert_close(found, step())


def test_an_op_cannot_write_its_arguments_or_return_another_shape(torch, device):
    (x,) = tensors(torch, device, X)
    with pytest.raises(ValueError, match="read-only"):
        fp.torch_op(lambda x: fp.map(np.sin, x, out=x))(x)
    with pytest.raises(ValueError, match="`result=`"):
        fp.torch_op(lambda x: fp.reduce(np.add, x))(x)


def test_eager_torch_follows_the_call_that_ran(torch, device):
    state, (x, hidden) = {"scale": 2.0}, tensors(torch, device, WEIGHT, WEIGHT)
    op = fp.torch_op(lambda x: fp.map(np.multiply, x, state["scale"]))
    y, state["scale"] = op(x), 3.0
    assert torch.autograd.grad(op(y).sum(), x)[0].tolist() == [6] * 3
    with pytest.raises(TypeError, match="pass it in"):
        fp.torch_op(lambda x: fp.map(np.multiply, x, hidden))(x)
    with (
        pytest.raises(NotImplementedError, match="forward-mode"),
        warnings.catch_warnings(action="ignore"),
    ):
        torch.func.jvp(op, (x.detach(),), (x.detach(),))


def test_a_second_derivative_in_torch_raises(torch, device):
    op, (x, w) = fp.torch_op(lambda x: fp.map(np.sin, x)), tensors(torch, device, WEIGHT, WEIGHT)
    for scale, by in (1, x), (w, w):  # by the op's argument, and by the adjoint of its result
        energy = (scale * op(x)).sum()
        (force,) = torch.autograd.grad(energy, x, create_graph=True)
        assert torch.allclose(force, scale * x.cos())
        with pytest.raises(NotImplementedError, match="no second derivative"):
            torch.autograd.grad(energy + force.square().sum(), by)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.functional.hessian(lambda x: op(x).sum(), x)


def test_a_method_cannot_be_an_op(torch):
    with pytest.raises(TypeError, match="is a method"):
        fp.torch_op(lambda self, x: x)


@fp.kernel
def masked_copy(x, out):
    if x[fp.index()] < 0:
        out[fp.index()] = x[fp.index()]


def changeable(kind, device):
    """Returns a function that triples its argument, and one that makes it do something else."""
    host, array, now = np.full(3, 3.0), fp.full(3, 3.0, device=device), [0]

    def times(x, factor):
        return fp.map(np.multiply, x, factor)

    def tripled(x):
        if kind == "a partly written array":
            masked_copy.over(3)(fp.map(fp.stop_gradient, x), array)
        elif kind == "a counter":
            fp.map(np.add, array, now[0], out=array)
        return {
            "a number": lambda: times(x, 3.0 + now[0]),
            "a launch": lambda: times(times(x, 3.0), 3.0) if now[0] else times(x, 3.0),
            "an upload": lambda: times(x, fp.asarray(host, device=x.device)),
            "the result": lambda: [times(x, 3.0), times(x, 4.0)][now[0]],
            "a slice": lambda: times(x, times(fp.asarray([3.0, 4.0], device=x.device), 1)[now[0]]),
        }.get(kind, lambda: times(x, array))()

    def change():
        now[0] = 1
        host[1] = array[1] = 3 if kind == "a counter" else 4

    return tripled, change


KINDS = pytest.mark.parametrize(
    "kind",
    [
        *("a number", "a launch", "an upload", "the result", "a slice"),
        *("an array", "a partly written array", "a counter"),
    ],
)


@KINDS
def test_eager_torch_is_right_though_the_function_changed(torch, device, kind):
    (tripled, change), (x,) = changeable(kind, device), tensors(torch, device, WEIGHT)
    op = fp.torch_op(tripled)
    loss = op(x).sum()
    change()
    op(x)
    assert torch.autograd.grad(loss, x)[0].tolist() == [3] * 3


def test_the_calls_of_an_op_may_share_a_workspace(torch, device):
    space = functools.cache(lambda: fp.zeros(3, device=device))

    def cube(x):
        return fp.map(np.multiply, fp.map(np.square, x, out=space()), x)

    op, (x,) = fp.torch_op(cube), tensors(torch, device, WEIGHT)
    for model in (lambda x: op(op(x)), torch.compile(lambda x: op(op(x)), backend="aot_eager")):
        torch.testing.assert_close(torch.autograd.grad(model(x).sum(), x)[0], 9 * x.detach() ** 8)


def test_numpy_may_change_an_ops_constants_but_not_its_variables(torch):
    def scaled(x):
        factor = np.full(3, 2.0)
        doubled = fp.map(np.multiply, x, factor)
        factor[:] = 3
        return fp.map(np.multiply, doubled, factor)

    def through_numpy(x):
        fp.map(np.square, x, out=(squares := np.zeros(3)))
        return fp.map(np.multiply, squares.__imul__(2), x)

    (x,) = tensors(torch, "cpu", WEIGHT)
    assert torch.autograd.grad(fp.torch_op(scaled)(x).sum(), x)[0].tolist() == [6] * 3
    with pytest.raises(fp.Error, match="NumPy or another library"):
        fp.torch_op(through_numpy)(x).sum().backward()


@KINDS
def test_compiled_torch_raises_if_the_function_changed_before_the_backward_pass(
    torch, device, kind
):
    (tripled, change), (x,) = changeable(kind, device), tensors(torch, device, WEIGHT)
    op = fp.torch_op(tripled)
    model = torch.compile(lambda x: op(x).sum(), fullgraph=True, backend="aot_eager")
    assert torch.autograd.grad(model(x), x)[0].tolist() == [3] * 3
    loss = model(x)
    change()
    with pytest.raises(RuntimeError, match="did other work in the backward pass"):
        assert torch.autograd.grad(loss, x)[0].isnan().all()
        fp.synchronize()


@pytest.fixture
def jax(device, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    pytest.importorskip("jax.test_util")
    with jax.enable_x64(True), jax.default_device(jax.devices(device)[0]):
        yield jax


def test_jax_checks_pass_inside_jit(jax):
    op, both = fp.jax_op(layer, binned), fp.jax_op(pair, RESULTS)
    function = jax.jit(lambda x, weight: op(2 * x, weight, INDEX, 4, 0.5))
    expected = jax.numpy.zeros((4, 3)).at[INDEX].add(np.tanh(2 * X * WEIGHT) * 0.5)
    np.testing.assert_allclose(function(X, WEIGHT), expected, 1e-13)
    jax.test_util.check_grads(function, (X, WEIGHT), 1, modes=["rev"])
    jax.test_util.check_grads(jax.jit(lambda z: both(z, z)[0]), (WAVE,), 1, modes=["rev"])
    slopes = jax.vmap(jax.jit(jax.grad(lambda a: both(a, WEIGHT)[0].sum())))(X)
    np.testing.assert_allclose(slopes, 2 * X * WEIGHT, 1e-13)


@KINDS
def test_jax_raises_if_the_function_changed_before_the_backward_pass(jax, device, kind):
    tripled, change = changeable(kind, device)
    _, pull_back = jax.vjp(fp.jax_op(tripled), WEIGHT)
    assert pull_back(np.ones(3))[0].tolist() == [3] * 3
    change()
    with pytest.raises(Exception, match="did other work in the backward pass"):
        assert np.isnan(pull_back(np.ones(3))[0]).all()
        fp.synchronize()


def test_jax_raises_what_the_function_raises(jax):
    with pytest.raises(Exception, match="has to return one array"):
        fp.jax_op(lambda x: None)(X).block_until_ready()


def gathered(x, index):
    return fp.map(lambda i: x[i], index)


def test_a_gather_of_narrow_floats_has_a_gradient(torch, device):
    op = fp.torch_op(result=lambda x, index: (index.shape, fp.bfloat16))(gathered)
    x = torch.ones(3, dtype=torch.bfloat16, device=device, requires_grad=True)
    op(index=torch.tensor([0, 0, 2, 0], device=device), x=x).sum().backward()
    assert x.grad.tolist() == [3, 0, 1]
    with pytest.raises(TypeError, match="annotate the parameter"):
        op(x, 2)


def test_a_module_that_holds_an_op_can_be_copied_and_pickled(torch, device, monkeypatch):
    plain, decorated = fp.torch_op(gathered), fp.torch_op(pair)
    monkeypatch.setitem(globals(), "pair", decorated)
    module = torch.nn.Module()
    module.plain, module.decorated = plain, decorated
    for other in copy.deepcopy(module), pickle.loads(pickle.dumps(module)):
        x, index = torch.tensor([1.0, 2.0], device=device), torch.tensor([1, 1], device=device)
        assert other.decorated is decorated and other.plain(x, index).tolist() == [2, 2]
