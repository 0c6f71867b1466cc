"""Finds the orderings and scopes that would mend a race, by analysing its log again with them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fencepost.checker.analysis import Analysis, Setting
from fencepost.core.abi.tracing import Kind, Traced
from fencepost.core.targets.memory_model import Ordering, Scope

_READING = (Kind.LOAD, Kind.UPDATE, Kind.EXCHANGE, Kind.FENCE)
_WRITING = (Kind.STORE, Kind.UPDATE, Kind.EXCHANGE, Kind.FENCE)
_MOST_WORK = 1 << 27
"""Events, over all the trials."""


class Remedy(NamedTuple):
    sites: tuple[int, ...]
    """The copies of one call in the source."""
    wanted: Ordering | Scope


def _applied(sites: Sequence[Traced | None], remedies: Sequence[Remedy]) -> list[Traced | None]:
    changed = list(sites)
    for at, wanted in ((at, remedy.wanted) for remedy in remedies for at in remedy.sites):
        if (site := changed[at]) and isinstance(wanted, Scope):
            changed[at] = site._replace(scope=wanted)
        elif site and isinstance(wanted, Ordering):
            changed[at] = site._replace(order=site.order.at_least(wanted))
    return changed


def find_remedies(
    setting: Setting,
    sites: Sequence[Traced | None],
    events: np.ndarray[Any, Any],
    place_of: Callable[[int], Hashable],
) -> list[Remedy]:
    """Some that together mend the race at the last event, and of which none can be left out."""
    copies: dict[Hashable, list[int]] = {}
    for at in np.flatnonzero(np.bincount(events[:, 0] & 0xFFFFFFFF)).tolist():
        copies.setdefault((place_of(at), (sites[at] or ())[:3]), []).append(at)
    orders: list[Remedy] = []
    scopes: list[Remedy] = []
    for group in map(tuple, copies.values()):
        if site := sites[group[0]]:
            if site.kind in _READING and not site.order.acquires:
                orders.append(Remedy(group, Ordering.ACQUIRE))
            if site.kind in _WRITING and not site.order.releases:
                orders.append(Remedy(group, Ordering.RELEASE))
            if site.scope in (Scope.BLOCK, Scope.CLUSTER):
                scopes.append(Remedy(group, Scope.DEVICE))

    def mends(remedies: Sequence[Remedy]) -> bool:
        analysis = Analysis(setting, _applied(sites, remedies))
        analysis.take(events)
        return analysis.race is None

    # What is tried first is likeliest to go. Updates are most often counters, which order nothing.
    orders.sort(key=lambda remedy: (sites[remedy.sites[0]] or ())[:1] != (Kind.UPDATE,))
    kept = [*orders, *scopes]
    if not kept or (1 + len(kept)) * len(events) > _MOST_WORK or not mends(kept):
        return []
    for remedy in list(kept):
        if mends(fewer := [each for each in kept if each is not remedy]):
            kept = fewer
    return kept
