"""What atomics compile to: a seeded sample of the sweep, nvcc's choices, and the manual's table."""

import itertools
import os
import platform
import random
import re
import shutil
import subprocess

import numpy as np
import pytest
from atomic_sweep import GROUPS, ORDERS, SCOPES, check, check_strength, compile_cells, is_possible
from support import ROOT, instructions, legalizing, quickly, refused

import fencepost as fp
from fencepost.core.settings import Options
from fencepost.core.targets.target import find_target
from fencepost.core.types.value_types import SCALAR_TYPES
from fencepost.dialects.io.text import new_context
from fencepost.dialects.module import set_target
from fencepost.frontend.capture import capture
from fencepost.passes import LegalizeAtomics


def name_of(group):
    return "-".join(getattr(part, "__name__", part) for part in group)


SAMPLE = random.Random(4).sample(GROUPS, 40)


@pytest.mark.parametrize("group", quickly(SAMPLE, SAMPLE[:16]), ids=name_of)
def test_a_sample_of_the_whole_matrix(group):
    assert check(group).total() == 20


@pytest.mark.parametrize(
    ("opcodes", "order", "scope"),
    [
        ("atom.global.add.u32", "acquire", "device"),
        ("atom.acquire.gpu.global.add.u32", "seq_cst", "device"),
        ("atom.acq_rel.cta.global.add.u32", "acq_rel", "device"),
        ("membar.cta atom.global.add.u32", "release", "device"),
        ("atom.global.add.u32 membar.gl", "release", "device"),
    ],
)
def test_the_sweep_rejects_weakened_code(opcodes, order, scope):
    with pytest.raises(AssertionError):
        check_strength(opcodes.split(), "add", order, scope)


@pytest.mark.parametrize(
    ("operation", "option", "access"),
    [
        ("load", "loads=monotonic", r"ld\.(relaxed|volatile)"),
        ("load", "loads=cmpxchg", r"atom.*cas"),
        ("store", "stores=monotonic", r"st\.(relaxed|volatile)"),
        ("store", "stores=exchange", r"atom.*(exch|cas)"),
    ],
)
@pytest.mark.parametrize(("target", "dtype"), [("sm_60", np.int8), ("sm_90", np.float32)])
def test_options_keep_the_meaning(operation, option, access, target, dtype):
    group = (target, operation, dtype, "global")
    check(group, legalizing(option))
    (opcodes,) = compile_cells(*group, [("seq_cst", "device")], legalizing(option))[1].values()
    assert re.match(access, [o for o in opcodes if re.match("ld|st|atom", o)][-1])


def test_a_load_by_cmpxchg_is_refused_on_a_read_only_array():
    kernel, frozen = fp.kernel(lambda a: print(fp.atomic.load(a, 0))), np.frombuffer(bytes(8))
    assert "ld.acquire" in kernel.compile(frozen, target="sm_90").asm
    error = refused(kernel.options(pipeline=legalizing("loads=cmpxchg")), frozen, code="E0305")
    assert "`loads=cmpxchg`" in error.notes[0]


@pytest.mark.parametrize("options", ["loads=fast", "load=native", "loads=native, stores=native"])
def test_bad_options(options):
    with pytest.raises(fp.CompileError, match="E0505"):
        legalizing(options)


@pytest.mark.parametrize("target", ["cpu", "sm_50", "sm_90"])
@pytest.mark.parametrize("missing", ["legalize-atomics", "validate"])
def test_a_missing_pass_gives_an_error_and_not_wrong_code(target, missing):
    def kernel(a):
        fp.atomic.load(a, 0, order="release" if missing == "validate" else "seq_cst")

    without = fp.kernel(kernel, pipeline=fp.Pipeline.default().without(missing))
    code = "E0401" if missing == "validate" else "E0503"
    assert refused(without, np.zeros(1), code=code, target=target).span.file == __file__


def test_an_ordering_has_to_be_known_at_compile_time():
    refused(lambda a, n: fp.atomic.store(a, 0, 1, order=n), np.zeros(1), 5, code="E0205")


C_TYPES = {
    np.int32: "int",
    np.uint32: "unsigned",
    np.float32: "float",
    np.float64: "double",
    np.int64: "long long",
    np.uint64: "unsigned long long",
}
C_CALLS = {
    "load": "*out = a.load({})",
    "store": "a.store(v, {})",
    "exchange": "*out = a.exchange(v, {})",
    "compare_exchange": "a.compare_exchange_strong(v, w, {}); *out = v",
    **{
        name: f"*out = a.fetch_{name.rstrip('_')}(v, {{}})"
        for name in ("add", "sub", "and_", "or_", "xor", "min", "max")
    },
}


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the path")
@pytest.mark.parametrize("dtype", quickly(C_TYPES, [np.int32, np.float32]))
def test_no_fence_and_no_loop_beyond_those_of_nvcc(dtype, tmp_path):
    ours, source, c_type = [], "#include <cuda/atomic>\n", C_TYPES[dtype]
    for operation, call in C_CALLS.items():
        cells = itertools.product(ORDERS, [scope for scope in SCOPES if scope != "cluster"])
        cells = [cell for cell in cells if is_possible("sm_90", operation, dtype, *cell)]
        found = compile_cells("sm_90", operation, dtype, "global", cells)[1] if cells else {}
        for (order, scope), opcodes in found.items():
            source += (
                f'extern "C" __global__ void k{len(ours)}({c_type}* p, {c_type}* out, {c_type} v, '
                f"{c_type} w) {{ cuda::atomic_ref<{c_type}, cuda::thread_scope_{scope}> a(*p); "
                f"{call.format(f'cuda::memory_order_{order}')}; }}\n"
            )
            ours.append((operation, order, scope, opcodes))
    (tmp_path / "k.cu").write_text(source)
    subprocess.run(["nvcc", "-arch=sm_90", "-ptx", "k.cu"], cwd=tmp_path, check=True)
    ptx = (tmp_path / "k.ptx").read_text()
    for i, (*cell, opcodes) in enumerate(ours):
        theirs = instructions(ptx[ptx.index(f".entry k{i}(") :], "fence|membar|bra")
        for fence in {opcode for opcode in opcodes if opcode.startswith(("fence", "membar"))}:
            assert opcodes.count(fence) <= theirs.count(fence), (cell, opcodes, theirs)
        loops = [any(opcode.startswith("bra") for opcode in code) for code in (opcodes, theirs)]
        assert loops != [True, False], (cell, opcodes, theirs)


def manual_tables():
    """What each operation and ordering becomes, from the compiler's own output."""
    targets = ["sm_50", "sm_60", "sm_70", "sm_90"]
    head = f"| {' | '.join(targets)} | cpu |\n|{'---|' * (len(targets) + 2)}"
    lines = [f"| operation, types {head}"]
    families = [("load", "store"), ("exchange",), ("compare_exchange",), ("add", "sub")]
    families += [("and_", "or_", "xor"), ("nand",), ("min", "max", "fmin", "fmax"), ("inc", "dec")]
    for family in [*families, ("update",)]:
        rows = {}
        for name in [name for name in SCALAR_TYPES if not SCALAR_TYPES[name].python]:
            cells = tuple(_how(family[-1], SCALAR_TYPES[name], t) for t in [*targets, "cpu"])
            if cells != ("no",) * 5:
                rows.setdefault(cells, []).append(name.rstrip("_"))
        title = ", ".join(f"`{name}`" for name in family)
        lines += [f"| {title}: {', '.join(v)} | {' | '.join(k)} |" for k, v in rows.items()]
    lines += ["", "| operation | sm_60 | sm_70 and up |", "|---|---|---|"]
    for operation in ("load", "store", "exchange", "fence"):
        cells = [(o, "device") for o in ORDERS if is_possible("sm_60", operation, np.bool_, o, "")]
        found = [compile_cells(t, operation, np.int32, "global", cells)[1] for t in targets[1:3]]
        for cell in cells:
            texts = [re.sub(r"\.global|\.b32", "", "; ".join(each[cell])) for each in found]
            shown = " | ".join(f"`{text}`" if text else "nothing" for text in texts)
            lines.append(f"| {cell[0]} {operation} | {shown} |")
    return "\n".join(lines)


def _how(operation, type, target):
    def kernel(a, function, count: fp.Const[int]):
        function(a, 0, *[(lambda x: x) if function is fp.atomic.update else a[1]] * count)

    count = 2 if operation == "compare_exchange" else 1
    arguments = {"a": np.zeros(2, type.dtype), "function": getattr(fp.atomic, operation)}
    module = capture(kernel, arguments | {"count": count}, Options(checked=False)).module
    set_target(module, find_target(target))
    try:
        LegalizeAtomics().apply(new_context(), module)
    except fp.CompileError:
        return "no"
    names = {op.name for op in module.walk()}
    how = "loop" if "kernel.loop" in names else "native"
    return f"{how} on word" if "kernel.word" in names else how


def test_the_manuals_tables_are_current():
    page = ROOT / "docs" / "atomics.md"
    marks = "<!-- generated by tests/atomics/test_code.py -->\n", "\n<!-- end -->"
    text = page.read_text(encoding="utf-8")
    start, end = text.index(marks[0]) + len(marks[0]), text.index(marks[1])
    tables = manual_tables()
    if os.environ.get("UPDATE_SNAPSHOTS"):
        page.write_text(text[:start] + tables + text[end:], encoding="utf-8")
    else:
        assert text[start:end] == tables


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it reads x86 assembly")
def test_a_cpu_store_of_a_float_and_an_int_is_not_split():
    @fp.kernel(checked=False)
    def publish(cells, x, n):
        fp.atomic.store(cells, 0, (x[0] * 3, n[0] + 1))

    arguments = np.zeros(1, "f4, i4"), np.zeros(1, np.float32), np.zeros(1, np.int32)
    asm = publish.compile(*arguments, target="cpu").asm
    assert not re.search(r"movss\s+%xmm\d+, -?\d*\(", asm)
    assert re.search(r"xchgq\s", asm)
