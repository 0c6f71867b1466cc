"""A thread that makes progress is not deadlocked, and one that only waits is."""

import numpy as np
import pytest
from support import codes, example, load

import fencepost as fp
from fencepost.checker import deadlocks

pytestmark = pytest.mark.compiles_once
MULTIPLIER, MASK = 1103515245, 2**31 - 1


def after_steps(steps):
    """What `x = x * MULTIPLIER & MASK` makes of 1 in so many steps."""
    return pow(MULTIPLIER, steps, MASK + 1)


@pytest.fixture
def impatient(monkeypatch):
    """Short epochs, after which the checker judges a wait within some thousands of tries."""
    monkeypatch.setattr(deadlocks, "_EPOCH_TRIES", 1 << 11)


def test_forty_million_private_steps_are_no_deadlock():
    @fp.kernel
    def compute(flag, out, steps):
        if fp.block_idx.x == 0:
            x, i = 1, 0
            while i < steps:
                x, i = x * MULTIPLIER & MASK, i + 1
            out[0] = x
            fp.atomic.store(flag, 0, 1, order="release")
        else:
            while not fp.atomic.load(flag, 0, order="acquire"):
                pass
            out[1] = out[0]

    for seed in range(3):
        with fp.check(seed):
            compute[2, 1](np.zeros(1, np.int32), out := np.zeros(2, np.int64), 40_000_000)
        assert out.tolist() == [after_steps(40_000_000)] * 2


def kernel_of(folder, body):
    """Block 0 runs the body, and then lets the others go. No other block sets `flags[1:]`."""
    lines = "".join(f"        {line}\n" for line in body.strip().splitlines())
    source = f"""
def step(x):
    return x * {MULTIPLIER} & {MASK}

def stop(flags, i=1):
    return fp.atomic.load(flags, i) != 0

@fp.kernel
def k(flags, out, table, n):
    x, i = 1, 0
    if fp.block_idx.x == 0:
{lines}        out[fp.thread_idx.x] = x
        fp.atomic.store(flags, 0, 1)
    while not fp.atomic.load(flags, 0):
        pass
"""
    return load(folder, source)["k"]


def run(kernel, n, seed, threads):
    out, table = np.zeros(threads, np.int64), np.arange(1, STEPS + 2)
    with fp.check(seed):
        kernel[2, threads](np.zeros(9, np.int32), out, table, n)
    return out.tolist()


STEPS = 60_000
COMPUTED = after_steps(STEPS)
# Each has its result, for `n = STEPS`.
PROGRESS = {
    "a while loop": ("while i < n:\n    x, i = step(x), i + 1", COMPUTED),
    "a for loop that may stop": (
        "for _ in range(n):\n    x = step(x)\n    if stop(flags): break",
        COMPUTED,
    ),
    "a while loop that may stop": (
        "while i < n and not stop(flags):\n    x, i = step(x), i + 1",
        COMPUTED,
    ),
    "a search with no counter": (
        f"while x != {COMPUTED} and not stop(flags):\n    x = step(x)",
        COMPUTED,
    ),
    "a float that converges": (
        "y = 0.0\nwhile y < n / 2 and not stop(flags):\n    y += 0.5\nx = int(2 * y)",
        STEPS,
    ),
    "a view that shrinks": (
        "rest = table[:]\nwhile len(rest) > 1 and not stop(flags):\n    rest = rest[1:]\n"
        "x = int(rest[0])",
        STEPS + 1,
    ),
    "a chain of plain loads": (
        "while table[x] <= n and not stop(flags):\n    x = int(table[x])",
        STEPS,
    ),
    "a computation inside a wait": (
        "while not stop(flags):\n    i = 0\n    while i < n:\n        x, i = step(x), i + 1\n"
        "    fp.block.sync()\n    fp.atomic.store(flags, 1, 1)\n    fp.block.sync()",
        COMPUTED,
    ),
    "short waits inside a computation": (
        "for _ in range(n):\n    x, i = step(x), 1\n"
        "    while fp.atomic.load(flags, i) == 0 and i < 3: i += 1",
        COMPUTED,
    ),
    "a wait that sets its own flag in the end": (
        "while not stop(flags, 1 + fp.thread_idx.x):\n    x, i = step(x), i + 1\n"
        "    if i == n: fp.atomic.store(flags, 1 + fp.thread_idx.x, 1)",
        COMPUTED,
    ),
    "a count that is kept by exchanges": (
        "me = 1 + fp.thread_idx.x\n"
        "while fp.atomic.exchange(flags, me, fp.atomic.load(flags, me) + 1) < n // 10: pass",
        1,
    ),
    "a count in memory, twice over": (
        "for _ in range(2):\n    out[fp.thread_idx.x] = 0\n"
        "    while out[fp.thread_idx.x] < n and not stop(flags): out[fp.thread_idx.x] += 1",
        1,
    ),
    "a count that another thread watches": (
        "while not stop(flags) and fp.block_dim.x > 1:\n"
        "    if fp.thread_idx.x: fp.atomic.add(flags, 2, 1)\n"
        "    elif fp.atomic.load(flags, 2) > n: fp.atomic.store(flags, 1, 1)",
        1,
    ),
    "a stored value that changes in the end": (
        "while not stop(flags, 1 + fp.thread_idx.x):\n    i += 1\n"
        "    fp.atomic.store(flags, 1 + fp.thread_idx.x, i == n)",
        1,
    ),
    "steps between barriers": (
        "while not fp.block.any(i == n // 4 or stop(flags)):\n    x, i = step(x), i + 1",
        after_steps(STEPS // 4),
    ),
}


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("name", PROGRESS)
def test_progress_is_no_deadlock(name, tmp_path):
    body, expected = PROGRESS[name]
    kernel = kernel_of(tmp_path, body)
    for seed, threads in ((0, 1), (2, 3)):
        assert run(kernel, STEPS, seed, threads) == [expected] * threads


# Far too many tries to run, so the checker has to skip them, and get the same result.
PATIENCE = 3_000_000_000
BOUNDED = {
    "for": ("for _ in range(n):\n    if stop(flags): break\nelse:\n    x = 5", 5),
    "for, downwards": ("for _ in range(n, 0, -3):\n    if stop(flags): break\nelse:\n    x = 5", 5),
    "while": ("while not stop(flags) and x < n:\n    x += 1", PATIENCE),
    "while, inclusive": ("while x <= n and not stop(flags):\n    x += 1", PATIENCE + 1),
    "while, downwards": ("x = n\nwhile not stop(flags) and x != -7:\n    x -= 1", -7),
    "two bounds": (
        "half = n // 2\nwhile not stop(flags) and x < n:\n    x += 1\n"
        "    if x == half: i = 9\nx += i",
        PATIENCE + 9,
    ),
    "with a barrier on the way out": (
        "for _ in range(n):\n    if stop(flags):\n        fp.block.sync()\n        break",
        1,
    ),
    "with a back-off": (
        "for _ in range(n):\n    if stop(flags): break\n    x = min(2 * x, 64)",
        64,
    ),
    "inside a loop": (
        "for _ in range(3):\n    i = 0\n    while not stop(flags) and i < n: i += 1\n    x += i",
        3 * PATIENCE + 1,
    ),
}


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("name", BOUNDED)
def test_a_wait_with_a_bound_runs_out(name, tmp_path):
    body, expected = BOUNDED[name]
    kernel = kernel_of(tmp_path, body)
    for seed, threads in ((0, 1), (2, 40)):
        assert run(kernel, PATIENCE, seed, threads) == [expected] * threads


@pytest.mark.usefixtures("impatient")
def test_the_wait_with_the_nearest_bound_runs_out_first():
    @fp.kernel
    def wait(flag, saw):
        for _ in range(10**9 * (1 + fp.global_idx.x)):
            if fp.atomic.load(flag, 0):
                saw[fp.global_idx.x] = True
                break
        fp.atomic.store(flag, 0, 1)

    for seed in range(5):
        with fp.check(seed):
            wait[2, 2](np.zeros(1, np.int32), saw := np.zeros(4, bool))
        assert saw.tolist() == [False, True, True, True]


@pytest.mark.usefixtures("impatient")
def test_tries_that_print_or_write_are_not_skipped(tmp_path, capsys):
    loop = "for _ in range(n):\n    if stop(flags): break\n    "
    run(kernel_of(tmp_path, loop + "print(1)"), 12_000, 0, 1)
    assert capsys.readouterr().out == "1\n" * 12_000
    counting = kernel_of(tmp_path, loop + "fp.atomic.add(flags, 2, 1)\nx = int(flags[2])")
    assert run(counting, 12_000, 0, 1) == [12_000]


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(
    ("body", "error"),
    [
        (
            "for i in range(n):\n    if stop(flags): return\n    out[0] += i\nraise KeyError",
            KeyError,
        ),
        ("while not stop(flags):\n    table[i] = 0\n    i += 1", IndexError),
    ],
)
def test_a_loop_that_writes_until_it_raises_is_run_to_its_end(body, error, tmp_path):
    with pytest.raises(error):
        run(kernel_of(tmp_path, body), STEPS, 0, 1)


DEADLOCKS = {
    "a count of the tries": "while not stop(flags):\n    x += 1",
    "a back-off": (
        "while not stop(flags):\n    i = 0\n    while i < x: i += 1\n    x = min(2 * x, 300)"
    ),
    "a random back-off": (
        "while not stop(flags):\n    x = step(x)\n    for _ in range(x % 8): fp.atomic.fence()"
    ),
    "a long back-off of fences": (
        "while not stop(flags):\n    for _ in range(x): fp.atomic.fence()\n    x = min(2 * x, 256)"
    ),
    "a poll now and then": "while True:\n    x += 1\n    if x % 10 == 0 and stop(flags): break",
    "a round of flags": "while x == 4 or not stop(flags, x):\n    x = x % 8 + 1",
    "random flags": "while not stop(flags, 1 + (x >> 16) % 8):\n    x = step(x)",
    "a timeout that raises": (
        "for _ in range(n):\n    if stop(flags): break\nelse:\n    raise TimeoutError"
    ),
    "a timeout that asserts": "while not stop(flags):\n    x += 1\n    assert x < n",
    "a bounded wait that is tried again": (
        "while True:\n    for _ in range(n):\n        if stop(flags): return"
    ),
    "a lock taken by or": "fp.atomic.store(flags, 1, 1)\nwhile fp.atomic.or_(flags, 1, 1): pass",
    "a lock taken with the thread's number": (
        "fp.atomic.store(flags, 1, 1)\n"
        "while fp.atomic.exchange(flags, 1, 1 + fp.thread_idx.x): pass"
    ),
    "a test and then a test-and-set": (
        "fp.atomic.store(flags, 2, 1)\nwhile stop(flags) or fp.atomic.exchange(flags, 2, 1): pass"
    ),
    "a vote": "while not fp.warp.any(stop(flags)): x += 1",
    "a plain load": "while not flags[1]: pass",
    "a plain load, with a count of the tries": "while not flags[1]: x += 1",
    "a plain load, and a write": "while not flags[1]: out[fp.thread_idx.x] += 1",
    "a count in memory": "while not stop(flags): out[fp.thread_idx.x] += 1",
    "a count that is stored": "while not stop(flags):\n    x += 1\n    out[fp.thread_idx.x] = x",
    "an atomic count beside the flag": "while not stop(flags): fp.atomic.add(flags, 2, 1)",
    "a semaphore": "while fp.atomic.sub(flags, 1, 1) <= 0: fp.atomic.add(flags, 1, 1)",
    "a flag that is raised and lowered": (
        "me = 1 + fp.thread_idx.x\nwhile True:\n    fp.atomic.store(table, me, 1)\n"
        "    if stop(flags): break\n    fp.atomic.store(table, me, 0)"
    ),
}


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("name", DEADLOCKS)
def test_a_wait_that_nothing_can_end_is_a_deadlock(name, tmp_path):
    kernel = kernel_of(tmp_path, DEADLOCKS[name])
    for seed, threads in ((0, 1), (2, 3)):
        with pytest.raises(fp.RaceError) as error:
            run(kernel, PATIENCE, seed, threads)
        assert codes(error) == ["E0604"]


def test_a_ticket_lock_that_is_never_given_back_is_a_deadlock():
    lock = example("ticket_lock")["TicketLock"](np.zeros(2, np.uint32))
    with fp.check(), pytest.raises(fp.RaceError, match=r"(?s)E0604.*and 510 others wait"):
        fp.kernel(lambda lock: (lock.acquire(), None)[1])[16, 32](lock)


@pytest.mark.usefixtures("impatient")
def test_a_computation_that_ends_by_raising_is_no_deadlock(tmp_path):
    body = f"while not stop(flags):\n    x = step(x)\n    if x == {COMPUTED}: raise StopIteration"
    with pytest.raises(StopIteration):
        run(kernel_of(tmp_path, body), STEPS, 0, 1)


@pytest.mark.usefixtures("impatient")
def test_more_blocks_start_for_threads_that_write_as_they_wait():
    @fp.kernel
    def gather(arrived, tries):
        fp.atomic.add(arrived, 0, 1)
        while fp.atomic.load(arrived, 0) < fp.grid_dim.x:
            tries[fp.block_idx.x] += 1

    with fp.check():
        gather[9, 1](arrived := np.zeros(1, np.int32), np.zeros(9))
    assert arrived[0] == 9
