"""What has no derivative is refused at its line, and only if the gradient passes through it."""

import numpy as np
import pytest
from gradient_support import refusal, taped
from xdsl.passes import ModulePass

import fencepost as fp

pytestmark = pytest.mark.compiles_once


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")


def swapped(x, out):
    fp.atomic.compare_exchange(out, 0, 1.0, x[0])  # here


def exchanged(x, out):
    fp.atomic.exchange(out, 0, x[0])  # here


def old_value(x, out):
    out[1] = fp.atomic.add(out, 0, x[0])  # here


def ticket(x, out):
    counter = fp.shared(1, np.int32)
    counter[0] = 0
    out[fp.atomic.add(counter, 0, 1)] = x[0]  # here


def spinning(x, out):
    lock = fp.shared(1, np.int32)
    lock[0] = 0
    while fp.atomic.exchange(lock, 0, 1):  # here
        pass
    out[0] += x[0]


def power(x, n):
    return x * power(x, n - 1) if n else x  # here


def recursive(x, out):
    out[0] = power(x[0], len(x))


def maximum_that_is_read(x, out):
    fp.atomic.max(out, 0, x[0])  # here
    out[1] = out[0]


def viewed(x, out):
    out[0] = x.view(np.float32)[1]  # here


def uncovered(x, out):
    scale = x[1]
    out[0] = fp.custom_vjp(lambda a: a * scale, lambda a, y, seed: seed * scale)(x[0])  # here


CASES = (
    swapped,
    exchanged,
    old_value,
    ticket,
    spinning,
    recursive,
    maximum_that_is_read,
    viewed,
    uncovered,
)


@pytest.mark.parametrize("kernel", CASES)
def test_the_error_is_at_the_line(kernel):
    assert refusal(kernel, np.ones(2), np.ones(2)).span.text.endswith("# here")


def test_assembly_needs_a_rule():
    def fast_sine(x):
        return fp.asm("sin.approx.f32 %0, %1;", np.float32, x)

    def compiled(sine):
        @fp.kernel
        def apply(x, out):
            out[0] = sine(x[0])

        x = np.ones(1, np.float32)
        return fp.vjp(apply).compile(x, x, adjoints=["x", "out"], target="sm_90")

    with pytest.raises(
        fp.CompileError, match=r"(?s)inline assembly has no derivative.*fp\.custom_vjp"
    ):
        compiled(fast_sine)
    assert (
        "sin.approx"
        not in compiled(fp.custom_vjp(fast_sine, lambda x, y, seed: seed * np.cos(x))).asm
    )


def test_code_off_the_path_of_the_gradient_is_no_fault():
    @fp.kernel
    def beside(x, counts, bits, out):
        fp.atomic.add(counts, 0, 1)
        bits[0] = fp.bitcast(x[0], np.int64)
        out[0] = 2 * x[0] + fp.bitcast(fp.bitcast(fp.stop_gradient(x[0]), np.int64) + 1, np.float64)

    others = fp.zeros(1, np.int32), fp.zeros(1, np.int64)
    found = taped(lambda x, out: beside[1, 1](x, *others, out), [np.ones(1), np.ones(1)])
    assert (found[0].tolist(), others[0].item()) == ([2], 1)


def test_floats_cannot_pass_between_kernels_as_integers():
    def program(x, out):
        out.view(np.int64)[...] = x.view(np.int64)

    with pytest.raises(fp.CompileError, match="through the integers"):
        taped(program, [np.ones(1), np.ones(1)])


def test_a_late_pass_of_the_user_is_refused_and_an_early_one_is_followed():
    class Nothing(ModulePass):
        name = "nothing"

        def apply(self, ctx, op):
            pass

    def doubled(x, out):
        out[0] = 2 * x[0]

    def gradient(place):
        pipeline = fp.Pipeline.default().insert_after(place, Nothing())
        return taped(fp.kernel(pipeline=pipeline)(doubled)[1, 1], [np.ones(1), np.ones(1)])[0]

    assert gradient("validate").tolist() == [2]
    with pytest.raises(fp.CompileError, match="before `expand-gradients`"):
        gradient("inline")


def test_a_rule_does_not_hide_an_array_that_its_function_captures():
    x, w = fp.full(1, 2.0), fp.full(1, 3.0)
    with fp.Tape() as tape:
        y = fp.map(fp.custom_vjp(lambda a: a * w[0], lambda a, result, seed: seed * w[0]), x)
    assert tape.gradient(y, [x])[0].item() == 3
    with pytest.raises(fp.CompileError, match="is not its argument"):
        tape.gradient(y, [w])


def test_a_launch_that_raised_leaves_no_gradient():
    x = fp.full(1, 2.0)
    with fp.Tape() as tape, pytest.raises(IndexError):
        fp.kernel(exchanged)[1, 1](x, x[:0])
        fp.synchronize()
    with pytest.raises((fp.Error, IndexError)):
        tape.gradient(x, [x])
