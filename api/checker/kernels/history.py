"""The state of the analysis of one launch, and a hash table for the parts that are sparse.

Nodes, rows, cells and entries are allocated from *pools*: arrays that the host enlarges when they
are nearly full. They refer to each other by index, and the index 0 means none.
"""

from typing import Any, NamedTuple

import numpy as np

from fencepost.core.abi.tracing import Kind

KINDS = {kind: number for number, kind in enumerate(Kind)}
"""The number of each kind of event."""


def _record(names: str, **wide: Any) -> np.dtype[Any]:
    """Returns a record type with the fields in `wide`, then an int32 for each word of `names`."""
    return np.dtype([*wide.items(), *((name, np.int32) for name in names.split())], align=True)


TOTALS = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("block_size", "shared_start", "shared_end"),
            *("nodes", "rows", "cells", "entries", "free_entry", "hashed_rows"),
            *("grid_barrier", "root", "search", "frontier", "steps"),
            *("event", "racing", "first_uninitialised"),
            *("locations", "writes", "device_order", "visit", "has_forgotten"),
            *("is_weak", "is_stepped", "has_mixed_sizes", "patience", "chance", "random", "forced"),
            *("is_ruled_out", "promise", "promise_depths", "promised_to_device", "is_broken"),
        )
    ]
)
"""The scalars of the analysis.

- `nodes`, `rows`, `cells` and `entries` count what is used of each pool. `free_entry` heads the
  list of freed entries, and the rows below `hashed_rows` are in the hash table.
- `grid_barrier` is the node of the latest grid barrier.
- `search` numbers the current search of the graph, `root` is its start, and `frontier` is the size
  of its heap. `steps` counts the work of all searches, in the graph and in shadow memory.
- `event` is the position in the current batch, and `racing` the entry that races with that event.
  `first_uninitialised` is the position of the batch's first uninitialised read, or -1.
- `locations` and `writes` count those that `coherence` has recorded, and `visit` numbers the
  searches of `visibility`. `device_order` is the node of the latest seq_cst fence of device scope.
  `has_forgotten` is set once a bound has kept a thread from a write that it might have seen.
- `is_weak` says whether the threads make requests, and `has_mixed_sizes` whether their atomics
  differ in size. A write can be missed `patience` times.
- An access misses writes with a `chance` out of 256, by the generator `random`. In stepped code it
  misses `forced` writes instead, and if that is negative the request is only an announcement.
- `promise` is the serial number of the write that is promised and not yet made, or 0. A promise
  `is_broken` if the write turned out otherwise. `promise_depths` are those that one could have,
  and `promised_to_device` is the node that it has released to the device so far.
- In a replay, `is_ruled_out` is set if an event that is `JUDGED` could not have missed its writes.
"""
SITE = _record("kind size acquires releases has_device_scope is_local orders_before orders_after")
"""`orders_before` and `orders_after` say where the site takes a place in the seq_cst order."""
THREAD = _record(
    "node block_fence device_fence block_seen device_seen groups awaited has_synced "
    "ordered_node unordered",
    index=np.int64,
)
"""The state of one thread.

- `node` is the node that happens before the thread's next access.
- `block_fence` and `device_fence` are the nodes of its latest release fences of at least that
  scope.
- `block_seen` and `device_seen` join the releases that its relaxed reads have observed, which a
  later fence may acquire.
- `groups` counts its committed groups of asynchronous copies, and `awaited` those it has waited
  for.
- `has_synced` is set if another lane has already handled its pending warp barrier.
- `ordered_node` is its node after its latest seq_cst fence. `unordered` has a bit for each scope in
  which it has written or seen a write since then.
- `index` is the index that it runs in a launch over a shape.
"""
NODE = _record("actor first second search fences visit")
"""A node of the happens-before graph: its actor, two predecessors, and its latest search and visit.

`fences` is a third predecessor, for the seq_cst fences before this one. It limits which writes a
thread can miss, but as in C++ it does not order plain accesses.
"""
ACTOR = _record("node search visited_node visit")
"""For a thread or a block, the newest of its nodes that one search, and one visit, has found."""
ROW = _record("tag next value version owner releases", key=np.int64)
"""A row of the hash table, found by `key` and `tag`. `next` chains the rows of one bucket.

The table holds the pages of `shadow`, the locations of `coherence`, and the release sequences and
awaited copies of `synchronising`. Each gives the other fields a meaning of its own.
"""
ENTRY = _record("thread clock site next list_id is_of_one_block")
"""One access in a list of shadow memory.

`clock` is the number of nodes at the time of the access, or `~group` for an asynchronous copy.
`list_id` is the list that owns the entry. `is_of_one_block` says that this entry and all that
follow it come from one block.
"""
VERDICT = _record("list_id node")
"""Records that no entry of a list races with any thread that is at `node`."""
KEPT_WRITES, READERS = 16, 8
"""How many writes of a location are kept, and how many threads that have read each."""
LOCATION = _record("count", address=np.int64, order=(np.int8, KEPT_WRITES))
"""An atomic location. `order` has the places of its `count` writes, newest first."""
WRITE = _record(
    "thread clock is_update continues release device_releases releases misses is_settled readers",
    low=np.int64,
    high=np.int64,
    serial=np.int64,
    reader_threads=(np.int32, READERS),
    reader_clocks=(np.int32, READERS),
)
"""One write of a location, with its bits, and its `serial` number among all writes.

- `continues` says that it belongs to the release sequence of the write before it.
- `release` is the node that it releases to its own block. `device_releases` and `releases` join
  those of its sequence so far: the ones of device scope, and all of them.
- No thread can miss it any more once it `is_settled`.
"""
REQUEST = _record(
    "site depths needs_ordering read_early acquired_early",
    address=np.int64,
    expected=np.int64,
    since=np.int64,
    seen=np.int64,
)
"""In stepped code, what a thread has announced; `site` is -1 if nothing.

`depths` has a bit for each possible answer, among the writes from the serial number `since` on.
`seen` is the low bits that its latest access found. `read_early` is the scope in which it has read
the promised write, and `acquired_early` that in which it has acquired it: 1 for a block, and 2 for
the device.
"""
LISTS = 6
"""The number of lists in a shadow cell: one for each category of access."""


class History(NamedTuple):
    """All the arrays of the analysis. Most hold the record type of the same name above."""

    totals: Any
    """A single `TOTALS` record."""
    sites: Any
    threads: Any
    barriers: Any
    """For each block, the node of its latest barrier."""
    actors: Any
    nodes: Any
    frontier: Any
    """The nodes that the current search has found but not expanded, as a max-heap."""
    rows: Any
    buckets: Any
    """The first row of each bucket of the hash table."""
    cells: Any
    """Shadow memory: the first entry of each list, with `LISTS` lists for each cell."""
    entries: Any
    recent: Any
    """A direct-mapped cache of a thread's latest entry in a list."""
    verdicts: Any
    """A direct-mapped cache of lists that were found to have no race."""
    block_orders: Any
    """For each block, the node of its latest seq_cst fence."""
    locations: Any
    """The atomic locations that were first written most recently, as a ring."""
    writes: Any
    """`KEPT_WRITES` places for each location."""
    requests: Any
    """One for each thread, if the code `is_stepped`."""
    log: Any
    """The words of the log, which `core/abi/tracing.py` describes."""


def hashed(key: int, tag: int, size: int) -> int:
    """Returns a hash of `key` and `tag` that is less than `size`, a power of two."""
    return ((key * 0x2545F4914F6CDD1D + tag) * 0x5851F42D4C957F2D >> 32) & size - 1


def find(h: History, key: int, tag: int) -> int:
    """Returns the row with this key and tag, or 0."""
    at = int(h.buckets[hashed(key, tag, len(h.buckets))])
    while at and not (h.rows[at].key == key and h.rows[at].tag == tag):
        at = int(h.rows[at].next)
    return at


def find_or_add(h: History, key: int, tag: int) -> int:
    if not (at := find(h, key, tag)):
        at = int(h.totals[0].rows)
        h.totals[0]["rows"] = h.totals[0]["hashed_rows"] = at + 1
        h.rows[at]["key"], h.rows[at]["tag"] = key, tag
        _link(h, at)
    return at


def _link(h: History, at: int) -> None:
    bucket = hashed(int(h.rows[at].key), int(h.rows[at].tag), len(h.buckets))
    h.rows[at]["next"], h.buckets[bucket] = h.buckets[bucket], at


def rehash(h: History) -> None:
    """Links the rows that are missing from the table, after the host has enlarged `buckets`."""
    for at in range(int(h.totals[0].hashed_rows), int(h.totals[0].rows)):
        _link(h, at)
    h.totals[0]["hashed_rows"] = h.totals[0].rows
