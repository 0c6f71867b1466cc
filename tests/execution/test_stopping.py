"""On the CPU, a kernel that would never end is reported or can be interrupted."""

import signal
import threading
import traceback
from dataclasses import dataclass

import numpy as np
import pytest
from support import run_python
from xdsl.ir import Block
from xdsl.passes import ModulePass

import fencepost as fp
from fencepost import dialects as fd
from fencepost.core.abi import cpu_launch
from fencepost.passes.expand import polls

pytestmark = pytest.mark.filterwarnings("ignore:this launch runs on the CPU")


def test_lanes_that_wait_for_different_things():
    @fp.kernel
    def stuck(out):
        if fp.thread_idx.x < 16:
            out[0] = fp.warp.ballot(True)
        else:
            fp.block.sync()

    with pytest.raises(fp.LaunchError, match="deadlock") as error:
        stuck[3, 32](np.zeros(1, np.int64))
    assert "out[0] = fp.warp.ballot(True)" in "".join(traceback.format_exception(error.value))


def test_lanes_at_two_calls_of_one_kind_do_not_pair_up():
    @fp.kernel
    def guarded(out):
        first = fp.warp.ballot(True) if fp.warp.lane < 2 else 0
        out[fp.warp.lane] = first + fp.warp.ballot(False)

    with pytest.raises(fp.LaunchError, match="deadlock"):
        guarded[1, 4](np.zeros(4, np.int64))


@pytest.mark.parametrize("blocks", [1, 500])
def test_a_wait_for_a_flag_that_nobody_sets(blocks, monkeypatch):
    @fp.kernel
    def wait(flag):
        while fp.atomic.load(flag, 0) == 0:
            pass

    monkeypatch.setattr(cpu_launch, "DEADLOCK_SECONDS", 0.2)
    with pytest.raises(fp.LaunchError, match="deadlock") as error:
        wait[blocks, 4](np.zeros(1, np.int32))
    assert "while fp.atomic.load(flag, 0) == 0:" in "".join(traceback.format_exception(error.value))
    wait[blocks, 4](np.ones(1, np.int32))


@pytest.mark.parametrize("update", [fp.atomic.add, fp.atomic.or_])
def test_a_wait_that_polls_by_adding_nothing(update, monkeypatch):
    @fp.kernel
    def wait(flag):
        while update(flag, 0, 0) == 0:
            pass

    monkeypatch.setattr(cpu_launch, "DEADLOCK_SECONDS", 0.2)
    with pytest.raises(fp.LaunchError, match="deadlock"):
        wait[1, 2](np.zeros(1, np.int32))


def test_a_long_bounded_wait_is_no_deadlock(monkeypatch):
    @fp.kernel
    def wait(flag, seen):
        while fp.atomic.load(flag, 0) == 0:
            seen[0] += 1

    monkeypatch.setattr(cpu_launch, "DEADLOCK_SECONDS", 0.0)
    flag, seen = np.zeros(1, np.int32), np.zeros(1, np.int64)
    wait.max_blocks(1, flag, seen)
    threading.Timer(0.5, flag.fill, [1]).start()
    wait[1, 1](flag, seen)
    assert flag[0] == 1


def endless_while(a):
    while a[1] >= 0:
        a[0] = a[0] * 0.5 + 1


def endless_for(a):
    for _ in range(1 << 62):
        a[0] = a[0] * 0.5 + 1


def endless_in_a_block(a):
    fp.block.sync()
    endless_while(a)


@pytest.mark.parametrize("function", [endless_while, endless_for, endless_in_a_block])
def test_ctrl_c_stops_a_kernel(function):
    kernel, a = fp.kernel(function), np.zeros(2)
    kernel.max_blocks(2, a)
    main = threading.main_thread().ident
    threading.Timer(0.2, signal.pthread_kill, [main, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        kernel[4, 2](a)
    a[0] = -5
    threading.Event().wait(0.1)
    assert a[0] == -5


@dataclass(frozen=True)
class NeverReturn(ModulePass):
    name = "never-return"

    def apply(self, ctx, module):
        for op in [op for op in module.walk() if isinstance(op, fd.StoreOp)]:
            fd.Builder.after(op).add(fd.LoopOp([], Block([fd.ContinueOp()])))


def test_ctrl_c_stops_a_loop_that_a_pass_adds_after_the_polls():
    pipeline = fp.Pipeline.default().insert_after("expand-exceptions", NeverReturn())
    kernel, a = fp.kernel(lambda a: a.fill(1), pipeline=pipeline), np.zeros(2)
    kernel.max_blocks(1, a)
    main = threading.main_thread().ident
    threading.Timer(0.2, signal.pthread_kill, [main, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        kernel[1, 1](a)
    assert a.tolist() == [1, 0]


def test_a_strip_mined_loop_runs_the_same_iterations(monkeypatch):
    def walk(out, start, stop, step, last):
        count = total = 0
        for i in range(start, stop, (step & (2**62 - 1)) + 1):
            count, total = count + 1, total ^ i
            if i == last:
                break
        out[0], out[1] = count, total

    monkeypatch.setattr(polls, "_STRIP", 4)
    kernel, most = fp.kernel(walk), 2**63 - 1
    assert '"strips"' in kernel.compile(np.zeros(2, np.int64), 0, 0, 0, 0).stage("insert-polls").ir
    cases = [(3, stop, step, last) for stop in range(40) for step in (0, 2) for last in (-1, 18)]
    cases += [(most - 30, most, 2, 0), (-most - 1, most, 2**60, 1), (-most, most, most, 1)]
    for case in cases:
        actual, expected = np.zeros((2, 2), np.int64)
        kernel[1, 1](actual, *case)
        walk(expected, *case)
        assert actual.tolist() == expected.tolist(), case


def test_a_loop_that_polls_is_still_vectorised():
    @fp.kernel
    def total(a, out):
        found = 0
        for x in a:
            found += x
        out[0] = found

    c = total.compile(signature="int64[::1], int64[::1]", target="cpu")
    assert "kernel.launch_failed" in c.stage("insert-polls").ir
    assert "llvm.vector.reduce.add" in c.llvm_ir


def test_a_deadlock_is_reported_at_the_wait_that_holds_up_a_grid_barrier(monkeypatch):
    @fp.kernel
    def wait(flag):
        while fp.block_idx.x == 1 and fp.atomic.load(flag, 0) == 0:
            pass
        fp.grid.sync()

    monkeypatch.setattr(cpu_launch, "DEADLOCK_SECONDS", 0.2)
    with pytest.raises(fp.LaunchError, match="deadlock") as error:
        wait[2, 2](np.zeros(1, np.int32))
    assert "while fp.block_idx.x == 1" in "".join(traceback.format_exception(error.value))


INTERRUPTED = """
import itertools, sys
import numpy as np
import fencepost as fp
from fencepost.runtime.cpu import loader

loader._STOP_SECONDS = 1e6  # so that a wait for a worker that has ended would never return

@fp.kernel
def count(a):
    fp.atomic.add(a, 0, 1)

def launch_and_interrupt(a, at):
    events = itertools.count()

    def profile(frame, event, argument):
        # Python looks for signals as a function starts, and after a call into C.
        if event in ("call", "c_return") and next(events) == at:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        count[4, 1](a)
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)

count[4, 1](fp.zeros(1, np.int32, device="cpu"))
for at in itertools.count():
    a, b = (fp.zeros(1, np.int32, device="cpu") for _ in "ab")
    was_interrupted = launch_and_interrupt(a, at)
    before = a.item()
    count[4, 1](b)
    assert (a.item(), b.item()) == (before, 4)
    if not was_interrupted:
        print(at)
        break
"""


def test_ctrl_c_at_any_point_of_a_tiny_launch_ends_it_and_harms_no_other(tmp_path):
    (tmp_path / "interrupted.py").write_text(INTERRUPTED)
    done = run_python(tmp_path / "interrupted.py", timeout=120)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 20
