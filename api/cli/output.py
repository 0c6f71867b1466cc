"""The output options that `fencepost compile` and `fencepost opt` share, and their printing."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO

import fencepost as fp
from fencepost.cli.loading import UsageError
from fencepost.compiler.pipeline import position_of
from fencepost.compiler.report.diff import changes
from fencepost.compiler.report.listing import count_ops, ir_lines

MACHINE_CODE = ("asm", "ptx", "llvm", "mlir", "binary", "header")
"""The values of `--emit` that need the back end to run."""
_COLOURS = {"+": 32, "-": 31, "/": 1, "@": 36}
"""The ANSI colour of a line of output, by its first character."""
_CONTEXT_LINES = 3
_NO_REPORT = "note: no report was written, since the IR could not be read"


def add_output_arguments(parser: argparse.ArgumentParser, default: str) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "--emit",
        metavar="STAGE",
        help="capture, a pass's name (NAME:1 for its second run), ir for the last stage, mlir, "
        f"llvm, asm (or ptx), binary, or header; by default {default}",
    )
    group.add_argument("-o", "--output", metavar="FILE", help="where that goes")
    group.add_argument("--print-after-all", action="store_true", help="print every stage")
    group.add_argument("--diff", action="store_true", help="print what each pass changed")
    group.add_argument("--no-locations", action="store_true", help="leave `loc(...)` out of the IR")
    group.add_argument("--timings", action="store_true", help="show each pass's time and op count")
    group.add_argument(
        "--resources", action="store_true", help="show registers, spills and shared memory"
    )
    group.add_argument("--report", metavar="OUT.html", help="write a page that shows all of it")
    group.add_argument("--color", choices=("auto", "always", "never"), default="auto")


class Output:
    """Prints what the output options ask for.

    It observes each stage as the compiler produces it, so the stages before a failure are shown
    too.
    """

    def __init__(self, options: argparse.Namespace, default: str) -> None:
        self._options = options
        self._stages: list[fp.Stage] = []
        shows_stages = options.print_after_all or options.diff
        self.emit: str | None = options.emit or (
            default if options.output or not shows_stages else None
        )

    @property
    def needs_machine_code(self) -> bool:
        return self.emit in MACHINE_CODE or bool(self._options.resources or self._options.report)

    def check(self, pipeline: fp.Pipeline) -> None:
        """Rejects an invalid `--emit` before anything is compiled."""
        if self.emit not in (None, "ir", *MACHINE_CODE):
            self._emitted_position(["capture", *pipeline.names, "ir", *MACHINE_CODE])
        if self.emit == "binary" and not self._options.output and sys.stdout.isatty():
            raise UsageError("a binary is not for a terminal: name a file with -o")

    def _emitted_position(self, names: Sequence[str]) -> int:
        """Returns the index in `names` of the stage that `--emit NAME` or `NAME:N` selects."""
        name, _, number = (self.emit or "").partition(":")
        try:
            occurrence = int(number) if number else None
        except ValueError:
            raise UsageError(f"in --emit {self.emit}, a number must follow the colon") from None
        try:
            return position_of(name, names, occurrence, "stage")
        except ValueError as error:
            help = f"say which, as in --emit {name}:0" if name in names else error.args[1]
            raise UsageError(f"{error.args[0]}; {help}") from None

    def observe(self, stage: fp.Stage) -> None:
        """Records a stage, and prints it or its diff if the options ask for that."""
        earlier = self._stages[-1] if self._stages else None
        self._stages.append(stage)
        if self._options.diff and earlier:
            same = stage.ir == earlier.ir
            self._print_line(f"// ----- {stage.name}{': no change' * same} -----")
            for line in () if same else _diff(earlier.ir, stage.ir):
                self._print_line(line)
        elif self._options.print_after_all or self._options.diff:
            self._print_line(f"// ----- IR after {stage.name} -----")
            print(self._stage_text(stage))

    def _print_line(self, text: str) -> None:
        colour = _COLOURS.get(text[0]) if _wants_colour(self._options.color, sys.stdout) else None
        print(f"\x1b[{colour}m{text}\x1b[0m" if colour else text)

    def _stage_text(self, stage: fp.Stage) -> str:
        if not self._options.no_locations:
            return stage.ir
        return "".join(line.text + "\n" for line in ir_lines(stage.ir, {}))

    def run(self, work: Callable[[], fp.CompiledKernel | list[fp.Diagnostic]]) -> None:
        """Calls `work`, which has to pass each stage to `observe`, and prints the results.

        If `work` makes no machine code, it returns only its remarks.
        """
        try:
            made = work()
        except fp.CompileError as error:
            # The requested stage is still written, since it may show why a later pass failed.
            if self.emit and self.emit.partition(":")[0] in (stage.name for stage in self._stages):
                self._write(self._emitted_bytes(None))
            if self._options.report and error.__fencepost_page__:
                error.report(self._options.report)
            elif self._options.report:
                print(_NO_REPORT, end="\n\n", file=sys.stderr)
            raise
        compiled, remarks = (None, made) if isinstance(made, list) else (made, made.remarks)
        for remark in remarks:
            print(remark, end="\n\n", file=sys.stderr)
        if self.emit:
            self._write(self._emitted_bytes(compiled))
        if self._options.timings:
            self._show_timings(compiled)
        if compiled and self._options.resources:
            _show_resources(compiled)
        if compiled and self._options.report:
            compiled.report(self._options.report)

    def _emitted_bytes(self, compiled: fp.CompiledKernel | None) -> bytes:
        """Returns the output that `--emit` selects."""
        if compiled and self.emit == "binary":
            return compiled.binary
        if compiled and self.emit == "ptx" and not compiled.target.startswith("sm_"):
            name = "the CPU" if compiled.target == "cpu" else compiled.target
            raise UsageError(f"the target is {name}, which has no PTX: add --target sm_90")
        if compiled and self.emit in ("header", "mlir"):
            return (compiled.header if self.emit == "header" else compiled.mlir).encode()
        if compiled and self.emit in MACHINE_CODE:
            return (compiled.llvm_ir if self.emit == "llvm" else compiled.asm).encode()
        at = (
            -1
            if self.emit == "ir"
            else self._emitted_position([stage.name for stage in self._stages])
        )
        return self._stage_text(self._stages[at]).encode()

    def _write(self, data: bytes) -> None:
        if self._options.output in (None, "-"):
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
            sys.stdout.flush()
        else:
            Path(self._options.output).write_bytes(data)

    def _show_timings(self, compiled: fp.CompiledKernel | None) -> None:
        back_end = compiled.__fencepost_artifact__().back_end_times if compiled else ()
        width = max(len(stage.name) for stage in self._stages)
        rows = [
            f"{s.name:{width}} {1000 * s.seconds:9.2f} {count_ops(ir_lines(s.ir, {})).total():7}"
            for s in self._stages
        ]
        rows += [f"{name:{width}} {1000 * seconds:9.2f}" for name, seconds in back_end]
        seconds = sum(stage.seconds for stage in self._stages) + sum(x for _, x in back_end)
        total = f"{'total':{width}} {1000 * seconds:9.2f}"
        print(f"{'stage':{width}} {'ms':>9} {'ops':>7}", *rows, total, sep="\n", file=sys.stderr)


def _wants_colour(choice: str, stream: TextIO) -> bool:
    is_terminal = stream.isatty() and not os.environ.get("NO_COLOR")
    return choice == "always" or (choice == "auto" and is_terminal)


def _diff(before: str, after: str) -> list[str]:
    """Returns the hunks of a diff between two stages, each headed by its source location."""
    old, new = ir_lines(before, {}), ir_lines(after, {})
    found = changes(old, new)
    reach = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
    shown = {at + step for at, change in enumerate(found) if change.mark != " " for step in reach}
    lines: list[str] = []
    for at, (mark, index) in enumerate(found):
        if at in shown:
            line = (old if mark == "-" else new)[index]
            if at - 1 not in shown:
                lines.append(
                    "@@" + "".join(f" {file}:{number}" for file, number in line.places[:1])
                )
            lines.append(mark + line.text)
    return lines


def _show_resources(compiled: fp.CompiledKernel) -> None:
    taken = compiled.resources
    if taken is None:
        print(
            f"resources: known only from a cubin or a code object, and {compiled.target} has none",
            file=sys.stderr,
        )
        return
    print(
        f"registers      {taken.registers}",
        f"spills         {taken.spill_store_bytes} bytes stored, {taken.spill_load_bytes} loaded",
        f"stack          {taken.stack_bytes} bytes",
        f"shared memory  {taken.shared_bytes} bytes",
        sep="\n",
        file=sys.stderr,
    )
