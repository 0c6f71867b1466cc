"""Turns a kernel's pipeline into the one that compiles it for the race checker."""

from fencepost.compiler.pipeline import Pipeline, entries_of
from fencepost.compiler.pipeline_entry import Entry
from fencepost.compiler.registry import LOWERING_STEPS, REGISTERED
from fencepost.core.errors import LaunchError
from fencepost.core.forking import lazy_import

_ACCESS_MOVING_PASSES = [each.name for each in REGISTERED if each.moves_accesses]


def _is_foreign(entry: Entry) -> bool:
    """Returns whether a pass is a user's or xDSL's, rather than one of ours."""
    registry = lazy_import("fencepost.compiler.pass_lookup")  # xDSL is slow to import
    return not registry.is_registered(registry.instance_of(entry))


def foreign_passes(pipeline: Pipeline) -> list[str]:
    """Returns the names of the foreign passes that run before the tracing in a traced pipeline."""
    before = entries_of(pipeline)[: pipeline.names.index("trace-accesses")]
    return list(dict.fromkeys(entry.name for entry in before if _is_foreign(entry)))


def traced(pipeline: Pipeline, target: str | None, is_stepped: bool) -> Pipeline:
    """Returns the pipeline that compiles a kernel for the checker.

    `trace-accesses` runs after the last foreign pass that precedes lowering, so the checker sees
    the code as that pass leaves it. Our passes that only move accesses do not run before the
    tracing. Atomics are legalized after the tracing, and also before it if a foreign pass would
    normally see them legalized, or if there is a `target`. That legalization and the foreign passes
    then take the module to be for the target.
    """
    # The checker has to see grid barriers, loops and checks whole. Lowering expands them after it.
    whole = (e for e in entries_of(pipeline) if e.name not in LOWERING_STEPS or _is_foreign(e))
    pipeline = Pipeline(tuple(whole))
    names = pipeline.names
    last = next((name for name in ("lower-to-llvm", "legalize-atomics") if name in names), None)
    if last is None:
        raise LaunchError(
            "a kernel that is lowered already cannot be checked\nhelp: load an earlier stage"
        )
    entries, end = entries_of(pipeline), names.index(last)

    def sees_target(entry: Entry) -> bool:
        return _is_foreign(entry) or bool(target and entry.name == "legalize-atomics")

    split = max((at + 1 for at in range(end) if sees_target(entries[at])), default=0)
    kept = [e for e in entries[:split] if e.name not in _ACCESS_MOVING_PASSES or _is_foreign(e)]
    kept += [
        e for e in entries[split:end] if e.name not in (*_ACCESS_MOVING_PASSES, "legalize-atomics")
    ]
    if target:
        borrow, give_back = (
            _parsed(f'prepare-tracing{{target="{target}"}}'),
            _ours("prepare-tracing"),
        )
        kept = [x for e in kept for x in ((borrow, e, give_back) if sees_target(e) else [e])]
    legalizing = [e for e in entries[split:end] if e.name == "legalize-atomics"]
    return Pipeline(
        (
            *([_ours("prepare-tracing")] if split else []),
            *kept,
            _parsed("trace-accesses{stepped=true}") if is_stepped else _ours("trace-accesses"),
            _ours("coarsen"),
            *(legalizing or [_ours("legalize-atomics")]),
            *entries[end:],
        )
    )


def _parsed(text: str) -> Entry:
    return entries_of(Pipeline.parse(text))[0]


def _ours(name: str) -> Entry:
    return Entry(name, name, None)
