"""`fencepost reduce`: shrink IR for as long as a command still fails on it."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fencepost as fp
from fencepost.cli.loading import UsageError, add_load_argument, load_extensions, read_text
from fencepost.core.stack import deep_stack


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="the IR")
    parser.add_argument(
        "command",
        nargs="+",
        help="after `--`, a command that fails on it; {} stands for the file, which is otherwise "
        "the last argument",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="has the smallest IR so far")
    parser.add_argument(
        "--match",
        metavar="TEXT",
        help="what the command's output has to contain; by default, its first line at the start",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="for each run; by default, ten times what the first run takes",
    )
    add_load_argument(parser)


def outcome_of(command: list[str], timeout: float | None) -> tuple[int | None, str]:
    """Returns a command's exit status, which is None if its time ran out, and all its output."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, start_new_session=True, **streams) as process:  # pyright: ignore
        try:
            output: bytes = process.communicate(timeout=timeout)[0]  # pyright: ignore
            return process.returncode, output.decode(errors="replace")
        except subprocess.TimeoutExpired:
            return None, ""
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _telling_line(output: str) -> str:
    """Returns the first line, or the last of a Python traceback, which names the exception."""
    lines = [line for line in output.splitlines() if line.strip()] or [""]
    errors = (line for line in lines if line.startswith("error"))
    return next(errors, lines[-1] if lines[0].startswith("Traceback") else lines[0])


def run(options: argparse.Namespace) -> None:
    from fencepost.compiler import reading  # noqa: PLC0415 (slow to import)
    from fencepost.dialects import parse_module, print_module  # noqa: PLC0415
    from fencepost.passes.shrinking import shrink, size_of  # noqa: PLC0415

    text, file = read_text(options.file)
    if (
        options.output
        and os.path.exists(options.output)
        and os.path.samefile(options.output, options.file)
    ):
        raise UsageError("the output would replace the input: name another file")
    dialects = load_extensions(options).dialects
    saved = reading.read_ir(text, file, dialects, fp.Pipeline())[0]
    module, runs = parse_module(saved.converted or text, file, dialects), list[bool]()
    with tempfile.TemporaryDirectory(prefix="fencepost-") as folder:
        path, given = Path(folder, "reduced.mlir"), list[str](options.command)
        given += ["{}"] * (not any("{}" in word for word in given))
        command = [word.replace("{}", str(path)) for word in given]
        path.write_text(print_module(module), encoding="utf-8")
        start = time.perf_counter()
        status, output = outcome_of(command, options.timeout)
        timeout = options.timeout or 10 * (time.perf_counter() - start) + 1
        wanted = _telling_line(output) if options.match is None else options.match
        if status == 0 or wanted not in output:
            what = "succeeds" if status == 0 else f"does not print {wanted!r}"
            raise UsageError(f"the command {what} on this IR; its output is:\n{output}")
        ending = "runs out of time" if status is None else f"exits with status {status}"
        print(f"the command {ending}, and prints {wanted!r}", file=sys.stderr)

        def still_fails(text: str) -> bool:
            path.write_text(text, encoding="utf-8")
            found, output = outcome_of(command, timeout)
            runs.append(holds := found == status and wanted in output)
            if holds and options.output:
                Path(options.output).write_text(text, encoding="utf-8")
            if holds:
                print(f"run {len(runs)}: {text.count(' loc(')} ops", file=sys.stderr)
            return holds

        with deep_stack():
            smallest = shrink(module, still_fails)
    print(f"{size_of(module)} ops became {size_of(smallest)} in {len(runs)} runs", file=sys.stderr)
    if options.output:
        Path(options.output).write_text(print_module(smallest), encoding="utf-8")
    else:
        sys.stdout.write(print_module(smallest))
