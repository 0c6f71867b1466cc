"""`fencepost precompile`: fill the disk cache for other machines, with no GPU needed."""

import argparse

import fencepost as fp
from fencepost.cli.compile import NEEDS_TYPES, examples_of
from fencepost.cli.loading import UsageError, find_kernel
from fencepost.core import settings
from fencepost.core.messages.diagnostics import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "kernels",
        nargs="*",
        metavar="FILE:KERNEL",
        help="with none, the device library is prepared instead",
    )
    for flags, metavar, help in (
        (("-s", "--signature"), "S", "the types of the kernels' arguments"),
        (("--args",), "PYTHON", "example arguments instead, as for `fencepost compile`"),
        (("-t", "--target"), "T", "such as sm_80,sm_90,cpu:znver3; by default this machine's"),
    ):
        parser.add_argument(
            *flags, metavar=metavar, action="append", default=[], help=f"{help}; may be repeated"
        )
    parser.add_argument("--library", action="store_true", help="also prepare the device library")


def run(options: argparse.Namespace) -> None:
    targets = [name.strip() for given in options.target for name in given.split(",")] or None
    for name in options.kernels:
        kernel, module = find_kernel(name)
        cases = [(text, None) for text in options.signature] + [
            (None, text) for text in options.args
        ]
        for signature, examples in cases or [(None, None)]:
            arguments, keywords = examples_of(examples, module)
            try:
                made = fp.precompile(
                    kernel, *arguments, targets=targets, signature=signature, **keywords
                )
            except TypeError as error:
                raise UsageError(f"{error}\nhelp: {NEEDS_TYPES}") from None
            print(f"{name}({signature or examples or ''}): {count(made, 'entry', 'entries')}")
    if options.library or not options.kernels:
        print(f"the device library: {count(fp.precompile(targets=targets), 'function')}")
    print(f"The cache is {settings.cache_folder()[0]}")
