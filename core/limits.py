"""The documented limits. Input past one is refused, so compile time and memory stay bounded."""

NESTING = 128
"""Branches and loops inside one another; each `elif` is one more level."""

EXPRESSION_DEPTH = 1000
"""Expressions inside one another; each term of `a + b + c` is one more level."""

CALL_DEPTH = 300
"""Helpers being specialised inside one another."""

UNROLL = 4096
"""Iterations of one unrolled loop or comprehension."""

VALUE_SIZE = 4096
"""Members of one tuple, struct or closure, nested ones included."""

VALUE_DEPTH = 32
"""Tuples, structs and closures inside one another."""

STEPS = 500_000
"""Statements and expressions that the front end evaluates for one kernel."""

INLINED_OPS = 200_000
"""Ops copied by inlining."""

KEPT_ARRAYS = 60
"""Arrays from earlier iterations of one allocation that stay live, tracked in a 64-bit mask."""

COOPERATING_OPS = 8192
"""Barriers, warp operations and waits in a kernel, after unrolling and inlining."""

CONSTANT_SIZE = 65_536
"""Bits of a compile-time integer, and characters of a compile-time string."""

MODULAR_POWER_BITS = 8192
"""Bits of the exponent and of the modulus in a compile-time `pow`, which takes cubic time."""

EXACT_OPERATORS = 256
"""Operators in a formula of Python ints whose remainder is computed exactly."""

MESSAGE_WORDS = 32
"""Run-time numbers in one `print` or exception; a complex number counts twice."""

IR_NESTING = 1000
"""Brackets of any kind inside one another, in IR text."""

ALIAS_SIZE = 1 << 16
"""The characters that the aliases inside one alias stand for, in MLIR's text."""

DENSE_ELEMENTS = 1 << 20
"""The elements of all dense attributes in MLIR's text."""

IR_SIZE = 1 << 27
"""Characters of IR text."""

PASSES = 1000
"""Passes in one pipeline."""

PIPELINE_SIZE = 1 << 16
"""Characters of pipeline text."""

WATCHED = 4096
"""Functions, attributes and items that a launch checks for users' passes and builtins."""

EXTENT = 1 << 62
"""Elements along one axis of an array. The passes rely on it to show that an index cannot wrap."""

RANK = 64
"""Axes of the shape that a kernel is launched over, as for NumPy's arrays."""

INDICES = 1 << 38
"""Indices in the shape that a kernel is launched over."""

CHECKED_THREADS = 1 << 22
CHECKED_EVENTS = 1 << 31
CHECKED_BYTES = 4 << 30
"""Threads, logged events and bytes of memory for one launch under the race checker."""
EXHAUSTIVE_THREADS = 8
EXHAUSTIVE_LOCATIONS = 64
EXHAUSTIVE_BYTES = 32 << 10
EXHAUSTIVE_STEPS = 2000
EXHAUSTIVE_RUNS = 50_000
"""An exhaustive check's threads, atomic locations, written arrays, steps in one run, and runs."""

FIXED_EXTENT = 64
"""Elements along an axis of an argument on whose extent a kernel is specialised."""

UNKNOWN_EXTENT = 1 << 31
"""The extent of an example array along an axis whose length its signature does not give."""

SMALL_ARRAY = 144
"""Elements of an array that a kernel keeps as separate values. A larger one is in memory."""

TABLE_BYTES = 1 << 16
"""Bytes of a NumPy array on the host that a kernel for a GPU may read."""

PASSED_ELEMENTS = 16
"""Elements of a NumPy array on the host that a launch on a GPU passes by value."""

ATTEMPTS = 48
"""Attempts at capturing one kernel, each of which acts on what the one before has learnt."""

SORTED = 32
"""Items of one call of `sorted`, whose code grows with the square of their number."""

TILE_RANK = 8
TILE_BYTES = 1 << 20
"""The size of one tile, with each extent padded to a power of two."""
