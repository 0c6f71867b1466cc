"""Compiles every operation, type, ordering, scope and address space, and reads the PTX.

    python tests/atomic_sweep.py

Each cell must be refused exactly if it has no meaning or the GPU cannot do it. Otherwise ptxas must
assemble it, and its ordering and scope must be at least those asked for. The rules here come from
the PTX manual, and share nothing with the compiler's tables.
"""

import collections
import concurrent.futures
import itertools
import multiprocessing
import re
import tempfile

import numpy as np
from support import assemble, instructions, load

import fencepost as fp

TARGETS = ["sm_50", "sm_60", "sm_70", "sm_80", "sm_90", "sm_120"]
ORDERS = ["relaxed", "acquire", "release", "acq_rel", "seq_cst"]
SCOPES = ["block", "cluster", "device", "system"]
TYPES = [
    *(np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64),
    *(np.float16, fp.bfloat16, np.float32, np.float64, np.complex64, np.complex128),
]
KINDS = {
    **dict.fromkeys(["load", "store", "exchange", "compare_exchange", "update", "add"], "biufc"),
    **dict.fromkeys(["and_", "or_", "xor", "nand"], "biu"),
    **dict.fromkeys(["min", "max", "fmin", "fmax"], "biuf"),
    **dict.fromkeys(["inc", "dec"], "iu"),
    "sub": "iufc",
    "fence": "b",  # it has no type; one will do
}
GROUPS = [
    group
    for group in itertools.product(TARGETS, KINDS, TYPES, ["global", "shared"])
    if group[1] != "fence" or group[2:] == (np.bool_, "global")
]
_REACH = {"cta": 0, "cluster": 1, "gpu": 2, "gl": 2, "sys": 3, "volatile": 3}


def kind_of(dtype):
    return "f" if dtype is fp.bfloat16 else np.dtype(dtype).kind


def is_possible(target, operation, dtype, order, scope):
    generation, is_access = int(target[3:]), operation in ("load", "store")
    forbidden = {"load": ("release", "acq_rel"), "store": ("acquire", "acq_rel")}
    if kind_of(dtype) not in KINDS[operation] or order in forbidden.get(operation, ()):
        return False
    if dtype is np.complex128 and generation < (70 if is_access else 90):
        return False
    return is_access or operation == "fence" or scope != "system" or generation >= 60


def compile_cells(target, operation, dtype, space, cells, pipeline=None):
    """The PTX, and each (order, scope)'s opcodes in it. Raises if any cell is refused."""
    operands = {
        "load": "a, i, ",
        "fence": "",
        "compare_exchange": "a, i, v, w, ",
        "update": "a, i, lambda x: x * v, ",
    }.get(operation, "a, i, v, ")
    keep = {"store": "{}", "fence": "{}", "compare_exchange": "out[0] = {}.old"}
    lines = [
        keep.get(operation, "out[0] = {}").format(
            f"fp.atomic.{operation}({operands}order={order!r}, scope={scope!r})"
        )
        for order, scope in cells
    ]
    array = "fp.shared(64, a.dtype)" if space == "shared" else "a"
    body = "".join(f"    fp.block.sync(); {line}\n" for line in lines)
    source = f"def kernel(a, out, i, v, w):\n    a = {array}\n{body}    fp.block.sync()\n"
    a = np.zeros(4, dtype)
    with tempfile.TemporaryDirectory() as folder:
        kernel = fp.kernel(checked=False, pipeline=pipeline)(load(folder, source)["kernel"])
        ptx = kernel.compile(a, a, np.uint32(0), a[0], a[0], target=target).asm
    pattern = r"barrier|fence|membar|atom|bra|(ld|st)\.(volatile|relaxed|acquire|release)"
    segments = " ".join(instructions(ptx, pattern)).split("barrier.sync")[1:-1]
    return ptx, dict(zip(cells, map(str.split, segments), strict=True))


def check_strength(opcodes, operation, order, scope):
    def reaches(opcode):
        widths = [_REACH[part] for part in opcode.split(".") if part in _REACH]
        return (widths[0] if widths else _REACH["gpu"]) >= SCOPES.index(scope)

    def fenced(opcodes, strength="sc|acq_rel"):
        return any(re.match(rf"membar|fence\.({strength})", o) and reaches(o) for o in opcodes)

    if operation == "fence":
        assert order == "relaxed" or fenced(opcodes, "sc" if order == "seq_cst" else "sc|acq_rel")
        return
    at = max(i for i, opcode in enumerate(opcodes) if re.match("atom|ld|st", opcode))
    before, access, after = opcodes[:at], opcodes[at], opcodes[at + 1 :]
    assert reaches(access)
    assert operation in ("load", "store") or access.startswith("atom")
    if order in ("release", "acq_rel", "seq_cst") and operation != "load":
        assert re.search(r"\.(release|acq_rel)", access) or fenced(before)
    if order in ("acquire", "acq_rel", "seq_cst") and operation != "store":
        assert re.search(r"\.(acquire|acq_rel)", access) or fenced(after)
    assert order != "seq_cst" or fenced(before, "sc")


def check(group, pipeline=None):
    """Checks the twenty orderings and scopes of one group, and counts how they ended."""
    target, operation, dtype, _ = group
    cells = list(itertools.product(ORDERS, SCOPES))
    possible = [cell for cell in cells if is_possible(target, operation, dtype, *cell)]
    if impossible := [cell for cell in cells if cell not in possible]:
        lines = set()
        try:
            compile_cells(*group, impossible)
        except fp.CompileError as error:
            lines = {d.span.line for d in error.diagnostics if d.code in ("E0401", "E0402")}
        assert len(lines) == len(impossible), (group, "not every impossible cell is refused")
    if possible:
        ptx, opcodes = compile_cells(*group, possible, pipeline)
        assemble(ptx)
        for cell in possible:
            try:
                check_strength(opcodes[cell], operation, *cell)
            except (AssertionError, ValueError) as error:
                raise AssertionError((group, cell, opcodes[cell])) from error
    return collections.Counter(assembled=len(possible), refused=len(impossible))


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(mp_context=context) as pool:
        print(dict(sum(pool.map(check, GROUPS, chunksize=4), collections.Counter())))
