"""`k[grid, block](...)`: sizes, arguments, devices, and when a kernel is compiled again."""

import gc
import importlib
import threading
import warnings
from unittest import mock

import numpy as np
import pytest
from support import run_python

import fencepost as fp
from fencepost.compiler import driver


@fp.kernel
def axpy(a, x, y, *, shift=0):
    i = fp.global_idx.x
    if i < len(y):
        y[i] = a * x[i] + y[i] + shift


@pytest.fixture
def compiles(monkeypatch):
    """The jobs that reach the compiler."""
    jobs, run = [], driver.run
    monkeypatch.setattr(driver, "run", lambda job: jobs.append(job) or run(job))
    return jobs


def test_keyword_and_default_arguments(device):
    x, y = fp.asarray([1.0, 2.0]), fp.zeros(2)
    axpy[1, 2](2, x, y)
    axpy[1, 2](y=y, x=x, a=1, shift=10)
    assert y.numpy().tolist() == [13, 16]
    with pytest.raises(TypeError, match=r"axpy\(\): missing a required argument: 'y'"):
        axpy[1, 2](2, x)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ((1, (32, 33)), "1056 threads, and the limit is 1024"),
        ((1, (1, 1, 65)), "block's z is 65, and the limit is 64"),
        (((1, 70000), 1), "grid's y is 70000, and the limit is 65535"),
        ((2**31, 1), "grid's x is 2147483648"),
        ((-1, 1), "cannot be negative"),
        ((2.0, 1), "must be an int"),
        (((1, 1, 1, 1), 1), "up to three"),
        (4, r"kernel\[grid, block\]"),
    ],
)
def test_bad_sizes_are_refused_with_the_limit(config, message):
    with pytest.raises(fp.LaunchError, match=message):
        axpy[config]


def test_an_empty_grid_runs_nothing(device):
    y = fp.zeros(2)
    for grid in (0, (3, 0)):
        axpy[grid, np.int64(32)](1, y, y, shift=1)
    assert not y.numpy().any()


def test_calling_a_kernel_or_a_builtin_directly_says_what_to_do():
    with pytest.raises(fp.LaunchError, match=r"axpy\[grid, block\]"):
        axpy(1, 2, 3)
    with pytest.raises(fp.Error, match="only inside a kernel"):
        _ = fp.thread_idx.x


def test_an_int_argument_beyond_64_bits(device):
    y = fp.zeros(1)
    with pytest.raises(OverflowError, match="`shift` does not fit"):
        axpy[1, 1](1, y, y, shift=2**63)


def test_kernels_are_specialised_on_types_and_unit_stride(device, compiles):
    kernel = axpy.options()
    x, y = fp.asarray(np.arange(8.0)), fp.zeros(4)
    for a in (1.0, 2.0):
        kernel[1, 4](a, x[:4], y)
        kernel[1, 4](a, x[4:], y)
    assert len(compiles) == 1
    kernel[1, 4](1.0, x[::2], y)
    kernel[1, 4](1.0, x[::-2], y)
    kernel[1, 4](1.0, x[:4], y)
    assert len(compiles) == 2
    assert y.numpy().tolist() == [19, 26, 33, 40]


def test_each_const_value_is_its_own_kernel(device, compiles):
    @fp.kernel
    def sized(out, n: fp.Const[int]):
        out[0] = len(fp.shared(2 * n, np.int8))

    out = fp.zeros(1, np.int32)
    for n in (3, 5, 3):
        sized[1, 1](out, n)
        assert out.item() == 2 * n
    assert len(compiles) == 2


SCALE = 1


def scaled(x):
    return x * SCALE


def test_rebinding_a_global_takes_effect(device, monkeypatch):
    @fp.kernel
    def apply(out):
        out[0] = scaled(out[1])

    out = fp.asarray([0.0, 1.0])
    for value in (2, 5, 0.0, -0.0, float("nan"), np.float32(3), True):
        monkeypatch.setitem(globals(), "SCALE", value)
        apply[1, 1](out)
        assert repr(out[0].item()) == repr(1.0 * float(value))
    monkeypatch.setitem(globals(), "scaled", lambda x: x - 8)
    apply[1, 1](out)
    assert out[0].item() == -7


def test_a_captured_array_is_passed_live(device, compiles):
    table = fp.asarray([1, 2])

    def look_up(i):
        return table[i]

    @fp.kernel
    def read(out):
        out[0] = look_up(-1)

    out = fp.zeros(1, np.int64)
    read[1, 1](out)
    table = fp.asarray([3, 4, 5])
    read[1, 1](out)
    assert (out.item(), len(compiles)) == (5, 1)


def test_a_read_only_array_is_read_but_never_written(monkeypatch):
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    frozen, y = np.broadcast_to(np.ones(2), 2), np.zeros(2)
    axpy[1, 2](3.0, frozen, y)
    assert y.tolist() == [3, 3]
    with pytest.raises(fp.CompileError, match=r"`y`.* read-only"):
        axpy[1, 2](3.0, y, frozen)


def test_a_compiled_kernel_launches(device):
    compiled = axpy.compile(signature="float, const float64[:], float64[::1]")
    x, y = fp.asarray(np.arange(4.0)), fp.zeros(2)
    compiled[1, 2](2.0, x[:2], y)
    compiled[1, 2](1.0, x[::2], y, shift=5)
    assert y.numpy().tolist() == [5, 9]
    with pytest.raises(fp.LaunchError, match=r"`y` of type `float64\[::1\]`"):
        compiled[1, 2](1.0, y, x[::2])


def test_launches_from_many_threads(device):
    arrays = [fp.zeros(64) for _ in range(6)]
    ones = fp.full(64, 1.0)

    def work(k):
        for _ in range(50):
            axpy[2, 32](k, ones, arrays[k])

    threads = [threading.Thread(target=work, args=[k]) for k in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [set(a.numpy().tolist()) for a in arrays] == [{50.0 * k} for k in range(6)]


def test_a_temporary_array_and_kernel_may_be_dropped_at_once(device):
    out = fp.zeros(1, np.int64)

    def slow_sum(a, out):
        out[0] = sum(a[i % len(a)] for i in range(1_000_000))

    fp.kernel(slow_sum)[1, 1](fp.full(1000, 3), out)
    gc.collect()
    fp.full(1000, 7)
    assert out.item() == 3_000_000


def test_arrays_on_two_devices_are_refused_by_name(gpu):
    with pytest.raises(fp.LaunchError, match=r"(?s)`x` is on cpu, `y` is on cuda:0.*fp.asarray"):
        axpy[1, 1](1.0, np.zeros(17), fp.zeros(1))
    with pytest.raises(fp.Error, match=r"host|on cpu"):  # a tiny array is passed by value
        axpy[1, 1](1.0, fp.zeros(1), np.zeros(1))


def test_the_first_numpy_launch_beside_a_gpu_warns(gpu, monkeypatch):
    monkeypatch.setattr("fencepost.runtime.devices._warned_of_cpu", False)
    y = np.zeros(1)
    with pytest.warns(UserWarning, match="runs on the CPU.*fp.asarray"):
        fp.kernel(axpy.__wrapped__)[1, 1](1.0, y, y, shift=1)
    fp.kernel(axpy.__wrapped__)[1, 1](1.0, y, y)
    assert y[0] == 2


@pytest.mark.parametrize("target", ["sm_50", "sm_75"])
def test_code_for_an_older_gpu_is_loaded_from_its_ptx(gpu, target):
    x, y = fp.asarray([1.0, 2.0]), fp.zeros(2)
    axpy.compile(3.0, x, y, target=target)[1, 2](3.0, x, y)
    assert y.numpy().tolist() == [3, 6]


def test_a_cubin_that_the_driver_rejects_falls_back_on_the_ptx(gpu, monkeypatch):
    from fencepost.lowering.nvptx import codegen  # noqa: PLC0415

    assemble = codegen._assemble
    monkeypatch.setattr(codegen, "_assemble", lambda *a: (b"\x7fELF" + bytes(999), assemble(*a)[1]))
    y = fp.zeros(1)
    fp.kernel(axpy.__wrapped__)[1, 1](1.0, y, y, shift=4)
    assert y.item() == 4


def test_code_for_the_wrong_device_is_refused(monkeypatch):
    y = np.zeros(1)
    with pytest.raises(fp.LaunchError, match="compiled for sm_90, but its arrays are on cpu"):
        axpy.compile(1.0, y, y, target="sm_90")[1, 1](1.0, y, y)


def test_a_device_that_does_not_exist(monkeypatch):
    with pytest.raises(fp.LaunchError, match='there is no "cuda:99"'):
        fp.zeros(1, device="cuda:99")
    monkeypatch.setenv("FENCEPOST_DEVICE", "gpu")
    with pytest.raises(ValueError, match="FENCEPOST_DEVICE must be"):
        fp.zeros(1)


def test_ctrl_c_ends_a_cpu_kernel_that_waits_for_ever(tmp_path):
    script = tmp_path / "wait.py"
    script.write_text(
        "import os, signal, threading, time, numpy as np, fencepost as fp\n"
        "@fp.kernel\n"
        "def wait(flag):\n"
        "    fp.atomic.store(flag, 1, 1)\n"
        "    while fp.atomic.load(flag, 0) == 0: pass\n"
        "flag = np.zeros(2, np.int32)\n"
        "def interrupt():\n"
        "    while not flag[1]: time.sleep(0.01)\n"
        "    os.kill(os.getpid(), signal.SIGINT)\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "threading.Thread(target=interrupt).start()\n"
        "try: wait[4, 4](flag)\n"
        "except KeyboardInterrupt: flag[0] = 1; wait[4, 4](flag); print('alive')\n"
    )
    assert run_python(script, timeout=60).stdout == "alive\n"


def test_cpu_code_loads_into_a_fragmented_address_space(tmp_path):
    """A kernel's code and its constants may land gigabytes apart, as they do beside a GPU."""
    script = tmp_path / "fragmented.py"
    script.write_text(
        "import ctypes, mmap, numpy as np, fencepost as fp\n"
        "from fencepost.runtime.cpu.loader import CpuKernel\n"
        "def scale(a): a[0] = a[0] * 1.1 + 2.3\n"
        "artifact = fp.kernel(scale).compile(np.zeros(1), target='cpu')._artifact\n"
        "libc = ctypes.CDLL(None)\n"
        "libc.mmap.restype = ctypes.c_size_t\n"
        "flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS\n"
        "start = libc.mmap(None, ctypes.c_size_t(300 << 32), 0, flags, -1, ctypes.c_long(0))\n"
        "for i in range(1, 300): libc.munmap(ctypes.c_size_t(start + (i << 32)), mmap.PAGESIZE)\n"
        "print(len([CpuKernel(artifact) for _ in range(600)]))\n"
    )
    assert run_python(script).stdout == "600\n"


@pytest.mark.parametrize(
    ("answer", "advice"),
    [(11_080, r"for CUDA 11\.8; fencepost needs .* 525 or newer"), (OSError, "is not installed")],
)
def test_an_old_or_missing_driver_says_what_to_do(answer, advice, monkeypatch):
    from fencepost.runtime.cuda import driver  # noqa: PLC0415

    def call(function):
        assert function == "cuDriverGetVersion"
        if answer is OSError:
            raise OSError
        return answer

    monkeypatch.setattr(driver, "call", call)
    monkeypatch.setattr(driver, "ctypes", mock.Mock())
    monkeypatch.setattr(driver, "_started_in", None)
    monkeypatch.setattr(driver, "_start", driver._start.__wrapped__)
    for devices in ("_opened", "_known"):
        monkeypatch.setattr(importlib.import_module("fencepost.runtime.devices"), devices, {})
    with warnings.catch_warnings(action="ignore"):
        assert fp.devices() == ["cpu"]
        with pytest.raises(fp.LaunchError, match=advice) as error:
            fp.zeros(1, device="cuda")
    assert "525 or newer" in str(error.value)
