"""The list of passes that a kernel goes through. Ours are kept by name, so no xDSL is imported."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ..core import limits
from ..core.errors import refusal
from ..core.forking import lazy_import
from ..core.messages.diagnostics import listing, suggestion
from ..core.pipeline_text import PassText, parse_pipeline
from .pipeline_entry import Entry
from .registry import DEFAULT_NAMES, LOWERING_STEPS

if TYPE_CHECKING:
    from ..passes.options import Pass


def position_of(name: str, names: Sequence[str], occurrence: int | None, what: str) -> int:
    """Returns the index of `name` in `names`, where `what` is "pass" or "stage".

    Raises a `ValueError` whose two arguments are a message and a help line.
    """
    places = [i for i, each in enumerate(names) if each == name]
    if not places:
        others = f"choose {listing(dict.fromkeys(names))}" if names else "the pipeline is empty"
        help = suggestion(str(name), names) or others
        raise ValueError(f"there is no {what} `{name}` here", help)
    if occurrence is None and len(places) == 1:
        return places[0]
    if occurrence is None or not -len(places) <= occurrence < len(places):
        times = "once" if len(places) == 1 else f"{len(places)} times"
        help = "say which with `occurrence=0` for the first, up to `occurrence=-1` for the last"
        raise ValueError(f"`{name}` occurs {times}", help)
    return places[occurrence]


class Pipeline:
    """An immutable list of xDSL passes. Start from `Pipeline.default()` or `Pipeline.parse`.

    Where a method takes `pass_`, that is a `ModulePass`, or the text of one such as
    `"legalize-atomics{loads=cmpxchg}"`. If `name` occurs more than once, `occurrence` says which is
    meant: it counts from 0, or back from -1.
    """

    __slots__ = ("_entries",)

    def __init__(self, _entries: tuple[Entry, ...] = ()) -> None:
        if not all(isinstance(entry, Entry) for entry in _entries):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise TypeError("make a pipeline with `Pipeline.default()` or `Pipeline.parse(text)`")
        if len(_entries) > limits.PASSES:
            message = f"the pipeline has more than {limits.PASSES} passes"
            raise refusal("E0505", message, "repeat work inside a pass instead")
        self._entries = _entries

    @classmethod
    def default(cls) -> Pipeline:
        """Returns the passes that a kernel gets unless it is given others."""
        return cls(tuple(Entry(name, name, None) for name in DEFAULT_NAMES))

    @classmethod
    def parse(cls, text: str, passes: Iterable[type[Pass] | Pass] = ()) -> Pipeline:
        """Parses a pipeline from text, such as the result of `str(pipeline)`.

        The text may name fencepost's passes, xDSL's, and the classes or instances in `passes`.
        """
        known = list(passes)
        return cls(tuple(_from_text(each, known) for each in parse_pipeline(text)))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each pass, without its options."""
        return tuple(entry.name for entry in self._entries)

    def insert_before(
        self, name: str, pass_: Pass | str, *, occurrence: int | None = None
    ) -> Pipeline:
        """Returns a pipeline that runs `pass_` just before the pass called `name`.

        Before `lower-to-llvm` means before the expansions that begin the lowering too, so that
        `pass_` sees checks, raises and loops as they were written.
        """
        at = self._find(name, occurrence)
        while name == "lower-to-llvm" and at and self._entries[at - 1].name in LOWERING_STEPS:
            at -= 1
        return self._splice(at, at, pass_)

    def insert_after(
        self, name: str, pass_: Pass | str, *, occurrence: int | None = None
    ) -> Pipeline:
        """Returns a pipeline that runs `pass_` just after the pass called `name`."""
        at = self._find(name, occurrence) + 1
        return self._splice(at, at, pass_)

    def replace(self, name: str, pass_: Pass | str, *, occurrence: int | None = None) -> Pipeline:
        """Returns a pipeline that runs `pass_` in place of the pass called `name`."""
        at = self._find(name, occurrence)
        return self._splice(at, at + 1, pass_)

    def without(self, name: str, *, occurrence: int | None = None) -> Pipeline:
        """Returns a pipeline that lacks the pass called `name`."""
        at = self._find(name, occurrence)
        return Pipeline(self._entries[:at] + self._entries[at + 1 :])

    def _find(self, name: str, occurrence: int | None) -> int:
        try:
            return position_of(name, self.names, occurrence, "pass")
        except ValueError as error:
            raise refusal("E0505", *error.args) from None

    def _splice(self, start: int, end: int, pass_: Pass | str) -> Pipeline:
        if not isinstance(pass_, str):
            entry = _pass_lookup().entry_of(pass_)
        elif len(texts := parse_pipeline(pass_)) == 1:
            entry = _from_text(texts[0], [e.instance for e in self._entries if e.instance])
        else:
            raise refusal("E0505", f"`{pass_}` is not the text of one pass", "give one at a time")
        return Pipeline((*self._entries[:start], entry, *self._entries[end:]))

    def __str__(self) -> str:
        return ",".join(entry.text for entry in self._entries)

    def __repr__(self) -> str:
        return f"fp.Pipeline.parse({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and self._state() == other._state()

    def _state(self) -> list[Any]:
        # Unless a pass's own class is a dataclass, `==` ignores its attributes.
        return [(entry, getattr(entry.instance, "__dict__", None)) for entry in self._entries]

    def __hash__(self) -> int:
        return hash(str(self))

    def __fencepost_entries__(self) -> tuple[Entry, ...]:
        """Implements `entries_of`. A method with a plain name would become public API."""
        return self._entries


def entries_of(pipeline: Pipeline) -> tuple[Entry, ...]:
    """Returns the passes of a pipeline, for fencepost's own use."""
    return pipeline.__fencepost_entries__()


def _pass_lookup() -> Any:
    return lazy_import(".pass_lookup", __package__)  # xDSL is slow to import


def _from_text(text: PassText, known: Sequence[Any]) -> Entry:
    is_replaced = any(getattr(each, "name", None) == text.name for each in known)
    if text.name in DEFAULT_NAMES and not (text.options or is_replaced):
        return Entry(text.name, text.name, None)
    return _pass_lookup().entry_from_text(text, known)
