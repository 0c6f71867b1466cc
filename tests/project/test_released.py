"""Programs, IR and pipelines that users made with a released version still work.

The files of `saved/` are never changed. Their names start with the format version that wrote them.
`1-programs.tar.xz` has the code of that release's manual and the list of its public names.
`1-stages.tar.xz` has two kernels, the IR that the release printed for them after each pass on three
targets, and the text of its default pipeline.
"""

import functools
import re
import runpy
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from llvm_tools import need_rocm, run_tool
from support import assemble, load, use_cache

import fencepost as fp

SAVED = Path(__file__).with_name("saved")


@functools.cache
def archive(name):
    with tarfile.open(SAVED / name) as files:
        return {each.name: files.extractfile(each).read().decode() for each in files}


PROGRAMS, STAGES = archive("1-programs.tar.xz"), archive("1-stages.tar.xz")
OLD_PIPELINE = STAGES["default-pipeline.txt"].strip()
# A pass that changed nothing printed the same text as the one before it, which is tried once.
DISTINCT_STAGES = [*{STAGES[n]: n for n in reversed(STAGES) if n.endswith(".mlir")}.values()]


@pytest.mark.compiles_once
@pytest.mark.parametrize("name", [name for name in PROGRAMS if name.endswith(".py")])
def test_the_released_manuals_code_runs(name, device, tmp_path, monkeypatch):
    use_cache(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    if setup := PROGRAMS.get(name.replace(".py", ".sh")):
        need_rocm()
        run_tool("clang", "--version")
        subprocess.run(["sh", "-ec", setup], check=True)
    script = tmp_path / f"released_{Path(name).name}"
    script.write_text(PROGRAMS[name], encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")


def test_released_names_remain_and_gain_only_parameters_with_defaults():
    def by_name(text):
        return dict(re.findall(r"^([^(\n]+)\(?(.*?)\)?$", text, re.MULTILINE))

    today = by_name(SAVED.with_name("public.txt").read_text())
    for name, parameters in by_name(PROGRAMS["public.txt"]).items():
        assert today[name].startswith(parameters), name
        added = today[name].removeprefix(parameters).split(", ")
        assert all(each in ("", "*") or "=" in each for each in added), name


def check_cooperate(kernel):
    x, tiles = np.arange(64, dtype=np.float32), np.arange(256).reshape(16, 16) % 7
    product, out = fp.zeros((16, 8), np.float32), fp.zeros((2, 64), np.float32)
    lock = fp.zeros(2, np.int32)
    arrays = fp.asarray(x), fp.asarray(tiles.astype(np.float16)), product, out, lock
    kernel[2, 32](*arrays, 4)
    first = x.reshape(2, 32).cumsum(axis=1).ravel() + x[np.arange(64) ^ 1]
    assert out.numpy().tolist() == [first.tolist(), [first.sum()] * 64]
    assert product.numpy().tolist() == (tiles @ tiles[:, :8]).tolist()
    assert lock.numpy().tolist() == [0, 2 * 24]
    with pytest.raises(ValueError, match="-3 has no factorial"):
        kernel[2, 32](*arrays, -3)
        fp.synchronize()


def check_scale(kernel):
    x = np.arange(1000, dtype=np.float32) - 7
    out, largest = fp.zeros(999, np.float32), fp.zeros(1, np.float32)
    kernel.over(999)(fp.asarray(x), out, largest, 3)
    assert out.numpy().tolist() == (x[:-1] * 3 + x[1:]).tolist() and largest.item() == 7
    with pytest.raises(IndexError):
        kernel.over(1000)(fp.asarray(x), out, largest, 3)
        fp.synchronize()


CHECKS = {"cooperate": check_cooperate, "scale": check_scale}


@pytest.mark.compiles_once
@pytest.mark.parametrize("name", sorted(DISTINCT_STAGES))
def test_each_released_stage_loads_and_runs(name, device, tmp_path):
    kernel_name, target, _ = name.split("/")
    (path := tmp_path / "saved.mlir").write_text(STAGES[name], encoding="utf-8")
    kernel = fp.load_ir(path)
    if (target == "cpu") == (device == "cpu"):
        CHECKS[kernel_name](kernel)
    elif device == "cpu":
        assemble(kernel.compile(target=target).asm)
    else:
        pytest.skip("this stage was compiled for the CPU")


@pytest.mark.parametrize("name", CHECKS)
def test_the_released_default_pipeline_compiles_kernels_that_need_newer_passes(
    name, device, tmp_path
):
    pipeline = fp.Pipeline.parse(OLD_PIPELINE)
    assert str(pipeline) == OLD_PIPELINE
    CHECKS[name](load(tmp_path, STAGES["stages.py"])[name].options(pipeline=pipeline))


def test_the_race_checker_takes_the_released_default_pipeline(tmp_path, monkeypatch):
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    kernel = load(tmp_path, STAGES["stages.py"])["cooperate"]
    with fp.check():
        check_cooperate(kernel.options(pipeline=fp.Pipeline.parse(OLD_PIPELINE)))


def test_each_released_pass_occurs_once_in_the_default_pipeline_and_in_its_old_order():
    """Programs name a pass with no `occurrence=`, and insert stock passes beside it."""
    old, names = OLD_PIPELINE.split(","), fp.Pipeline.default().names
    assert [name for name in names if name in (*old, "cse")] == old


@pytest.mark.compiles_once
@pytest.mark.parametrize("path", sorted(SAVED.glob("*.mlir")), ids=lambda p: p.name)
def test_saved_ir_loads_and_runs(path, device):
    kernel = fp.load_ir(path)
    if "sm_" in path.name and device == "cpu":
        assert "atom." in kernel.compile().asm
    elif "cpu" not in path.name or device == "cpu":
        x, out, count = (
            np.float32([3, -1, 4, -1, 5]),
            fp.zeros(5, np.float32),
            fp.zeros(1, np.int32),
        )
        if "over" in path.name:
            kernel.over(5)(fp.asarray(x), out, count, 2)
        else:
            kernel[1, 5](fp.asarray(x), out, count, 2)
        expected = x * 2 if "over" in path.name else np.cumsum(np.exp(x * 2))
        assert np.allclose(out.numpy(), expected) and count.item() == 3


@pytest.mark.compiles_once
def test_a_saved_atomic_store_whose_text_has_no_ordering_gets_the_strongest():
    llvm = fp.load_ir(SAVED / "1-over-lowered-cpu.mlir").compile().llvm_ir
    assert re.search(r"store atomic volatile .* seq_cst", llvm) and "store volatile" not in llvm


def test_a_saved_pipeline_parses():
    text = (SAVED / "1-pipeline.txt").read_text()
    assert str(fp.Pipeline.parse(text)) == text.strip()


def test_ir_of_an_earlier_format_is_saved_again_in_the_present_one():
    assert "kernel.version = 1 " in (path := SAVED / "1-capture.mlir").read_text()
    assert "kernel.version = 2 " in fp.load_ir(path).compile().stage("capture").ir
