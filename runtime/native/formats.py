"""The layout of the data that Python and the native launcher share.

A word that stands for a Python object holds its address. Whoever writes it keeps the object alive.
"""

from enum import IntEnum, auto

MOST_READS = 512
PARAMETER_WORDS = 640
"""The room for a kernel's parameters. They take at most 4,096 bytes, and the rest is scratch."""
MOST_OPERANDS = 64
"""The depth of the stack on which conditions are evaluated."""
MARKED_RANK = 8
MARK_WORDS = 5 + 2 * MARKED_RANK
"""The size of the *marks* of another library's array: its class, address, dtype and layout."""
MARKED_BITS = 10
"""The places of 2**10 such arrays are remembered by their marks."""


class _Index(IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Outcome(_Index):
    """What a native function that can fail returns."""

    DONE = auto()
    DECLINED = auto()
    """The launch has to go another way. A Python exception may be set, and is then dropped."""
    RAISED = auto()
    """A Python exception is set, and has to reach the user."""


class Shared(_Index):
    """The words that all launches share."""

    NONE = auto()
    EXCEPTION = auto()
    FALSE = auto()
    DICT = auto()
    TUPLE = auto()
    ARRAY = auto()
    VIEW = auto()
    ATTACHED = auto()
    CURRENT = auto()
    ENTERED = auto()
    READERS = auto()
    """The dict that gives a `Reader` for a class of arrays."""
    PLACES = auto()
    """The list of the places that are remembered."""
    INT = auto()
    BOUND_LAUNCH = auto()
    """The address of the `PyMethodDef` of `launch`."""
    ZERO = auto()
    TUPLE_ITEMS = auto()
    """This and the next five are offsets in bytes."""
    BYTES_DATA = auto()
    PLACE_SLOT = auto()
    LAST_SLOT = auto()
    RECENT_SLOT = auto()
    TENSOR_SLOT = auto()
    """Where a `torch.Tensor` holds its `at::Tensor`."""
    MARKS = auto()
    """The address of the marks of each of those places."""


class Name(_Index):
    """The strings that native code needs. They follow the words of `Shared`."""

    c_contiguous = auto()
    configure = auto()
    grids = auto()
    """This and those before it stand for names that start with an underscore."""
    data = auto()
    device = auto()
    device_id = auto()
    dtype = auto()
    find_handle = auto()
    handle = auto()
    ndim = auto()
    ptr = auto()
    shape = auto()
    stream = auto()
    strides = auto()


NAMES = len(Shared)


class Site(_Index):
    """The items of the tuple that stands for `k[grid, block]` or `k.over(shape)`."""

    PLANS = auto()
    SIZES = auto()
    """Bytes: -1, the geometry and the shared bytes; or the rank of a shape, and its extents."""
    STREAM = auto()
    SLOW_PATH = auto()
    """The function that gets the arguments if every plan declines."""
    MAY_WAIT = auto()
    """Whether a launch that needs waits between streams may go ahead."""


class Plan(_Index):
    """The items of the tuple that holds a table."""

    TABLE = auto()
    FINISH = auto()
    """The Python function that launches, given the stream, sizes, packed slots and arrays."""
    GEOMETRY = auto()
    """The function that gives the `SIZES` of a grid, from those of a shape."""


class Table(_Index):
    """The words at the start of a table. An offset counts bytes from that start."""

    IS_VALID = auto()
    ARITY = auto()
    RANK = auto()
    READS = auto()
    READ_COUNT = auto()
    PARAMETERS = auto()
    PARAMETER_COUNT = auto()
    CONDITION = auto()
    """The offset of the program that admits a launch and stores its computed slots, or 0."""
    OWN_BYTES = auto()
    """Where the computed slots begin."""
    SLOT_BYTES = auto()
    ADMITTED = auto()
    """The offset of a copy of the last slots that were admitted, with the sizes after them."""
    HAS_ADMITTED = auto()
    MOST_THREADS = auto()
    TILE_BYTES = auto()
    """The dynamic shared memory that a launch needs besides the user's."""
    ENCODE = auto()
    """The Python function from packed slots to their tensor maps, or 0 if there are none."""
    OFFSETS = auto()
    """With tensor maps, the offset of a list: the number of slots, and then the offset of each."""
    ROUND = auto()
    """The turnstile's round in which the kernel was last put in `launched`."""
    # The rest is that of `DirectLaunch`. Without one, `LAUNCH` is 0.
    LAUNCH = auto()
    FUNCTION = auto()
    IS_CAPTURING = auto()
    STATUS = auto()
    TURNSTILE = auto()
    TOKEN = auto()
    DEVICE = auto()
    LAUNCHED = auto()
    IDENTITY = auto()
    LOADED = auto()


READ_WORDS = 5
"""A read is a `Fetch`, the index of its parent, a key, a `Test`, and what is expected."""


class Fetch(_Index):
    """How a read gets its value. See `core.host.reads.Step`."""

    ARGUMENT = auto()
    CONSTANT = auto()
    ITSELF = auto()
    """This and those before it borrow their value. The others own a reference."""
    ATTRIBUTE = auto()
    CODE = auto()
    ENTRY = auto()
    """The key is a triple: the dict's key, the value to give if there is no such entry, and the
    Python function that reads any other kind of mapping."""
    ITEM = auto()
    CELL = auto()
    EXTENT = auto()
    CALL = auto()
    """The key is a Python function of the parent's value."""


class Test(_Index):
    """How a read's value is checked. See `core.host.reads.Expectation`."""

    NOTHING = auto()
    IDENTITY = auto()
    TYPE = auto()
    ALIAS = auto()
    VALUE = auto()
    """A pair is expected: a value that passes, and a Python function that tests any other."""


PARAMETER_ROW = 5
"""A parameter is a `Pack`, the index of its read, its offset, its size, and one more word."""


class Pack(_Index):
    """How a value becomes slots."""

    ARRAY = auto()
    """The last word is the offset of the first two words that its layout has to have."""
    SIGNED = auto()
    UNSIGNED = auto()
    BOOL = auto()
    FLOAT = auto()
    CALL = auto()
    """The last word is a Python function that gives the bytes."""


class Reader(_Index):
    """The items of the tuple that says how to read the arrays of one class."""

    READ = auto()
    """The Python function that returns an array's place, or None."""
    GETTERS = auto()
    """For PyTorch, the bytes of the address of each `Getter`, and otherwise None."""
    HAS_ATTRIBUTES = auto()
    """Whether the arrays have CuPy's attributes."""
    HAS_DEVICES = auto()
    """Whether there is more than one GPU on which they may be."""


class Getter(_Index):
    """The functions of PyTorch that describe a tensor. The last two return a `bool`. The others are
    in its stable C interface: they store their answer, and return 0 if they succeed."""

    data_ptr = auto()
    device_type = auto()
    device_index = auto()
    dtype = auto()
    dim = auto()
    sizes = auto()
    strides = auto()
    is_neg = auto()
    is_conj = auto()


class Op(_Index):
    """An instruction of a condition's program, which works on a stack."""

    END = auto()
    CONSTANT = auto()
    SLOT = auto()
    """Pushes the signed integer that has this offset and size."""
    SIZE = auto()
    LOW = auto()
    """Pushes an array's lowest address. Its offset, rank, element size and unit axis follow."""
    HIGH = auto()
    MISALIGNMENT = auto()
    STORE = auto()
    REQUIRE = auto()
    AND = auto()
    """Skips this many words if the top is false, and otherwise pops it."""
    OR = auto()
    NOT = auto()
    CEIL_LOG2 = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    AT_MOST = auto()
    EQUAL = auto()
    MIN = auto()
    MAX = auto()
    FLOOR_DIV = auto()
    DIVIDES = auto()
    MULTIPLIER = auto()
