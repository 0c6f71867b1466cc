"""LLVM's own programs and ROCm's libraries, which `.ci/install-tools` installs."""

import functools
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from fencepost.core.targets import rocm

AMD = ["gfx90a", "gfx942", "gfx1100"]


def missing(what):
    reason = f"{what} is not installed: run .ci/install-tools"
    (pytest.fail if os.environ.get("FENCEPOST_NEEDS_TOOLS") else pytest.skip)(reason)


def run_tool(name, *arguments, given=None):
    program = shutil.which(f"{name}-22") or missing(f"{name}-22")
    done = subprocess.run(
        [program, *map(str, arguments)], input=given, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@functools.cache
def producer_of(path):
    dump = run_tool("llvm-bcanalyzer", "--dump", path).decode(errors="replace")
    return re.search(r"record string = '(.*)'", dump)[1]


def rocm_folder(*, typed_pointers):
    """That of ROCm 5.2, which LLVM 15 or an older one made, or that of a later one."""
    for path in rocm.library_copies():
        if (int(re.match(r"LLVM(\d+)", producer_of(path))[1]) <= 15) == typed_pointers:
            return Path(path).parent
    return missing(f"a ROCm with {'typed' if typed_pointers else 'opaque'} pointers")


def need_rocm():
    if not (rocm.library_copies() and rocm.linker()):
        missing("ROCm's device library, or ld.lld,")


def check_code_object(binary, target, symbol, layout):
    """By LLVM's tools: it is a whole code object, whose arguments lie where the layout says."""
    text = run_tool("llvm-readelf", "--file-header", "--dyn-syms", "--notes", "-", given=binary)
    text = text.decode()
    assert re.search(r"Type: +DYN", text) and re.search("OS/ABI: +AMDGPU - HSA", text)
    assert f"amdgcn-amd-amdhsa--{target}\n" in text
    assert re.search(rf"OBJECT +GLOBAL +PROTECTED +\d+ {symbol}\.kd\n", text)
    assert run_tool("llvm-nm", "--undefined-only", "-", given=binary) == b""
    found = re.findall(r"\.offset: +(\d+)\n +\.size: +(\d+)\n +\.value_kind: +(\w+)", text)
    given = [(int(at), int(size)) for at, size, kind in found if not kind.startswith("hidden")]
    assert given == [(slot.offset, struct.calcsize(slot.code)) for slot in layout]
    return text


def check(compiled):
    return check_code_object(compiled.binary, compiled.target, compiled.symbol, compiled.layout)
