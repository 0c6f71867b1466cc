"""Imports the files that a command names, and finds kernels, passes and dialects in them."""

import argparse
import contextlib
import importlib
import importlib.machinery
import importlib.util
import itertools
import os
import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import fencepost as fp
from fencepost.core.messages.diagnostics import listing, suggestion


class UsageError(Exception):
    """An error in the command line or in a file that it names. `main` prints it and exits."""


def users_traceback(error: BaseException | None) -> str:
    """Formats the traceback of an error in a user's code, starting at the user's first frame."""
    if error is None:
        return ""
    entry = error.__traceback__
    while entry and entry.tb_frame.f_globals.get("__name__", "").startswith(
        ("fencepost.", "importlib")
    ):
        entry = entry.tb_next
    return "".join(traceback.format_exception(type(error), error, entry)) + "\n"


def import_source(name: str) -> ModuleType:
    """Imports a file or a module, unless it is loaded already. Its prints go to standard error."""
    is_file = name.endswith(".py") or os.sep in name or os.path.isfile(name)
    if is_file and not os.path.isfile(name):
        raise UsageError(f"there is no file {name}")
    if name.endswith(".mlir"):
        raise UsageError(f"{name} is IR, and not Python\nhelp: `fencepost opt` takes IR")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return _import_file(Path(name).absolute()) if is_file else _import_module(name)
    except (Exception, SystemExit) as error:
        help = 'if it does work when it is run, put that under `if __name__ == "__main__":`'
        if isinstance(error, SyntaxError | ImportError):
            raise UsageError(f"{name} cannot be imported") from error
        raise UsageError(f"{name} failed while it was imported\nhelp: {help}") from error


def _import_module(name: str) -> ModuleType:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """Imports a Python file, as a member of its package if it is in one."""
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(path):
            return module
    packages = list(itertools.takewhile(lambda p: (p / "__init__.py").is_file(), path.parents))
    if packages and path.suffix == ".py":  # it may use relative imports
        sys.path.append(str(packages[-1].parent))
        parts = path.with_suffix("").relative_to(packages[-1].parent).parts
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    # The folder goes last, so that a file such as `types.py` cannot shadow a later import of ours.
    sys.path.append(str(path.parent))
    name = path.stem
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # This bypasses the bytecode cache, which misses an edit made within a second of the last run.
    try:
        exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    except fp.CompileError:  # it may be the error that the user wants to investigate
        print(f"note: {path} stopped at a compile error; using what it had defined by then")
    return module


def kernels_in(module: ModuleType) -> dict[str, "fp.Kernel[...]"]:
    return {name: k for name, k in vars(module).items() if isinstance(k, fp.Kernel)}  # pyright: ignore


def find_kernel(name: str) -> tuple["fp.Kernel[...]", ModuleType]:
    """Returns the kernel that `FILE:KERNEL` names, and its module.

    `:KERNEL` may be left out if the file has only one kernel.
    """
    source, colon, wanted = name.rpartition(":")
    if not colon or os.path.isfile(name):
        source, wanted = name, ""
    module = import_source(source)
    kernels = kernels_in(module)
    if not wanted and len(kernels) == 1:
        return next(iter(kernels.values())), module
    found: Any = module
    for part in wanted.split("."):
        found = getattr(found, part, None)
    if isinstance(found, fp.Kernel):
        return found, module  # pyright: ignore[reportUnknownVariableType]
    if found is not None:
        raise UsageError(f"`{wanted}` is not a kernel: mark it with `@fp.kernel`")
    known = f"its kernels are {listing(kernels, 'and')}" if kernels else "it has no `@fp.kernel`"
    problem = f"{source} has no `{wanted}`" if wanted else f"name a kernel, as {source}:KERNEL"
    raise UsageError(f"{problem}; {suggestion(wanted, kernels) or known}")


@dataclass
class Extensions:
    """The passes and dialects that are found at the top level of the user's files."""

    passes: list[Any] = field(default_factory=list[Any])
    dialects: list[Any] = field(default_factory=list[Any])

    def collect_from(self, module: ModuleType) -> None:
        from xdsl.ir import Dialect  # noqa: PLC0415 (other commands start faster without it)
        from xdsl.passes import ModulePass  # noqa: PLC0415

        for found in list(vars(module).values()):
            if isinstance(found, Dialect):
                self.dialects.append(found)
            elif (
                isinstance(found, type) and issubclass(found, ModulePass) and hasattr(found, "name")
            ):
                self.passes.append(found)


def add_pipeline_arguments(parser: argparse.ArgumentParser, default: str) -> None:
    """Adds `--pipeline` and `--load`. `default` describes the default pipeline in the help."""
    group = parser.add_argument_group("pipeline")
    group.add_argument(
        "-p",
        "--pipeline",
        metavar="TEXT",
        help=f"passes with commas between, or @FILE that holds them; by default {default}",
    )
    add_load_argument(group)


def add_load_argument(group: Any) -> None:
    group.add_argument(
        "--load",
        action="append",
        default=[],
        metavar="FILE",
        help="a Python file or module with your passes, dialects or builtins; may be repeated",
    )


def load_extensions(options: argparse.Namespace, *modules: ModuleType) -> Extensions:
    """Collects the passes and dialects of `modules`, and of the files that `--load` names."""
    extensions = Extensions()
    for module in (*modules, *map(import_source, options.load)):
        extensions.collect_from(module)
    return extensions


def read_text(name: str) -> tuple[str, str]:
    """Returns the text of a file, or of standard input for `-`, and its name for error messages."""
    from fencepost.runtime.launch.saved import decode_text  # noqa: PLC0415

    shown = "<stdin>" if name == "-" else name
    data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    return decode_text(data, shown), shown


def given_pipeline(options: argparse.Namespace, extensions: Extensions) -> "fp.Pipeline | None":
    """Parses `--pipeline`, which is text or `@FILE`. Returns None if it was not given."""
    text: str | None = options.pipeline
    if text is not None and text.startswith("@"):
        text = read_text(text[1:])[0]
    return None if text is None else fp.Pipeline.parse(text, extensions.passes)
