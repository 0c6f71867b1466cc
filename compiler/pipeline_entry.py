"""The record that a `Pipeline` keeps for each of its passes."""

from typing import Any, NamedTuple


class Entry(NamedTuple):
    """One pass in a pipeline."""

    name: str
    text: str
    """The name with any options, as `str(pipeline)` prints it."""
    instance: Any
    """The xDSL pass. It is None for one of ours that has no options, which is made on demand."""
