"""`fencepost compile`: compile a kernel of a Python file, and show any stage of it."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import fencepost as fp
from fencepost.cli.loading import (
    Extensions,
    UsageError,
    add_pipeline_arguments,
    find_kernel,
    given_pipeline,
    load_extensions,
)
from fencepost.cli.output import Output, add_output_arguments
from fencepost.compiler.pipeline import entries_of

NEEDS_TYPES = 'give the types with --signature "float32[::1], int", or examples with --args'


def add_example_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "-s", "--signature", help='the types of its arguments, as in "float, const float32[::1]"'
    )
    group.add_argument(
        "--args",
        metavar="PYTHON",
        help="example arguments instead, for structs and functions, as in 'SCENE, np.zeros(8)'; "
        "they may use the file's names, np and fp",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", metavar="FILE:KERNEL", help="a file or a module, and a kernel")
    add_example_arguments(parser)
    parser.add_argument(
        "-t", "--target", help="such as sm_90, gfx90a or cpu; by default this machine's"
    )
    add_pipeline_arguments(parser, "the kernel's own")
    add_insert_arguments(parser)
    add_output_arguments(parser, "asm")


def add_insert_arguments(parser: argparse.ArgumentParser) -> None:
    for place in ("before", "after"):
        parser.add_argument(
            f"--insert-{place}",
            nargs=2,
            action="append",
            default=[],
            metavar=("NAME", "PASS"),
            help=f"run PASS {place} the pass called NAME",
        )


def examples_of(text: str | None, module: ModuleType) -> tuple[Any, Any]:
    """Evaluates the text of `--args` in `module`, and returns the arguments and the keywords."""
    if text is None:
        return (), {}

    def gather(*arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        return arguments, keywords

    names = {"np": importlib.import_module("numpy"), "fp": fp, **vars(module), "_args_": gather}
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return eval(f"_args_({text}\n)", names)
    except Exception as error:
        raise UsageError(f"in --args, {type(error).__name__}: {error}") from None


def compile_kernel(
    kernel: fp.Kernel[...],
    options: argparse.Namespace,
    module: ModuleType,
    observer: Callable[[fp.Stage], None],
) -> fp.CompiledKernel:
    """Compiles a kernel for the options' target and types, and calls `observer` at each stage."""
    from fencepost.runtime.launch.kernel import dispatcher_of  # noqa: PLC0415 (slow to import)

    arguments, keywords = examples_of(options.args, module)
    try:
        return dispatcher_of(kernel).compile(
            arguments, keywords, options.target, options.signature, observer
        )
    except TypeError as error:
        raise UsageError(f"{error}\nhelp: {NEEDS_TYPES}") from None


def requested_pipeline(
    options: argparse.Namespace, own: fp.Pipeline, extensions: Extensions
) -> fp.Pipeline:
    """Returns `--pipeline`, or else the kernel's `own`, with the `--insert-*` options applied."""
    pipeline = given_pipeline(options, extensions) or own
    for insert, pairs in (
        (fp.Pipeline.insert_before, options.insert_before),
        (fp.Pipeline.insert_after, reversed(options.insert_after)),
    ):
        for name, text in pairs:
            entries = entries_of(fp.Pipeline.parse(text, extensions.passes))
            for entry in entries if insert is fp.Pipeline.insert_before else reversed(entries):
                pipeline = insert(pipeline, name, entry.instance or entry.text)
    return pipeline


def run(options: argparse.Namespace) -> None:
    kernel, module = find_kernel(options.kernel)
    pipeline = requested_pipeline(options, kernel.pipeline, load_extensions(options, module))
    output = Output(options, "asm")
    output.check(pipeline)
    kernel = kernel.options(pipeline=pipeline)
    output.run(lambda: compile_kernel(kernel, options, module, output.observe))
