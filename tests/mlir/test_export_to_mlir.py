"""MLIR's and LLVM's own tools take `c.mlir`."""

import dataclasses
import re

import numpy as np
import pytest
from llvm_tools import need_rocm, run_tool
from support import ROOT, assemble, command, in_ci, run_example

import fencepost as fp
from fencepost.compiler import driver
from fencepost.compiler.reading import upstream_text_of
from fencepost.core.targets.target import find_target
from fencepost.dialects import print_module

pytestmark = pytest.mark.compiles_once
EXAMPLES = ROOT / "examples"
NAMES = sorted(str(x.relative_to(EXAMPLES).with_suffix("")) for x in EXAMPLES.rglob("*.py"))


def translated(mlir):
    checked = run_tool("mlir-opt", given=mlir.encode())
    return run_tool("mlir-translate", "--mlir-to-llvmir", given=checked)


def compiled_by_llc(mlir):
    options = mlir.partition("\n")[0].partition("| llc")[2].split()
    return run_tool("llc", *options, given=translated(mlir)).decode()


SAMPLE = ["ticket_lock", "ray_tracer", "gradients/forces", "tiles/linear_layer"]


@pytest.mark.parametrize("name", in_ci(NAMES, SAMPLE))
def test_each_example_becomes_ptx_that_assembles(name, monkeypatch, tmp_path):

    modules, run, target = [], driver.run, find_target("sm_90a")

    def export(job):
        stages = []
        lowered = dataclasses.replace(job, target=target, readable=True)
        driver._lower(lowered, [], stages)
        modules.append(print_module(stages[0]))
        return run(job)

    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    monkeypatch.setenv("FENCEPOST_DEBUG", "0")
    monkeypatch.setattr(driver, "run", export)
    monkeypatch.chdir(tmp_path)
    run_example(name)
    assert modules
    for lowered in modules:
        ptx = compiled_by_llc(upstream_text_of(lowered))
        assert ".visible .entry" in ptx
        assemble(ptx, "--compile-only")  # functions of libdevice are only declared


def publish(data, flag):
    data[fp.thread_idx.x] = np.arange(40)[flag[1]] + 0.5
    fp.block.sync()
    fp.atomic.add(flag, 0, 1, order="release", scope="block")
    fp.atomic.compare_exchange(flag, 1, 0, 1, order="acq_rel", scope="device")
    fp.atomic.fence(order="seq_cst", scope="system")
    print(fp.atomic.load(flag, 2, order="acquire"))


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("sm_90", ["ptx_kernel", "atom.release.cta", "atom.acq_rel.gpu", "ld.acquire.gpu"]),
        (
            "gfx942",
            [
                "amdgpu_kernel",
                r'add .*"workgroup"\) release',
                r'cmpxchg .*"agent"\) acq_rel acquire',
            ],
        ),
        ("cpu", ["atomicrmw add .* release", "fence seq_cst", "load atomic .* acquire"]),
    ],
)
def test_a_kernel_stays_a_kernel_and_an_atomic_keeps_its_meaning(target, expected):
    if target == "gfx942":
        need_rocm()
    mlir = fp.kernel(publish).compile(signature="float32[:], int32[:]", target=target).mlir
    code = translated(mlir)
    assert [pattern for pattern in expected if not re.search(pattern, code.decode())] == []
    assert {*re.findall(r"^ *(?:%\w+ = )?(\w+)\.", mlir, re.MULTILINE)} == {"llvm"}
    options = mlir.partition("\n")[0].partition("| llc")[2].split()
    assert run_tool("llc", *options, given=run_tool("opt", "-O3", given=code))


def test_the_command_emits_it():
    given = EXAMPLES / "histogram.py", "-s", "uint8[::1], int32[::1]", "-t", "sm_80"
    assert "llvm.func external ptx_kernelcc" in command("compile", *given, "--emit", "mlir").stdout


@pytest.mark.parametrize("name", ["histogram", "ticket_lock", "matrix_product"])
def test_llcs_ptx_runs_right(name, gpu, monkeypatch):
    """Each example checks its own results. The driver assembles llc's PTX in place of ours."""
    run, replaced = driver.run, []

    def through_mlir(job):
        artifact = run(dataclasses.replace(job, readable=True))
        replaced.append(ptx := compiled_by_llc(upstream_text_of(artifact.stages[-1].ir)))
        return dataclasses.replace(artifact, asm=ptx, binary=None)

    monkeypatch.setattr(driver, "run", through_mlir)
    run_example(name)
    assert replaced
