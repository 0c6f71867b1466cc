"""Compiling shares a process with other threads, which may recurse, fork or rebind names."""

import gc
import sys
import textwrap
import threading
import warnings

import numpy as np
import pytest
from support import load, run_python, use_cache
from xdsl.passes import ModulePass

import fencepost as fp
from fencepost.core.host.guards import array_finder
from fencepost.frontend.source import lookup

pytestmark = pytest.mark.compiles_once


def during_compiling(action):
    """A pipeline that calls `action`, which is hidden from the watch on what a pass reads."""
    later = iter(action, object())

    class Acts(ModulePass):
        name = "acts"

        def apply(self, ctx, op):
            next(later)

    return fp.Pipeline.default().insert_after("inline", Acts())


def in_another_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def depth_reached():
    try:
        return 1 + depth_reached()
    except RecursionError:
        return 0


def process_state():
    state = sys.getrecursionlimit(), gc.isenabled(), gc.get_threshold(), list(warnings.filters)
    return *state, in_another_thread(depth_reached)


def run_script(folder, text):
    (path := folder / "script.py").write_text(textwrap.dedent(text))
    done = run_python(path, timeout=200)
    assert (done.returncode, done.stdout) == (0, "finished\n"), done.stderr


def test_other_threads_see_no_change_of_state():
    seen, before, own_depth = [], process_state(), depth_reached()
    pipeline = during_compiling(lambda: seen.append(process_state()))
    fp.kernel(pipeline=pipeline)(lambda a: print(a[0])).compile(np.zeros(1), target="cpu")
    assert seen == [before]
    assert depth_reached() == own_depth


def test_reading_source_silences_only_its_own_warnings(tmp_path, monkeypatch):
    with pytest.warns(SyntaxWarning):
        function = load(tmp_path, "def kernel(a): a[0] = 1\ndef other(x): return x is 1")["kernel"]
    parse, raised = lookup.parse_python, []

    def warns():
        with pytest.raises(UserWarning) as error:  # the suite makes warnings errors
            warnings.warn("from another thread", stacklevel=1)
        return error.type

    def parse_while_another_warns(*arguments):
        raised.append(in_another_thread(warns))
        return parse(*arguments)

    monkeypatch.setattr(lookup, "parse_python", parse_while_another_warns)
    fp.kernel(function).compile(np.zeros(1), target="cpu")
    assert set(raised) == {UserWarning}


def test_runaway_recursion_raises_in_any_thread_while_one_compiles(tmp_path):
    run_script(
        tmp_path,
        """
        import threading, numpy as np, fencepost as fp
        from xdsl.passes import ModulePass

        class Runaway:
            def __getattr__(self, name):
                return self.missing

        def recurse():
            try:
                Runaway().x
            except RecursionError:
                caught.append(True)

        class Recurses(ModulePass):
            name = "recurses"
            def apply(self, ctx, op):
                (thread := threading.Thread(target=recurse)).start()
                thread.join()
                recurse()

        caught, pipeline = [], fp.Pipeline.default().insert_after("inline", Recurses())
        fp.kernel(pipeline=pipeline)(lambda a: print(a[0])).compile(np.zeros(1), target="cpu")
        assert caught == [True, True]
        print("finished")
        """,
    )


@pytest.mark.parametrize("work", ["compile", "load"])
def test_a_fork_while_another_thread_compiles_or_loads(tmp_path, monkeypatch, work):
    use_cache(monkeypatch, tmp_path / "cache")
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    run_script(
        tmp_path,
        f"""
        import itertools, os, signal, threading, time, warnings, numpy as np, fencepost as fp
        warnings.simplefilter("ignore")

        def store(a, n: fp.Const[int]):
            a[0] = n

        def launch(n):
            a = fp.zeros(1)
            fp.kernel(store)[1, 1](a, n)
            return a.item() == n

        def busy():
            for n in itertools.count() if {work == "compile"} else itertools.repeat(0):
                launch(n)

        threading.Thread(target=busy, daemon=True).start()
        for k in range(20):  # the first ones meet the compiler's imports
            time.sleep(0.003 * k)
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(not launch(-1 - k))
            assert os.waitpid(child, 0)[1] == 0
        print("finished", flush=True)
        os._exit(0)
        """,
    )


def test_a_fork_while_another_thread_is_inside_llvm(tmp_path):
    run_script(
        tmp_path,
        """
        import os, signal, threading, time, warnings, numpy as np, fencepost as fp
        from llvmlite import binding
        warnings.simplefilter("ignore")
        fp.kernel(lambda a: None)[1, 1](np.zeros(1))

        def linger():
            if threading.current_thread() is other:
                inside.set()
                time.sleep(0.3)

        inside, other = threading.Event(), threading.Thread(target=binding.get_process_triple)
        binding.ffi.register_lock_callback(linger, lambda: None)
        other.start()
        inside.wait()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            fp.kernel(lambda a: print("finished"))[1, 1](np.zeros(1))
        else:
            assert os.waitpid(child, 0)[1] == 0
        """,
    )


REBOUND = """
SCALE, TABLE, shift = 2, fp.asarray([10]), (lambda x: x + 1)
def kernel(a):
    a[0] = shift(SCALE) * TABLE[0]
"""


@pytest.mark.parametrize(
    ("name", "value", "new_result"),
    [("SCALE", "5", 60), ("TABLE", "fp.asarray([0.5])", 1.5), ("shift", "abs", 20)],
)
def test_a_global_that_is_rebound_meanwhile_has_its_old_value(
    device, tmp_path, name, value, new_result
):
    module, a = load(tmp_path, REBOUND), fp.zeros(1)
    new = eval(value)
    pipeline = during_compiling(lambda: module.update({name: new}))
    kernel = fp.kernel(pipeline=pipeline)(module["kernel"])
    kernel[1, 1](a)
    assert a.item() == 30
    kernel[1, 1](a)
    assert a.item() == new_result


def test_a_global_has_one_value_in_the_whole_kernel(device, tmp_path, monkeypatch):
    text = "SCALE = 2\ndef late(): return SCALE\ndef kernel(a): a[:] = SCALE, late()"
    module, a = load(tmp_path, text), fp.zeros(2)
    find = lookup.find_definition

    def rebinds(function):
        module.update({"SCALE": 3} if function.__name__ == "late" else {})
        return find(function)

    monkeypatch.setattr("fencepost.frontend.evaluate.functions.find_definition", rebinds)
    fp.kernel(module["kernel"])[1, 1](a)
    assert a.numpy().tolist() == [2, 2]


def test_recompiling_keeps_no_memory(tmp_path, device):
    run_script(
        tmp_path,
        """
        import ctypes, gc, os, warnings, fencepost as fp
        warnings.simplefilter("ignore")
        os.environ["FENCEPOST_DEBUG"] = "0"

        class Usage(ctypes.Structure):
            _fields_ = [("fields", ctypes.c_size_t * 10)]

        @fp.kernel
        def store(a):
            a[0] = VALUE

        def bytes_in_use_after(values):
            global VALUE
            for VALUE in values:
                store[1, 1](a)
            assert a.item() == VALUE
            gc.collect()
            return mallinfo().fields[7]

        a, mallinfo = fp.zeros(1), ctypes.CDLL(None).mallinfo2
        mallinfo.restype = Usage
        before = bytes_in_use_after(range(64))
        each = (bytes_in_use_after(range(64, 192)) - before) / 128
        assert each < 4000, each
        print("finished")
        """,
    )


def test_a_plan_is_not_made_from_an_array_that_has_been_rebound(device, tmp_path):
    module, a = load(tmp_path, REBOUND), fp.zeros(1)
    kernel = fp.kernel(module["kernel"])
    interface = kernel._dispatcher.bind((a,), {})[0].artifact.interface
    found = array_finder(interface)(module["kernel"], (a,), {}, a.device)
    assert {*map(id, found.values())} == {id(a), id(module["TABLE"])}
    module["TABLE"] = fp.asarray([0.5])
    assert array_finder(interface)(module["kernel"], (a,), {}, a.device) is None
