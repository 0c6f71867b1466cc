"""What the PTX and the other outputs of `compile` hold."""

import dataclasses
import math
import re

import numpy as np
import pytest
from support import assemble, assemblers, example, instructions, load, refused, thinned

import fencepost as fp
from fencepost.core.targets.target import TARGETS

F32 = np.zeros(4, np.float32)
NVIDIA = [name for name in TARGETS if name.startswith("sm_")]


@fp.kernel(checked=False)
def saxpy(a, x, y):
    i = fp.global_idx.x
    if i < len(y):
        y[i] = a * x[i] + y[i]


def version(compiled):
    return re.search(r"^\.version (\S+)", compiled.asm, re.MULTILINE)[1]


def test_the_stages_are_capture_and_then_each_pass():
    compiled = saxpy.compile(2.0, F32, F32, target="sm_90")
    assert [stage.name for stage in compiled.stages] == ["capture", *fp.Pipeline.default().names]
    assert "kernel.store" in compiled.stage("legalize-atomics").ir
    assert "kernel.store" not in compiled.stage("lower-to-llvm").ir
    assert "define ptx_kernel void @saxpy" in compiled.llvm_ir
    assert compiled.binary.startswith(b"\x7fELF")
    with pytest.raises(ValueError, match="did you mean `validate`"):
        compiled.stage("valdate")


def test_the_cpu_gives_assembly_and_an_object_file():
    compiled = saxpy.compile(2.0, F32, F32, target="cpu")
    assert "fencepost_worker:" in compiled.asm
    assert b"fencepost_worker" in compiled.binary


def test_a_signature_gives_what_example_arguments_give():
    frozen = np.broadcast_to(F32[0], (4,))
    by_signature = saxpy.compile(signature="float, const float32[:], float32[::1]", target="sm_80")
    assert by_signature.asm == saxpy.compile(2.0, frozen, F32, target="sm_80").asm


def test_unit_stride_needs_no_multiplication():
    def multiplies(array):
        ptx = saxpy.compile(2.0, array, array, target="sm_90").asm
        return instructions(ptx, r"(mul|mad)\.lo\.s64")

    assert not multiplies(F32)
    assert multiplies(F32[::2])


@pytest.mark.parametrize("contract", [True, False])
def test_contract_decides_whether_multiply_and_add_fuse(contract):
    ptx = saxpy.options(contract=contract).compile(2.0, F32, F32, target="sm_90").asm
    expected = ["fma.rn.f32"] if contract else ["mul.rn.f32", "add.rn.f32"]
    assert instructions(ptx, r"(fma|mul|add)\..*f32") == expected


def test_float32_stays_float32():
    @fp.kernel
    def narrow(x, out):
        i = fp.global_idx.x
        out[i] = x[i] * 0.1 * i + (x[i] == 0.1) + x[i] ** 2 + x[i] / 3 + np.sqrt(x[i])

    compiled = narrow.compile(F32, F32, target="sm_90")
    assert "f64" not in compiled.asm
    assert compiled.remarks == []


def test_the_low_bits_of_a_float_are_stored_through_a_move():
    @fp.kernel(checked=False)
    def halve(records):
        records[0]["w"] /= 3

    ptx = halve.compile(np.zeros(1, [("tag", "u1"), ("w", "f8")]), target="sm_90").asm
    quotient = re.search(r"div\.rn\.f64\s+(%rd\d+)", ptx)[1]
    assert f"mov.b64 bits0, {quotient}; st.global.b8" in ptx
    assert not re.search(rf"st\.global\.b8.*{quotient};", ptx)


def test_a_bool_becomes_a_float_by_selection():
    @fp.kernel(checked=False)
    def bits(flags, other, out):
        flag = flags[0] if len(flags) > 1 else other[0] < 2
        fp.block.sync()
        out[0] = np.float32(flag).view(np.uint32)

    arguments = np.zeros(2, bool), np.zeros(2, np.int16), np.zeros(1, np.uint64)
    ptx = bits.compile(*arguments, target="sm_90").asm
    assert "0x3F800000, 0, flag" in ptx
    assert not instructions(ptx, r"cvt\.rn\.f32")


def test_an_unused_atomic_load_stays():
    @fp.kernel(checked=False)
    def floats(a):
        fp.atomic.load(a, 0)
        fp.atomic.store(a, 1, 1.5)
        fp.atomic.sub(a, 2, 0.5)

    assert instructions(floats.compile(F32, target="sm_90").asm, r"fence|atom|.*\.gpu") == [
        *("fence.sc.gpu", "ld.acquire.gpu.global.b32"),
        *("fence.sc.gpu", "st.relaxed.gpu.global.b32"),
        *("fence.sc.gpu", "atom.acquire.gpu.global.add.f32"),
    ]


@pytest.mark.parametrize("target", thinned(NVIDIA, 2))
def test_the_histogram_compiles_for_every_gpu(target):
    histogram = example("histogram")["histogram"]
    ptx = histogram.compile(signature="uint8[::1], int32[::1]", target=target).asm
    assert f".target {target}\n" in ptx
    assert len(set(instructions(ptx, r"atom.*\.add\.u32"))) == 2  # shared, and global


@pytest.mark.compiles_once
@pytest.mark.parametrize(
    ("capability", "ptx", "older"), [(107, 94, "sm_103"), (990, 99, "sm_121"), (91, 78, "sm_90")]
)
def test_a_gpu_that_llvm_does_not_know_needs_only_its_row(
    capability, ptx, older, monkeypatch, capfd
):
    @fp.kernel
    def kernel(a):
        a[0] = math.sin(a[1]) + fp.warp.match_any(a[2])

    name = f"sm_{capability}"
    row = dataclasses.replace(TARGETS[older], name=name, capability=capability, isa_version=ptx)
    monkeypatch.setitem(TARGETS, name, row)
    compiled = kernel.compile(F32, target=name)
    assert f".version {ptx / 10}\n.target {name}\n" in compiled.asm
    assert instructions(compiled.asm) == instructions(kernel.compile(F32, target=older).asm)
    assert capfd.readouterr().err == ""
    if name in assemblers():
        assemble(compiled.asm)


@pytest.mark.compiles_once
@pytest.mark.parametrize("edited", [70, 79, 99])
def test_lowered_ir_with_an_old_or_unknown_ptx_version_is_refused(edited):
    ir = fp.kernel(lambda: None).compile(target="sm_90").stage("lower-to-llvm").ir
    loaded = fp.load_ir(ir.replace("isa_version = 78", f"isa_version = {edited}"))
    assert refused(loaded, code="E0507").message == f"PTX {edited / 10} is not a version for sm_90"


def test_the_ptx_version_is_the_lowest_that_the_code_needs():
    @fp.kernel
    def waits():
        fp.block.sync()

    plain = {
        t: version(saxpy.compile(2.0, F32, F32, target=t)) for t in ("sm_50", "sm_75", "sm_90")
    }
    assert plain == {"sm_50": "4.0", "sm_75": "6.3", "sm_90": "7.8"}
    assert version(waits.compile(target="sm_50")) == "6.0"


@pytest.mark.compiles_once
@pytest.mark.parametrize(
    ("code", "needed"),
    [("brev.b32 %0, 1;", "8.0"), ("mov.u32 %0, %%aggr_smem_size;", "8.1")],
)
def test_inline_assembly_asks_for_a_recent_version_only_if_it_needs_one(code, needed):
    @fp.kernel
    def kernel(a):
        a[0] = fp.asm(code, np.uint32)

    compiled = kernel.compile(F32, target="sm_90")
    assert version(compiled) == needed
    assert compiled.binary.startswith(b"\x7fELF")
    assemble(compiled.asm)


def test_a_target_that_nvjitlink_lacks_has_ptx_but_no_binary():
    with pytest.raises(fp.CompileError, match="no binary for sm_50"):
        _ = saxpy.compile(2.0, F32, F32, target="sm_50").binary


@pytest.mark.parametrize("name", ["größe", "_", "WARP_SZ", "sinf", "main", "x1_2_3", "数"])
def test_any_python_name_can_name_a_kernel_a_helper_and_a_variable(tmp_path, name):
    folder = tmp_path / 'dós "quoted" {x} %41'
    folder.mkdir()
    module = load(
        folder,
        f"""
        def make():
            def {name}({name}): return math.sin({name}[1])
            return {name}
        helper = make()
        @fp.kernel
        def {name}({name}):
            {name}[0] = helper({name})
        """,
    )
    a = fp.asarray([1, 0], np.float32)
    module[name][1, 1](a)
    assert a[0].item() == 0
    with pytest.raises(IndexError, match=f"of `{name}` with size 1"):
        module[name][1, 1](a[:1])
        fp.synchronize()
