"""Finds stronger orderings and scopes that remove a fault, by analysing its log with them."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fencepost.checker.analysis import Analysis, Placement, Setting, SiteTable
from fencepost.checker.kernels.events import JUDGED
from fencepost.checker.reports.reordering import Reordering
from fencepost.core.abi.tracing import Kind, Traced
from fencepost.core.targets.memory_model import Ordering, Scope

_READING = (Kind.LOAD, Kind.UPDATE, Kind.EXCHANGE, Kind.FENCE)
_WRITING = (Kind.STORE, Kind.UPDATE, Kind.EXCHANGE, Kind.FENCE)
_MAX_TRIAL_EVENTS = 1 << 27
"""The most events that all the trials together may analyse."""

Events: TypeAlias = np.ndarray[Any, Any]
PlaceOf: TypeAlias = Callable[[int], Hashable]
"""Gives a site's source location, by which the copies of one call are grouped."""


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


def _candidates(
    sites: Sequence[Traced | None], used: Iterable[int], place_of: PlaceOf
) -> tuple[list[Fix], list[Fix], list[Fix]]:
    """Returns the fixes of the `used` sites: to seq_cst, to acquire or release, and of scopes."""
    copies: dict[Hashable, list[int]] = {}
    for at, site in enumerate(sites):
        if site and site.kind in (*_READING, *_WRITING):
            copies.setdefault((place_of(at), site[:3]), []).append(at)
    total, orders, scopes, wanted = list[Fix](), list[Fix](), list[Fix](), set(used)
    for group in map(tuple, copies.values()):
        if (site := sites[group[0]]) and not wanted.isdisjoint(group):
            if site.order is not Ordering.SEQ_CST:
                total.append(Fix(group, Ordering.SEQ_CST))
            if site.kind in _READING and not site.order.acquires:
                orders.append(Fix(group, Ordering.ACQUIRE))
            if site.kind in _WRITING and not site.order.releases:
                orders.append(Fix(group, Ordering.RELEASE))
            if site.scope in (Scope.BLOCK, Scope.CLUSTER):
                scopes.append(Fix(group, Scope.DEVICE))
    return total, orders, scopes


def _fewest(kept: list[Fix], events: int, suffice: Callable[[Sequence[Fix]], bool]) -> list[Fix]:
    """Drops each fix in turn that is not needed.

    The result is empty if even all of them are too few, or if the trials would take too long.
    """
    if not kept or (1 + len(kept)) * events > _MAX_TRIAL_EVENTS or not suffice(kept):
        return []
    for fix in list(kept):
        if suffice(fewer := [each for each in kept if each is not fix]):
            kept = fewer
    return kept


def fixes_for_race(
    setting: Setting, sites: Sequence[Traced | None], events: Events, place_of: PlaceOf
) -> list[Fix]:
    """Returns a minimal set of fixes that together remove the race at the last event."""
    used = np.flatnonzero(np.bincount(events[:, 0] & 0xFFFFFFFF)).tolist()
    _, orders, scopes = _candidates(sites, used, place_of)

    def remove_race(fixes: Sequence[Fix]) -> bool:
        return not Analysis.replay(setting, SiteTable(_with_fixes(sites, fixes)), events).race

    # The fixes that are tried first are the likeliest to be dropped. So updates come first: they
    # are usually counters, which are not meant to order anything.
    orders.sort(key=lambda fix: (sites[fix.sites[0]] or ())[:1] != (Kind.UPDATE,))
    return _fewest([*orders, *scopes], len(events), remove_race)


def _on_cycle(
    sites: Sequence[Traced | None], reordering: Reordering, placement: Placement
) -> SiteTable:
    """Returns the sites with only the seq_cst fences that lie on the cycle.

    Another fence might rule the cycle out in this order of the threads, but not in every order.
    """
    inside = reordering.following if placement is Placement.BEFORE else reordering.leading
    kept = [
        site._replace(order=Ordering.ACQ_REL)
        if site and site.order is Ordering.SEQ_CST and at not in inside
        else site
        for at, site in enumerate(sites)
    ]
    return SiteTable(kept, placement)


def fixes_for_reordering(
    setting: Setting,
    sites: Sequence[Traced | None],
    events: Events,
    place_of: PlaceOf,
    reordering: Reordering,
) -> list[Fix]:
    """Returns a minimal set of fixes with which the cycle could not have come about."""
    total, orders, scopes = _candidates(sites, reordering.leading | reordering.following, place_of)
    events = events[: reordering.positions[-1] + 1].copy()
    events[reordering.positions, 2] |= JUDGED
    # Legalized code has its fences already, before its accesses.
    is_legalized = any(site and site.source for site in sites)
    placements = (Placement.BEFORE, Placement.AFTER)[: 2 - is_legalized]

    def rule_it_out(fixes: Sequence[Fix]) -> bool:
        tables = (_on_cycle(_with_fixes(sites, fixes), reordering, each) for each in placements)
        return all(Analysis.replay(setting, x, events).totals["is_ruled_out"] for x in tables)

    def preference(fix: Fix) -> tuple[bool, bool]:
        is_fence = (sites[fix.sites[0]] or ())[:1] == (Kind.FENCE,)
        return is_fence, not reordering.communicating.isdisjoint(fix.sites)

    kept = [*sorted(total, key=preference), *sorted(orders, key=preference), *scopes]
    return _fewest(kept, 2 * len(events), rule_it_out)
