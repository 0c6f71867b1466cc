"""Every example's IR, at every stage: it replays, and xDSL's own passes do it no harm."""

import dataclasses
import functools
import inspect
import itertools

import pytest
from llvm_tools import AMD, check_code_object, need_rocm
from support import (
    EXAMPLES,
    assert_round_trips,
    command,
    in_ci,
    is_quick,
    quickly,
    run_example,
    run_python,
    thinned,
)
from xdsl.dialects import llvm
from xdsl.dialects.builtin import IntegerAttr

import fencepost as fp
from fencepost.compiler import driver
from fencepost.core.targets.target import find_target
from fencepost.dialects.io.parsing import parse_module
from fencepost.dialects.io.text import print_module

pytestmark = pytest.mark.compiles_once

_NAMES = in_ci(EXAMPLES, [x for x in EXAMPLES if x not in ("finite_elements", "lattice_boltzmann")])
REPLAYED = quickly(_NAMES, ["dual_numbers", "hash_table", "heat", "histogram", "ticket_lock"])
LONG = {"finite_elements", "lattice_boltzmann", "material_points", "cell_list", "ray_tracer"}
DEFAULT = fp.Pipeline.default()


@functools.cache
def first_run(name, device):
    """The example's result, and the jobs for its own kernels."""
    jobs, compile_job = [], driver.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FENCEPOST_DEVICE", device)
        patch.setattr(driver, "run", lambda job: jobs.append(job) or compile_job(job))
        result = run_example(name)
    own = [job for job in jobs if job.source.__code__.co_filename.endswith(f"{name}.py")]
    assert own
    return result, own


def compiled(job, target):
    return driver.run(dataclasses.replace(job, target=find_target(target), readable=True))


@pytest.mark.parametrize("name", thinned(EXAMPLES[1:] + EXAMPLES[:1], 3))
def test_each_example_becomes_a_code_object_for_amd(name, monkeypatch):
    need_rocm()
    monkeypatch.delenv("FENCEPOST_DEBUG")
    _, jobs = first_run(name, "cpu")
    targets = [AMD[-1 - EXAMPLES.index(name) % len(AMD)]] if is_quick() else AMD
    for job, target in itertools.product(jobs, map(find_target, targets)):
        if "fp.warp.mma" not in inspect.getsource(job.source) or target.warp_size == 32:
            artifact = driver.run(dataclasses.replace(job, target=target))
            slots = artifact.layout.slots()
            check_code_object(artifact.binary, target.name, artifact.symbol, slots)


@pytest.mark.parametrize("name", thinned(REPLAYED, 2))
def test_each_stage_parses_back_and_gives_the_same_ptx(name, tmp_path, monkeypatch):
    monkeypatch.delenv("FENCEPOST_DEBUG")
    for job in first_run(name, "cpu")[1]:
        artifact = compiled(job, "sm_90")
        # The replay of one stage passes through the equal stages that follow it.
        stages = artifact.stages
        changed = [(at, x) for at, x in enumerate(stages) if not at or x.ir != stages[at - 1].ir]
        for at, stage in thinned(changed, 9 if name in LONG else 3):
            assert_round_trips(stage.ir)
            (file := tmp_path / f"{stage.name}.mlir").write_text(stage.ir)
            done = command("opt", file, "-p", ",".join(DEFAULT.names[at:]), "--emit", "ptx")
            assert (done.stderr, done.stdout) == ("", artifact.asm), stage.name


@pytest.mark.parametrize("target", thinned(["sm_60", "cpu"], 2))
def test_the_whole_pipeline_leaves_alone_what_it_has_done(target):
    def depth(n):
        return 0 if n == 0 else 1 + depth(n - 1)

    @fp.kernel
    def busy(flags, cells):
        while fp.atomic.load(flags, 0) == 0:
            pass
        fp.block.sync()
        cells[1] = fp.atomic.fmax(cells, 0, depth(len(cells)))

    c = busy.compile(signature="int32[::1], float32[::1]", target=target)
    assert all(fp.load_ir(stage.ir).compile().asm == c.asm for stage in c.stages)


@pytest.mark.parametrize("target", ["cpu", "gfx90a", "sm_90"])
def test_lowered_ir_keeps_every_ordering_and_scope(target):
    if target in AMD:
        need_rocm()

    @fp.kernel
    def every(a):
        for scope in ("block", "device", "system"):
            for order in ("relaxed", "release", "seq_cst"):
                fp.atomic.store(a, 0, a[1], order=order, scope=scope)
            for order in ("relaxed", "acquire", "seq_cst"):
                a[2] += fp.atomic.load(a, 0, order=order, scope=scope)
            a[3] += fp.atomic.add(a, 0, 1, order="acq_rel", scope=scope)
            a[4] += fp.atomic.compare_exchange(a, 0, 1, 2, order="acquire", scope=scope).old
            fp.atomic.fence(order="release", scope=scope)

    c = every.compile(signature="int32[::1]", target=target)
    text = c.stage("lower-to-llvm").ir
    assert_round_trips(text)
    stock = run_python("-m", "xdsl.tools.xdsl_opt", "--print-debuginfo", input=text).stdout
    assert [fp.load_ir(each).compile().llvm_ir for each in (text, stock)] == [c.llvm_ir] * 2


def test_an_ordering_that_a_pass_gives_a_store_is_printed():
    c = fp.kernel(lambda a: a.fill(1)).compile(signature="int32[::1]", target="cpu")
    module = parse_module(c.stage("lower-to-llvm").ir)
    stores = [op for op in module.walk() if isinstance(op, llvm.StoreOp)]
    for op in stores:
        op.ordering = IntegerAttr(5, 64)
    again = [op for op in parse_module(print_module(module)).walk() if isinstance(op, llvm.StoreOp)]
    assert [op.ordering.value.data for op in again] == [5] * len(stores) != []


@pytest.mark.parametrize("name", thinned(REPLAYED[::-1], 3))
def test_stock_passes_anywhere_change_no_result(name, device, monkeypatch):
    monkeypatch.delenv("FENCEPOST_DEBUG")
    expected, jobs = first_run(name, device)
    stages = [compiled(job, "cpu" if device == "cpu" else "sm_90").stages for job in jobs]
    # Where the passes between two positions change nothing, one stands for both.
    positions = {tuple(s[at].ir for s in stages): at for at in range(len(DEFAULT.names) + 1)}
    for at in thinned(positions.values(), 9 if name in LONG else 3):
        names = [*DEFAULT.names[:at], "cse", "dce", "canonicalize", *DEFAULT.names[at:]]
        pipeline = fp.Pipeline.parse(",".join(names))
        monkeypatch.setattr(fp.Pipeline, "default", lambda pipeline=pipeline: pipeline)
        assert run_example(name) == expected, pipeline
