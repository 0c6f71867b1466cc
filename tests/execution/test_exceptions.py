"""What a kernel raises reaches the host as an ordinary exception, and the device lives on."""

import traceback
from dataclasses import dataclass

import numpy as np
import pytest
from support import EXPANSIONS, on_device, printed_by
from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.passes import ModulePass

import fencepost as fp
from fencepost import dialects as fd

pytestmark = pytest.mark.usefixtures("device")

PATIENCE = 2_000_000_000


def raised(cls, launch):
    with pytest.raises(cls) as error:
        launch()
        fp.synchronize()
    return error.value


def kernel_lines(error):
    frames = traceback.extract_tb(error.__traceback__)
    last_of_host = max(i for i, frame in enumerate(frames) if frame.filename != __file__)
    return [(frame.name, frame.line) for frame in frames[last_of_host + 1 :]]


@fp.kernel
def fill(a):
    a[fp.global_idx.x] = 1


def test_a_bad_index_names_the_index_the_size_and_the_thread():
    a = fp.zeros(100, np.int32)
    error = raised(IndexError, lambda: fill[1, 101](a))
    assert str(error) == "index 100 is out of bounds for axis 0 of `a` with size 100"
    assert "thread (100, 0, 0) of block (0, 0, 0)" in error.__notes__[0]
    assert kernel_lines(error) == [("fill", "a[fp.global_idx.x] = 1")]


def test_a_bad_index_writes_nothing_and_the_next_launch_works():
    base = fp.zeros(4096, np.int32)
    raised(IndexError, lambda: fill[4096, 256](base[:10]))
    assert not base[10:].numpy().any()
    fill[16, 256](base)
    assert base.numpy().all()


def test_reading_a_result_raises_once():
    a = fp.zeros(3, np.int32)
    with pytest.raises(IndexError):
        fill[1, 4](a)
        a.numpy()
    assert a.numpy().shape == (3,)


def test_a_kernel_with_hundreds_of_checks_stops_at_the_right_one():
    @fp.kernel
    def running_sums(a, out):
        total = 0
        for k in fp.static_range(200):
            total += a[k]
            out[k] = total

    a, out = fp.asarray(np.arange(200)), fp.zeros(200, np.int64)
    error = raised(IndexError, lambda: running_sums[1, 1](a[:190], out))
    assert str(error) == "index 190 is out of bounds for axis 0 of `a` with size 190"
    assert out.numpy().tolist() == [*np.arange(190).cumsum(), *[0] * 10]
    running_sums[1, 1](a, out)
    assert np.array_equal(out.numpy(), np.arange(200).cumsum())


def test_each_axis_is_checked_on_its_own():
    with pytest.raises(IndexError, match="index 4 is out of bounds for axis 1 of `m` with size 4"):
        on_device(lambda m, j: m[0, j], np.zeros((3, 4)), 4)


def inner(a, i):
    return a[i]


def middle(a, i):
    fp.block.sync()
    return inner(a, i + 1)


def outer(a, i):
    return middle(a, i) + 1


def test_the_traceback_has_inlined_and_called_helpers():
    @fp.kernel
    def chain(a):
        a[0] = outer(a, 10)

    assert kernel_lines(raised(IndexError, lambda: chain[1, 1](fp.zeros(3)))) == [
        ("chain", "a[0] = outer(a, 10)"),
        ("outer", "return middle(a, i) + 1"),
        ("middle", "return inner(a, i + 1)"),
        ("inner", "return a[i]"),
    ]


def test_assert_in_a_pytest_file():
    @fp.kernel
    def positive(a):
        x = a[fp.thread_idx.x]
        assert x > 0, f"a[{fp.thread_idx.x}] is {x:.2f}, {{not}} 100% positive ✗"

    positive[1, 2](fp.asarray([1.0, 2.0]))
    error = raised(AssertionError, lambda: positive[1, 3](fp.asarray([1.0, 2.0, -0.5])))
    assert str(error) == "a[2] is -0.50, {not} 100% positive ✗"


class DivergedError(ArithmeticError):
    def __init__(self, step, residual, where):
        super().__init__(f"diverged at step {step}")
        self.details = step, residual, where


def test_raise_gives_the_users_class_and_arguments():
    @fp.kernel
    def solve(a):
        for step in range(10):
            if a[0] > 100:
                raise DivergedError(step, a[0], "solve")
            a[0] *= 7

    error = raised(DivergedError, lambda: solve[1, 1](fp.asarray([1], np.float32)))
    assert repr(error.details) == "(3, np.float32(343.0), 'solve')"


def test_a_python_int_that_does_not_fit():
    @fp.kernel
    def count(hist, data, w):
        hist[w * 256 + data[0]] += 1

    hist, data = fp.zeros(1024, np.int32), fp.asarray([7], np.uint8)
    error = raised(OverflowError, lambda: count[1, 1](hist, data, 3))
    assert str(error) == "Python integer 768 out of bounds for uint8"
    assert "`int(...)`" in error.__notes__[-1]
    count[1, 1](hist, data, 0)
    assert hist.numpy().nonzero()[0].tolist() == [7]


def test_a_constant_that_does_not_fit_raises_only_if_it_is_reached():
    @fp.kernel(checked=False)
    def store(a, really):
        if really:
            a[0] = 300

    store[1, 1](fp.zeros(1, np.uint8), False)
    raised(OverflowError, lambda: store[1, 1](fp.zeros(1, np.uint8), True))


def test_nobody_waits_at_a_barrier_for_a_thread_that_raised():
    @fp.kernel
    def stumble(a):
        for round in range(50):
            if fp.thread_idx.x == 37 and round == 3:
                raise ValueError("stumbled")
            fp.block.sync()
        a[0] = 1

    raised(ValueError, lambda: stumble[40, 128](fp.zeros(1)))


def test_nobody_waits_for_a_lock_whose_holder_raised():
    @fp.kernel
    def hold(lock, gave_up):
        for _ in range(PATIENCE):
            if fp.atomic.exchange(lock, 0, 1) == 0:
                raise KeyError("while holding the lock")
        gave_up[0] = True

    gave_up = fp.zeros(1, bool)
    raised(KeyError, lambda: hold[64, 64](fp.zeros(1, np.int32), gave_up))
    assert not gave_up.item()


def wait_for(flag):
    spins = 0
    while fp.atomic.load(flag, 0, order="acquire") == 0 and spins < PATIENCE:
        spins += 1
    return spins < PATIENCE


def test_nobody_waits_for_a_flag_that_will_never_be_set():
    @fp.kernel
    def signal(flag, gave_up, index):
        if fp.global_idx.x == 31:
            fp.atomic.store(flag, index, 1, order="release")
        elif not wait_for(flag):
            gave_up[0] = True

    gave_up = fp.zeros(1, bool)
    raised(IndexError, lambda: signal[8, 64](fp.zeros(1, np.int32), gave_up, 5))
    signal[8, 64](fp.zeros(1, np.int32), gave_up, 0)
    assert not gave_up.item()


def test_a_failed_launch_does_not_stop_the_one_queued_behind_it(device):
    @fp.kernel
    def slow_count(out):
        while fp.atomic.add(out, 0, 1, order="relaxed") < 9999:
            pass

    small, out = fp.zeros(1, np.int32), fp.zeros(1, np.int32)
    with pytest.raises(IndexError):
        try:
            fill[1, 2](small)
        finally:
            slow_count[1, 1](out)
        fp.synchronize()
    assert out.item() == 10_000


def test_output_before_an_exception_is_not_lost(capsys):
    @fp.kernel
    def noisy():
        print("before")
        raise RuntimeError

    assert raised(RuntimeError, noisy[1, 1]).args == ()
    assert capsys.readouterr().out == "before\n"


def test_every_thread_can_print():
    @fp.kernel
    def hello(a):
        print("thread", fp.global_idx.x, f"has {a[fp.global_idx.x]:>5.1f}", sep="|")

    a = np.arange(600, dtype=np.float32) / 4
    lines = printed_by(lambda: hello[6, 100](fp.asarray(a))).splitlines()
    assert sorted(lines) == sorted(f"thread|{i}|has {x:>5.1f}" for i, x in enumerate(a))


def test_too_much_output_is_cut_with_a_warning():
    @fp.kernel
    def flood(x):
        print(x, x, x, x, x, x, x, x, x, x, x, x, x, x)

    with pytest.warns(RuntimeWarning, match="only the first 131,072 prints"):
        assert len(printed_by(lambda: flood[600, 256](1)).splitlines()) == 131_072
    assert printed_by(lambda: flood[1, 1](2)) == " ".join("2" * 14) + "\n"


def halved(n):
    return n // 2


def depth_of(n):
    if n == 7:
        raise KeyError(n)
    return 0 if n == 0 else depth_of(n - 1) + 1


@fp.kernel
def halve_and_count(a):
    a[0] = halved(a[0])
    a[1] = depth_of(a[1])


@dataclass(frozen=True)
class RefuseOddNumbers(ModulePass):
    """Adds a check to a helper that could not fail."""

    name = "refuse-odd-numbers"

    def apply(self, ctx, module):
        helper = next(op for op in module.ops if op.display_name == "halved")
        ir, n = fd.Builder.before(helper.body.block.last_op), helper.body.block.args[0]
        ir.add(fd.CheckOp(ir.invert(ir.resize(n, i1)), ValueError, "{int} is odd", [n]))


@dataclass(frozen=True)
class CallAgain(ModulePass):
    """Adds a call of a helper that can fail, and ignores all its results."""

    name = "call-again"

    def apply(self, ctx, module):
        call = next(
            op for op in module.walk() if isinstance(op, fd.CallOp) and "depth_of" in op.callee_name
        )
        ir = fd.Builder.before(call)
        arguments = [ir.apply(arith.AddiOp, call.arguments[0], ir.constant(5)), *call.arguments[1:]]
        ir.add(fd.CallOp(call.callee_name, arguments, call.result_types))


def functions_in(error):
    names = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    return names[names.index("halve_and_count") :]


@pytest.mark.parametrize("after", ["merge-accesses", "expand-exceptions"])
def test_a_late_pass_can_add_checks_and_calls(after):
    pipeline = fp.Pipeline.default().without("inline").insert_after(after, RefuseOddNumbers())
    kernel = halve_and_count.options(pipeline=pipeline.insert_after(after, CallAgain()))
    a = fp.asarray([10, 1])
    kernel[1, 1](a)
    assert a.numpy().tolist() == [5, 1]
    error = raised(ValueError, lambda: kernel[1, 1](a))
    assert (str(error), functions_in(error)) == ("5 is odd", ["halve_and_count", "halved"])
    error = raised(KeyError, lambda: kernel[1, 1](fp.asarray([2, 3])))
    assert (error.args, functions_in(error)) == ((7,), ["halve_and_count", *["depth_of"] * 2])


def test_a_pass_before_lowering_sees_checks_and_raises_whole():
    pipeline = fp.Pipeline.default().insert_before("lower-to-llvm", "dce")
    ir = halve_and_count.options(pipeline=pipeline).compile(fp.asarray([0, 0])).stage("dce").ir
    assert all(name in ir for name in ("kernel.raise", "kernel.check", "kernel.index"))
    assert "kernel.unwind" not in ir


def test_inlining_after_the_expansion_keeps_the_traceback():
    def element(a, i):
        return a[i]

    def halve_and_count(a):
        a[0] = element(a, 5)

    late = fp.Pipeline.default().without("inline").insert_after("expand-exceptions", "inline")
    kernel, a = fp.kernel(halve_and_count, pipeline=late), fp.zeros(1, np.int64)
    assert "kernel.call" not in kernel.compile(a).stage("inline").ir
    error = raised(IndexError, lambda: kernel[1, 1](a))
    assert functions_in(error) == ["halve_and_count", "element"]


@pytest.mark.compiles_once
@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_the_exits_of_failing_threads_do_not_make_a_loop_a_spin_loop(target):
    def append(count, out, n):
        for i in range(n):
            for j in range(i):
                out[fp.atomic.add(count, 0, 1)] = j
        if n:
            append(count, out, n - 1)

    kernel = fp.kernel(lambda count, out: append(count, out, len(out)))
    c = kernel.compile(signature="int32[::1], int64[::1]", target=target)
    for name in ("insert-polls", "expand-exceptions"):
        assert fp.load_ir(c.stage(name).ir, pipeline=EXPANSIONS).compile().asm == c.asm
