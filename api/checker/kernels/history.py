"""All that the analysis remembers of a launch, and a hash table for the parts that are sparse.

The row 0 of each pool stands for none. The host makes the pools larger when they run short.
"""

from typing import Any, NamedTuple

import numpy as np


def _record(names: str, **wide: Any) -> np.dtype[Any]:
    return np.dtype([*wide.items(), *((name, np.int32) for name in names.split())], align=True)


TOTALS = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("block_size", "shared_start", "shared_end"),
            *("nodes", "rows", "cells", "entries", "free_entry", "hashed_rows"),
            *("grid_barrier", "root", "search", "frontier", "steps"),
            *("event", "rival", "first_unset"),
        )
    ]
)
SITE = _record("kind size acquires releases is_wide is_local")
THREAD = _record(
    "knows near_fence far_fence near_seen far_seen groups awaited has_met", index=np.int64
)
NODE = _record("fact first second search")
FACT = _record("node search")
ROW = _record("tag next value version owner", key=np.int64)
ENTRY = _record("thread clock site next home is_of_one_block")
VERDICT = _record("home node")
LISTS = 6


class History(NamedTuple):
    totals: Any
    """One record. `rival` is the entry with which the event at `event` races."""
    sites: Any
    threads: Any
    barriers: Any
    """For each block, the node of its latest."""
    facts: Any
    nodes: Any
    frontier: Any
    rows: Any
    buckets: Any
    cells: Any
    entries: Any
    recent: Any
    verdicts: Any


def hashed(key: int, tag: int, size: int) -> int:
    """`size` is a power of two."""
    return ((key * 0x2545F4914F6CDD1D + tag) * 0x5851F42D4C957F2D >> 32) & size - 1


def find(h: History, key: int, tag: int) -> int:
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
    """After the host has put in more buckets."""
    for at in range(int(h.totals[0].hashed_rows), int(h.totals[0].rows)):
        _link(h, at)
    h.totals[0]["hashed_rows"] = h.totals[0].rows
