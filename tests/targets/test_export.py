"""What each family lets through to LLVM, tried on lowered IR with one function added by hand."""

import functools
import re

import pytest
from support import refused

import fencepost as fp

pytestmark = pytest.mark.compiles_once
TARGETS = CPU, NVIDIA, AMD = "cpu", "sm_90", "gfx90a"


@functools.cache
def lowered(target):
    return fp.kernel(lambda: None).compile(target=target).stage("lower-to-llvm").ir


def with_function(target, body="", attribute="nounwind"):
    escaped = attribute.replace('"', r"\22")
    function = (
        f'llvm.func @added(%p: !llvm.ptr, %n: i32) attributes {{passthrough = ["{escaped}"]}} {{\n'
        f"{body}\nllvm.return\n}}\n"
    )
    start, brace, rest = lowered(target).partition("\n} {\n")
    return fp.load_ir(start + brace + function + rest)


def llvm_ir(target, body="", attribute="nounwind"):
    return with_function(target, body, attribute).compile(target=target).llvm_ir


def refusal(target, body):
    message = refused(with_function(target, body), code="E0503", target=target).message
    assert message.endswith(" cannot be exported to LLVM")
    return message.removesuffix(" cannot be exported to LLVM")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("name", "operands", "type", "allowed"),
    [
        ("llvm.ctpop.i32", "(%n) : (i32)", "i32", TARGETS),
        ("llvm.frameaddress.p0", "(%zero) : (i32)", "!llvm.ptr", [CPU]),
        ("llvm.nvvm.read.ptx.sreg.laneid", "() : ()", "i32", [NVIDIA]),
        ("llvm.amdgcn.workitem.id.x", "() : ()", "i32", [AMD]),
        ("llvm.readcyclecounter", "() : ()", "i64", []),
    ],
)
def test_a_family_takes_portable_intrinsics_and_its_own(target, name, operands, type, allowed):
    body = (
        "%zero = llvm.mlir.constant(0 : i32) : i32\n"
        f'%x = llvm.call_intrinsic "{name}"{operands} -> {type}\n'
        f"llvm.store %x, %p : {type}, !llvm.ptr"
    )
    if target in allowed:
        assert f"@{name}(" in llvm_ir(target, body)
    else:
        assert refusal(target, body) == f"the intrinsic `{name}`, on which LLVM might abort,"


def test_only_amd_takes_named_scopes():
    fence = 'llvm_ext.fence "seq_cst" {{llvm_ext.syncscope = "{}"}}'.format
    assert 'fence syncscope("agent") seq_cst' in llvm_ir(AMD, fence("agent"))
    assert refusal(AMD, fence("block")) == 'the scope "block"'
    assert refusal(CPU, fence("agent")) == 'the scope "agent"'


def test_nvidia_takes_no_llvm_atomics():
    fence = 'llvm_ext.fence "seq_cst"'
    assert "fence seq_cst" in llvm_ir(CPU, fence)
    assert refusal(NVIDIA, fence) == (
        "an LLVM atomic instruction, whose ordering the NVPTX back end may drop,"
    )


@pytest.mark.parametrize(("scope", "is_marked"), [("device", True), ("system", False)])
def test_amd_assumes_its_own_memory_only_below_system_scope(scope, is_marked):
    @fp.kernel(checked=False)
    def kernel(a):
        fp.atomic.add(a, 0, 1, scope=scope)

    text = kernel.compile(signature="float32[::1]", target=AMD).llvm_ir
    (update,) = re.findall(r"atomicrmw.*", text)
    for name in ("!amdgpu.no.fine.grained.memory", "!amdgpu.no.remote.memory"):
        assert (name in update) == is_marked


@pytest.mark.parametrize(
    ("target", "code", "constraints", "is_taken"),
    [
        (NVIDIA, "nanosleep.u32 $0;", "r", True),
        (NVIDIA, "nanosleep.u32 $0;", "l", False),
        (NVIDIA, "nanosleep.u32 $1;", "r", False),
        (AMD, "nanosleep.u32 $0;", "r", False),
        (CPU, "nanosleep.u32 $0;", "r", False),
    ],
)
def test_inline_assembly_needs_the_familys_constraints(target, code, constraints, is_taken):
    body = f'llvm.inline_asm has_side_effects "{code}", "{constraints}" %n : (i32) -> ()'
    if is_taken:
        assert code in llvm_ir(target, body)
    else:
        assert refusal(target, body) == "inline assembly with these constraints and placeholders"


@pytest.mark.parametrize("target", TARGETS)
def test_any_vendors_launch_bounds_are_taken_but_no_other_string_attribute(target, monkeypatch):
    for bound in ('"nvvm.maxntid"="64"', '"amdgpu-flat-work-group-size"="1,64"'):
        assert bound in llvm_ir(target, attribute=bound)
    monkeypatch.setenv("FENCEPOST_DEBUG", "0")
    with pytest.raises(fp.CompileError, match="unknown attr"):
        llvm_ir(target, attribute='"nvvm.maxntid"="many"')
