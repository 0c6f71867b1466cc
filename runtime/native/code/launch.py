"""Tries each plan of a launch's site, and starts the kernel of the first that applies."""

from ...device import Turnstile
from ..formats import (
    MOST_READS,
    NAMES,
    PARAMETER_ROW,
    PARAMETER_WORDS,
    Name,
    Outcome,
    Pack,
    Plan,
    Shared,
    Site,
    Table,
)
from ..subset import Word, c, c_int, c_void, call_int, shared, stack
from .arguments import HANDLE, NEEDS_WAITS, NO_HANDLE, SOURCE, fetch_all, pack_all, release
from .conditions import admits
from .objects import (
    attribute,
    bytes_of,
    drop,
    item,
    must_raise,
    own,
    size_of,
    slot,
    taken_int,
    taken_is,
    type_of,
)

_END, _BUFFER_POINTER, _BUFFER_SIZE = range(3)
"""The `CU_LAUNCH_PARAM_` constants."""
_GRID_WORDS = 7


def bind(_module: Word, site: Word) -> Word:
    """The Python function `bind(site)`, which returns a function of a launch's arguments."""
    return c.PyCFunction_NewEx(shared[Shared.BOUND_LAUNCH], site, 0)


def find(_module: Word, arguments: Word, _count: Word) -> Word:
    """The Python function `find(kept, sizes)`, which is `kept.get(sizes)` for ints alone."""
    return own(look_up(arguments[0], arguments[1]) or shared[Shared.NONE])


def __getitem__(kernel: Word, config: Word) -> Word:
    """Takes the place of `Launchable.__getitem__`."""
    recent = slot(kernel, Shared.RECENT_SLOT)
    if recent and has_same_items(config, item(recent, 0)):
        return own(item(recent, 1))
    kept = c.PyObject_GenericGetAttr(kernel, shared[NAMES + Name.grids])
    found = own(kept and look_up(kept, config))
    drop(kept)
    if found or not kept:
        return found
    given = stack(2)
    given[0], given[1] = kernel, config
    return c.PyObject_VectorcallMethod(shared[NAMES + Name.configure], given, 2, 0)


def has_same_items(value: Word, items: Word) -> Word:
    """Whether `value` is a tuple of the very objects that the tuple `items` holds."""
    if type_of(value) != shared[Shared.TUPLE] or size_of(value) != size_of(items):
        return False
    for at in range(size_of(items)):  # noqa: SIM110
        if item(value, at) != item(items, at):
            return False
    return True


def look_up(kept: Word, sizes: Word) -> Word:
    """As the key of a dict, a float would match the equal int."""
    return holds_only_ints(sizes, 2) and c.PyDict_GetItem(kept, sizes)


def holds_only_ints(value: Word, depth: Word) -> Word:
    if type_of(value) != shared[Shared.TUPLE] or not depth:
        return type_of(value) == shared[Shared.INT]
    count = size_of(value)
    for at in range(count):  # noqa: SIM110
        if not holds_only_ints(item(value, at), depth - 1):
            return False
    return True


def launch(site: Word, arguments: Word, count: Word, keywords: Word) -> Word:
    plans, at = item(site, Site.PLANS), 0
    if not keywords and not size_of(shared[Shared.ATTACHED]):
        while at < size_of(plans):
            plan = own(c.PyList_GetItem(plans, at))  # another thread may change the list
            outcome = try_plan(plan, site, arguments, count)
            drop(plan)
            if outcome == Outcome.DONE:
                return own(shared[Shared.NONE])
            if outcome == Outcome.RAISED or must_raise():
                return 0
            at += 1
    return c.PyObject_Vectorcall(item(site, Site.SLOW_PATH), arguments, count, keywords)


def try_plan(plan: Word, site: Word, arguments: Word, count: Word) -> Word:
    table = c.PyByteArray_AsString(item(plan, Plan.TABLE))
    sizes = bytes_of(item(site, Site.SIZES))
    if not table[Table.IS_VALID] or count != table[Table.ARITY] or sizes[0] != table[Table.RANK]:
        return Outcome.DECLINED
    values, slots, streams = stack(MOST_READS), stack(PARAMETER_WORDS), stack(3)
    values[0], outcome = 0, Outcome.DECLINED
    streams[HANDLE], streams[SOURCE], streams[NEEDS_WAITS] = NO_HANDLE, 0, False
    c.memset(slots, 0, table[Table.SLOT_BYTES])
    held = fetch_all(table, arguments, values)
    if held >= 0 and pack_all(table, values, slots, streams) and is_admitted(table, slots, sizes):
        grid, is_shape = item(site, Site.SIZES), sizes[0] >= 0
        if is_shape:
            c.memcpy(slots + table[Table.SLOT_BYTES] - 8 * sizes[0], sizes + 8, 8 * sizes[0])
            grid = c.PyObject_CallOneArg(item(plan, Plan.GEOMETRY), grid)
            sizes = grid and bytes_of(grid)
        if grid:
            outcome = start_directly(table, site, sizes + 8, slots, streams)
            if outcome == Outcome.DECLINED and item(site, Site.MAY_WAIT) != shared[Shared.FALSE]:
                outcome = start_in_python(plan, site, grid, slots, values)
        if is_shape:
            drop(grid)
    # The arrays have been kept alive until their work was on its stream.
    release(table, values, held if held >= 0 else -1 - held)
    return outcome


def is_admitted(table: Word, slots: Word, sizes: Word) -> Word:
    """Tests the variant's conditions, unless the launch has the numbers of the one before."""
    if not table[Table.CONDITION]:
        return True
    last, own_bytes = table + table[Table.ADMITTED], table[Table.OWN_BYTES]
    slot_bytes = table[Table.SLOT_BYTES]
    size_bytes = 8 * (_GRID_WORDS if sizes[0] < 0 else sizes[0])
    if (
        table[Table.HAS_ADMITTED]
        and not c_int.memcmp(last, slots, own_bytes)
        and not c_int.memcmp(last + slot_bytes, sizes + 8, size_bytes)
    ):
        c.memcpy(slots + own_bytes, last + own_bytes, slot_bytes - own_bytes)
        return True
    if not admits(table + table[Table.CONDITION], slots, sizes + 8):
        return False
    if table[Table.ENCODE] and not has_tensor_maps(table, slots):
        return False
    c.memcpy(last, slots, slot_bytes)
    c.memcpy(last + slot_bytes, sizes + 8, size_bytes)
    table[Table.HAS_ADMITTED] = True
    return True


def has_tensor_maps(table: Word, slots: Word) -> Word:
    """Has Python fill in the last slots. It keeps the maps of recent arrays."""
    given = c.PyBytes_FromStringAndSize(slots, table[Table.SLOT_BYTES])
    maps = given and c.PyObject_CallOneArg(table[Table.ENCODE], given)
    if maps:
        c.memcpy(slots + table[Table.SLOT_BYTES] - size_of(maps), bytes_of(maps), size_of(maps))
    drop(given)
    drop(maps)
    return maps != 0


def needs_no_waits(table: Word, site: Word, streams: Word) -> Word:
    """Finishes what `stream_without_waits` decides, but for the test for a capture."""
    if streams[NEEDS_WAITS]:
        return False
    stream = own(item(site, Site.STREAM))
    if stream == shared[Shared.NONE] and size_of(shared[Shared.ENTERED]):
        drop(stream)
        stream = attribute(shared[Shared.CURRENT], Name.stream)
    if stream == shared[Shared.NONE]:
        fits = streams[SOURCE] or not streams[HANDLE]
    else:
        device = attribute(stream, Name.device)
        fits = (
            (taken_is(device, table[Table.DEVICE]) or device == shared[Shared.NONE])
            and taken_is(attribute(stream, Name.find_handle), shared[Shared.NONE])
            and taken_int(attribute(stream, Name.handle)) == streams[HANDLE]
        )
    drop(stream)
    return fits


def start_directly(table: Word, site: Word, grid: Word, slots: Word, streams: Word) -> Word:
    """Calls the driver. If that refuses, as in another context, the launch is declined."""
    if not table[Table.LAUNCH] or grid[3] * grid[4] * grid[5] > table[Table.MOST_THREADS]:
        return Outcome.DECLINED
    if not needs_no_waits(table, site, streams):
        return Outcome.RAISED if must_raise() else Outcome.DECLINED
    turnstile, token = table[Table.TURNSTILE], table[Table.TOKEN]
    token[0] += 1
    slots[0], slots[1] = table[Table.STATUS], token[0]
    # No Python code runs from here until the turnstile counts this launch.
    if turnstile[Turnstile.IS_CLOSED]:
        return Outcome.DECLINED
    if table[Table.ROUND] != turnstile[Turnstile.ROUND]:
        if c_int.PyDict_SetItem(table[Table.LAUNCHED], table[Table.IDENTITY], table[Table.LOADED]):
            return Outcome.RAISED
        table[Table.ROUND] = turnstile[Turnstile.ROUND]
    turnstile[Turnstile.INSIDE] += 1
    thread = c.PyEval_SaveThread()  # the driver may wait, as when its queue is full
    refused = call_driver(table, grid, slots, streams[HANDLE])
    c_void.PyEval_RestoreThread(thread)
    turnstile[Turnstile.INSIDE] -= 1
    return Outcome.DECLINED if refused else Outcome.DONE


def call_driver(table: Word, grid: Word, slots: Word, stream: Word) -> Word:
    status, extra = stack(1), stack(6)
    status[0] = 0
    if call_int(table[Table.IS_CAPTURING], stream, status) or status[0]:
        return True
    extra[0], extra[1], extra[2], extra[3] = _BUFFER_POINTER, slots, _BUFFER_SIZE, extra + 8 * 5
    extra[4], extra[5] = _END, table[Table.SLOT_BYTES]
    function, x, y, z = table[Table.FUNCTION], grid[0], grid[1], grid[2]
    launch, size, pointers = table[Table.LAUNCH], grid[6] + table[Table.TILE_BYTES], 0
    if table[Table.ENCODE]:  # only the driver knows where in its own buffer a map is aligned
        offsets, pointers, extra = table + table[Table.OFFSETS], stack(PARAMETER_WORDS), 0
        for at in range(offsets[0]):
            pointers[at] = slots + offsets[1 + at]
    return call_int(
        launch, function, x, y, z, grid[3], grid[4], grid[5], size, stream, pointers, extra
    )


def start_in_python(plan: Word, site: Word, grid: Word, slots: Word, values: Word) -> Word:
    """Hands the packed slots to the back end, for a launch on the CPU or one that has to wait."""
    table, given = c.PyByteArray_AsString(item(plan, Plan.TABLE)), stack(3 + MOST_READS)
    given[0], given[1], count = item(site, Site.STREAM), grid, 3
    given[2] = c.PyBytes_FromStringAndSize(slots, table[Table.SLOT_BYTES])
    if not given[2]:
        return Outcome.RAISED
    row = table + table[Table.PARAMETERS]
    for _ in range(table[Table.PARAMETER_COUNT]):
        if row[0] == Pack.ARRAY:
            given[count] = values[row[1]]
            count += 1
        row += 8 * PARAMETER_ROW
    result = c.PyObject_Vectorcall(item(plan, Plan.FINISH), given, count, 0)
    drop(given[2])
    drop(result)
    return Outcome.DONE if result else Outcome.RAISED
