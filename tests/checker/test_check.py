"""`fp.check` and `fencepost check` on whole programs, on our algorithms, and at their limits."""

import dataclasses
import threading
from typing import NamedTuple

import numpy as np
import pytest
from support import EXAMPLES, ROOT, command, example, quickly, run_example
from xdsl.passes import ModulePass

import fencepost as fp
from fencepost.algorithms.calls import calling
from fencepost.checker import deadlocks
from fencepost.core import limits
from fencepost.dialects import OrderedOp

pytestmark = pytest.mark.compiles_once


@pytest.mark.parametrize("name", quickly(EXAMPLES, {*EXAMPLES} - {"lennard_jones", "cell_list"}))
def test_every_example_is_clean(name, device):
    with fp.check() as check:
        run_example(name)
    assert check.launches


class Span(NamedTuple):
    low: np.int32
    high: np.int32


def cover(a, b):
    return Span(min(a.low, b.low), max(a.high, b.high))


def spans(size):
    return fp.map(lambda i: Span(i % 77, i), fp.asarray(np.arange(size, dtype=np.int32)))


def test_map_reduce_and_scan_are_clean(device):
    x = np.random.default_rng(0).integers(0, 9, 140_000).astype(np.int32)
    with fp.check() as check:
        a = fp.map(lambda v: v + 1, fp.asarray(x))
        assert fp.reduce(np.add, a).item() == (x + 1).sum()
        columns = fp.reduce(np.maximum, a.reshape(-1, 70), axis=0)
        assert np.array_equal(columns.numpy(), x.reshape(-1, 70).max(0) + 1)
        assert np.array_equal(fp.scan(np.add, a, dtype=np.int32, out=a).numpy(), np.cumsum(x + 1))
        assert fp.scan(cover, spans(5000)).numpy()[-1].item() == (0, 4999)
    assert check.launches >= 8


@dataclasses.dataclass(frozen=True)
class Weaken(ModulePass):
    """Makes the atomics of one line of the source relaxed, or of block scope."""

    name = "weaken"
    where: str
    what: str

    def apply(self, ctx, op):
        for each in op.walk():
            if isinstance(each, OrderedOp) and self.where in str(each.location):
                setattr(each, self.what, "relaxed" if self.what == "order" else "block")


def ordered_lines(path):
    lines = enumerate((ROOT / path).read_text().splitlines(), 1)
    found = [n for n, line in lines if 'order="acquire"' in line or 'order="release"' in line]
    assert len(found) == 2
    return found


NEEDED = [
    (name, line)
    for name, path in [
        ("ticket_lock", "examples/ticket_lock.py"),
        ("work_queue", "examples/work_queue.py"),
        ("look_back", "api/algorithms/kernels/look_back.py"),
    ]
    for line in ordered_lines(path)
]


@pytest.mark.parametrize("what", ["order", "scope"])
@pytest.mark.parametrize(("name", "line"), NEEDED)
def test_weakening_any_one_ordering_is_reported(name, line, what, monkeypatch):
    weaker = fp.Pipeline.default().insert_after("validate", Weaken(f'"{name}.py":{line}:', what))
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    data = spans(3000)
    monkeypatch.setattr(fp.Pipeline, "default", lambda: weaker)
    monkeypatch.setattr(calling, "_kernel", calling._kernel.__wrapped__)
    with fp.check(), pytest.raises(fp.RaceError) as error:
        fp.scan(cover, data) if name == "look_back" else example(name)["main"]()
    (found,) = error.value.diagnostics
    advice = [label.span.line for label in found.labels if "make it" in label.text]
    assert advice == [line], str(found)


def test_a_mapped_function_that_writes_what_it_has_captured(device):
    total = fp.zeros(3)

    def tally(x):
        total[2] += x
        return x

    with fp.check(), pytest.raises(fp.RaceError, match=r"(?s)total\[2\]`.*index \d"):
        fp.map(tally, fp.zeros(9))


def test_a_launch_over_a_shape_names_the_indices(device):
    @fp.kernel
    def spill(a):
        index = fp.index()
        a[index] = 1
        if index == (2, 0, 3):
            a[1, 4, 0] = 2

    with fp.check(), pytest.raises(fp.RaceError) as error:
        spill.over((3, 5, 4))(fp.asarray(np.zeros((4, 5, 3)).T))
    assert all(
        w in str(error.value) for w in ("`a[1, 4, 0]`", "index (2, 0, 3)", "index (1, 4, 0)")
    )


@fp.kernel
def shift(source, target):
    i = fp.global_idx.x
    target[i] = source[i] + 1


def test_arguments_that_share_memory(device):
    a = fp.asarray(np.arange(20))
    with fp.check():
        shift[2, 5](a[::2], a[::-2])
        shift[2, 5](a[:10], a[:10])
        expected = np.arange(20)
        expected[::-2] = expected[::2] + 1
        expected[:10] += 1
        assert a.numpy().tolist() == expected.tolist()
        with pytest.raises(fp.RaceError, match=r"`(source|target)` and `(source|target)` share"):
            shift[2, 5](a[1:], a)


def test_a_seed_varies_the_schedule_and_replays_it(device):
    @fp.kernel
    def arrive(order, count):
        order[fp.atomic.add(count, 0, 1)] = fp.global_idx.x

    def order_for(seed):
        with fp.check(seed):
            arrive[10, 8](order := fp.zeros(80, np.int32), fp.zeros(1, np.int32))
        return tuple(order.numpy().tolist())

    orders = [order_for(seed) for seed in (0, 1, 2, 1)]
    assert len(set(orders)) == 3 and orders[1] == orders[3]
    assert all(sorted(order) == list(range(80)) for order in orders)


def test_exceptions_and_output_are_as_ever(device, capsys):
    def overrun(a):
        print("once") if fp.global_idx.x == 3 else None
        fp.block.sync()
        a[fp.global_idx.x] = 1

    for kernel in (fp.kernel(overrun), fp.kernel(checked=False)(overrun)):
        with fp.check(), pytest.raises(IndexError, match="index 7 is out of bounds"):
            kernel[1, 8](fp.zeros(7))
        assert capsys.readouterr().out == "once\n"


def test_which_launches_are_checked(device):
    a = fp.zeros(9)
    compiled = shift.compile(a, a)
    for _ in range(3):
        kept = shift[1, 4]
        kept(a, a)
    with fp.check() as check:
        for launch in (kept, compiled[1, 4], fp.load_ir(compiled.stages[0].ir)[1, 4]):
            with pytest.raises(fp.RaceError):
                launch(a[1:], a)
        other = threading.Thread(target=kept, args=(a, a))
        other.start()
        other.join()
        a[::2] = 5
        with pytest.warns(RuntimeWarning, match="not checked"), fp.Graph():
            kept(a, a)
        with pytest.raises(fp.LaunchError, match="lowered already"):
            fp.load_ir(compiled.stages[-1].ir)[1, 4](a, a)
    kept(a, a)
    assert check.launches == 3
    traced = fp.Pipeline.default().insert_before("legalize-atomics", "trace-accesses")
    with pytest.raises(fp.Error, match=r"with fp\.check\(\)"):
        shift.options(pipeline=traced)[1, 4](a, a)


def test_tensors_on_a_stream_of_their_own(gpu):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    with torch.cuda.stream(torch.cuda.Stream()), fp.check():
        x = torch.arange(1 << 20, device="cuda").cumsum(0)
        shift[2, 5](x[-10:], x[:10])
        assert (x[:10] - x[-10:]).tolist() == [1] * 10


def test_past_its_limits_it_refuses(device, monkeypatch):
    a = fp.zeros(1 << 17)
    with fp.check():
        with pytest.raises(fp.LaunchError, match="4,195,328 threads, and the limit is 4,194,304"):
            shift[4097, 1024](a, a)
        monkeypatch.setattr(limits, "CHECKED_EVENTS", 100_000)
        with pytest.raises(fp.LaunchError, match="more than 100,000 accesses"):
            shift[128, 1024](a, a)
        monkeypatch.setattr(limits, "CHECKED_BYTES", 2 << 20)
        with pytest.raises(fp.LaunchError, match="its history takes more than"):
            shift[128, 1024](a, a)
    with pytest.raises(ValueError, match="`seed` must be"):
        fp.check(-1)


def test_a_long_loop_over_atomics_is_no_deadlock(monkeypatch):
    @fp.kernel
    def first_set(flags, out):
        i = 0
        while not fp.atomic.load(flags, i):
            i += 1
        out[0] = i

    monkeypatch.setattr(deadlocks, "_EPOCH_TRIES", 1 << 11)
    flags, out = np.zeros(200_000, np.int32), np.zeros(1, np.int64)
    flags[-1] = 1
    with fp.check():
        first_set[1, 1](flags, out)
    assert out[0] == len(flags) - 1


def test_a_block_that_waits_together(monkeypatch):
    @fp.kernel
    def wait(flag, setter):
        if fp.block_idx.x == setter:
            fp.atomic.store(flag, 0, 1)
        while not fp.block.any(fp.atomic.load(flag, 0)):
            pass

    monkeypatch.setattr(deadlocks, "_EPOCH_TRIES", 1 << 14)
    with fp.check():
        for setter in range(9):
            wait[9, 32](np.zeros(1, np.int32), setter)
        with pytest.raises(fp.RaceError, match="E0604"):
            wait[9, 32](np.zeros(1, np.int32), -1)


RACING = """
import concurrent.futures, multiprocessing, threading, time, fencepost as fp

k = fp.kernel(lambda a: a.fill(1))

def race():
    time.sleep(0.1)
    try:
        k[1, 2](fp.zeros(4, device="cpu"))
    except fp.RaceError:
        pass

if __name__ == "__main__":
    threading.Thread(target=race).start()
    multiprocessing.get_context("spawn").Process(target=race).start()
    concurrent.futures.ThreadPoolExecutor().submit(race)
"""


def test_the_command(tmp_path, capfd, one_cache):
    (script := tmp_path / "my scrïpt.py").write_bytes(
        b"\xef\xbb\xbfimport sys, numpy as np, fencepost as fp\r\n"
        b"k = fp.kernel(lambda a: a.fill(1))\r\n"
        b"k[1, int(sys.argv[1])](fp.zeros(4, device='cpu'))\r\n"
    )
    done = command("check", "--seed", 3, script, 1)
    assert (done.returncode, "checked 1 launch with the seed 3" in done.stderr) == (0, True)
    done = command("check", script, 2)
    assert done.returncode == 1
    said = capfd.readouterr().err
    assert 'scrïpt.py", line 3' in said and "error[E0601]" in said
    assert "there is no file" in command("check", tmp_path / "none.py").stderr


def test_the_command_follows_threads_and_processes(tmp_path, one_cache):
    (script := tmp_path / "racing.py").write_text(RACING)
    done = command("check", script)
    assert done.returncode == 1
    assert "checked 3 launches with the seed 0, and found 3 faults" in done.stderr


def test_records_are_restored_between_runs_and_keep_their_fields(device):
    @fp.kernel
    def widen(spans):
        spans[fp.block_idx.x].high += 1

    spans = fp.asarray([Span(1, 2)])
    with fp.check(seeds=3):
        widen[1, 1](spans)
    with fp.check(exhaustive=True) as check:
        widen[1, 1](spans)
    assert spans.numpy().tolist() == [(1, 4)]
    assert [each["spans"]["high"].tolist() for each in check.outcomes] == [[4]]
