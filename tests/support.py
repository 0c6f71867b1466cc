"""Independent answers for the tests: CPython with NumPy, and ptxas."""

import contextlib
import functools
import importlib.metadata
import io
import itertools
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pytest

import fencepost as fp
from fencepost.cli.main import main
from fencepost.dialects import parse_module, print_module
from fencepost.runtime.instruments import Instrument, attached

ROOT = Path(__file__).parent.parent
EXAMPLES = sorted(path.stem for path in (ROOT / "examples").glob("*.py"))
EXHAUSTIVE = bool(os.environ.get("EXHAUSTIVE"))  # every case, where a seeded sample is the default

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, np.float32, np.float64]


def is_quick():
    """Whether long series of cases are cut short. A machine with a GPU has the cores for all."""
    return not EXHAUSTIVE and len(fp.devices()) == 1


def tries_every_case():
    return len(fp.devices()) > 1 or os.environ.get("EXHAUSTIVE") == "all"


def thinned(cases, step):
    """Every `step`th of `cases`, so that CI keeps to its time; all with a GPU or EXHAUSTIVE=all."""
    return [*cases][:: 1 if tries_every_case() else step]


def in_ci(cases, kept):
    """As `thinned`, with the cases that are `kept` given one by one."""
    assert all(case in cases for case in kept)
    return cases if tries_every_case() else kept


def quickly(cases, kept):
    """`cases` as the parameters of a test, of which a quick run tries only those in `kept`."""
    assert all(case in cases for case in kept)
    return [case if case in kept else pytest.param(case, marks=pytest.mark.slow) for case in cases]


@functools.cache
def assemblers():
    """A ptxas for each target: CUDA 12's has the old ones, and CUDA 13's the newest."""
    programs = [shutil.which("ptxas")]
    for wheel in ("nvidia-cuda-nvcc", "nvidia-cuda-nvcc-cu12"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            programs += [f.locate() for f in importlib.metadata.files(wheel) if f.name == "ptxas"]
    found = {}
    for program in filter(None, programs):
        usage = subprocess.run([program, "--help"], capture_output=True, text=True, check=True)
        found |= dict.fromkeys(re.findall(r"'(sm_\d+[af]?)'", usage.stdout), program)
    return found or pytest.fail("ptxas is missing: install fencepost[test]")


def assemble(ptx, *options):
    """Fails unless ptxas accepts the PTX."""
    target = re.search(r"^\.target (sm_\w+)", ptx, re.MULTILINE)[1]
    if target not in assemblers():
        # Only a toolkit's ptxas is here. It still checks old PTX against that PTX's own target.
        target = target.replace("101", "110") if "101" in target else "sm_90"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.ptx").write_text(ptx)
        command = [assemblers()[target], f"-arch={target}", "-O0", *options, "k.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def instructions(ptx, pattern=""):
    """The opcodes that match `pattern`, in order, from the kernel's own body."""
    body = ptx[ptx.index(".entry") :].partition("\n}\n")[0]
    found = re.findall(r"(?:^|[;{])\s*(?:@!?%\w+\s+)?([a-z][\w.:]*)", body, re.MULTILINE)
    return [opcode for opcode in found if re.match(pattern, opcode)]


def assert_round_trips(ir):
    assert print_module(parse_module(ir)) == ir


@contextlib.contextmanager
def quiet_numpy():
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


def to_device(value):
    return fp.asarray(value) if isinstance(value, np.ndarray) else value


def assert_same(actual, expected):
    """Equal values, where NaN equals NaN and 0.0 is not -0.0."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.dtype == expected.dtype
    assert repr(actual.tolist()) == repr(expected.tolist())


def agrees(function, *arguments, **options):
    """Runs `function` as a one-thread kernel and in CPython, and compares what each stored."""
    on_host = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
    on_device = [to_device(a) for a in arguments]
    with quiet_numpy():
        function(*on_host)
    fp.kernel(contract=False, **options)(function)[1, 1](*on_device)
    for expected, actual in zip(on_host, on_device, strict=True):
        if isinstance(expected, np.ndarray):
            assert_same(actual.numpy(), expected)
    return on_host


def printed_by(launch):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        launch()
        fp.synchronize()
    return output.getvalue()


def _show(function, *arguments):
    print(repr(function(*arguments)))


_show_on_device = fp.kernel(contract=False)(_show)


def on_device(function, *arguments):
    """The `repr` of what `function` returns in a kernel, which shows both value and type."""
    moved = [to_device(argument) for argument in arguments]
    return printed_by(lambda: _show_on_device[1, 1](function, *moved)).removesuffix("\n")


def same_as_python(function, *arguments):
    copies = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
    with quiet_numpy():
        expected = repr(function(*copies))
    assert on_device(function, *arguments) == expected


_modules = itertools.count()


def load(folder, source):
    """Writes a module that has imported `np` and `fp`, runs it, and gives its namespace."""
    path = Path(folder, f"module{next(_modules)}.py")
    header = "import math\nimport numpy as np\nimport fencepost as fp\n"
    path.write_text(header + textwrap.dedent(source), encoding="utf-8")
    namespace = {"__name__": "__main__"}
    exec(compile(path.read_bytes(), str(path), "exec"), namespace)
    return namespace


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def run_example(name):
    """Each asserts its own results, or gives some to compare."""
    if name == "dask_blocks":
        pytest.importorskip("dask.distributed", reason="Dask is not installed")
    if name == "torch_op":
        pytest.importorskip("torch", reason="PyTorch is not installed")
    module = example(name)
    if name == "dask_blocks":
        return module["on_a_worker"](module["plane"](20)).tolist()
    if name == "histogram":
        counts, expected = module["count_bytes"](ROOT / "LICENSE")
        assert np.array_equal(counts.numpy(), expected)
    elif name == "torch_op":
        module["check"](module["swish"])
    elif name == "ray_tracer":
        return module["picture"](18, 32).tolist()
    else:
        module["main"]()
    return None


class _Bystander(Instrument):
    """An instrument that takes no launch. While any is attached, the native launcher declines."""

    rewrite = load = None

    def applies(self):
        return False


@contextlib.contextmanager
def only_the_slow_path():
    attached.append(bystander := _Bystander())
    try:
        yield
    finally:
        attached.remove(bystander)


def use_cache(patch, folder):
    """Turns the disk cache on, for this process and those that it starts."""
    patch.setenv("FENCEPOST_CACHE", "on")
    patch.setenv("FENCEPOST_CACHE_DIR", str(folder))


def run_python(*arguments, cwd=None, timeout=240, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, timeout=timeout, check=False, **options
    )


def command(*arguments):
    """Runs `fencepost ...` in this process, and gives its exit status, output and errors."""
    output, errors = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in "12")
    status, path, modules = 0, list(sys.path), set(sys.modules)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        try:
            main([*map(str, arguments)])
        except SystemExit as stop:
            status = stop.code if isinstance(stop.code, int) else 1
            print(stop.code, file=sys.stderr)
    for name in sys.modules.keys() - modules:  # the files that it loaded
        if os.path.dirname(vars(sys.modules[name]).get("__file__") or "") in sys.path[len(path) :]:
            del sys.modules[name]
    sys.path[:] = path
    texts = (stream.buffer.getvalue().decode(errors="replace") for stream in (output, errors))
    return subprocess.CompletedProcess(arguments, status, *texts)


@contextlib.contextmanager
def counting():
    """Gives a list that then holds the compiles and the disk hits of the block."""
    counts, before = [], fp.cache_info()
    try:
        yield counts
    finally:
        counts += [now - then for now, then in zip(fp.cache_info(), before, strict=True)]


EXPANSIONS = fp.Pipeline.parse(
    "validate,mark-spins,inline,limit-recursion,expand-collectives,expand-mma,legalize-atomics,"
    "expand-division,expand-grid-barrier,insert-polls,expand-exceptions,lower-to-llvm"
)
"""The default passes that do not optimise, and so change nothing when they run again."""


def legalizing(options):
    return fp.Pipeline.default().replace("legalize-atomics", f"legalize-atomics{{{options}}}")


def codes(error):
    return [diagnostic.code for diagnostic in error.value.diagnostics]


def refused(function, *arguments, code, target="sm_90"):
    """The one diagnostic that compiling `function` gives."""
    kernel = function if isinstance(function, fp.Kernel) else fp.kernel(function)
    with pytest.raises(fp.CompileError) as error:
        kernel.compile(*arguments, target=target)
    assert codes(error) == [code], str(error.value)
    return error.value.diagnostics[0]
