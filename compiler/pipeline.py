"""The passes that a kernel goes through. They are kept as text, so that this needs no xDSL."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..core.diagnostics import suggestion
from ..core.errors import refusal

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
_PASS = re.compile(r"[\w-]+(\{[^{}]*\})?")


@dataclass(frozen=True)
class Pipeline:
    """An immutable list of xDSL passes."""

    _passes: tuple[str, ...]

    @classmethod
    def default(cls) -> Pipeline:
        """The passes that a kernel gets unless it is given others."""
        return cls(_DEFAULT)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each pass, without its options."""
        return tuple(text.partition("{")[0] for text in self._passes)

    def replace(self, name: str, pass_: str) -> Pipeline:
        """A pipeline with another pass, such as `"legalize-atomics{loads=cmpxchg}"`, for `name`."""
        if not _PASS.fullmatch(pass_):
            help = 'write its name and any options, as in "legalize-atomics{loads=cmpxchg}"'
            raise refusal("E0505", f"`{pass_}` is not the text of one pass", help)
        return self._splice(name, pass_)

    def without(self, name: str) -> Pipeline:
        """A pipeline that lacks the pass called `name`."""
        return self._splice(name)

    def _splice(self, name: str, *passes: str) -> Pipeline:
        if name not in self.names:
            help = suggestion(name, self.names) or f"the pipeline is {self}"
            raise refusal("E0505", f"the pipeline has no `{name}`", help)
        at = self.names.index(name)
        return Pipeline((*self._passes[:at], *passes, *self._passes[at + 1 :]))

    def __str__(self) -> str:
        return ",".join(self._passes)
