"""What lower folders need of `api/`, which fills this in when the package is imported."""

from collections.abc import Callable
from typing import Any

render_report: Callable[[Any], str]
"""The HTML page for an artifact."""
