"""What lower folders need of `api/`, which fills this in when the package is imported."""

from collections.abc import Callable
from typing import Any

render_report: Callable[[Any], str]
"""The HTML page for an artifact."""

describe_foreign: Callable[[Any], Any]
"""Describes an array of another library, or gives None."""
