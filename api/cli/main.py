"""Parses the command line, and runs one subcommand."""

import argparse
import os
import sys
from collections.abc import Sequence

from fencepost import __version__
from fencepost.cli import bisect, cache, check, compile, explain, gui, info, opt, precompile, reduce
from fencepost.cli.loading import UsageError, users_traceback
from fencepost.core import settings
from fencepost.core.errors import Error


def make_parser() -> argparse.ArgumentParser:
    """Returns the parser. A subcommand's help is the first line of its module's docstring."""
    parser = argparse.ArgumentParser(prog="fencepost", description="GPU kernels in plain Python.")
    parser.add_argument("--version", action="version", version=f"fencepost {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (compile, opt, bisect, reduce, gui, precompile, cache, check, explain, info):
        summary = (module.__doc__ or "").partition(": ")[2].partition("\n")[0]
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=summary.rstrip("."), description=summary
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def check_settings() -> None:
    """Raises a `UsageError` if an environment variable for the cache has an invalid value."""
    try:
        settings.cache_mode(), settings.cache_size()  # pyright: ignore[reportUnusedExpression]
    except ValueError as error:
        raise UsageError(str(error)) from None


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command, and turns expected errors into a message and an exit status of 1."""
    options = make_parser().parse_args(arguments)
    try:
        check_settings()
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has closed the pipe, as `| head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(1) from None
    except OSError as error:
        raise SystemExit(f"error: {error.filename or 'output'}: {error.strerror}") from None
    except (Error, UsageError) as error:
        message = str(error) if str(error).startswith("error[") else f"error: {error}"
        raise SystemExit(users_traceback(error.__cause__) + message) from None
