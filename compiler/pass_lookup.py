"""Finds a pass by its name. It imports xDSL, so like `driver` it is loaded only on demand."""

from collections.abc import Sequence
from typing import Any

from ..core.messages.diagnostics import listing, suggestion
from ..core.pipeline_text import PassText
from ..passes.options import (
    Pass,
    build_pass,
    require_pass,
    require_pass_class,
    stock_passes,
    text_of_pass,
)
from .pipeline_entry import Entry
from .registry import REGISTERED

PASSES: dict[str, type[Pass]] = {each.name: each.load() for each in REGISTERED}


def is_registered(instance: Pass) -> bool:
    """Whether the pass is exactly one of the registry's classes, and not a subclass of one."""
    return PASSES.get(instance.name) is type(instance)


def instance_of(entry: Entry) -> Pass:
    return PASSES[entry.name]() if entry.instance is None else entry.instance


def entry_of(found: object) -> Entry:
    """Returns the pipeline entry for a pass instance. Raises `TypeError` for anything else."""
    instance = require_pass(found)
    text = text_of_pass(instance)
    is_plain = is_registered(instance) and text == instance.name
    return Entry(instance.name, text, None if is_plain else instance)


def entry_from_text(text: PassText, known: Sequence[Any]) -> Entry:
    """Returns the pipeline entry for the text of one pass.

    `known` holds the user's classes and instances. Their names take precedence over ours and
    xDSL's.
    """
    classes = [require_pass_class(k if isinstance(k, type) else type(k)) for k in known]  # pyright: ignore
    for each in known:  # an instance may have options that have no text form
        if not isinstance(each, type) and text_of_pass(each) == text.whole:
            return entry_of(each)
    named = PASSES | {cls.name: cls for cls in classes}
    if text.name in named:
        return entry_of(build_pass(named[text.name], text))
    if factory := stock_passes().get(text.name):
        return entry_of(build_pass(factory(), text))
    help = suggestion(text.name, [*named, *stock_passes()])
    others = (
        f"the passes are {listing(named, 'and')}, and xDSL's; give your own to `Pipeline.parse` "
        "in `passes=`, or to the command in `--load`"
    )
    raise text.place.error(f"there is no pass `{text.name}`", help or others)
