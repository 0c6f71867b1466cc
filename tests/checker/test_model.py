"""Random logs through the analysis, and through the memory model as plainly as it can be put."""

import random
from collections import defaultdict

import numpy as np
import pytest

from fencepost.checker.analysis import Analysis, Setting, SiteTable
from fencepost.core.abi.tracing import Kind, Traced
from fencepost.core.targets.memory_model import Ordering, Scope

pytestmark = pytest.mark.compiles_once
BLOCKS, SIZE = 3, 3
ATOMIC = (Kind.LOAD, Kind.STORE, Kind.UPDATE)


class Model:
    """Each thread has the set of all events that happen before its next one."""

    def __init__(self):
        self.before = [set() for _ in range(BLOCKS * SIZE)]
        self.fences, self.seen, self.sequences = (defaultdict(list) for _ in range(3))
        self.writers, self.accesses = {}, []

    @staticmethod
    def reach(a, b, *scopes):
        return a // SIZE == b // SIZE or Scope.BLOCK not in scopes

    def acquire(self, thread, scope, releases):
        for other, its_scope, events in releases:
            if self.reach(thread, other, scope, its_scope):
                self.before[thread] |= events

    def races(self, thread, site, address):
        """Whether this event would, given what its own acquire brings."""
        known = set(self.before[thread])
        if site.kind in (Kind.LOAD, Kind.UPDATE) and site.order.acquires:
            for other, scope, events in self.sequences[address]:
                known |= events if self.reach(thread, other, site.scope, scope) else set()
        for number, (other, its, at) in enumerate(self.accesses):
            kinds = {site.kind, its.kind}
            overlaps = at < address + site.size and address < at + its.size
            is_strong = kinds <= {*ATOMIC} and self.reach(thread, other, site.scope, its.scope)
            if (
                overlaps
                and kinds - {Kind.READ, Kind.LOAD}
                and not is_strong
                and number not in known
            ):
                return True
        return False

    def run(self, thread, site, address, mask):
        def narrowed(releases):
            narrow = site.scope is Scope.BLOCK
            return [(t, Scope.BLOCK if narrow else scope, events) for t, scope, events in releases]

        first, own = thread // SIZE * SIZE, self.before[thread]
        if site.kind in (Kind.BARRIER, Kind.GRID_BARRIER, Kind.WARP_SYNC):
            members = [first + lane for lane in range(SIZE) if mask >> lane & 1]
            members = range(BLOCKS * SIZE) if site.kind is Kind.GRID_BARRIER else members
            everything = set().union(*(self.before[member] for member in members))
            for member in members:
                self.before[member] |= everything
        elif site.kind is Kind.FENCE:
            self.acquire(thread, site.scope, self.seen[thread] * site.order.acquires)
            self.fences[thread] += [(thread, site.scope, set(own))] * site.order.releases
        else:
            own.add(len(self.accesses))
            self.accesses.append((thread, site, address))
        if site.kind in (Kind.LOAD, Kind.UPDATE):
            self.acquire(thread, site.scope, self.sequences[address] * site.order.acquires)
            self.seen[thread] += narrowed(self.sequences[address])
        if site.kind is Kind.WRITE:
            for at in range(address, address + site.size):
                self.sequences[at] = []
        if site.kind in (Kind.STORE, Kind.UPDATE):
            if site.kind is Kind.STORE:
                self.sequences[address] = [r for r in self.sequences[address] if r[0] == thread]
            mine = [(thread, site.scope, set(own))] * site.order.releases
            self.sequences[address] += narrowed(self.fences[thread]) + mine


def random_event(rng, owners):
    thread, mask, address = rng.randrange(BLOCKS * SIZE), 2**SIZE - 1, 0
    kind = rng.choices(
        [
            Kind.READ,
            Kind.WRITE,
            *ATOMIC,
            Kind.FENCE,
            Kind.BARRIER,
            Kind.WARP_SYNC,
            Kind.GRID_BARRIER,
        ],
        [30, 20, 14, 4, 14, 8, 2, 2, 0.2],
    )[0]
    order, scope = rng.choice(list(Ordering)), rng.choice([Scope.BLOCK, *[Scope.DEVICE] * 4])
    site = Traced(kind, order, scope)
    if kind in ATOMIC or (kind is Kind.READ and rng.random() < 0.1):
        address, site = 512 + 4 * rng.randrange(3), site._replace(size=4)
    elif kind in (Kind.READ, Kind.WRITE):
        size = rng.choice([1, 4, 4, 8])
        address, site = 248 + size * rng.randrange(16 // size), site._replace(size=size)
    elif kind is Kind.WARP_SYNC:
        mask = rng.getrandbits(SIZE) | 1 << thread % SIZE
    if kind is Kind.STORE and owners.get(address, {thread}) > {thread}:
        # The analysis gives up a thread's own releases once another's update has joined them.
        site = site._replace(kind=Kind.UPDATE)
    return thread, site, address, mask


def random_log(seed):
    """Events of which only the last races, unless it gives False."""
    rng, model, sites, events, owners = random.Random(seed), Model(), [], [], {}
    for left in range(rng.randrange(20, 300), -1, -1):
        thread, site, address, mask = random_event(rng, owners)
        races = bool(site.size) and model.races(thread, site, address)
        if races and left > 5:
            continue
        lanes = [lane for lane in range(SIZE) if mask >> lane & 1]
        group = (
            [thread // SIZE * SIZE + n for n in lanes] if site.kind is Kind.WARP_SYNC else [thread]
        )
        events += [(each << 32 | len(sites), address, mask) for each in group]
        sites.append(site)
        if races:
            return sites, events, True
        model.run(thread, site, address, mask)
        if site.kind in (Kind.STORE, Kind.UPDATE):
            owners[address] = {thread} | (
                owners.get(address, set()) if site.kind is Kind.UPDATE else set()
            )
    return sites, events, False


def test_the_analysis_finds_just_the_races_of_the_model():
    outcomes = []
    for seed in range(400):
        sites, events, races = random_log(seed)
        analysis = Analysis.replay(
            Setting(BLOCKS * SIZE, SIZE, range(0)), SiteTable(sites), np.array(events)
        )
        assert (bool(analysis.race), analysis.events) == (races, len(events) - races), seed
        outcomes.append(races)
    assert set(outcomes) == {False, True}
