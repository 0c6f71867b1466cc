"""Reads signatures and annotations, whose names may be imported only for type checkers.

From Python 3.14 on, such an annotation raises `NameError` unless forward references are asked for.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

ANNOTATE = "__annotate_func__"
"""The function in a class that evaluates its annotations, from Python 3.14 on."""

if sys.version_info >= (3, 14):
    import annotationlib

    def signature_of(function: Callable[..., Any]) -> inspect.Signature:
        """The function's own parameters, even if it claims to wrap another."""
        lenient = annotationlib.Format.FORWARDREF
        return inspect.signature(function, follow_wrapped=False, annotation_format=lenient)

    def annotations_of(owner: Any) -> dict[str, Any]:
        """A function's or a class's own annotations. One that cannot be evaluated is its text."""
        found = annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
        return {name: getattr(hint, "__forward_arg__", hint) for name, hint in found.items()}

else:

    def signature_of(function: Callable[..., Any]) -> inspect.Signature:
        """The function's own parameters, even if it claims to wrap another."""
        return inspect.signature(function, follow_wrapped=False)

    annotations_of = inspect.get_annotations
