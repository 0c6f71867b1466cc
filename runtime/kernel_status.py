"""The host's side of `core.abi.status`: decodes the output and the exception of a kernel."""

import ast
import builtins
import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

from ..compiler.job import Artifact
from ..core.abi import status
from ..core.abi.templates import fill, word_count
from ..core.messages.diagnostics import Frame
from ..core.python_syntax import parse_python


def write_output(words: Sequence[int], wanted: int, artifact_of: Callable[[int], Artifact]) -> None:
    """Prints the entries of an output buffer, and warns if some did not fit.

    `wanted` is how many words the kernels asked for. `artifact_of` maps a launch's token to its
    code.
    """
    pieces: list[str] = []
    sizes: dict[str, int] = {}
    at = 0
    while at < len(words) and words[at]:
        (template,) = artifact_of(words[at]).sites[words[at + 1]].templates
        if template not in sizes:
            sizes[template] = 2 + word_count([template])
        pieces.append(str(fill(template, iter(words[at + 2 : at + sizes[template]]))))
        at += sizes[template]
    print("".join(pieces), end="")
    if wanted > status.OUTPUT_WORDS:
        warnings.warn(
            f"kernels printed more than the {status.OUTPUT_WORDS * 8 >> 20} MiB output buffer "
            f"holds, so only the first {len(pieces):,} prints are shown; print from fewer threads, "
            "or call fp.synchronize() between launches",
            RuntimeWarning,
            stacklevel=2,
        )


def exception_from(record: Sequence[int], artifact: Artifact) -> BaseException:
    """Returns the exception in a record, with the kernel's source lines as its traceback."""
    site = artifact.sites[record[status.RECORD_SITE]]
    values = iter(record[status.RECORD_VALUES : status.RECORD_CALL_COUNT])
    arguments = [fill(template, values) for template in site.templates]
    cls = artifact.interface.exceptions.get(site.exception) or _class_named(site.exception)
    error = cls(*arguments) if cls else RuntimeError(site.exception, *arguments)

    thread, block = (
        tuple(record[at : at + 3]) for at in (status.RECORD_THREAD, status.RECORD_BLOCK)
    )
    by = "" if artifact.walk else f" by thread {thread} of block {block}"
    error.add_note(f"raised in kernel `{artifact.name}`{by}")
    count, half = record[status.RECORD_CALL_COUNT], status.CALLS_KEPT // 2
    if count > status.CALLS_KEPT:
        error.add_note(f"{count - status.CALLS_KEPT} calls are left out of the traceback")
    if site.help:
        error.add_note(f"help: {site.help}")

    # The record keeps the innermost calls in its first half, and the outermost in a ring.
    slots = [
        *range(min(count, half)),
        *(half + n % half for n in range(max(half, count - half), count)),
    ]
    calls = (artifact.sites[record[status.RECORD_CALLS + slot]] for slot in slots)
    traceback = None
    for frame in (frame for each in (site, *calls) for frame in each.frames):
        traceback = _traceback_entry(frame, traceback)
    return error.with_traceback(traceback)


def _class_named(name: str) -> type[BaseException] | None:
    """Finds a builtin exception, or one that a pass or saved IR names if its module is imported."""
    parts = name.rstrip("'").split(".")
    for split in range(len(parts)):
        found: Any = sys.modules.get(".".join(parts[:split])) if split else builtins
        for part in parts[split:]:
            found = getattr(found, "__dict__", {}).get(part)
        if isinstance(found, type) and issubclass(found, BaseException):
            return found
    return None


def _traceback_entry(frame: Frame, inner: TracebackType | None) -> TracebackType:
    """Returns a traceback entry for a kernel's `frame`, by running code that claims its line."""
    span = frame.span
    tree = parse_python("here()", mode="eval")
    for node in ast.walk(tree.body):
        if isinstance(node, ast.expr):
            # Python underlines nothing when the code is the whole line.
            node.lineno = node.end_lineno = max(1, span.line % 2**31)
            node.col_offset = len(span.text) - len(span.text.lstrip())
            node.end_col_offset = len(span.text.encode())
    code = compile(tree, span.file, "eval").replace(co_name=frame.function)
    python_frame = eval(code, {"here": inspect.currentframe})
    return TracebackType(inner, python_frame, python_frame.f_lasti, python_frame.f_lineno)
