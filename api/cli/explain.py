"""`fencepost explain`: say what a diagnostic's code means."""

import argparse

from fencepost.core.messages.codes import EXPLANATIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", nargs="?", help="such as E0204; without one, list them all")


def run(options: argparse.Namespace) -> None:
    if options.code is None:
        for code, text in EXPLANATIONS.items():
            print(code, text.partition("\n")[0], sep="  ")
    elif (code := options.code.upper()) in EXPLANATIONS:
        print(f"{code}: {EXPLANATIONS[code]}")
    else:
        raise SystemExit(f"There is no code `{options.code}`; `fencepost explain` lists them all.")
