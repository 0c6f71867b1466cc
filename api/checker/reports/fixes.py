"""Finds stronger orderings and scopes that remove a race, by analysing its log again with them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fencepost.checker.analysis import Analysis, Setting
from fencepost.core.abi.tracing import Kind, Traced
from fencepost.core.targets.memory_model import Ordering, Scope

_READING = (Kind.LOAD, Kind.UPDATE, Kind.EXCHANGE, Kind.FENCE)
_WRITING = (Kind.STORE, Kind.UPDATE, Kind.EXCHANGE, Kind.FENCE)
_MAX_TRIAL_EVENTS = 1 << 27
"""The most events that all the trials together may analyse."""


class Fix(NamedTuple):
    """A stronger ordering or a wider scope for one atomic access or fence in the source."""

    sites: tuple[int, ...]
    """The sites of all the copies of that call in the compiled code."""
    wanted: Ordering | Scope


def _with_fixes(sites: Sequence[Traced | None], fixes: Sequence[Fix]) -> list[Traced | None]:
    """Returns a copy of `sites` with the fixes applied."""
    changed = list(sites)
    for at, wanted in ((at, fix.wanted) for fix in fixes for at in fix.sites):
        if (site := changed[at]) and isinstance(wanted, Scope):
            changed[at] = site._replace(scope=wanted)
        elif site and isinstance(wanted, Ordering):
            changed[at] = site._replace(order=site.order.at_least(wanted))
    return changed


def find_fixes(
    setting: Setting,
    sites: Sequence[Traced | None],
    events: np.ndarray[Any, Any],
    place_of: Callable[[int], Hashable],
) -> list[Fix]:
    """Returns a minimal set of fixes that together remove the race at the last event.

    It starts with every possible fix, and drops each one that is not needed. The result is empty if
    even all of them leave a race, or if the trials would take too long. `place_of` gives a site's
    source location, by which the copies of one call are grouped.
    """
    copies: dict[Hashable, list[int]] = {}
    for at in np.flatnonzero(np.bincount(events[:, 0] & 0xFFFFFFFF)).tolist():
        copies.setdefault((place_of(at), (sites[at] or ())[:3]), []).append(at)
    orders: list[Fix] = []
    scopes: list[Fix] = []
    for group in map(tuple, copies.values()):
        if site := sites[group[0]]:
            if site.kind in _READING and not site.order.acquires:
                orders.append(Fix(group, Ordering.ACQUIRE))
            if site.kind in _WRITING and not site.order.releases:
                orders.append(Fix(group, Ordering.RELEASE))
            if site.scope in (Scope.BLOCK, Scope.CLUSTER):
                scopes.append(Fix(group, Scope.DEVICE))

    def removes_race(fixes: Sequence[Fix]) -> bool:
        analysis = Analysis(setting, _with_fixes(sites, fixes))
        analysis.take(events)
        return analysis.race is None

    # The fixes that are tried first are the likeliest to be dropped. So updates come first: they
    # are usually counters, which are not meant to order anything.
    orders.sort(key=lambda fix: (sites[fix.sites[0]] or ())[:1] != (Kind.UPDATE,))
    kept = [*orders, *scopes]
    if not kept or (1 + len(kept)) * len(events) > _MAX_TRIAL_EVENTS or not removes_race(kept):
        return []
    for fix in list(kept):
        if removes_race(fewer := [each for each in kept if each is not fix]):
            kept = fewer
    return kept
