"""What cloudpickle has copied, or autoreload has patched, means the same to a kernel."""

import dataclasses
import enum
import pickle
import sys
import textwrap
import threading
import typing
import warnings

import cloudpickle
import numpy as np
import pytest
from support import codes, counting, printed_by, run_python
from xdsl.passes import ModulePass

import fencepost as fp

pytestmark = pytest.mark.compiles_once


def copied(found):
    """Here as on a worker, this overwrites the members of each class that goes by value."""
    return pickle.loads(cloudpickle.dumps(found))


def test_the_defaults_of_a_dataclass_survive():
    @dataclasses.dataclass
    class P:
        x: float = 2.0
        y: float = dataclasses.field(default_factory=lambda: 30.0)

    @dataclasses.dataclass
    class Unset:
        z: float = dataclasses.field(init=False)

    @fp.kernel
    def kernel(a):
        a[0] = P().x + P().y

    for each in (copied(kernel), kernel):
        each[1, 1](a := fp.zeros(1))
        assert a.item() == P().x + P().y
    with pytest.raises(fp.CompileError, match="`Unset` has no attribute `z`"):
        copied(fp.kernel(lambda: print(Unset().z)))[1, 1]()


def test_a_named_tuple_prints_as_ever():
    class N(typing.NamedTuple):
        u: int

    kernel = copied(fp.kernel(lambda: print(N(fp.thread_idx.x))))
    assert printed_by(kernel[1, 1]) == f"{N(0)}\n"
    with pytest.raises(fp.CompileError) as error:
        fp.kernel(lambda: N(1)._asdict())[1, 1]()
    assert "collections/__init__.py" not in str(error.value), codes(error)


def test_an_alias_of_const_still_makes_a_compile_time_value():
    size = fp.Const[int]

    def count(n: size):
        print(len([i for i in range(n)]))  # noqa: C416

    sent = cloudpickle.dumps(fp.kernel(count))
    for clear in typing._cleanups:  # as in a process that has not made this alias
        clear()
    assert printed_by(lambda: pickle.loads(sent)[1, 1](3)) == "3\n"


def test_tasks_that_arrive_during_a_compile_neither_fail_it_nor_keep_it_from_the_cache():
    class Sign(enum.Enum):
        MINUS = -1

    class Pair(typing.NamedTuple):
        a: float
        b: float = 10.0

    @dataclasses.dataclass
    class P:
        x: float
        y: float = 0.5
        weights: typing.ClassVar = (1, 3)

        @property
        def tripled(self):
            return self.x * self.weights[1]

        def total(self):
            return Sign.MINUS.value * self.tripled + self.y + Pair(0).b

    class Nothing(ModulePass):
        name = "nothing"

        def apply(self, ctx, module): ...

    @fp.kernel(pipeline=fp.Pipeline.default().insert_after("validate", Nothing()))
    def kernel(a):
        a[0] = P(a[0]).total()

    task, stop = cloudpickle.dumps(kernel), threading.Event()

    def receive():
        while not stop.wait(0.002):
            pickle.loads(task)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    (thread := threading.Thread(target=receive)).start()
    try:
        with counting() as counts:
            for _ in range(30):
                pickle.loads(task)[1, 1](a := fp.full(1, 2.0))
                assert a.item() == P(2.0).total()
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert counts[0] <= 5  # methods from two pickles do not share their globals, which counts


def test_copies_of_a_method_are_not_taken_for_a_loop_that_defines_it():
    @dataclasses.dataclass
    class P:
        x: float

    def add(a):
        a[0] += P(1.0).x

    kernel, a = fp.kernel(add), fp.zeros(1)
    with warnings.catch_warnings(action="error"), counting() as counts:
        for _ in range(12):
            copied(P)
            kernel[1, 1](a)
    assert (a.item(), counts[0]) == (12, 1)


IN_IPYTHON = """
import sys
from IPython.core.interactiveshell import InteractiveShell
for cell in sys.stdin.read().split("# %%"):
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
"""
ELSEWHERE = """
import cloudpickle, subprocess, sys
def elsewhere(task):
    line = sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)()"
    sys.stdout.flush()
    subprocess.run(line, input=cloudpickle.dumps(task), check=True)
"""


def in_ipython(folder, cells, monkeypatch):
    pytest.importorskip("IPython", reason="IPython is not installed")
    monkeypatch.setenv("IPYTHONDIR", str(folder / "ipython"))
    text = "# %%\n".join(map(textwrap.dedent, [ELSEWHERE, *cells]))
    done = run_python("-c", IN_IPYTHON, cwd=folder, input=text)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


def test_a_notebooks_class_keeps_its_source_when_it_comes_back(tmp_path, monkeypatch):
    cells = [
        """
        import dataclasses, fencepost as fp
        @dataclasses.dataclass
        class P:
            x: float
            def tripled(self): return self.x * 3
        """,
        "result = cloudpickle.loads(cloudpickle.dumps(P(1.0)))\n",
        """
        @fp.kernel
        def kernel(x): print(P(x).tripled())
        def task(): kernel[1, 1](2.0); fp.synchronize()
        elsewhere(task)
        import os; os.environ["FENCEPOST_CACHE"] = "off"
        task()
        """,
    ]
    assert in_ipython(tmp_path, cells, monkeypatch) == ["6.0", "6.0"]


POSTPONED = """
from __future__ import annotations
import dataclasses, typing
import numpy as np, fencepost as fp
from fencepost import dialects as fd
from numpy import int16
from xdsl.irdl import irdl_op_definition

Real = np.{real}

class Inner(typing.NamedTuple):
    v: Real

@dataclasses.dataclass
class Outer:
    inner: Inner
    n: np.int8

@dataclasses.dataclass
class Unreached:
    a: np.float32
    b: int16

@irdl_op_definition
class SameOp(fd.BuiltinOp):
    name = "my.same"
    def lower(self, ir): return self.arguments[0]

@fd.emits(SameOp)
def same(x: Real) -> Real: ...

@fp.kernel
def kernel():
    kept = fp.local(1, Outer)
    kept[0] = Outer(Inner(1 / 3), 1)
    print(float(same(kept[0].inner.v)))

def task():
    kernel[1, 1]()
    fp.synchronize()
    print(fp.dtype(Unreached).itemsize)

elsewhere(task)
"""


def test_postponed_annotations_of_structs_and_builtins_keep_their_meaning(tmp_path):
    for real in ("float32", "float64"):  # on one cache, which must not confuse them
        (path := tmp_path / "script.py").write_text(
            POSTPONED.format(real=real).replace("\nReal", ELSEWHERE + "Real")
        )
        done = run_python(path)
        assert done.stdout == f"{float(getattr(np, real)(1 / 3))}\n8\n", done.stderr


MODULE = """
import dataclasses, fencepost as fp

@dataclasses.dataclass
class P:
    x: int
    @property
    def first(self): return 10
    second = lambda self: 20
    def third(self):
        def inner(): return self.x + 30
        return inner()
    # method

fourth = lambda: 40
# function

def values(): return P(0).first, P(0).second(), P(0).third(), fourth()

@fp.kernel
def kernel(): print(values())
"""
PATCHES = [
    ("return 10", "return 11"),
    ("self: 20", "self: 21"),
    ("+ 30", "+ 31"),
    ("lambda: 40", "lambda: 41"),
    ("# method", "def added(self): return 50"),
    (
        "# function",
        "def new(): return P(0).added()\nclass New:\n    get = staticmethod(lambda: 60)",
    ),
    ("fourth()\n", "fourth(), new(), New.get()\n"),
]


def test_autoreload_of_properties_lambdas_and_new_definitions(tmp_path, monkeypatch):
    def save(text, tick):
        return f"open('work.py', 'w').write({text!r}); os.utime('work.py', (now + {tick},) * 2)\n"

    show = "work.kernel[1, 1](); work.fp.synchronize(); print(work.values())\n"
    cells = ["%load_ext autoreload\n%autoreload 2\nimport os, time; now = time.time()\n"]
    cells += [save(text := MODULE, 0), "import work\n", show]
    for tick, patch in enumerate(PATCHES, 1):
        cells += [save(text := text.replace(*patch), 10 * tick), show]
    cells += [
        "cloudpickle.register_pickle_by_value(work); os.environ['FENCEPOST_CACHE'] = 'off'\n"
        "k, fp = work.kernel, work.fp; elsewhere(lambda: (k[1, 1](), fp.synchronize()))\n"
    ]
    *pairs, sent = in_ipython(tmp_path, cells, monkeypatch)
    assert pairs[::2] == pairs[1::2]
    assert sent == pairs[-1] == "(11, 21, 31, 41, 50, 60)"
