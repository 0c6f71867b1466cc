"""The loader of bitcode, on ROCm's libraries of two ages and on files that it has to refuse."""

import math
import re
import string

import numpy as np
import pytest
from llvm_tools import AMD, check, producer_of, rocm_folder
from support import refused, use_cache

import fencepost as fp
from fencepost.core.targets import rocm
from fencepost.lowering.amdgcn.rocm import OCML
from fencepost.lowering.bitcode.container import read_container
from fencepost.lowering.nvptx.libdevice import LIBDEVICE

pytestmark = pytest.mark.compiles_once
SINGLES, DOUBLES = np.zeros(4, np.float32), np.zeros(4)
READER = r"the reader is llvmlite's LLVM 22\."


def sine(a):
    a[0] = math.sin(a[0])


def much_math(singles, doubles):
    for a in (singles, doubles):
        x = a[0]
        a[1] = math.sin(x) + math.lgamma(x) + np.cbrt(x) + x**x + math.erfc(x) + np.hypot(x, a[1])


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Makes a ROCm whose `ocml.bc` has these bytes one of those that are searched."""
    folders = []

    def install(data):
        folders.append(folder := tmp_path / f"röcm {len(folders)}")
        folder.mkdir()
        (folder / "ocml.bc").write_bytes(data)
        monkeypatch.setenv("HIP_DEVICE_LIB_PATH", ":".join(map(str, folders)))
        return str(folder / "ocml.bc")

    return install


@pytest.fixture
def old():
    return (rocm_folder(typed_pointers=True) / "ocml.bc").read_bytes()


@pytest.fixture
def new():
    return (rocm_folder(typed_pointers=False) / "ocml.bc").read_bytes()


def from_the_future(data):
    """The same bitcode, whose producer's name says LLVM 99. It has six bits for each character."""
    alphabet = string.ascii_lowercase + string.ascii_uppercase + string.digits + "._"
    bits = "".join(f"{byte:08b}"[::-1] for byte in data[:64])
    before, after = (
        "".join(f"{alphabet.index(c):06b}"[::-1] for c in name) for name in ("LLVM19", "LLVM99")
    )
    assert before in bits
    bits = bits.replace(before, after)
    return bytes(int(bits[at : at + 8][::-1], 2) for at in range(0, 512, 8)) + data[64:]


@pytest.mark.parametrize("target", AMD)
@pytest.mark.parametrize("age", ["old", "new"])
def test_typed_and_opaque_pointers_link(age, target, installed, request, capfd):
    installed(request.getfixturevalue(age))
    compiled = fp.kernel(much_math).compile(SINGLES, DOUBLES, target=target)
    check(compiled)
    assert "__oclc" not in compiled.llvm_ir and "_tanh_" not in compiled.llvm_ir
    assert capfd.readouterr().err == ""


def test_the_producer_is_that_which_llvm_reads(old, new, installed):
    paths = [LIBDEVICE.find().path, *map(installed, (old, new, from_the_future(new)))]
    for path in paths:
        with open(path, "rb") as file:
            assert read_container(file.read()) == (True, producer_of(path), True)


def test_the_newest_that_can_be_read_is_taken(old, new, installed):
    paths = [installed(data) for data in (old, from_the_future(new), new[:9000], new, b"", old)]
    assert OCML.find().path == paths[3]


def test_copies_are_found_under_rocm_path(new, tmp_path, monkeypatch):
    (folder := tmp_path / "[6]" / "lib/llvm/lib/clang/19/lib/amdgcn/bitcode").mkdir(parents=True)
    (folder / "ocml.bc").write_bytes(new)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "[6]"))
    assert rocm.library_copies()[0] == OCML.find().path == str(folder / "ocml.bc")


@pytest.mark.parametrize(
    ("spoil", "what", "producer"),
    [
        (from_the_future, "is too new", r"made by LLVM 99\.1"),
        (lambda data: data[: len(data) // 2], "is cut short", r"made by LLVM 19\.1"),
        (lambda data: data[:-100], "is cut short", r"made by LLVM 19\.1"),
        (lambda data: data[:6], "is cut short", "names no producer"),
        (lambda data: data[:40] + bytes(4000) + data[4040:], "(is damaged|has no)", "LLVM 19"),
        (lambda data: b"version https://git-lfs", "is not LLVM bitcode", "names no producer"),
        (lambda data: b"", "is not LLVM bitcode", "names no producer"),
    ],
)
def test_a_file_that_cannot_be_read(new, installed, spoil, what, producer):
    path = installed(spoil(new))
    error = refused(sine, SINGLES, code="E0509", target="gfx942")
    assert re.match(f"{re.escape(path)} {what}", error.message)
    assert re.search(f"{producer}.*{READER}", error.notes[0])
    assert "`rocm-device-libs` of a ROCm whose LLVM is 22 or older" in error.help
    assert "s_endpgm" in fp.kernel(lambda a: a.fill(1)).compile(SINGLES, target="gfx942").asm


def test_no_library_at_all(tmp_path, monkeypatch):
    monkeypatch.setenv("HIP_DEVICE_LIB_PATH", str(tmp_path))
    assert "HIP_DEVICE_LIB_PATH" in refused(sine, SINGLES, code="E0504", target="gfx90a").help


def test_the_cache_follows_the_library(old, new, installed, tmp_path, monkeypatch):
    use_cache(monkeypatch, tmp_path / "cache")
    path, texts = installed(old), []
    for data in (old, new, old):
        with open(path, "wb") as file:
            file.write(data)
        texts.append(fp.kernel(sine).compile(DOUBLES, target="gfx90a").llvm_ir)
    assert texts[0] == texts[2] != texts[1]
    assert fp.precompile(targets="gfx90a") == 66
