"""`fencepost opt`: run passes on saved IR, and print IR or machine code."""

from __future__ import annotations

import argparse
import re

import fencepost as fp
from fencepost.cli.loading import (
    UsageError,
    add_pipeline_arguments,
    given_pipeline,
    load_extensions,
    read_text,
)
from fencepost.cli.output import Output, add_output_arguments
from fencepost.compiler.pipeline import entries_of
from fencepost.core.targets.target import find_target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="-", help="the IR; by default, standard input")
    parser.add_argument("-t", "--target", help="in place of the one that the IR names")
    add_pipeline_arguments(parser, "none; for machine code, the default pipeline does what is left")
    add_output_arguments(parser, "ir")


def run(options: argparse.Namespace) -> None:
    """Runs the given passes, and then the remaining default ones if machine code is needed."""
    from fencepost.compiler import reading  # noqa: PLC0415 (other commands start faster without it)
    from fencepost.runtime.launch.kernel import dispatcher_of  # noqa: PLC0415
    from fencepost.runtime.launch.saved import kernel_from_ir, remaining_passes  # noqa: PLC0415

    if re.search(r"\.py(:|$)", options.file):
        raise UsageError(
            f"`opt` reads IR: for a kernel in Python, use `fencepost compile {options.file}`"
        )
    extensions = load_extensions(options)
    pipeline = given_pipeline(options, extensions) or fp.Pipeline()
    target = find_target(options.target) if options.target else None
    text, file = read_text(options.file)
    output = Output(options, "ir")
    if not output.needs_machine_code:
        output.check(pipeline)
        dialects = extensions.dialects
        output.run(
            lambda: reading.transform(text, file, dialects, pipeline, target, output.observe)
        )
        return
    saved, pipeline = reading.read_ir(text, file, extensions.dialects, pipeline)
    rest = remaining_passes(saved.is_lowered or "lower-to-llvm" in pipeline.names)
    pipeline = fp.Pipeline(entries_of(pipeline) + entries_of(rest))
    output.check(pipeline)
    dispatcher = dispatcher_of(kernel_from_ir(saved, pipeline))
    output.run(lambda: dispatcher.compile((), {}, options.target, None, output.observe))
