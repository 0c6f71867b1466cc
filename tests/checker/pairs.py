"""Faulty kernels, each with its mended twin: the same function, with `ok` true.

A comment marks each line that the report has to name: `# at` for an access or a wait, and `# fix`
for an atomic that is too weak. With `?` it may name the line, as the schedule has it. Every kernel
takes zeros: `a` of int64, and `flags` of int32.
"""

import numpy as np

import fencepost as fp

PAIRS = {}
RACE, UNSET, BARRIERS, DEADLOCK = "E0601", "E0602", "E0603", "E0604"


def pair(grid, block, code=RACE, says="", shared_bytes=0):
    def register(function):
        function.__annotations__["ok"] = fp.Const[bool]
        PAIRS[function.__name__] = function, (grid, block, None, shared_bytes), code, says
        return function

    return register


# Barriers


@pair(2, 64, says="`tile[")
def missing_barrier(a, flags, ok):
    tile, i = fp.shared(64, np.int64), fp.thread_idx.x
    tile[i] = i  # at
    if ok:
        fp.block.sync()
    a[fp.global_idx.x] = tile[63 - i]  # at


@pair(1, 64)
def no_barrier_before_the_tile_is_reused(a, flags, ok):
    tile, i = fp.shared(64, np.int64), fp.thread_idx.x
    for step in range(3):
        tile[i] = step  # at
        fp.block.sync()
        a[i] += tile[(i + 32) % 64]  # at
        if ok:
            fp.block.sync()


@pair(2, 32, says="fp.grid.sync()")
def block_barrier_for_the_grid(a, flags, ok):
    i = fp.global_idx.x
    a[i] = i  # at
    fp.grid.sync() if ok else fp.block.sync()
    a[64 + i] = a[63 - i]  # at


@pair(1, 32, says="lockstep")
def warp_synchronous_sum(a, flags, ok):
    tile, i = fp.shared(32, np.int64), fp.thread_idx.x
    tile[i] = i
    fp.warp.sync()
    for half in (16, 8, 4, 2, 1):
        if i < half:
            mine = tile[i] + tile[i + half]  # at
            tile[i] = mine  # at
        if ok:
            fp.warp.sync()


@pair(1, 64)
def warp_barrier_for_two_warps(a, flags, ok):
    i = fp.thread_idx.x
    a[i] = i  # at
    fp.block.sync() if ok else fp.warp.sync()
    a[64 + i] = a[i ^ 32]  # at


@pair(1, 32)
def mask_that_leaves_out_the_writer(a, flags, ok):
    i = fp.thread_idx.x
    a[i] = i  # at
    fp.warp.sync(0xFFFF << (i & 16))
    a[64 + i] = a[i ^ (8 if ok else 16)]  # at


@pair(1, 32)
def shuffle_taken_for_a_barrier(a, flags, ok):
    i = fp.thread_idx.x
    a[i] = i  # at
    other = fp.warp.shuffle_xor(i, 1)
    if ok:
        fp.warp.sync()
    a[64 + i] = a[other]  # at


@pair(1, 64, shared_bytes=256)
def dynamic_shared_memory_seen_as_two_types(a, flags, ok):
    words, i = fp.dynamic_shared(np.int32), fp.thread_idx.x
    words[i] = i  # at
    if ok:
        fp.block.sync()
    a[i] = words.view(np.uint8)[255 - 4 * i]  # at


# Flags


def wait(flags, i, order, scope="device"):
    while not fp.atomic.load(flags, i, order=order, scope=scope):
        pass


@pair(2, 1, says='this store is relaxed; make it `order="release"`')
def relaxed_store_of_a_flag(a, flags, ok):
    if fp.block_idx.x == 0:
        a[0] = 1  # at
        fp.atomic.store(flags, 0, 1, order="release" if ok else "relaxed")  # fix
    else:
        wait(flags, 0, "acquire")
        a[1] = a[0]  # at


@pair(2, 1, says='this load is relaxed; make it `order="acquire"`')
def relaxed_load_of_a_flag(a, flags, ok):
    if fp.block_idx.x == 0:
        a[0] = 1  # at
        fp.atomic.store(flags, 0, 1, order="release")
    else:
        while not fp.atomic.load(flags, 0, order="acquire" if ok else "relaxed"):  # fix
            pass
        a[1] = a[0]  # at


@pair(2, 1)
def plain_flag(a, flags, ok):
    if fp.block_idx.x == 0:
        if ok:
            fp.atomic.store(flags, 0, 1)
        else:
            flags[0] = 1  # at
    else:
        while not (fp.atomic.load(flags, 0) if ok else flags[0]):  # at
            pass


@pair(2, 1)
def flag_set_before_the_data(a, flags, ok):
    if fp.block_idx.x == 0:
        fp.atomic.store(flags, int(ok), 1, order="release")
        a[0] = 1  # at
        fp.atomic.store(flags, 1 - ok, 1, order="release")
    else:
        wait(flags, 0, "acquire")
        a[1] = a[0]  # at


@pair(4, 1, says="block scope does not reach block 3")
def narrow_scope_on_a_flag(a, flags, ok):
    if fp.block_idx.x == 0:
        fp.atomic.store(flags, 0, 1, order="release", scope="device" if ok else "block")  # at
    elif fp.block_idx.x == 3:
        while not fp.atomic.load(flags, 0, order="acquire"):  # at
            pass


@pair(4, 32, says='make it `scope="device"`')
def narrow_scope_on_a_counter(a, flags, ok):
    fp.atomic.add(flags, 0, 1, order="relaxed", scope="device" if ok else "cluster")  # at


@pair(2, 1)
def fence_only_in_the_writer(a, flags, ok):
    if fp.block_idx.x == 0:
        a[0] = 1  # at
        fp.atomic.fence(order="release")
        fp.atomic.store(flags, 0, 1, order="relaxed")
    else:
        while not fp.atomic.load(flags, 0, order="relaxed"):  # fix
            pass
        if ok:
            fp.atomic.fence(order="acquire")
        a[1] = a[0]  # at


@pair(2, 1)
def fence_only_in_the_reader(a, flags, ok):
    if fp.block_idx.x == 0:
        a[0] = 1  # at
        if ok:
            fp.atomic.fence(order="release")
        fp.atomic.store(flags, 0, 1, order="relaxed")  # fix
    else:
        wait(flags, 0, "relaxed")
        fp.atomic.fence(order="acquire")
        a[1] = a[0]  # at


@pair(2, 1, says="block scope does not reach")
def narrow_fence(a, flags, ok):
    if fp.block_idx.x == 0:
        a[0] = 1  # at
        fp.atomic.fence(scope="device" if ok else "block")  # fix
        fp.atomic.store(flags, 0, 1, order="relaxed")
    else:
        wait(flags, 0, "acquire")
        a[1] = a[0]  # at


@pair(2, 1)
def fence_after_the_flag(a, flags, ok):
    if fp.block_idx.x == 0:
        a[0] = 1  # at
        if ok:
            fp.atomic.fence(order="release")
        fp.atomic.store(flags, 0, 1, order="relaxed")  # fix
        fp.atomic.fence(order="release")
    else:
        wait(flags, 0, "acquire")
        a[1] = a[0]  # at


@pair(3, 1)
def release_sequence_cut_by_a_store(a, flags, ok):
    if fp.block_idx.x == 0:
        a[0] = 1  # at
        fp.atomic.store(flags, 0, 1, order="release")
        return
    while fp.atomic.load(flags, 0, order="relaxed") != fp.block_idx.x:  # fix?
        pass
    if fp.block_idx.x == 1 and ok:
        fp.atomic.add(flags, 0, 1, order="relaxed")
    elif fp.block_idx.x == 1:
        fp.atomic.store(flags, 0, 2, order="relaxed")  # fix?
    elif fp.atomic.load(flags, 0, order="acquire") == 2:
        a[1] = a[0]  # at


@pair(2, 64)
def flag_set_before_the_block_has_finished(a, flags, ok):
    i = fp.thread_idx.x
    if fp.block_idx.x == 0:
        a[i] = i  # at
        if ok:
            fp.block.sync()
        if i == 0:
            fp.atomic.store(flags, 0, 1, order="release")
    else:
        if i == 0:
            wait(flags, 0, "acquire")
        fp.block.sync()
        a[64 + i] = a[i]  # at


@pair(40, 1, says='this update is release; make it `order="acq_rel"`')
def last_block_does_not_acquire(a, flags, ok):
    a[fp.block_idx.x] = 1  # at
    if fp.atomic.add(flags, 0, 1, order="acq_rel" if ok else "release") == 39:  # fix
        for i in range(40):
            a[64] += a[i]  # at


@pair(24, 32)
def broken_look_back(a, flags, ok):
    """The status and the value are in different words, so the status has to release the value."""
    if fp.thread_idx.x == 0:
        tile = int(fp.atomic.add(flags, 63, 1, order="relaxed"))
        before = 0
        if tile > 0:
            wait(flags, tile - 1, "acquire")
            before = a[tile - 1]  # at
        a[tile] = before + 1  # at
        fp.atomic.store(flags, tile, 1, order="release" if ok else "relaxed")  # fix


# Locks


@pair(3, 8)
def lock_released_too_early(a, flags, ok):
    while fp.atomic.exchange(flags, 0, 1, order="acquire"):
        pass
    count = a[0]  # at?
    if not ok:
        fp.atomic.store(flags, 0, 0, order="release")
    a[0] = count + 1  # at
    if ok:
        fp.atomic.store(flags, 0, 0, order="release")


@pair(3, 8, says='this update is relaxed; make it `order="acquire"`')
def lock_taken_without_acquire(a, flags, ok):
    order = "acquire" if ok else "relaxed"
    while not fp.atomic.compare_exchange(flags, 0, 0, 1, order=order).succeeded:  # fix
        pass
    a[0] += 1  # at
    fp.atomic.store(flags, 0, 0, order="release")


@pair(1, 16)
def two_locks_for_one_counter(a, flags, ok):
    lock = 0 if ok else fp.thread_idx.x % 2
    while fp.atomic.exchange(flags, lock, 1, order="acquire", scope="block"):
        pass
    a[0] += 1  # at
    fp.atomic.store(flags, lock, 0, order="release", scope="block")


# Plain accesses


@pair(2, 32, says="make the plain one atomic")
def plain_read_beside_an_atomic(a, flags, ok):
    fp.atomic.add(a, 0, 1, order="relaxed")  # at
    a[1 + fp.global_idx.x] = fp.atomic.load(a, 0, order="relaxed") if ok else a[0]  # at


@pair(2, 32)
def counter_zeroed_beside_the_adds(a, flags, ok):
    if fp.global_idx.x == 0:
        a[0] = 0  # at
    if ok:
        fp.grid.sync()
    fp.atomic.add(a, 0, 1, order="relaxed")  # at


@pair(2, 32, says="`a[5]`")
def every_thread_writes_the_same_value(a, flags, ok):
    if not ok or fp.global_idx.x == 0:
        a[5] = 0  # at


@pair(1, 8, says="`a[")
def views_that_overlap(a, flags, ok):
    i, backwards = fp.thread_idx.x, a[15 + 8 * ok :: -1]
    a[8 + i] = 1  # at
    backwards[i] = 2  # at


@pair(1, 16)
def wide_store_over_a_neighbour(a, flags, ok):
    i = fp.thread_idx.x
    fp.store_vector(flags, 4 * i, (1, 2, 3, 4))  # at
    a[i] = flags[(4 * i + (3 if ok else 5)) % 64]  # at


@pair(1, 32, says="fp.wait_copies()")
def copy_read_before_it_has_arrived(a, flags, ok):
    tile, i = fp.shared((2, 32), np.int64), fp.thread_idx.x
    for half in range(2):
        fp.copy_async(tile[half], i, a, i)  # at
        fp.commit_copies()
    fp.wait_copies(1)
    fp.block.sync()
    a[64 + i] = tile[1 - ok, 31 - i]  # at


@pair(1, 32)
def tiles_multiplied_too_soon(a, flags, ok):
    tile, i = fp.shared((16, 16), np.float16), fp.thread_idx.x
    for k in range(8):
        tile[i // 2, i % 2 * 8 + k] = k  # at
    if ok:
        fp.warp.sync()
    a[i] = fp.warp.mma(tile, tile[:, :8])[0]  # at


def deepen(a, n, i):
    if n:
        deepen(a, n - 1, i)
    else:
        a[i] += 1  # at (of race_in_recursion)


@pair(1, 4)
def race_in_recursion(a, flags, ok):
    deepen(a, 3 + a[9], fp.thread_idx.x * ok)


# Uninitialised memory


@pair(9, 32, UNSET, says="`bins[7]`")
def bins_that_are_not_all_zeroed(a, flags, ok):
    """A block must not count on what an earlier one left in the same memory."""
    bins, i = fp.shared(8, np.int32), fp.thread_idx.x
    if i < (8 if ok or fp.block_idx.x != 5 else 7):
        bins[i] = 0
    fp.block.sync()
    fp.atomic.add(bins, i % 8, 1, order="relaxed", scope="block")  # at


@pair(1, 4, UNSET, says="`own[1, 2]`")
def local_array_partly_filled(a, flags, ok):
    own = fp.local((2, 3), np.int64)
    for i in range(6 if ok or fp.thread_idx.x != 3 else 5):
        own[i // 3, i % 3] = i
    a[fp.thread_idx.x] = own[1, 2]  # at


# Waiting


@pair(1, 64, BARRIERS)
def barrier_in_each_branch(a, flags, ok):
    if ok or fp.thread_idx.x < 32:
        fp.block.sync()  # at
    else:
        fp.block.sync()  # at


@pair(1, 8, BARRIERS)
def loop_with_a_barrier_and_uneven_trips(a, flags, ok):
    for _ in range(0 if ok else fp.thread_idx.x, 12, 8):
        fp.block.sync()  # at
    fp.block.count(True)  # at


@pair(2, 4, BARRIERS)
def grid_barrier_in_each_branch(a, flags, ok):
    if ok or fp.block_idx.x:
        fp.grid.sync()  # at
    else:
        fp.grid.sync()  # at


@pair(2, 1, DEADLOCK)
def each_waits_for_the_other(a, flags, ok):
    me = fp.block_idx.x
    if ok:
        fp.atomic.store(flags, me, 1)
    while not fp.atomic.load(flags, 1 - me):  # at
        pass
    fp.atomic.store(flags, me, 1)


@pair(2, 1, DEADLOCK)
def polling_by_adding_nothing(a, flags, ok):
    if fp.block_idx.x:
        fp.atomic.store(flags, 0 if ok else 1, 1)
    else:
        while not fp.atomic.add(flags, 0, 0):  # at
            pass


@pair(1, 4, DEADLOCK)
def barrier_while_holding_a_lock(a, flags, ok):
    while fp.atomic.exchange(flags, 0, 1):  # at
        pass
    if ok:
        fp.atomic.store(flags, 0, 0)
    fp.block.sync()  # at


@pair(1, 32, DEADLOCK)
def ballot_that_half_the_lanes_miss(a, flags, ok):
    if fp.thread_idx.x < 16:
        a[fp.thread_idx.x] = fp.warp.ballot(True, mask=0xFFFF if ok else None)  # at
    fp.block.sync()  # at


@pair(200, 1, DEADLOCK, says="atomic ticket")
def blocks_that_count_on_their_order(a, flags, ok):
    turn = fp.atomic.add(flags, 1, 1) if ok else fp.block_idx.x
    while fp.atomic.load(flags, 0) != turn:  # at
        pass
    fp.atomic.add(flags, 0, 1)


@pair(1, 256, DEADLOCK, says="might yet give up")
def patient_wait_for_nothing(a, flags, ok):
    for _ in range(1000 if ok else 10**12):  # at
        if fp.atomic.load(flags, 0):
            break
