"""What belongs to the whole context or process: limits, resets, forks, and memory to share."""

import ctypes
import os

import numpy as np
import pytest
from ordering_kernels import descend
from support import run_python

import fencepost as fp

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
IN_A_CHILD = """
import faulthandler, warnings

def in_a_child(job):
    sys.stdout.flush()
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        faulthandler.dump_traceback_later(60, exit=True)
        try:
            print(job(), flush=True)
        except fp.LaunchError as error:
            print(error, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0

def doubled(device):
    add[1, 2](a := fp.full(2, 1, device=device), a)
    return a.device, a.numpy().tolist()
"""


def test_a_recursive_kernel_has_the_stack_for_its_depth(device):
    out = fp.zeros(64, np.int64)
    descend[1, 64](out, fp.zeros(1, np.int64), 60)
    assert out.numpy().tolist() == [60] * 64


def test_another_library_lowers_the_stack_limit(gpu, program):
    said = program("""
        from cuda.bindings import driver
        out, trail = fp.zeros(4096, int), fp.zeros(1, int)
        launch = lambda: descend[16, 256](out, trail, 60)
        with fp.Graph() as graph:
            launch()
        for start in [launch] * 8 + [graph.launch] * 2:  # the later ones launch natively
            out[...] = 0
            assert not driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_STACK_SIZE, 64)[0]
            start()
            print(*set(out.numpy().tolist()))
    """)
    assert said.split() == ["60"] * 10


@pytest.mark.parametrize("starts_again", [False, True])
def test_another_library_resets_the_gpu(gpu, program, starts_again):
    said = program(f"""
        from cuda.bindings import driver
        a = fp.full(2, 1)
        for _ in range(8):
            add[1, 2](a, a)
        fp.synchronize()
        driver.cuDevicePrimaryCtxReset(0)
        if {starts_again}:
            driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
        for use in (lambda: add[1, 2](a, a), a.numpy, lambda: fp.zeros(2), fp.synchronize):
            try:
                use()
            except fp.LaunchError as error:
                print(error)
    """)
    assert said.count("another library has reset the GPU") == 4


def test_a_mode_that_flushes_subnormals_does_not_reach_kernels(torch, program):
    said = program("""
        import torch
        a = np.array([1], np.uint32)
        tiny = fp.asarray(a.view(np.float32), device="cpu", copy=False)
        add.max_blocks(1, tiny, tiny)  # it compiles, and starts no worker
        torch.set_flush_denormal(True)
        add[1, 1](tiny, tiny)
        print(a[0])
    """)
    assert said == "2\n"


@needs_fork
def test_work_on_numpy_arrays_leaves_the_gpu_to_a_forked_child(device, program):
    said = program(
        IN_A_CHILD
        + """
warnings.simplefilter("ignore")
a = np.ones(2)
add[1, 2](a, a)
fp.reduce(np.add, fp.scan(np.add, fp.map(abs, a))).item()
add.compile(a, a, target="sm_90")
fp.synchronize()
print("cuda.bindings.driver" in sys.modules)
in_a_child(lambda: doubled(None))
""",
        FENCEPOST_DEVICE="" if device == "cuda" or len(fp.devices()) == 1 else "cpu",
    )
    assert said == f"False\n('{'cuda:0' if device == 'cuda' else 'cpu'}', [2, 2])\n"


@needs_fork
def test_a_fork_after_only_pytorch_used_the_gpu_is_named(gpu, torch, program):
    said = program(
        IN_A_CHILD
        + """
import torch
t = torch.ones(2, device="cuda")
in_a_child(lambda: doubled("cuda"))
in_a_child(lambda: add[1, 2](t, t))
in_a_child(lambda: doubled("cpu"))
"""
    )
    assert said.count("forked after any library first used the GPU") == 2
    assert "driver" not in said and said.endswith("('cpu', [2, 2])\n")


@needs_fork
def test_a_fork_while_another_thread_holds_the_runtimes_locks(device, program):
    said = program(
        IN_A_CHILD
        + """
import threading, time
from fencepost.runtime import devices
from fencepost.runtime.cpu import loader

a = fp.full(2, 1)
for _ in range(8):
    add[1, 2](a, a)
fp.synchronize()
locks = [devices._lock, loader._pool._growing]
if a.device != "cpu":
    locks.append(devices.get_device()._ordering.lock)
holder = threading.Thread(target=lambda: [lock.acquire() for lock in locks] and time.sleep(100))
holder.daemon = True
holder.start()
while not loader._pool._growing.locked() or len(locks) > 2 and "unlocked" in repr(locks[2]):
    time.sleep(0.01)
in_a_child(lambda: doubled("cpu"))
in_a_child(lambda: add[1, 2](a, a))
in_a_child(lambda: fp.zeros(1).size)
os._exit(0)
"""
    )
    assert said.startswith("('cpu', [2, 2])\n")
    assert said.count("spawn") == (2 if device == "cuda" else 0)


OPENS_A_HANDLE = """
import ctypes, sys
import numpy as np
from cuda.bindings import driver

driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
handle = driver.CUipcMemHandle()
ctypes.memmove(handle.getPtr(), bytes.fromhex(sys.argv[1]), 64)
code, address = driver.cuIpcOpenMemHandle(handle, 1)
assert not code, code
seen = np.zeros(4, np.int64)
assert not driver.cuMemcpyDtoH(seen.ctypes.data, address, seen.nbytes)[0]
print(*seen)
"""


def test_memory_for_ipc_can_be_opened_by_another_process(gpu):
    from cuda.bindings import driver  # noqa: PLC0415

    a = fp.full(4, 7, ipc=True)
    fp.synchronize()
    code, handle = driver.cuIpcGetMemHandle(a.__cuda_array_interface__["data"][0])
    assert not code
    done = run_python("-c", OPENS_A_HANDLE, ctypes.string_at(handle.getPtr(), 64).hex())
    assert done.stdout == "7 7 7 7\n", done.stderr


def test_memory_for_ipc_is_an_ordinary_array_and_is_freed(device):
    model = np.ones(3, np.float32)
    made = [make(3, np.float32, ipc=True) for make in (fp.empty, fp.zeros)]
    made += [make(model, ipc=True) for make in (fp.empty_like, fp.zeros_like)]
    for a in made:
        assert fp.map(lambda x: x + 1, fp.asarray(model), out=a).numpy().tolist() == [2] * 3
    for _ in range(200):  # far more than any GPU holds, if none were freed
        fp.empty(1 << 30, np.uint8, ipc=True)


def test_launches_work_while_the_collector_lets_other_code_parse(program):
    said = program("""
        import ast, gc

        @fp.kernel
        def count(a):
            a[fp.global_idx.x] += 1

        a = fp.zeros(4, int)
        gc.callbacks.append(lambda *_: ast.parse("0"))  # as another thread could, in a finaliser
        gc.set_threshold(50)
        for _ in range(300):
            count[1, 4](a)
        print(*a.numpy(), gc.isenabled())
    """)
    assert said.split() == ["300"] * 4 + ["True"]
