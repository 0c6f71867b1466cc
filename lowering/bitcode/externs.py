"""Chooses, checks and prunes the bitcode files that users name in `fp.extern`."""

import re
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp

from ...core.errors import refusal
from ...core.messages.diagnostics import suggestion
from ...dialects.attributes import text_of
from ..emitter import BITCODE
from ..rules.arithmetic import LIBRARY_FUNCTIONS
from .files import Bitcode, open_bitcode
from .libraries import DeviceLibrary, definitions, prune
from .trial import Processor, try_reading

_OTHER_MATH_FUNCTIONS = (
    "sqrt",
    "fabs",
    "floor",
    "ceil",
    "trunc",
    "rint",
    "copysign",
    "fma",
    "fmin",
    "fmax",
)
"""Kernels get these as LLVM intrinsics, but C code may call them by name."""

_CONVENTION = re.compile(r"\b(\w+cc|cc ?\d+|\w+_kernel)\b")


def externs_in(module: ModuleOp) -> dict[tuple[str, ...], list[str]]:
    """Returns the names of the module's `fp.extern` functions, grouped by their lists of files."""
    found: dict[tuple[str, ...], list[str]] = {}
    for op in module.ops:
        if isinstance(op, llvm.FuncOp) and (files := op.attributes.get(BITCODE)):
            paths: Any = files
            found.setdefault(tuple(map(text_of, paths)), []).append(op.sym_name.data)
    return found


def _architecture(triple: str) -> str:
    return triple.partition("-")[0].replace("arm64", "aarch64")


@contextmanager
def open_for_target(
    paths: Sequence[str], triple: str, model: str | None, context: Any
) -> Generator[tuple[Bitcode, Any]]:
    """Yields the first file that suits the target, and its parsed module.

    The file has to be for the architecture of `triple`. If `model` is given, the file must not name
    any other model.
    """
    command = (
        f"clang --target={triple}{f' -mcpu={model} -nogpulib' * bool(model)} -O2 -emit-llvm -c"
    )
    remedy = f"make it with `{command}`, by clang {{llvm}} or older"
    notes: list[str] = []
    for path in paths:
        bitcode = open_bitcode(path, remedy)
        try_reading(bitcode)
        with bitcode.parse(context) as module:
            models = set(re.findall(r'"target-cpu"="(\w+)"', str(module))) if model else set[str]()
            if _architecture(module.triple) == _architecture(triple) and models <= {model}:
                yield bitcode, module
                return
            notes.append(f"{path} is for {' '.join([module.triple, *sorted(models)])}")
    message = f"none of the files of `fp.extern` is for {model or _architecture(triple)}"
    raise refusal("E0509", message, f"add one that is made with `{command}`", *notes)


def keep_only_declared(bitcode: Bitcode, module: Any, declarations: Sequence[Any]) -> None:
    """Checks the file's functions against the kernel's declarations, and deletes unused code."""
    defined = {each.name: each for each in definitions(module) if each.is_function}
    for wanted in declarations:
        if wanted.name not in defined:
            hint = suggestion(wanted.name, defined) or 'define it without `static`, as `extern "C"`'
            raise bitcode.error(f"defines no function `{wanted.name}`", help=hint)
        types = [str(each.global_value_type) for each in (defined[wanted.name], wanted)]
        if types[0] != types[1]:
            notes = f"in LLVM's words it is `{types[0]}`, and was declared as `{types[1]}`"
            help = "make the declaration match; a struct cannot be passed by value"
            raise bitcode.error(f"has other types for `{wanted.name}`", notes, help=help)
        if convention := _CONVENTION.search(_first_line(defined[wanted.name]).partition("@")[0]):
            what = f"gives `{wanted.name}` the calling convention `{convention[0]}`"
            raise bitcode.error(what, help="wrap it in a plain C function")
    if any(each.name == "llvm.global_ctors" for each in module.global_variables):
        help = "give its globals constant values"
        raise bitcode.error(
            "has code that must run at start-up, and nothing would run it", help=help
        )
    prune(module, [each.name for each in declarations], "external", "internal")
    for each in module.global_variables:
        if re.search(r'^@("[^"]*"|\S+) =[a-z_ ]* thread_local\b', str(each)):
            help = "use a local variable, or an array that the kernel passes"
            raise bitcode.error(f"has the thread-local variable `{each.name}`", help=help)


def _first_line(function: Any) -> str:
    return next(line for line in str(function).splitlines() if line.startswith("define"))


def require_features(bitcode: Bitcode, module: Any, processor: Processor) -> None:
    """Refuses a module that enables a CPU feature that the target lacks.

    A function's own features override the target's, so it could run an illegal instruction.
    """
    lacked = {f"+{each[1:]}" for each in processor.features.split(",") if each.startswith("-")}
    used = ",".join(re.findall(r'"target-features"="([^"]*)"', str(module))).split(",")
    if missing := sorted(lacked.intersection(used)):
        what = f"is for a processor with {', '.join(each[1:] for each in missing)}"
        raise bitcode.error(what, help="compile it without `-march`, or for this target's model")


def redirect_math_calls(library: DeviceLibrary, module: Any) -> None:
    """Renames the module's calls of C math functions and intrinsics to those of `library`.

    A GPU has no C library, and LLVM aborts on an intrinsic that it would lower to a call of one.
    """
    symbols: dict[str, tuple[str, int]] = {}
    for name in (*LIBRARY_FUNCTIONS, *_OTHER_MATH_FUNCTIONS):
        symbols |= {f"{name}f": (name, 32), name: (name, 64)}
    for name in set(LIBRARY_FUNCTIONS) - {"round", "ldexp"}:
        symbols |= {f"llvm.{name}.f{bits}": (name, bits) for bits in (32, 64)}
    for function in module.functions:
        if function.is_declaration and function.name in symbols:
            function.name = library.symbol(*symbols[function.name])
