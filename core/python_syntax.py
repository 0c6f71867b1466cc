"""Python's own parser, in a form that other threads cannot disturb.

Before 3.11.8, Python has one counter for the depth of all syntax trees under construction. If the
garbage collector lets other code parse meanwhile, the first parse raises `SystemError`
(CPython's issue 106905).
"""

import ast
import gc
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .forking import NO_FORK

_F = TypeVar("_F", bound=Callable[..., Any])


def _undisturbed(parse: _F) -> _F:
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return parse(*arguments, **keywords)
        except SystemError:
            pass
        with NO_FORK:
            was_enabled = gc.isenabled()
            gc.disable()
            try:
                return parse(*arguments, **keywords)
            finally:
                if was_enabled:
                    gc.enable()

    return cast(_F, call)


parse_python = _undisturbed(ast.parse)  # noqa: TID251
parse_literal = _undisturbed(ast.literal_eval)  # noqa: TID251
