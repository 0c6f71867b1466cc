"""The passes that a kernel goes through."""

from __future__ import annotations

from dataclasses import dataclass

_DEFAULT = (
    # First, so that every error points at code as the user wrote it.
    "validate",
    # Before `legalize-atomics`, whose retry loops wait for nobody; before `inline`, which it feeds.
    "mark-spins",
    "inline",
    "limit-recursion",
    "remove-checks",
    # Last, so that it also sees the atomics that other passes add.
    "legalize-atomics",
    "lower-to-llvm",
)


@dataclass(frozen=True)
class Pipeline:
    """An immutable list of xDSL passes."""

    names: tuple[str, ...]

    @classmethod
    def default(cls) -> Pipeline:
        """The passes that a kernel gets unless it is given others."""
        return cls(_DEFAULT)

    def without(self, name: str) -> Pipeline:
        """A pipeline that lacks the pass called `name`."""
        if name not in self.names:
            raise ValueError(f"the pipeline has no `{name}`; it is {self}")
        return Pipeline(tuple(other for other in self.names if other != name))

    def __str__(self) -> str:
        return ",".join(self.names)
