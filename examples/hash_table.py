"""A lock-free hash table with open addressing, which counts how often each key occurs."""

from typing import NamedTuple

import numpy as np

import fencepost as fp

EMPTY = 2**64 - 1


class Table(NamedTuple):
    keys: fp.Array
    counts: fp.Array

    def slot_for(self, key):
        """Finds the slot of `key`, or claims one. A key is its own data, so relaxed will do."""
        start = int(key * 0x9E3779B97F4A7C15 >> 33)
        for probe in range(len(self.keys)):
            slot = (start + probe) % len(self.keys)
            old, claimed = fp.atomic.compare_exchange(self.keys, slot, EMPTY, key, order="relaxed")
            if claimed or old == key:
                return slot
        raise OverflowError(f"the table is full, so there is no room for {key}")


@fp.kernel
def count(keys, table):
    for key in keys[fp.global_idx.x :: fp.global_dim.x]:
        fp.atomic.add(table.counts, table.slot_for(key), 1, order="relaxed")


def main():
    keys = np.random.default_rng(0).zipf(1.3, 200_000).astype(np.uint64)
    table = Table(fp.full(1 << 16, EMPTY, np.uint64), fp.zeros(1 << 16, np.int64))
    count[64, 128](fp.asarray(keys), table)
    found = dict(zip(table.keys.numpy(), table.counts.numpy(), strict=True))
    del found[EMPTY]
    assert found == dict(zip(*np.unique(keys, return_counts=True), strict=True))
    print(f"{len(keys):,} keys, {len(found):,} distinct, counted on {table.keys.device}.")


if __name__ == "__main__":
    main()
