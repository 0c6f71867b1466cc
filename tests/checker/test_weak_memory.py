"""The checker's options for weak memory, and its reports, as a user meets them."""

import numpy as np
import pytest
from support import codes, command, run_python
from xdsl.passes import ModulePass

import fencepost as fp
from fencepost.core import limits
from fencepost.dialects import OrderedOp, target_of

pytestmark = pytest.mark.compiles_once


@fp.kernel
def publish(data, flag, seen, order: fp.Const[str] = "relaxed"):
    if fp.global_idx.x == 0:
        fp.atomic.store(data, 0, data.dtype.type(1), order="relaxed")
        fp.atomic.store(flag, 0, 1, order="release")
    else:
        while not fp.atomic.load(flag, 0, order=order):
            pass
        seen[0] = fp.atomic.load(data, 0, order="relaxed") != 0


def published(dtype=np.int32, order="relaxed", kernel=publish):
    kernel[2, 1](fp.zeros(2, dtype), fp.zeros(1, np.int32), seen := fp.zeros(1, bool), order)
    return seen.item()


def over_seeds(run, count=30, **options):
    found = set()
    for seed in range(count):
        with fp.check(seed, **options):
            found.add(run())
    return found


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.float64, np.complex128])
def test_a_load_of_any_size_may_see_an_older_value(dtype, device):
    assert over_seeds(lambda: published(dtype)) == {False, True}
    assert over_seeds(lambda: published(dtype, "acquire")) == {True}


def test_a_seed_makes_the_same_choices_again():
    def results():
        return [over_seeds(published, count) for count in range(1, 6)]

    assert results() == results()


def test_a_barrier_and_a_new_block_hide_older_values():
    @fp.kernel
    def k(seen):
        cell = fp.shared(1, np.int32)
        if fp.thread_idx.x == 0:
            fp.atomic.store(cell, 0, fp.block_idx.x, order="relaxed")
        fp.block.sync()
        seen[fp.global_idx.x] = fp.atomic.load(cell, 0, order="relaxed")

    for seed in range(6):
        with fp.check(seed):
            k[100, 3](seen := np.zeros(300, int))
        assert np.array_equal(seen, np.arange(300) // 3)


def test_atomics_of_two_sizes_stay_coherent():
    @fp.kernel
    def k(words, bytes):
        if fp.block_idx.x == 0:
            fp.atomic.store(bytes, 0, 1, order="relaxed")
        elif fp.atomic.load(words, 0, order="relaxed") == 1:
            assert fp.atomic.load(bytes, 0, order="relaxed") == 1

    with fp.check(seeds=30):
        k[2, 1](words := np.zeros(1, np.int32), words.view(np.int8))
    assert words[0] == 1


def test_an_update_that_may_raise_is_still_atomic():
    @fp.kernel
    def k(total, divisor):
        fp.atomic.load(total, 0, order="relaxed")
        fp.atomic.update(total, 0, lambda old: old + 6 // divisor, order="relaxed")

    def run():
        k[3, 4](total := np.zeros(1, np.int64), 2)
        return total[0]

    assert over_seeds(run, 10) == {36}


def test_an_assertion_of_the_host_gets_the_explanation():
    with pytest.raises(AssertionError) as error:
        for seed in range(30):
            with fp.check(seed):
                assert published()
    (note,) = error.value.__notes__
    assert 'this load is relaxed; make it `order="acquire"`' in note
    assert "reads `data[0]`, and sees the value from before" in note


def test_a_fault_that_needs_no_weak_memory_is_not_blamed_on_it():
    @fp.kernel
    def k(cells, done, out):
        me = fp.block_idx.x
        fp.atomic.store(cells, me, 1, order="relaxed")
        out[me] = fp.atomic.load(cells, 1 - me, order="relaxed")
        assert fp.atomic.add(done, 0, 1, order="relaxed") == 0

    for seed in range(20):
        with pytest.raises(AssertionError) as error, fp.check(seed) as check:
            k[2, 1](*np.zeros((3, 2), np.int32))
        assert (len(error.value.__notes__), check.faults) == (1, 0)


def test_a_lost_wake_up_is_a_deadlock_with_its_cause():
    @fp.kernel
    def k(state):
        ready, sleeping, woken = 0, 1, 2
        if fp.block_idx.x == 0:
            fp.atomic.store(state, ready, 1, order="release")
            if fp.atomic.load(state, sleeping, order="acquire"):
                fp.atomic.store(state, woken, 1)
        else:
            fp.atomic.store(state, sleeping, 1, order="release")
            if not fp.atomic.load(state, ready, order="acquire"):
                while not fp.atomic.load(state, woken):
                    pass

    for options in {"seeds": 50}, {"exhaustive": True}:
        with pytest.raises(fp.RaceError) as error, fp.check(**options):
            k[2, 1](np.zeros(3, np.int32))
        assert codes(error) == ["E0604"]
        assert str(error.value).count('make it `order="seq_cst"`') == 4


def test_each_seed_gets_the_same_input_and_one_run_is_kept(device, capsys):
    @fp.kernel
    def k(x, total):
        x[fp.global_idx.x] += 1
        fp.atomic.add(total, 0, 1)
        print("ran")

    whole, total = fp.asarray(np.arange(8)), fp.zeros(1, int)
    with fp.check(3, seeds=5) as check:
        k[2, 2](whole[::-2], total)
    assert (whole.numpy().tolist(), total.item()) == ([0, 2, 2, 4, 4, 6, 6, 8], 4)
    assert (capsys.readouterr().out, check.launches) == ("ran\n" * 4, 1)


def test_the_outcomes_have_each_written_array(device):
    @fp.kernel
    def k(steps, count):
        fp.atomic.store(count, 0, fp.atomic.load(count, 0) + steps[fp.global_idx.x])

    with fp.check(exhaustive=True) as check:
        k[1, 3](fp.asarray([1, 2, 4]), count := fp.zeros(1, int))
    assert sorted(each["count"].item() for each in check.outcomes) == [1, 2, 3, 4, 5, 6, 7]
    assert [*check.outcomes[0]] == ["count"]
    assert count.item() == check.outcomes[0]["count"].item()


def test_an_exhaustive_check_passes_barriers_and_warp_operations():
    @fp.kernel
    def k(tickets, out):
        ticket = fp.atomic.add(tickets, 0, 1, order="relaxed")
        total = ticket + fp.warp.shuffle_xor(ticket, 1)
        fp.block.sync()
        if fp.thread_idx.x == 0:
            out[fp.block_idx.x] = total
        fp.grid.sync()
        assert out.sum() == 6

    with fp.check(exhaustive=True) as check:
        k[2, 2](np.zeros(1, np.int32), np.zeros(2, np.int32))
    assert sorted(each["out"][0] for each in check.outcomes) == [1, 2, 3, 4, 5]


def test_an_exhaustive_check_gives_the_fix_for_a_race():
    @fp.kernel
    def k(data, flag):
        if fp.block_idx.x == 0:
            data[0] = 1
            fp.atomic.store(flag, 0, 1, order="relaxed")
        elif fp.atomic.load(flag, 0, order="acquire"):
            fp.atomic.store(flag, 1, data[0], order="relaxed")

    with pytest.raises(fp.RaceError, match="store is relaxed"), fp.check(exhaustive=True):
        k[2, 1](*np.zeros((2, 2), np.int32))


def test_a_write_may_be_read_early_but_no_value_comes_out_of_thin_air():
    @fp.kernel
    def k(cells, seen, copies):
        me = fp.block_idx.x
        seen[me] = fp.atomic.load(cells, me, order="relaxed")
        fp.atomic.store(cells, 1 - me, seen[me] if me < copies else 1, order="relaxed")

    def outcomes(copies):
        with fp.check(exhaustive=True) as check:
            k[2, 1](*np.zeros((2, 2), np.int64), copies)
        return {tuple(each["seen"]) for each in check.outcomes}

    assert outcomes(0) == {(0, 0), (0, 1), (1, 0), (1, 1)}
    assert outcomes(1) == {(0, 0), (1, 0), (1, 1)}
    assert outcomes(2) == {(0, 0)}


def test_a_slot_that_is_freed_before_it_is_read_is_explained():
    @fp.kernel
    def k(slot, is_free, order: fp.Const[str]):
        if fp.block_idx.x == 0:
            item = fp.atomic.load(slot, 0, order="relaxed")
            fp.atomic.store(is_free, 0, 1, order=order)
            assert item == 0
        elif fp.atomic.load(is_free, 0, order="acquire"):
            fp.atomic.store(slot, 0, 7, order="relaxed")

    with fp.check(exhaustive=True):
        k[2, 1](*np.zeros((2, 1), np.int32), "release")
        with pytest.raises(AssertionError) as error:
            k[2, 1](*np.zeros((2, 1), np.int32), "relaxed")
    assert "reads `is_free[0]`, and sees a write early" in error.value.__notes__[-1]


def test_an_exhaustive_check_finds_a_wait_on_a_plain_load():
    @fp.kernel
    def k(x):
        while not x[0]:
            pass

    with pytest.raises(fp.RaceError, match="E0604"), fp.check(exhaustive=True):
        k[1, 1](np.zeros(1))


def test_the_fix_for_a_compare_exchange_that_fails_is_its_failure_order():
    @fp.kernel
    def k(data, flag):
        if fp.block_idx.x == 0:
            data[0] = 1
            fp.atomic.store(flag, 0, 1, order="release")
        elif not fp.atomic.compare_exchange(flag, 0, 0, 0, failure_order="relaxed")[1]:
            data[1] = data[0]

    with pytest.raises(fp.RaceError, match='failure_order="acquire"'), fp.check(seeds=20):
        k[2, 1](*np.zeros((2, 2), np.int32))


def test_an_exhaustive_check_takes_a_launch_over_a_shape():
    @fp.kernel
    def k(last):
        fp.atomic.store(last, 0, fp.index())

    with fp.check(exhaustive=True) as check:
        k.over(3)(np.zeros(1, int))
    assert sorted(each["last"].item() for each in check.outcomes) == [0, 1, 2]


def test_past_its_limits_an_exhaustive_check_refuses_and_changes_nothing(monkeypatch):
    @fp.kernel
    def k(x, stores):
        for n in range(stores):
            fp.atomic.store(x, 0, n + 1, order="relaxed")
        tries = 0
        while not fp.atomic.load(x, 0):
            tries += 1
        x[1 + fp.global_idx.x] = tries

    monkeypatch.setattr(limits, "EXHAUSTIVE_RUNS", 100)
    for threads, size, stores, reason in [
        (9, 10, 1, "9 threads"),
        (1, 10_000, 1, "32 KiB"),
        (1, 10, 0, "2,000 steps"),
        (1, 10, 20, "16 times"),
        (4, 10, 2, "100 runs"),
    ]:
        with pytest.raises(fp.LaunchError, match=reason), fp.check(exhaustive=True):
            k[threads, 1](x := np.zeros(size, int), stores)
        assert not x.any()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"seeds": 0}, ValueError),
        ({"seeds": 2.0}, ValueError),
        ({"seeds": 2, "exhaustive": True}, ValueError),
        ({"target": "sm_9"}, fp.CompileError),
    ],
)
def test_bad_options_are_refused(options, error):
    with pytest.raises(error, match=r"seeds|no target"):
        fp.check(**options)


class RelaxOnOldGpus(ModulePass):
    name = "relax-on-old-gpus"

    def apply(self, ctx, module):
        for op in module.walk():
            if isinstance(op, OrderedOp) and 0 < target_of(module).capability < 70:
                op.order = "relaxed"


def test_a_users_pass_sees_the_target():
    pipeline = fp.Pipeline.default().insert_before("legalize-atomics", RelaxOnOldGpus())

    def run():
        return published(order="acquire", kernel=kernel)

    kernel = publish.options(pipeline=pipeline)
    assert over_seeds(run, target="sm_90") == {True}
    assert over_seeds(run, target="sm_60") == {False, True}


def test_a_target_refuses_what_it_cannot_compile():
    with pytest.raises(fp.CompileError, match="sm_60 has no atomic"), fp.check(target="sm_60"):
        published(np.complex128)


SCRIPT = """
import unittest
import numpy as np
import pytest
import fencepost as fp

@fp.kernel
def k(cells, seen):
    me = fp.block_idx.x
    fp.atomic.store(cells, me, 1, order="relaxed")
    saw = fp.atomic.load(cells, 1 - me, order="relaxed")
    assert fp.atomic.add(seen, 0, 1 - saw, order="relaxed") + 1 - saw < 2

def run():
    k[2, 1](np.zeros(2, np.int32), np.zeros(1, np.int32))

@pytest.mark.fencepost_check(seeds=12)
def test_marked():
    run()

@fp.kernel
def racy(x):
    x[0] = fp.thread_idx.x

def test_unmarked():
    racy[1, 2](np.zeros(1))

class TestOld(unittest.TestCase):
    @pytest.mark.fencepost_check(seeds=12)
    def test_method(self):
        run()

if __name__ == "__main__":
    run()
"""


def test_the_command_takes_seeds_and_a_target(tmp_path, one_cache, capfd):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = command("check", "--seeds", 40, "--target", "sm_90", script)
    assert done.returncode == 1
    assert "1 launch with the seeds 0 to 39, and found 1 fault" in done.stderr
    assert "as compiled for sm_90" in capfd.readouterr().err


def test_the_command_explains_an_assertion_of_the_script(tmp_path, one_cache, capfd):
    (script := tmp_path / "script.py").write_text(
        "import numpy as np, fencepost as fp\n"
        "@fp.kernel\n"
        "def k(cells, seen):\n"
        "    fp.atomic.store(cells, fp.block_idx.x, 1, order='relaxed')\n"
        "    seen[fp.block_idx.x] = fp.atomic.load(cells, 1 - fp.block_idx.x, order='relaxed')\n"
        "k[2, 1](np.zeros(2, int), seen := np.zeros(2, int))\n"
        "assert seen.any()\n"
    )
    assert command("check", "--seed", 2, script).returncode == 1
    assert "E0605" in capfd.readouterr().err


def test_the_pytest_plugin_checks_marked_tests_or_all(tmp_path, one_cache):
    (tmp_path / "test_it.py").write_text(SCRIPT)
    pytest = "-m", "pytest", "-p", "fencepost.pytest_plugin", "-q", "-rA", "--strict-markers"
    marked = run_python(*pytest, cwd=tmp_path).stdout
    assert "PASSED test_it.py::test_unmarked" in marked
    assert "FAILED test_it.py::test_marked[seed" in marked and "E0605" in marked
    assert "FAILED test_it.py::TestOld::test_method" in marked
    every = run_python(*pytest, "--fencepost-seeds=2", "-k", "unmarked", cwd=tmp_path).stdout
    assert "E0601" in every and "2 failed" in every
