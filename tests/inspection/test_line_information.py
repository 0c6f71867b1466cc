"""Python lines in the PTX and the cubin."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from support import assemblers, example, load

import fencepost as fp
from fencepost.compiler.report.listing import assembly_lines, llvm_lines
from fencepost.lowering.llvm import optimise
from fencepost.lowering.nvptx import codegen

HELPERS = """
    def waits(a):
        fp.block.sync()
        return a[0] * a[1]

    def divides(a):
        return a[2] / a[3]
"""


@pytest.mark.parametrize("folder", ["plain", 'wéird "name" \\ $x\n'])
def test_each_instruction_names_its_python_line(tmp_path, folder):
    (tmp_path / folder).mkdir()
    helpers = load(tmp_path / folder, HELPERS)
    waits, divides = helpers["waits"], helpers["divides"]

    @fp.kernel
    def kernel(a):
        fp.atomic.store(a, 4, waits(a) + divides(a), order="release")

    c = kernel.options(contract=False).compile(signature="float32[::1]", target="sm_90")
    assert b".debug_line" in c.binary
    for lines, marks in (
        (assembly_lines(c.asm), ("barrier.sync", "mul.rn.f32", "div.rn.f32", "st.release")),
        (llvm_lines(c.llvm_ir), ("call void @llvm.nvvm.barrier", "fmul", "fdiv", "st.release")),
    ):
        places = [next(line.places[0] for line in lines if mark in line.text) for mark in marks]
        texts = [
            Path(unquote(file)).read_text("utf-8").splitlines()[line - 1] for file, line in places
        ]
        for text, source in zip(texts, ("sync()", "a[0] * a[1]", "/ a[3]", "release"), strict=True):
            assert source in text


@pytest.mark.compiles_once
def test_line_information_does_not_change_the_machine_code(tmp_path, monkeypatch):
    def machine_code():
        spheres = fp.asarray(tracer["SPHERES"], device="cpu")
        c = tracer["render"].compile(spheres, np.zeros((2, 2, 3), np.uint8), target="sm_90")
        (tmp_path / "k.ptx").write_text(c.asm)
        line = [assemblers()["sm_90"], "-arch=sm_90", "-c", "-v", "-lineinfo", "k.ptx"]
        log = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
        instructions = [line.text for line in assembly_lines(c.asm) if line.text.endswith(";")]
        return ".loc" in c.asm, (instructions, re.findall(r"Used.*", log), c.resources)

    tracer = example("ray_tracer")
    has_lines, code = machine_code()
    monkeypatch.setattr(codegen, "load", lambda *given, lines: optimise.load(*given, lines=False))
    assert (has_lines, machine_code()) == (True, (False, code))


@pytest.mark.skipif(
    not shutil.which("compute-sanitizer"), reason="no compute-sanitizer on the path"
)
def test_compute_sanitizer_shows_the_python_line(gpu, tmp_path):
    script = tmp_path / "overrun.py"
    script.write_text(
        "import fencepost as fp\n"
        "@fp.kernel(checked=False)\n"
        "def overrun(a):\n"
        "    a[0] = 1\n"
        "    a[fp.thread_idx.x + 4] = 2\n"
        "overrun[1, 1](a := fp.zeros(4))\n"
        "fp.synchronize()\n"
    )
    line = ["compute-sanitizer", sys.executable, script]
    done = subprocess.run(line, capture_output=True, text=True, timeout=200, check=False)
    assert re.search(r"Invalid __global__ write.*\n.*overrun.* in .*overrun\.py:5", done.stdout), (
        done.stdout
    )
