"""Parses the command line, and runs one command."""

import argparse
from collections.abc import Sequence

from fencepost import __version__
from fencepost.core.codes import EXPLANATIONS


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="fencepost", description="GPU kernels in plain Python.")
    parser.add_argument("--version", action="version", version=f"fencepost {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    explain = commands.add_parser("explain", help="say what a diagnostic's code means")
    explain.add_argument("code", nargs="?", help="such as E0204; without one, list them all")
    explain.set_defaults(run=_explain)
    options = parser.parse_args(arguments)
    options.run(options)


def _explain(options: argparse.Namespace) -> None:
    if options.code is None:
        for code, text in EXPLANATIONS.items():
            print(code, text.partition("\n")[0], sep="  ")
    elif (code := options.code.upper()) in EXPLANATIONS:
        print(f"{code}: {EXPLANATIONS[code]}")
    else:
        raise SystemExit(f"There is no code `{options.code}`; `fencepost explain` lists them all.")
