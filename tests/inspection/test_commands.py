"""`fencepost compile`, `opt` and `gui`, and `FENCEPOST_DUMP`."""

import asyncio
import importlib.util
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, assemblers, command, instructions, run_python

import fencepost as fp
from fencepost.cli import gui
from fencepost.cli.main import make_parser

pytestmark = pytest.mark.compiles_once

HISTOGRAM = f"{ROOT}/examples/histogram.py:histogram"
TYPES = ("--signature", "uint8[::1], int32[::1]")
FOR_GPU = (*TYPES, "--target", "sm_90")
NAMES = ["capture", *fp.Pipeline.default().names]

PASSES = """\
from dataclasses import dataclass
from xdsl.passes import ModulePass
from fencepost import dialects as fd

print("noise at import")

@dataclass(frozen=True)
class Widen(ModulePass):
    name = "widen"
    to: str = "device"

    def apply(self, ctx, module):
        for op in module.walk():
            if isinstance(op, fd.OrderedOp):
                op.scope = self.to
"""


@pytest.fixture(scope="module")
def compiled():
    kernel = runpy.run_path(HISTOGRAM.partition(":")[0])["histogram"]
    return kernel.compile(signature=TYPES[1], target="sm_90")


@pytest.fixture
def files(tmp_path, monkeypatch, compiled):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "passes.py").write_text(PASSES)
    (tmp_path / "saved.mlir").write_text(compiled.stage("capture").ir)
    return tmp_path


def test_compile_emits_any_stage(compiled, files):
    assert command("compile", HISTOGRAM, *FOR_GPU).stdout == compiled.asm
    for emit, text in [
        ("capture", compiled.stages[0].ir),
        ("remove-checks", compiled.stage("remove-checks").ir),
        ("ir", compiled.stages[-1].ir),
        ("llvm", compiled.llvm_ir),
    ]:
        assert command("compile", HISTOGRAM, *FOR_GPU, "--emit", emit).stdout == text
    command(
        "compile", HISTOGRAM, *FOR_GPU, "--emit", "binary", "-o", "k.cubin", "--report", "r.html"
    )
    assert (files / "k.cubin").read_bytes().startswith(b"\x7fELF")
    assert "<title>histogram for sm_90</title>" in (files / "r.html").read_text("utf-8")


def test_print_after_all(compiled):
    printed = command("compile", HISTOGRAM, *FOR_GPU, "--print-after-all").stdout
    assert printed == "".join(
        f"// ----- IR after {s.name} -----\n{s.ir}\n" for s in compiled.stages
    )


def test_a_diff_shows_what_changed_and_not_the_renumbering(files):
    done = command("opt", "saved.mlir", "--load", "passes.py", "-p", "validate,widen", "--diff")
    assert "// ----- validate: no change -----" in done.stdout
    removed, added = (line for line in done.stdout.splitlines() if line.startswith(("-", "+")))
    assert "+" + removed[1:].replace("block", "device") == added

    done = command("opt", "saved.mlir", "-p", "remove-checks", "--diff", "--color", "always")
    assert re.search(r"\x1b\[31m- .* wrap check of \"axis 0 of `data`\".*\x1b\[0m", done.stdout)
    assert re.search(r"\x1b\[32m\+ .*kernel\.load %data\[%i\]", done.stdout)
    assert not re.search(r"m[-+] .*kernel\.barrier", done.stdout)


def test_timings_and_resources_agree_with_the_ir_and_with_ptxas(compiled, files):
    done = command("compile", HISTOGRAM, *FOR_GPU, "--timings", "--resources")
    rows = re.findall(r"^([\w-]+) +[\d.]+ +(\d+)$", done.stderr, re.MULTILINE)
    modules = [fp.dialects.parse_module(stage.ir) for stage in compiled.stages]
    counts = [str(len(list(module.walk())) - 1) for module in modules]
    assert rows == list(zip(NAMES, counts, strict=True))
    assert "shared memory  1024 bytes" in done.stderr
    assert "spills         0 bytes stored" in done.stderr
    (files / "k.ptx").write_text(done.stdout)
    log = subprocess.run(
        [assemblers()["sm_90"], "-arch=sm_90", "-c", "-v", "k.ptx"],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    registers = int(re.search(r"Used (\d+) registers", log)[1])
    assert abs(compiled.resources.registers - registers) <= 4  # its version may differ
    assert f"registers      {compiled.resources.registers}\n" in done.stderr


def test_example_arguments_and_passes_from_files(files):
    examples = "TicketLock(np.zeros(2, np.uint32)), np.zeros(1, int), log=np.zeros((1, 2))"
    done = command(
        *("compile", ROOT / "examples" / "ticket_lock.py", "--args", examples, "-t", "sm_90"),
        *("--load", "passes.py", "--insert-after", "validate", "widen{to=system}"),
    )
    assert done.stdout.startswith("//")
    assert "st.release.sys" in done.stdout


def test_opt_takes_standard_input_and_a_pipeline_file(compiled, files):
    (files / "mine.txt").write_bytes("validate,\r\nwiden{to=system}\r\n".encode("utf-8-sig"))
    arguments = "-m", "fencepost", "opt", "--load", "passes.py", "-p", "@mine.txt", "--emit", "ptx"
    done = run_python(*arguments, "--target", "sm_80", input=compiled.stage("capture").ir)
    assert ".target sm_80" in done.stdout
    assert done.stdout.count("atom.relaxed.sys") >= 2


def test_opt_with_no_passes_prints_what_it_read(compiled, files):
    assert command("opt", "saved.mlir").stdout == compiled.stage("capture").ir
    (files / "other.mlir").write_text("%a = arith.constant 1 : i32")
    assert (
        command("opt", "other.mlir", "-p", "dce", "--no-locations").stdout
        == "builtin.module {\n}\n"
    )


@pytest.mark.parametrize("flags", [[], ["--print-debuginfo"], ["--print-op-generic"]])
def test_what_stock_xdsl_opt_prints_is_read_back(compiled, files, flags):
    done = run_python("-m", "xdsl.tools.xdsl_opt", "saved.mlir", "-p", "validate", *flags)
    assert instructions(fp.load_ir(done.stdout).compile().asm) == instructions(compiled.asm)


def test_stages_before_a_failure_are_still_printed(files):
    pipeline = "validate,widen{to=galaxy},lower-to-llvm"
    shown = "--print-after-all", "--report", "page.html"
    done = command("compile", HISTOGRAM, *FOR_GPU, "--load", "passes.py", "-p", pipeline, *shown)
    assert "the pass `widen` raised" in Path("page.html").read_text("utf-8")
    assert re.findall(r"IR after (\S+)", done.stdout) == ["capture", "validate"]
    assert (done.returncode, "the pass `widen` raised ValueError" in done.stderr) == (1, True)
    assert "op.scope = self.to" in done.stderr.partition("error[")[0]  # the traceback


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("compile", "absent.py:k"), "there is no file absent.py"),
        (("compile", f"{HISTOGRAM}s"), "did you mean `histogram`?"),
        (("compile", f"{ROOT}/examples/histogram.py:main"), "`main` is not a kernel"),
        (("compile", "passes.py"), "it has no `@fp.kernel`"),
        (("compile", HISTOGRAM), "give the types with --signature"),
        (("compile", HISTOGRAM, "--args", "nope"), "in --args, NameError"),
        (("compile", HISTOGRAM, *TYPES, "--emit", "inlin"), "did you mean `inline`?"),
        (("compile", HISTOGRAM, *TYPES, "-t", "cpu", "--emit", "ptx"), "has no PTX"),
        (("compile", HISTOGRAM, *TYPES, "-o", "absent/k.ptx"), "absent/k.ptx: No such file"),
        (("opt", "absent.mlir"), "absent.mlir: No such file"),
        (("opt", "passes.py"), "use `fencepost compile passes.py`"),
        (("opt", f"{ROOT}/LICENSE"), "LICENSE:"),
        (("opt", "saved.mlir", "-p", "widen"), "--load"),
        (("opt", "saved.mlir", "-p", "cse,{"), "--> <pipeline>:1:5"),
        (("opt", "saved.mlir", "-p", "cse,cse", "--emit", "cse"), "--emit cse:0"),
        (("opt", "saved.mlir", "--load", "saved.mlir"), "saved.mlir is IR, and not Python"),
    ],
)
def test_mistakes_exit_with_one_clear_error(files, arguments, said):
    done = command(*arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert said in done.stderr


def test_a_closed_pipe_or_a_full_disk_is_no_fault_of_the_compiler(monkeypatch):
    monkeypatch.delenv("FENCEPOST_DEBUG")
    program = [sys.executable, "-u", "-m", "fencepost", "compile", HISTOGRAM, *TYPES, "--diff"]
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe, open("/dev/full", "wb") as disk:
        for output, said in ((pipe, b""), (disk, b"error: output: No space left on device\n")):
            done = subprocess.run(program, stdout=output, stderr=subprocess.PIPE, check=False)
            assert (done.returncode, done.stderr) == (1, said)


def test_cut_ir_through_the_real_command(files):
    (files / "cut.mlir").write_text((files / "saved.mlir").read_text()[:900])
    done = run_python("-m", "fencepost", "opt", "cut.mlir")
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (1, "", False)
    assert re.search(r"--> cut\.mlir:\d+:\d+", done.stderr)


def test_a_dump_has_every_stage_of_every_kernel(tmp_path):
    settings = {"FENCEPOST_DUMP": str(tmp_path / "new földer"), "FENCEPOST_DEVICE": "cpu"}
    for _ in range(2):
        done = run_python(ROOT / "examples" / "hash_table.py", env=os.environ | settings)
        assert done.returncode == 0, done.stderr
    folders = sorted(path.name for path in (tmp_path / "new földer").iterdir())
    assert folders == ["count-1", "count-2"]
    written = sorted((tmp_path / "new földer" / "count-1").iterdir())
    assert [path.name[3:] for path in written] == [
        *(f"{n}.mlir" for n in NAMES),
        "optimised.ll",
        "cpu.s",
    ]
    assert command("opt", written[0], "--emit", "asm").stdout == written[-1].read_text()


def test_a_dump_on_standard_error_has_the_stages_before_a_failure(monkeypatch, capsys):
    monkeypatch.setenv("FENCEPOST_DUMP", "1")
    with pytest.raises(fp.CompileError):
        fp.kernel(lambda: fp.shared(10**6, int).fill(0))[1, 1]()
    assert re.findall(r"// ----- (.*) -----", capsys.readouterr().err) == [
        "<lambda>: 00-capture.mlir"
    ]


@pytest.mark.skipif(not importlib.util.find_spec("textual"), reason="xdsl[gui] is not installed")
@pytest.mark.filterwarnings("ignore")
def test_the_gui_runs_our_passes_and_a_users(files):
    line = ["gui", HISTOGRAM, *FOR_GPU, "--load", "passes.py", "-p", "widen{to=system}"]
    app = gui.make_app(make_parser().parse_args(line))

    async def use():
        async with app.run_test() as pilot:
            await pilot.pause()
            assert "relaxed system" in app.output_text_area.text
            offered = {str(node.label): node for node in app.passes_tree.root.children}
            app.passes_tree.select_node(offered["remove-checks"])
            await pilot.pause()
            assert "ascending no_overflow" in app.output_text_area.text

    asyncio.run(use())
