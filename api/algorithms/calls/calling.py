"""Makes the algorithms' kernels, and points their compile errors at the user's call."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

from fencepost.compiler.pipeline import Pipeline, entries_of
from fencepost.core.errors import CompileError
from fencepost.core.host.libraries import Origin, origin_of_file
from fencepost.core.messages.diagnostics import Diagnostic, Frame, Span
from fencepost.core.settings import Options
from fencepost.runtime.launch.definition import KernelDefinition
from fencepost.runtime.launch.kernel import Kernel

_POSITIONS = "pass positions as one more array; for threads, blocks or tiles, write a kernel"
_OUR_NAME, _GIVEN = r"^`(\w+\.)*(f|op|keep)`", "the function that this call was given"
"""What our kernels call a user's function, and what an error calls it instead."""


def kernel_for(
    function: Callable[..., None], user_function: Any, *more: Hashable, **options: Any
) -> Any:
    """Returns a kernel of `function` that is reserved for `user_function`.

    A separate kernel for each user function, and for each value of `more`, leaves a launch few
    guards to try.
    """
    return _kernel(function, id(identity_of(user_function)), *more, **options)


def identity_of(user_function: Any) -> object:
    """Identifies a callable: by its code, else by itself if it has a name, else by its class."""
    if code := getattr(user_function, "__code__", None):
        return code
    return user_function if hasattr(user_function, "__name__") else user_function.__class__


@functools.lru_cache(maxsize=1024)
def _kernel(function: Callable[..., None], *key: Hashable, **options: Any) -> Kernel[...]:
    # `Work.use_device_of` warns of an unused GPU, since it knows which arrays the user passed.
    # These kernels are tuned by hand, so variants would only cost compiles.
    pipeline = Pipeline.default().without("specialise")
    return Kernel(KernelDefinition(function, Options(**options), pipeline, warns_on_cpu=False))


def with_pipeline(kernel: Kernel[...], pipeline: Pipeline) -> Kernel[...]:
    return kernel.options(pipeline=_without_variants(pipeline))


@functools.lru_cache(maxsize=64)
def _without_variants(pipeline: Pipeline) -> Pipeline:
    return Pipeline(tuple(entry for entry in entries_of(pipeline) if entry.name != "specialise"))


def raise_as_seen_from_the_caller(error: CompileError) -> NoReturn:
    """Raises a compile error that shows the user's call of an algorithm, and not our kernels."""
    caller = _caller()
    found = (_as_seen_from(caller, each) for each in error.diagnostics)
    distinct = {(each.code, each.span): each for each in reversed(list(found))}
    raise CompileError(reversed(distinct.values())) from None


def _caller() -> Frame:
    """Returns the function and the source span of the innermost call into our own code."""
    frame = inspect.currentframe()
    while frame and frame.f_back and origin_of_file(frame.f_code.co_filename) is Origin.FENCEPOST:
        frame = frame.f_back
    assert frame
    code = frame.f_code
    line, last, start, end = list(code.co_positions())[frame.f_lasti // 2]
    span = Span(code.co_filename, line or frame.f_lineno, 1, 1)
    text = span.text.encode()
    ends = (start or 0, end if last == line and end else len(text))
    column, end = (len(text[:at].decode(errors="replace")) + 1 for at in ends)
    return Frame(code.co_name, dataclasses.replace(span, column=column, end=end))


def _as_seen_from(caller: Frame, error: Diagnostic) -> Diagnostic:
    """Rewrites a diagnostic so that it names only the user's lines, with `caller` outermost."""

    def is_users(span: Span | None) -> bool:
        return bool(span and origin_of_file(span.file) is not Origin.FENCEPOST)

    if error.code == "E0408":
        error = dataclasses.replace(error, help=_POSITIONS)
    elif error.code == "E0301" and not is_users(error.span):
        error = dataclasses.replace(error, message=re.sub(_OUR_NAME, _GIVEN, error.message))
    labels = tuple(label for label in error.labels if is_users(label.span))
    calls = (*(call for call in error.calls if is_users(call.span)), caller)
    if is_users(error.span):
        return dataclasses.replace(error, labels=labels, calls=calls)
    return dataclasses.replace(error, span=calls[0].span, label="", labels=labels, calls=calls[1:])
