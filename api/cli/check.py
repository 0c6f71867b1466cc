"""`fencepost check`: run a Python script with every launch under the race checker."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile

from fencepost.cli.loading import UsageError
from fencepost.core import settings
from fencepost.core.messages.diagnostics import count
from fencepost.core.targets.target import find_target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="chooses the order of the threads")
    parser.add_argument(
        "--seeds", type=int, default=1, metavar="N", help="run each launch with N seeds in a row"
    )
    parser.add_argument("-t", "--target", help="check the atomics as legalized for this target")
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")


def run(options: argparse.Namespace) -> None:
    """Runs the script in a child process, and exits with its status, or with 1 after a fault.

    The script's processes append a mark to a tally file for each launch and each fault, so a fault
    counts even if the script catches it.
    """
    if not os.path.isfile(options.script):
        raise UsageError(f"there is no file {options.script}")
    if options.script.endswith(".mlir"):
        raise UsageError(
            f"{options.script} is IR, and not a script\nhelp: check a script that launches "
            "`fp.load_ir(Path(...))`, since the checker needs arguments and a grid"
        )
    if options.seed < 0:
        raise UsageError("the seed must be at least 0")
    if options.seeds < 1:
        raise UsageError("the number of seeds must be at least 1")
    target = options.target and find_target(options.target).name
    with tempfile.NamedTemporaryFile(prefix="fencepost-check-") as tally:
        command = [sys.executable, "--", options.script, *options.arguments]
        checking = settings.CheckingCommand(options.seed, options.seeds, target, tally.name)
        environment = os.environ | {settings.CHECK: str(checking)}
        with subprocess.Popen(command, env=environment) as script:
            # The script receives Ctrl-C too, so this process ignores it and waits for the script.
            handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
            status = script.wait()
            signal.signal(signal.SIGINT, handler)
        marks = tally.read()
    launches = count(marks.count(settings.CHECKED), "launch", "launches")
    faults = marks.count(settings.FAULTY)
    found = count(faults, "fault") if faults else "nothing"
    if own := marks.count(settings.EXPECTED):
        found += f", apart from {count(own, 'fault')} inside the script's own `fp.check()`"
    last = options.seed + options.seeds - 1
    seeds = f"seeds {options.seed} to {last}" if options.seeds > 1 else f"seed {last}"
    print(f"checked {launches} with the {seeds}, and found {found}", file=sys.stderr)
    if status or faults:
        raise SystemExit(128 - status if status < 0 else status or 1)
