"""Code objects for AMD's GPUs, as LLVM's own tools read them. None of them is run."""

import math
import operator
import re
from dataclasses import dataclass

import numpy as np
import pytest
from llvm_tools import AMD, check, need_rocm, run_tool
from support import ROOT, command, quickly, refused

import fencepost as fp
from fencepost.core.targets import rocm
from fencepost.core.targets.target import TARGETS
from fencepost.runtime.arrays.kernels import copy_element

pytestmark = pytest.mark.compiles_once
FLOATS = np.zeros(8, np.float32)


@pytest.fixture(autouse=True)
def tools():
    need_rocm()


@pytest.mark.parametrize("target", AMD)
def test_a_kernel_with_no_arguments_and_a_fill(target):
    check(fp.kernel(lambda: None).compile(target=target))
    half = np.zeros(8, np.float16)
    fill = copy_element.over(8).compile(half, np.broadcast_to(half[0], 8), target=target)
    check(fill)
    assert re.search("global_store_(dwordx4|b128)", fill.asm)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@fp.kernel
def everything(a, halves, n):
    i, tile, own = fp.thread_idx.x, fp.shared(64, np.float32), fp.local(9, np.float64)
    tile[i], own[n] = math.sin(a[fp.global_idx.y]), math.erf(n) + fp.grid_dim.z
    fp.dynamic_shared(np.int32)[i] = fp.block.count(tile[n] > own[i])
    peers = fp.warp.match_any(a[i]) & fp.warp.active()
    a[i] = fp.block.scan(operator.add, fp.warp.shuffle_xor(tile[0], 1)) + peers.bit_count()
    fp.warp.sync()
    fp.grid.sync()
    fp.atomic.add(halves, i, fibonacci(n), scope="cluster")
    assert a[0] > 0, f"{a[0]} is not positive"
    print(n)


@pytest.mark.parametrize("target", quickly([*AMD, "gfx900", "gfx950", "gfx1030", "gfx1201"], AMD))
def test_the_whole_language(target):
    compiled = everything.compile(FLOATS, FLOATS.astype(np.float16), 3, target=target)
    metadata = check(compiled)
    lanes = 64 if target.startswith("gfx9") else 32
    assert re.search(rf"\.wavefront_size: +{lanes}\n", metadata)
    assert re.search(r"\.uses_dynamic_stack: +true", metadata)
    assert f"llvm.amdgcn.ballot.i{lanes}" in compiled.llvm_ir
    assert compiled.resources.shared_bytes >= 256 and compiled.resources.stack_bytes >= 72
    assert "s_barrier" in compiled.report().html


def test_every_model_is_one_that_llvm_knows(capfd):
    for target in (each for each in TARGETS.values() if each.family == "amdgcn"):
        compiled = fp.kernel(lambda a: a.fill(fp.warp.size)).compile(FLOATS, target=target.name)
        version = "".join(re.findall(r"(?<=--)gfx\w+", compiled.asm)[:1])
        assert version == target.name
        assert f"float {target.warp_size:e}" in compiled.llvm_ir
    assert capfd.readouterr().err == ""


def test_coordinates_are_read_as_hip_reads_them():
    def sizes(out):
        out[0], out[1] = fp.block_dim.z, fp.grid_dim.y

    compiled = fp.kernel(checked=False)(sizes).compile(np.zeros(2, np.int64), target="gfx90a")
    hidden = re.findall(r"\.offset: +(\d+)\n.*\n.*hidden_(\w+)", check(compiled))
    offsets = {name: int(at) for at, name in hidden}
    read = {int(at, 16) for at in re.findall(r"s_load_dword s\d+, s\S+, (0x\w+)", compiled.asm)}
    assert read == {offsets["group_size_z"], offsets["block_count_y"]}


@dataclass
class Mixed:
    flag: bool
    tiny: np.int8
    table: np.ndarray
    half: np.float16
    z: np.complex64
    größe: float  # noqa: PLC2401


def closing_over(scale, more):
    return lambda x: x * scale + more[0]


@pytest.mark.parametrize("target", AMD)
def test_the_arguments_of_structs_and_closures(target, tmp_path):
    def use(out, m, f, int):
        out[0] = f(m.flag + m.tiny + m.table[0, 1] + m.half + m.z.imag + m.größe + int)

    mixed = Mixed(True, np.int8(1), np.zeros((2, 2)), np.float16(1), np.complex64(1), 1.0)
    f = closing_over(np.float32(2), FLOATS)
    compiled = fp.kernel(use).compile(FLOATS, mixed, f, np.uint8(1), target=target)
    check(compiled)
    names = [slot.name for slot in compiled.layout]
    assert {"m.table.strides[1]", "m.z.imag", "f.scale", "f.more"} <= {*names}

    (tmp_path / "k.h").write_text(compiled.header)
    fields = re.findall(r"(\w+); /\* at", compiled.header)
    program = '#include <stddef.h>\n#include "k.h"\n' + "".join(
        f"static_assert(offsetof(struct use_arguments, {field}) == {slot.offset});\n"
        for field, slot in zip(fields, compiled.layout, strict=True)
    )
    for language in (("c", "-std=c23"), ("c++", "-std=c++17")):
        options = "-fsyntax-only", "-Werror", "-I", tmp_path, "-x", *language, "-"
        run_tool("clang", *options, given=program.encode())


def test_users_text_stays_text_in_the_header(tmp_path):
    def complain(a):
        raise ValueError('"; */ #include ??/ \\ é\n')

    (tmp_path / "k.h").write_text(fp.kernel(complain).compile(FLOATS, target="gfx90a").header)
    program = b'#include "k.h"\nconst char *first(void) { return complain_sites[0]; }'
    options = "-S", "-emit-llvm", "-o-", "-I", tmp_path, "-xc", "-"
    assert rb"\22; */ #include ??/ \\ \C3\A9\0A" in run_tool("clang", *options, given=program)


def test_what_only_nvidia_has_is_refused():
    def ptx(a):
        a[0] = fp.asm("mov.b32 %0, %%clock;", np.uint32)

    def tiles(a):
        fp.warp.mma(a, a[:, :8])

    def wide(a):
        fp.atomic.load(a, 0)

    assert "inline assembly" in refused(ptx, FLOATS, code="E0407", target="gfx1100").message
    halves = np.zeros((16, 16), np.float16)
    assert "32 lanes" in refused(tiles, halves, code="E0407", target="gfx90a").message
    check(fp.kernel(tiles).compile(halves, target="gfx1100"))
    refused(wide, np.zeros(2, np.complex128), code="E0402", target="gfx942")
    refused(lambda: fp.local(20_000, np.float64).fill(0), code="E0405", target="gfx90a")


def test_it_cannot_be_launched():
    with pytest.raises(fp.LaunchError, match="cannot launch there"):
        fp.kernel(lambda a: None).compile(FLOATS, target="gfx90a")[1, 1](FLOATS)


def test_ir_keeps_the_width_of_its_warps():
    kernel = fp.kernel(lambda a: a.fill(fp.warp.size))
    loaded = fp.load_ir(kernel.compile(FLOATS, target="gfx90a").stage("capture").ir)
    check(loaded.compile(FLOATS, target="gfx942"))
    with pytest.raises(fp.CompileError, match="captured for warps of 64 lanes"):
        loaded.compile(FLOATS, target="gfx1100")


def test_without_a_linker_there_is_assembly(monkeypatch):
    monkeypatch.setattr(rocm, "linker", lambda: None)
    compiled = fp.kernel(lambda a: None).compile(FLOATS, target="gfx90a")
    assert "s_endpgm" in compiled.asm
    with pytest.raises(fp.CompileError, match=r"`ld\.lld` is not installed"):
        compiled.binary  # noqa: B018


def test_the_command(tmp_path):
    given = (
        f"{ROOT}/examples/histogram.py:histogram",
        "-s",
        "uint8[::1], int32[::1]",
        "-t",
        "gfx942",
    )
    assert "struct histogram_arguments" in command("compile", *given, "--emit", "header").stdout
    done = command("compile", *given, "--emit", "binary", "-o", tmp_path / "k.hsaco", "--resources")
    assert "shared memory  1024 bytes" in done.stderr
    assert b"ds_add_u32" in run_tool("llvm-objdump", "-d", tmp_path / "k.hsaco")


def test_a_captured_numpy_array_is_a_slot_for_c_and_a_table_for_a_launch():
    weights = np.ones(3)

    @fp.kernel
    def weigh(out):
        out[0] = weights[1]

    general, launched = (
        {slot.name for slot in c.layout}
        for c in (
            weigh.compile(np.zeros(1), target="sm_90"),
            weigh.over(1).compile_launch(np.zeros(1), target="sm_90"),
        )
    )
    assert ("weights" in general, "weights" in launched) == (True, False)
