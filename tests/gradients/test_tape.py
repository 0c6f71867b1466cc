"""`fp.Tape` and `fp.vjp` over programs of launches, maps, reductions, scans and copies."""

import copy
import pickle
import threading
import weakref

import numpy as np
import pytest
from gradient_support import RNG, differences, taped
from support import ROOT, run_python

import fencepost as fp
from fencepost.runtime.devices import get_device

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.compiles_once]
BOTH = pytest.mark.parametrize("checkpoints", [False, True])
SCALE = 2.0


@fp.kernel
def relax(u, v, rate):
    i = fp.index()
    v[i] = u[i] + rate[0] * np.sin(u[i - 1] - u[i])


def square(a):
    return a * a


@BOTH
def test_a_simulation_keeps_its_arrays_and_gives_a_gradient_twice(checkpoints):
    def in_numpy(p):
        u = p[1:]
        for _ in range(20):
            u = u + p[0] * np.sin(np.roll(u, 1) - u)
        return (u * u).sum()

    start = RNG(0).random(7)
    rate, first, v = fp.asarray(start[:1]), fp.asarray(start[1:]), fp.zeros(6)
    with fp.Tape(checkpoints=checkpoints) as tape:
        u = first
        for _ in range(20):
            relax.over(6)(u, v, rate)
            u, v = v, u
        loss = fp.reduce(np.add, fp.map(square, u))
    final = u.numpy(), v.numpy(), loss.item()
    for _ in range(2):
        found = np.concatenate([each.numpy() for each in tape.gradient(loss, [rate, first])])
        np.testing.assert_allclose(found, differences(in_numpy, start), 1e-8)
        np.testing.assert_equal((u.numpy(), v.numpy(), loss.item()), final)


@BOTH
def test_copies_assignments_and_views(checkpoints):
    def in_numpy(x):
        y = np.zeros((2, 4))
        y[...] = x
        y[1, 1:] = y[0, :-1]
        y[0, 2] = 5
        return (y * y[::-1]).sum()

    def program(x, out):
        y, z = fp.zeros((2, 4)), fp.empty(4)
        fp.copy(z, fp.asarray(fp.asarray(x, device="cpu", copy=True)))
        y[...] = z
        y[1, 1:] = y[0, :-1]
        y[0, 2] = 5
        fp.reduce(np.add, fp.map(np.multiply, y, y[::-1]), out=out)

    x = RNG(1).random(4)
    found = taped(program, [x, np.zeros(())], checkpoints=checkpoints)[0]
    np.testing.assert_allclose(found, differences(in_numpy, x), 1e-9)


def test_reductions_and_scans_with_any_function():
    x, start = RNG(2).uniform(0.99, 1.01, (3, 700)), np.array(2.0)
    by_x, by_start, _ = taped(
        lambda x, start, out: fp.reduce(np.multiply, x, axis=1, init=start, out=out),
        [x, start, np.zeros(3)],
    )
    np.testing.assert_allclose(by_x, 2 * x.prod(1, keepdims=True) / x, 1e-12)
    np.testing.assert_allclose(by_start, x.prod(1).sum(), 1e-12)
    flat = x.ravel()
    by_x, _ = taped(lambda x, out: fp.reduce(np.maximum, x, out=out), [flat, np.zeros(())])
    assert by_x.tolist() == (flat == flat.max()).tolist()
    by_x, _ = taped(lambda x, out: fp.scan(np.multiply, x, out=out), [flat, flat])
    np.testing.assert_allclose(by_x, np.cumsum(np.cumprod(flat)[::-1])[::-1] / flat, 1e-12)
    (by_x,) = taped(lambda x: fp.scan(np.add, x, exclusive=True, out=x), [flat])
    assert by_x.tolist() == list(range(len(flat)))[::-1]


def test_several_outputs_and_inputs_count_by_their_memory():
    x, unused = fp.asarray([1.0, 2, 3]), fp.zeros((2, 0))
    with fp.Tape() as tape:
        y = fp.map(square, x)
    found = tape.gradient([y[1:], y[2], x[:1]], [x[::-1], x[1], unused], [[1, 10], None, [7]])
    assert [each.numpy().tolist() for each in found] == [[66, 4, 7], 4, [[], []]]


def test_a_launch_counts_as_it_was_when_it_ran(monkeypatch):
    x = fp.full(1, 3.0)
    with fp.Tape() as tape:
        y = fp.map(lambda a: SCALE * a, x)
        other = threading.Thread(target=lambda: fp.map(square, x))
        other.start(), other.join()
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert (tape.gradient(y, [x])[0].item(), repr(tape)) == (2, "<fp.Tape of 1 steps>")


def test_a_write_that_the_tape_missed_is_an_error():
    x = fp.full(3, 2.0)
    with fp.Tape() as tape:
        loss = fp.reduce(np.add, fp.map(square, x))
    x[1] = -2
    with pytest.raises(fp.Error, match="did not record"):
        tape.gradient(loss, [x])
    x, factors = fp.full(3, 2.0, device="cpu"), np.ones(3)
    with fp.Tape() as tape:
        y = fp.map(np.multiply, x, factors)
        factors *= -1
    with pytest.raises(fp.Error, match="did not record"):
        tape.gradient(y[0], [x])


def test_no_derivative_passes_through_memory_that_numpy_can_reach():
    x, y = fp.zeros(3, device="cpu"), np.zeros(3)
    with fp.Tape() as tape:
        fp.map(np.sin, x, out=y)
        y[:] = 0  # changes no value, but cuts the derivative
        loss = fp.reduce(np.add, y)
    with pytest.raises(fp.Error, match=r"through `.*` of `.*`, which NumPy"):
        tape.gradient(loss, [x])
    for given, view in ((y, y), (x, np.from_dlpack(x))):
        with fp.Tape() as tape:
            doubled = view * 2
            loss = fp.reduce(np.add, doubled)
        with pytest.raises(fp.Error, match=r"through `inputs\[0\]`, which NumPy"):
            tape.gradient(loss, [given])
    x = fp.asarray(x, device="cpu", copy=True)
    with fp.Tape() as tape:
        result = fp.map(np.multiply, x, y + 3)
    np.from_dlpack(result)
    assert tape.gradient(result[1], [x])[0].numpy().tolist() == [0, 3, 0]


def peak_arrays(monkeypatch, work, size):
    """Returns the most allocations of at least `size` bytes that `work` holds at once."""
    device, live, peak = get_device(), [], 0
    allocate = type(device).allocate

    def counting(self, wanted):
        nonlocal peak
        memory = allocate(self, wanted)
        live[:] = [each for each in live if each() is not None]
        live.extend([weakref.ref(memory.owner)] * (wanted >= size))
        peak = max(peak, len(live))
        return memory

    with monkeypatch.context() as patch:
        patch.setattr(type(device), "allocate", counting)
        work()
    return peak


def test_only_what_is_overwritten_and_needed_is_saved(monkeypatch):
    x, y = fp.full(4096, 1.0), fp.zeros(4096)

    def record(function):
        with fp.Tape():
            for _ in range(10):
                fp.map(function, x, y, out=y)

    assert peak_arrays(monkeypatch, lambda: record(lambda a, b: a * a + b), x.nbytes) == 0
    assert peak_arrays(monkeypatch, lambda: record(lambda a, b: a * b), x.nbytes) == 10


@pytest.mark.parametrize("in_place", [False, True])
def test_checkpoints_take_the_square_root_of_the_steps(monkeypatch, in_place):
    def simulate(steps):
        u = first = fp.full(4096, 0.5)
        with fp.Tape(checkpoints=True) as tape:
            for _ in range(steps):
                u = fp.map(np.sin, u, out=u if in_place else None)
        value, slope = 0.5, 1.0
        for _ in range(steps):
            value, slope = np.sin(value), slope * np.cos(value)
        np.testing.assert_allclose(
            tape.gradient(u, [first], np.ones(4096))[0].numpy(), slope, 1e-11
        )

    assert peak_arrays(monkeypatch, lambda: simulate(800), 4096 * 8) < 4 * 800**0.5


def test_a_launch_that_depends_on_timing_is_not_replayed():
    @fp.kernel
    def shuffle(counter, order):
        order[fp.atomic.add(counter, 0, 1) % len(order)] = fp.index()

    @fp.kernel
    def gather(x, order, out):
        out[fp.index()] = x[order[fp.index()]] * fp.index()

    counter, order, x, out = (
        fp.zeros(1, np.int64),
        fp.zeros(5000, np.int64),
        fp.zeros(5000),
        fp.zeros(5000),
    )
    with fp.Tape(checkpoints=True) as tape:
        fp.map(np.negative, x, out=x)
        shuffle.over(5000)(counter, order)
        gather.over(5000)(x, order, out)
    (found,) = tape.gradient(out, [x], np.ones(5000))
    assert (-found.numpy()).tolist() == np.argsort(order.numpy()).tolist()


def test_mistakes_are_explained():
    x = fp.zeros(3)
    with fp.Tape() as tape:
        y = fp.map(square, x)
        for mistake in (fp.Tape().__enter__, lambda: tape.gradient(y, [x])):
            with pytest.raises(fp.Error, match="tape"):
                mistake()
    for error, text, arguments in (
        (ValueError, "needs a `seed`", (y, [x])),
        (ValueError, "has the shape", (y, [x], np.ones(2))),
        (TypeError, "list of arrays", (y[0], x)),
        (TypeError, "array of floats", (y[0], [2.0])),
        (TypeError, "array of floats", (y[0], [fp.zeros(1, np.int32)])),
        (ValueError, "inside the tape's block", (y[0], [y])),
    ):
        with pytest.raises(error, match=text):
            tape.gradient(*arguments)


def test_vjp_launches_and_changes_only_the_adjoints():
    @fp.kernel
    def twice(w, x):
        for _ in range(2):
            x[fp.global_idx.x] *= x[fp.global_idx.x] * w[0]

    w, x, d_w, d_x = fp.full(1, 1.0), fp.asarray([1.0, 2]), fp.full(1, 100.0), fp.full(2, 1.0)
    fp.vjp(twice)[1, 2](w, x, adjoints={"x": d_x, "w": d_w})
    assert [each.numpy().tolist() for each in (x, d_x, d_w)] == [[1, 2], [4, 32], [151]]
    for error, text, adjoints in (
        (ValueError, "not one of", {"y": d_x}),
        (ValueError, "shape", {"x": d_w}),
        (ValueError, "overlaps", {"x": x}),
    ):
        with pytest.raises(error, match=text):
            fp.vjp(twice)[1, 2](w, x, adjoints=adjoints)


def test_the_benchmark_measures_a_kernel_and_a_simulation(device):
    script = ROOT / "benchmarks" / "gradients.py"
    output = run_python(script, "--small", "--steps", "32", "saxpy").stdout
    assert "| saxpy |" in output
    assert "32 steps" in output


def test_vjp_reports_its_stages_and_legalizes_its_atomics():
    x = np.zeros(4)
    compiled = fp.vjp(relax).over(4).compile(x, x, x, adjoints=["u", "v"], target="sm_50")
    assert "kernel.atomic.rmw add %d_u" in compiled.stage("differentiate").ir
    assert "kernel.atomic.rmw add %d_u" not in compiled.stage("legalize-atomics").ir
    assert "differentiate" in compiled.report().html
    assert [stage.name for stage in compiled.stages].count("capture") == 1


@pytest.mark.parametrize(("dtype", "count"), [(fp.bfloat16, 1 << 12), (np.float32, 1 << 20)])
def test_the_adjoint_of_a_shared_weight_does_not_saturate(dtype, count):
    weights, x = fp.full((2, 3), 1, dtype), fp.full((count, 2), 0.1, dtype)
    with fp.Tape() as tape:
        loss = fp.reduce(np.add, fp.map(np.multiply, x, weights[::-1, 1]))
    (found,) = tape.gradient(loss, [weights])
    assert found.numpy().tolist() == [[0, float(dtype(0.1)) * count, 0]] * 2


@pytest.mark.parametrize("kind", ["written too", "two views", "either of two"])
def test_nor_does_that_of_any_other_16_bit_array(kind):
    count = 1 << 12

    @fp.kernel
    def spread(a, b, out):
        i = fp.index()
        if kind == "either of two":
            out[i] = (a if i % 2 else b)[0]
        elif kind == "two views":
            b[i] = a[0]
        else:
            a[i + 1] = a[0]

    a, b, out = (fp.full(count + 1, 1, fp.bfloat16) for _ in range(3))
    with fp.Tape() as tape:
        spread.over(count)(a, a[1:] if kind == "two views" else b, out)
    last = out if kind == "either of two" else a
    (found,) = tape.gradient(last[1:], [a], np.ones(count))
    assert found.numpy().tolist() == [count // (1 + (last is out))] + [0] * count


def test_a_16_bit_field_that_many_threads_read_is_refused():
    @fp.kernel
    def weigh(bodies, out, is_shared: fp.Const[bool]):
        out[fp.index()] = 3 * bodies[0 if is_shared else fp.index()].mass

    bodies, out = fp.zeros(2, np.dtype([("mass", "f2"), ("charge", "f2")])), fp.zeros(2)

    def gradient(is_shared):
        with fp.Tape() as tape:
            weigh.over(2)(bodies, out, is_shared)
        return tape.gradient(out, [bodies], [1, 2])[0].numpy().tolist()

    assert gradient(False) == [(3, 0), (6, 0)]
    with pytest.raises(fp.CompileError, match="cannot be summed in float32"):
        gradient(True)


def test_a_launch_that_repeats_follows_its_numbers_and_its_memory():
    @fp.kernel
    def scale(x, factor, out):
        out[fp.index()] = x[fp.index()] / factor

    x, out, adjoints = fp.zeros(2), fp.zeros(2), [fp.zeros(2) for _ in range(3)]
    for factor, at in [(2.0, 0)] * 4 + [(4.0, 0), (2.0, 1)] + [(0.0, 1)] * 3 + [(-0.0, 1)]:
        adjoints[2][...], adjoints[at][...] = 1, 0
        fp.vjp(scale).over(2)(x, factor, out, adjoints={"x": adjoints[at], "out": adjoints[2]})
        with np.errstate(divide="ignore"):
            assert adjoints[at].numpy().tolist() == [1 / np.float64(factor)] * 2


@BOTH
def test_every_way_to_copy_is_followed_or_refused(checkpoints):
    x, host = fp.asarray([2.0]), np.zeros(1)
    with fp.Tape(checkpoints=checkpoints) as tape:
        y = fp.full(1, copy.deepcopy(x)[0])
        for factor in (3, 5):
            host[:] = factor
            y = fp.map(np.multiply, y, fp.asarray(host))
        for escape in (np.square, np.from_dlpack, pickle.dumps, lambda x: fp.asarray([x[0]])):
            with pytest.raises((fp.Error, TypeError), match=r"cannot follow|no arithmetic"):
                escape(x)
        with pytest.raises(TypeError, match=r"fp\.map"):
            fp.stop_gradient(x)
    assert tape.gradient(y, [x])[0].item() == 15
    with pytest.raises(ValueError, match="not computed under the tape"):
        tape.gradient(fp.map(square, y), [x])
