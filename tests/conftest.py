"""Fixtures. One execution suite runs on every device that is present."""

import collections
import contextlib
import dataclasses
import gc
import os
import signal

import pytest

os.environ["FENCEPOST_DEBUG"] = "1"  # verifies the IR after every pass

os.environ["FENCEPOST_CACHE"] = "off"  # the tests of the cache give it a folder, and turn it on
os.environ.setdefault("ROCM_PATH", os.path.abspath(f"{os.path.dirname(__file__)}/../.venv-rocm"))
# A shell starts a background job with Ctrl-C ignored, and the tests that send it would then hang.
signal.signal(signal.SIGINT, signal.default_int_handler)
# By default, a sixth of the suite's time goes on scanning the imported libraries for garbage.
gc.set_threshold(20_000)
pytest.register_assert_rewrite("support", "llvm_tools")

from support import assemble, assert_round_trips, is_quick, only_the_slow_path, use_cache

import fencepost as fp
from fencepost.algorithms.calls import replaying
from fencepost.compiler import driver
from fencepost.compiler.cache import kernels
from fencepost.compiler.cache.files import Store
from fencepost.core.abi.tracing import STEPPER
from fencepost.core.targets.target import TARGETS, find_target
from fencepost.lowering.nvptx import codegen
from fencepost.runtime import devices
from fencepost.runtime.backends import seems_to_have_a_gpu
from fencepost.runtime.devices import get_device
from fencepost.runtime.launch import launcher
from fencepost.runtime.native import loading

# So that every launch which repeats takes the native path.
launcher.LAUNCHES_BEFORE_PLAN = loading.LAUNCHES_BEFORE_LOADING = 1
replaying.CALLS_BEFORE_REPLAY = 1
# This warning comes once in a process, so which test it failed would depend on their order.
devices._warned_of_cpu = True


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and is_quick():
        pytest.skip("a slow case, for a machine with a GPU or for EXHAUSTIVE=1")


def pytest_terminal_summary(terminalreporter):
    """Counts the skips by their reason. pytest's own list, `-rs`, has a line for every test."""
    reasons = collections.Counter(
        report.longrepr[2].removeprefix("Skipped: ")
        for report in terminalreporter.stats.get("skipped", [])
    )
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count:>5} skipped: {reason}")


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """Runs the test with each kind of device as the default one."""
    if request.param == "cuda" and len(fp.devices()) == 1:
        pytest.skip("no NVIDIA GPU on this machine")
    monkeypatch.setenv("FENCEPOST_DEVICE", request.param)
    return request.param


# It borrows a model's name, so that IR can name it.
LIKE_A_GPU = dataclasses.replace(TARGETS["cpu:nehalem"], vector_bytes=16)


@pytest.fixture(params=["cpu", "cpu-like-a-gpu", "cuda"])
def each_kind_of_code(request, monkeypatch):
    """As `device`, and also on the CPU with the vectors, batches and warps that a GPU gets."""
    name = request.param.partition("-")[0]
    if name == "cuda":
        request.getfixturevalue("gpu")
    monkeypatch.setenv("FENCEPOST_DEVICE", name)
    if name != request.param:
        monkeypatch.setitem(TARGETS, LIKE_A_GPU.name, LIKE_A_GPU)
        monkeypatch.setattr(get_device("cpu"), "target", LIKE_A_GPU)
    return name


@pytest.fixture(params=["native", "slow"])
def each_path(request):
    """Runs the test with the native launcher for every launch that repeats, and without it."""
    with only_the_slow_path() if request.param == "slow" else contextlib.nullcontext():
        yield request.param


@pytest.fixture
def gpu(monkeypatch):
    if len(fp.devices()) == 1:
        pytest.skip("no NVIDIA GPU on this machine")
    monkeypatch.setenv("FENCEPOST_DEVICE", "cuda")


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        use_cache(patch, tmp_path_factory.mktemp("cache"))
        return Store()


def check_against_the_cache(store, job, artifact):
    """A hit among all the suite's kernels so far must be this very code, and a miss becomes one."""
    if job.readable or job.array_types or not artifact.portable:
        return
    found = kernels.find(store, job)
    if found is None:
        files = kernels.files_for(job, artifact)
        if not files:
            return
        store.put(*files[0])
        found = kernels.find(store, job)
        if job.launch and job.launch.values(artifact.interface, artifact.layout, job.found) is None:
            return  # saved IR compiles even for arguments that its launch will refuse
    facts = [
        (
            each.sites,
            each.remarks,
            each.layout,
            dict(each.interface.exceptions),
            instructions_of(each),
        )
        for each in (found, artifact)
    ]
    assert facts[0] == facts[1]


def instructions_of(artifact):
    return (
        artifact.binary if artifact.target.family == "cpu" else artifact.asm.partition(".file")[0]
    )


MORE_TARGETS = os.environ.get("FENCEPOST_TEST_TARGETS", "").split()
IS_THINNED = not (MORE_TARGETS or seems_to_have_a_gpu())
_compiled = collections.Counter()
"""How many kernels each test function has compiled."""


def compile_unless_refused(compile_job, job, target):
    try:
        compile_job(dataclasses.replace(job, target=target, readable=False, observer=None))
    except fp.CompileError as error:
        assert {each.code for each in error.diagnostics} <= {
            "E0402",
            "E0405",
            "E0407",
            "E0507",
            "E0509",
        }


@pytest.fixture(autouse=True)
def every_kernel_assembles(monkeypatch, request, shared_store):
    """Whatever a test compiles is compiled to PTX too, which ptxas has to accept.

    For the first of each test function, the IR is also verified after every pass, and its stages in
    our own dialect must parse back. That is slow, and its later kernels are much like the first.
    So that CI keeps to its time, a machine without a GPU takes only every fifth of those to PTX.
    """
    compile_job = driver.run
    test = request.node.nodeid.partition("[")[0]

    def run(job):
        number = _compiled[test]
        _compiled[test], is_first = number + 1, not number
        with monkeypatch.context() as patch:
            if not is_first and "FENCEPOST_DEBUG" in os.environ:
                patch.setenv("FENCEPOST_DEBUG", "0")
            artifact = compile_job(job)
        if request.node.get_closest_marker("compiles_once") or artifact.symbol == STEPPER:
            return artifact
        check_against_the_cache(shared_store, job, artifact)
        if number % 5 and artifact.target.family != "nvptx" and IS_THINNED:
            return artifact
        target = artifact.target if artifact.target.family == "nvptx" else find_target("sm_90")
        readable = is_first and len(artifact.binary or artifact.asm) < 20_000
        with monkeypatch.context() as patch:
            patch.setenv("FENCEPOST_DEBUG", "0")
            patch.setattr(codegen, "_assemble", lambda *_: (b"", ""))  # ptxas does that
            ptx = compile_job(
                dataclasses.replace(job, target=target, readable=readable, observer=None)
            )
            for name in MORE_TARGETS:
                compile_unless_refused(compile_job, job, find_target(name))
        assemble(ptx.asm)
        for ir in dict.fromkeys(stage.ir for stage in ptx.stages[:-1]):
            assert_round_trips(ir)
        return artifact

    monkeypatch.setattr(driver, "run", run)
    # Threads undo their patches in any order, which could leave the stub in place for later tests.
    monkeypatch.setattr(codegen, "_assemble", codegen._assemble)
