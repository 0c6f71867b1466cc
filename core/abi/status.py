"""How a running kernel tells the host that it raised or printed. All units are 64-bit words.

A launch gets the address of a *status block* in its device's memory, and a *token* that no other
launch has. The block points to a *record* and an *output buffer*, which the host can read.
"""

from dataclasses import dataclass

from .. import limits
from ..messages.diagnostics import Frame

# The status that a function returns if it can fail.
OK, FAILED, FAILED_FIRST = 0, 1, 2
"""The thread that failed first owns the record, and adds each call site that it returns through."""

# Indices into the status block.
CLAIM = 0
"""Zero until a failing thread claims the record."""
RECORD_ADDRESS = 1
OUTPUT_CURSOR = 2
"""How many words of the output buffer threads have asked for."""
OUTPUT_ADDRESS = 3
GRID_BARRIER = 4
"""The word of `kernel.grid_state`. It is zero at the start of a launch that has a grid barrier."""
FLAGS = 5
"""The failure flags. A launch has failed when its token is at `FLAGS + token % FLAG_COUNT`, so that
one launch's failure stops no other."""
FLAG_COUNT = 256
STATUS_WORDS = FLAGS + FLAG_COUNT

# Indices into the record of the first exception. The thread and the block take three words each.
RECORD_TOKEN = 0
RECORD_SITE = 1
RECORD_THREAD = 2
RECORD_BLOCK = 5
RECORD_VALUES = 8
RECORD_CALL_COUNT = RECORD_VALUES + limits.MESSAGE_WORDS
RECORD_CALLS = RECORD_CALL_COUNT + 1
"""The call sites that the exception passed, innermost first. Beyond `CALLS_KEPT`, the second half
of the space is a ring that keeps the outermost ones."""
CALLS_KEPT = 128
RECORD_WORDS = RECORD_CALLS + CALLS_KEPT

OUTPUT_WORDS = 1 << 21
"""The output buffer holds entries of a token, a site and that site's values."""

LAUNCH_BITS = 40
"""A token's low bits count launches; the rest identify the loaded kernel."""


@dataclass(frozen=True)
class Site:
    """A place where a kernel raises, prints, or calls something that can raise."""

    frames: tuple[Frame, ...]
    """The Python frames of the place, innermost first."""
    exception: str = ""
    templates: tuple[str, ...] = ()
    """The templates of the exception's arguments, or of the text to print. See `templates.py`."""
    help: str = ""
