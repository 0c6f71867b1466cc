"""Our atomics for AMD's GPUs, beside what clang makes of the same operations in HIP."""

import itertools
import random
import re

import numpy as np
import pytest
from llvm_tools import AMD, check, need_rocm, run_tool
from support import EXHAUSTIVE, load, thinned

import fencepost as fp

pytestmark = pytest.mark.compiles_once

ORDERS = ["relaxed", "acquire", "release", "acq_rel", "seq_cst"]
SCOPES = {"block": "WRKGRP", "cluster": "DEVICE", "device": "DEVICE", "system": "SYSTEM"}
TYPES = {
    np.int8: "signed char",
    np.uint16: "unsigned short",
    np.int32: "int",
    np.uint32: "unsigned",
    np.int64: "long",
    np.float16: "_Float16",
    fp.bfloat16: "__bf16",
    np.float32: "float",
    np.float64: "double",
}
INTEGERS = list(TYPES)[:5]
CALLS = {
    "load": "out[i] = __scoped_atomic_load_n(a + i, {order}, {scope})",
    "store": "__scoped_atomic_store_n(a + i, v, {order}, {scope})",
    "exchange": "out[i] = __scoped_atomic_exchange_n(a + i, v, {order}, {scope})",
    "compare_exchange": "auto old = v; __scoped_atomic_compare_exchange_n("
    "a + i, &old, w, false, {order}, {failure}, {scope}); out[i] = old",
    "fence": "__scoped_atomic_thread_fence({order}, {scope})",
    **{
        name: f"out[i] = __scoped_atomic_fetch_{name.strip('_')}(a + i, v, {{order}}, {{scope}})"
        for name in ("add", "sub", "and_", "or_", "xor", "nand", "min", "max")
    },
}
GROUPS = [
    *itertools.product(AMD, CALLS, INTEGERS, ["global", "shared"]),
    *itertools.product(AMD, ["add"], list(TYPES)[5:], ["global", "shared"]),
]
SAMPLE = [
    *itertools.product(AMD, ["load", "store", "compare_exchange", "fence"], [np.int32], ["global"]),
    *itertools.product(AMD, ["add"], [np.int32, np.float16, np.float32], ["global"]),
    *random.Random(0).sample(GROUPS, 12),
]
_MEMORY = re.compile(r"^\t((?:s_wait|buffer_|global_|flat_|ds_|s_barrier)\w*)(.*)", re.MULTILINE)


def cells_of(operation):
    forbidden = {"load": ("release", "acq_rel"), "store": ("acquire", "acq_rel")}
    orders = [order for order in ORDERS if order not in forbidden.get(operation, ())]
    return list(itertools.product(orders, SCOPES))


def in_fencepost(folder, target, operation, dtype, space):
    operands = {"load": "a, i, ", "fence": "", "compare_exchange": "a, i, v, w, "}
    keep = {"store": "{}", "fence": "{}", "compare_exchange": "out[i] = {}.old"}
    lines = [
        keep.get(operation, "out[i] = {}").format(
            f"fp.atomic.{operation}({operands.get(operation, 'a, i, v, ')}{order=}, {scope=})"
        )
        for order, scope in cells_of(operation)
    ]
    source = (
        "def kernel(a, out):\n    i = fp.thread_idx.x\n    v, w = out[i], a[i]\n"
        + "    a = fp.shared(1024, a.dtype)\n    a[i] = w\n" * (space == "shared")
        + "".join(f"    fp.block.sync(); {line}\n" for line in lines)
        + "    fp.block.sync(); out[i] = a[0] + w + v\n"
    )
    a = np.zeros(4, dtype)
    return fp.kernel(checked=False)(load(folder, source)["kernel"]).compile(a, a, target=target)


def in_hip(target, operation, dtype, space):
    type, lines = TYPES[dtype], []
    for order, scope in cells_of(operation):
        failure = {"release": "relaxed", "acq_rel": "acquire"}.get(order, order)
        call = CALLS[operation].format(
            order=f"__ATOMIC_{order.upper()}",
            failure=f"__ATOMIC_{failure.upper()}",
            scope=f"__MEMORY_SCOPE_{SCOPES[scope]}",
        )
        anywhere = "[[clang::atomic(fine_grained_memory, remote_memory)]]" * (scope == "system")
        lines.append(f"SYNC; {anywhere} {{ {call}; }}")
    shared = f"static __attribute__((shared)) {type} s[1024]; a = s; a[i] = w;"
    source = f"""
        #define FENCE(order) __builtin_amdgcn_fence(order, "workgroup")
        #define SYNC FENCE(__ATOMIC_RELEASE); __builtin_amdgcn_s_barrier(); FENCE(__ATOMIC_ACQUIRE)
        extern "C" __attribute__((global)) void kernel({type} *a, {type} *out) {{
            long i = __builtin_amdgcn_workitem_id_x();
            {type} v = out[i], w = a[i];
            {shared * (space == "shared")}
            {" ".join(lines)}
            SYNC; out[i] = a[0] + w + v;
        }}"""
    options = f"--offload-arch={target} --cuda-device-only -nogpulib -nogpuinc -O3 -S -o- -xhip -"
    return run_tool("clang", *options.split(), given=source.encode()).decode()


def memory_instructions(assembly):
    """Between each two barriers: the waits, the cache instructions, and the accesses' flags."""
    cells = [[]]
    for opcode, rest in _MEMORY.findall(assembly.partition(".Lfunc_end")[0]):
        if opcode == "s_barrier":
            cells.append([])
        elif opcode.startswith("s_wait"):
            cells[-1].append(opcode + rest)
        else:
            cells[-1].append(" ".join([opcode, *re.findall(r"\b(?:[gsd]lc|sc[01]|nt)\b", rest)]))
    return cells[1:-1]


def compare(folder, target, operation, dtype, space):
    compiled = in_fencepost(folder, target, operation, dtype, space)
    check(compiled)
    ours, theirs = (
        dict(zip(cells_of(operation), memory_instructions(assembly), strict=True))
        for assembly in (compiled.asm, in_hip(target, operation, dtype, space))
    )
    assert ours == theirs
    if space == "global" and operation != "store":  # the barriers already have a store's waits
        assert ours["seq_cst", "system"] != ours["relaxed", "block"]


def name_of(group):
    return "-".join(getattr(part, "__name__", part) for part in group)


@pytest.mark.parametrize("group", thinned(GROUPS, 5) if EXHAUSTIVE else SAMPLE, ids=name_of)
def test_caches_and_waits_are_those_of_clang(group, tmp_path):
    need_rocm()
    compare(tmp_path, *group)


@pytest.mark.parametrize("target", AMD)
def test_what_hip_has_no_name_for(target):
    def others(floats, halves, flags, counts, pairs):
        i = fp.thread_idx.x
        for a in (floats, halves):
            fp.atomic.sub(a, i, fp.atomic.max(a, i, 1) + fp.atomic.fmin(a, i, 2), order="acq_rel")
        fp.atomic.or_(flags, i, fp.atomic.inc(counts, i, 9) > 3, scope="block")
        fp.atomic.update(pairs, i, lambda z: z * z, order="release", scope="system")

    need_rocm()
    types = np.float64, fp.bfloat16, bool, np.uint32, np.complex64
    compiled = fp.kernel(others).compile(*(np.zeros(4, type) for type in types), target=target)
    check(compiled)
    assert re.search(r'cmpxchg .* syncscope\("agent"\) seq_cst', compiled.llvm_ir)
    assert re.search(r"cmpxchg .* i64 %\S+ release", compiled.llvm_ir)
