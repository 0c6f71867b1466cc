"""A queue whose workers add more work: adaptive integration, which splits intervals as needed."""

import math
from typing import NamedTuple

import numpy as np

import fencepost as fp

HEAD, TAIL, UNFINISHED = 0, 1, 2
PATIENCE = 500_000_000


class Queue(NamedTuple):
    items: fp.Array
    ready: fp.Array
    counters: fp.Array

    def put(self, item):
        fp.atomic.add(self.counters, UNFINISHED, 1, order="relaxed")
        slot = fp.atomic.add(self.counters, TAIL, 1, order="relaxed")
        self.items[slot] = item
        fp.atomic.store(self.ready, slot, True, order="release")

    def claim(self):
        """The slot of the next item, or -1 once all work is done."""
        slot = fp.atomic.add(self.counters, HEAD, 1, order="relaxed")
        for _ in range(PATIENCE):
            if fp.atomic.load(self.ready, slot, order="acquire"):
                return slot
            if fp.atomic.load(self.counters, UNFINISHED, order="relaxed") == 0:
                return -1
        raise TimeoutError

    def finish(self):
        fp.atomic.sub(self.counters, UNFINISHED, 1, order="relaxed")


def simpson(f, a, b):
    return (b - a) / 6 * (f(a) + 4 * f((a + b) / 2) + f(b))


@fp.kernel
def integrate(f, queue, total):
    while (slot := queue.claim()) >= 0:
        a, b = queue.items[slot]
        middle = (a + b) / 2
        fine = simpson(f, a, middle) + simpson(f, middle, b)
        if abs(fine - simpson(f, a, b)) < 1e-12:
            fp.atomic.add(total, 0, fine, order="relaxed")
        else:
            queue.put((a, middle))
            queue.put((middle, b))
        queue.finish()


def main():
    capacity = 1 << 16
    queue = Queue(
        fp.empty((capacity, 2)), fp.zeros(capacity, bool), fp.asarray([0, 1, 1], np.int32)
    )
    queue.items[0], queue.ready[0] = (0, 1), True
    total = fp.zeros(1)
    integrate[8, 32](lambda x: 4 * math.sqrt(1 - x * x), queue, total)
    assert abs(total.item() - math.pi) < 1e-10
    print(
        f"{queue.counters[TAIL].item()} intervals on {total.device} give pi = {total.item():.10f}."
    )


if __name__ == "__main__":
    main()
