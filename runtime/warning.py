"""Issues warnings that point at the user's code."""

import inspect
import warnings

from ..core.host.libraries import Origin, origin_of


def warn_the_user(message: str, category: type[Warning]) -> None:
    """Warns at the innermost line on the stack that is not fencepost's."""
    level, frame = 1, inspect.currentframe()
    while frame and origin_of(frame) is Origin.FENCEPOST:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
