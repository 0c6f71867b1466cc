"""Tries users' bitcode in a subprocess first, since LLVM aborts on input that it cannot handle."""

import os
import subprocess
import sys
from typing import NamedTuple

from .files import Bitcode

_SCRIPT = """
import resource, sys, llvmlite.binding as llvm
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
llvm.set_option("", "-disable-auto-upgrade-debug-info")
try:
    module = llvm.parse_bitcode(sys.stdin.buffer.read())
    module.verify(), str(module)
except RuntimeError:  # the parent process can catch this one itself
    sys.exit()
if sys.argv[1:]:
    llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    triple, model, features, output = sys.argv[1:]
    machine = llvm.Target.from_triple(triple).create_target_machine(model, features, opt=1)
    module.triple, module.data_layout = triple, str(machine.target_data)
    (machine.emit_object if output == "object" else machine.emit_assembly)(module)
"""
_passed: set[tuple[bytes, tuple[str, ...]]] = set()


class Processor(NamedTuple):
    """A CPU or GPU model and its feature string, as LLVM names them."""

    model: str
    features: str


def _error_in_subprocess(data: bytes, *arguments: str) -> str | None:
    """Runs `_SCRIPT` on `data`. Returns LLVM's message if the process failed, and else None."""
    if (data, arguments) in _passed:
        return None
    command = [sys.executable, "-P", "-c", _SCRIPT, *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    done = subprocess.run(command, input=data, env=environment, capture_output=True, check=False)
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        return said[:300] or f"LLVM ended with the status {done.returncode}"
    _passed.add((data, arguments))
    return None


def try_reading(bitcode: Bitcode) -> None:
    """Raises `CompileError` if parsing the file would crash LLVM."""
    if message := _error_in_subprocess(bitcode.data):
        raise bitcode.error("is damaged", message)


def try_compiling(
    bitcode: Bitcode, part: bytes, triple: str, processor: Processor, *, as_object: bool
) -> None:
    """Raises `CompileError` if generating code for `part`, a pruned `bitcode`, would crash LLVM."""
    if message := _error_in_subprocess(
        part, triple, *processor, "object" if as_object else "assembly"
    ):
        help = "do without the function or the instruction that LLVM names, for this target"
        raise bitcode.error("has code that this target cannot run", message, help=help)
