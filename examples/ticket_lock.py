"""A fair lock: threads take a ticket, and enter in that order."""

from typing import NamedTuple

import numpy as np

import fencepost as fp

NEXT, SERVING = 0, 1
PATIENCE = 500_000_000


class TicketLock(NamedTuple):
    counters: fp.Array

    def acquire(self):
        # Taking a ticket publishes nothing. The wait has to see the last holder's writes.
        ticket = fp.atomic.add(self.counters, NEXT, 1, order="relaxed")
        for _ in range(PATIENCE):
            if fp.atomic.load(self.counters, SERVING, order="acquire") == ticket:
                return ticket
        raise TimeoutError(f"ticket {ticket} was never served")

    def release(self, ticket):
        fp.atomic.store(self.counters, SERVING, ticket + 1, order="release")


@fp.kernel
def append(lock, length, log):
    ticket = lock.acquire()
    log[length[0]] = ticket, fp.global_idx.x
    length[0] += 1
    lock.release(ticket)


def main():
    log = fp.empty((16 * 32, 2), np.int32)
    append[16, 32](TicketLock(fp.zeros(2, np.uint32)), fp.zeros(1, np.int32), log)
    tickets, threads = log.numpy().T.tolist()
    assert tickets == sorted(threads) == list(range(len(log)))
    print(f"{len(log)} threads on {log.device} each held the lock once, in ticket order.")


if __name__ == "__main__":
    main()
