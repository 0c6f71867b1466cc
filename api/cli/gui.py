"""`fencepost gui`: explore pipelines in xDSL's interactive tool, with our dialects and passes."""

from __future__ import annotations

import argparse
import importlib
from typing import Any

import fencepost as fp
from fencepost.cli.compile import add_example_arguments, compile_kernel
from fencepost.cli.loading import (
    UsageError,
    add_pipeline_arguments,
    find_kernel,
    given_pipeline,
    load_extensions,
    read_text,
)
from fencepost.compiler.pipeline import entries_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", help="saved IR, or FILE.py:KERNEL")
    add_example_arguments(parser)
    parser.add_argument("-t", "--target", help="for a kernel, as for `fencepost compile`")
    add_pipeline_arguments(parser, "none, until you pick some")


def _captured_ir(options: argparse.Namespace) -> tuple[str, Any]:
    """Returns the IR of the named kernel before any pass, and the module that defines it."""
    kernel, module = find_kernel(options.file)
    stages: list[fp.Stage] = []
    try:
        compile_kernel(kernel, options, module, stages.append)
    except fp.CompileError:
        if not stages:  # if only a pass fails, the user can explore that in the tool
            raise
    return stages[0].ir, module


def make_app(options: argparse.Namespace) -> Any:
    """Returns xDSL's interactive app, set up with the input IR, the dialects and the passes."""
    from xdsl.ir import Dialect  # noqa: PLC0415 (other commands start faster without these)
    from xdsl.universe import XDSL_UNIVERSE  # noqa: PLC0415

    from fencepost import dialects  # noqa: PLC0415
    from fencepost.compiler.pass_lookup import PASSES, instance_of  # noqa: PLC0415
    from fencepost.dialects.builtin_ops import DEFINED  # noqa: PLC0415

    try:
        app = importlib.import_module("xdsl.interactive.app")
    except ImportError as error:
        raise UsageError(f'this needs {error.name}: run `pip install "xdsl[gui]"`') from None
    text, modules = "", list[Any]()
    if options.file and (".py:" in options.file or options.file.endswith(".py")):
        text, *modules = _captured_ir(options)
    elif options.file:
        text = read_text(options.file)[0]
    extensions = load_extensions(options, *modules)

    known = [dialects.Kernel, dialects.LLVMExt, *extensions.dialects]
    for prefix in {op.dialect_name() for op in DEFINED.values()} - {each.name for each in known}:
        known.append(
            Dialect(prefix, [op for op in DEFINED.values() if op.dialect_name() == prefix])
        )
    factories = XDSL_UNIVERSE.all_dialects | {d.name: (lambda d=d: d) for d in known}
    passes = {cls.name: cls for cls in extensions.passes} | PASSES
    stock = sorted(XDSL_UNIVERSE.all_passes.items())
    passes |= {name: factory() for name, factory in stock if name not in passes}
    pipeline = given_pipeline(options, extensions) or fp.Pipeline()
    chosen = tuple(map(instance_of, entries_of(pipeline)))
    return app.InputApp(tuple(factories.items()), tuple(passes.items()), options.file, text, chosen)


def run(options: argparse.Namespace) -> None:
    make_app(options).run()
