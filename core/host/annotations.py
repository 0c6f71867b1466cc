"""Reads signatures and annotations that may use names which only type checkers import.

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
        """Returns the function's own signature, even if it wraps another function."""
        lenient = annotationlib.Format.FORWARDREF
        return inspect.signature(function, follow_wrapped=False, annotation_format=lenient)

    def annotations_of(owner: Any) -> dict[str, Any]:
        """Returns a function's or a class's own annotations, as text if they do not evaluate."""
        found = annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
        return {name: getattr(hint, "__forward_arg__", hint) for name, hint in found.items()}

else:

    def signature_of(function: Callable[..., Any]) -> inspect.Signature:
        """Returns the function's own signature, even if it wraps another function."""
        return inspect.signature(function, follow_wrapped=False)

    annotations_of = inspect.get_annotations
