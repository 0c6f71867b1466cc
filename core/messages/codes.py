"""What each diagnostic code means, for `fencepost explain`. The first line is its title."""

from .. import limits

EXPLANATIONS = {
    "E0101": """A function has no source.

fencepost compiles source text, and Python keeps none for a function made by `exec`, `eval`,
`python -c` or standard input, or at the prompt before Python 3.13.

Define the function in a file, a notebook or IPython, or give its text to `fp.define`.""",
    "E0102": """A function's source has changed since it was imported.

The file no longer holds the function that Python is running, and fencepost never compiles one in
place of the other. Edits elsewhere in the file do no harm. An import hook that rewrites functions,
other than pytest's, has the same effect.

Reload the module with `importlib.reload`, or restart Python.""",
    "E0103": """This syntax has no meaning on a device.

A kernel cannot use `try`, `with`, `import`, `async` or class definitions. Each needs Python's heap
or its interpreter. Import modules and define classes outside the kernel, and test a condition in
place of catching an exception.""",
    "E0104": """A kernel returns a value.

Thousands of threads run a kernel, so there is nowhere for one result to go. Helpers may return
values, and a bare `return` ends the thread.

    def double(x, out):
        i = fp.global_idx.x
        out[i] = 2 * x[i]       # in place of `return 2 * x[i]`""",
    "E0105": f"""The kernel is past one of the compiler's limits.

    branches and loops inside one another     {limits.NESTING}
    expressions inside one another            {limits.EXPRESSION_DEPTH}
    helpers specialised inside one another    {limits.CALL_DEPTH}
    iterations of one unrolled loop           {limits.UNROLL}
    members of one tuple or struct            {limits.VALUE_SIZE}, nested {limits.VALUE_DEPTH} deep
    steps of evaluation in one kernel         {limits.STEPS}
    ops copied by inlining                    {limits.INLINED_OPS}
    bits or characters of one constant        {limits.CONSTANT_SIZE}
    run-time numbers in one message           {limits.MESSAGE_WORDS}

A helper is specialised for each set of constants that it is called with, so recursion on an
`fp.Const` parameter needs a base case that is known at compile time.""",
    "E0201": """A name is not defined.

It is not a variable of the function, of a function around it, or of its module, nor a builtin.
Globals are looked up when the kernel is launched, so they may be defined after it.""",
    "E0202": """A variable is read before it can have a value.

Python would raise `UnboundLocalError` on every path to this use. If only some paths leave the
variable unassigned, the kernel compiles, and raises that error when it takes one of them.

    total = 0               # add this
    for x in values:
        total += x""",
    "E0203": """The kernel uses an object that a device cannot hold.

An object such as a file, or an array of strings, lives in Python's memory. It may be an argument,
a field or a global as long as the kernel does not use it. A device can hold numbers and arrays,
and tuples, lists, dicts, instances of classes and functions made of those.

Convert the object on the host, for example with `fp.asarray(...)`.""",
    "E0204": """A value has different types on different paths.

Where paths meet, numbers take one type that holds the values of both sides. No type does so for
int64 and uint64, or for int64 and a float.

    x = counts[i]                   # int64
    if c:
        x = weights[i]              # float32

Convert one side, as in `x = np.float32(counts[i])`.""",
    "E0205": """A value has to be known at compile time.

Shapes of the arrays that a kernel makes, dtypes, axes, orderings, formats and the bounds of
`fp.static_range` decide what code is generated. Literals, globals and whatever is computed from
them are known. A kernel's number argument is known if it is annotated:

    def blur(image, radius: fp.Const[int]):
        window = np.zeros(2 * radius + 1, np.float32)""",
    "E0206": """There is no such attribute.

Check the spelling. In a kernel, numbers, arrays and lists have most of the attributes that they
have in Python, and the page "NumPy inside a kernel" of the manual lists those of arrays.""",
    "E0207": """This cannot be changed in a kernel.

A kernel can change its own variables, the elements of arrays, and the lists and objects that it
made. Globals and the objects that come from the host are read at compile time or passed by value,
so a change would be lost. Tuples and frozen dataclasses are immutable, as in Python.

    settings.steps += 1                     # refused, if `settings` is an argument
    steps = settings.steps + 1              # fine

To give a result to the host, store it in an array.""",
    "E0301": """This cannot be called from a kernel.

A kernel can call plain Python functions and classes, the numeric and sequence builtins, `math`,
`cmath`, `operator`, and the functions of NumPy that the manual lists. Other code of the standard
library or written in C needs the interpreter.

Call it on the host and pass the result, or write what it does as a plain function.""",
    "E0302": """The arguments do not fit the function.

Python would raise `TypeError` for this call, or a builtin takes fewer options in a kernel than on
the host. The help line shows what it takes.""",
    "E0303": """An operation does not apply to these types.

A kernel follows NumPy's rules: there is no `&` of floats and no `-` of NumPy bools, shapes must
broadcast, and an element of an array takes one number.""",
    "E0304": """An index is not valid.

An array takes integers, slices, `None`, `...`, field names, and small arrays or lists of integers,
with at most one index for each axis. Floats are not indices. `/` gives a float, so divide with
`//`.""",
    "E0305": """The kernel writes to a read-only array.

NumPy marks an array read-only when, for one, it comes from `np.broadcast_to` or from `bytes`. It
can be read, and loaded from atomically. To write, pass a copy.""",
    "E0306": """This cannot be iterated or unpacked.

Ranges, tuples, arrays with at least one axis, enums, and `enumerate`, `zip` and `reversed` of those
can be iterated. An iterator is used where it is made; to keep its items, call `tuple` on it.""",
    "E0307": """This is not a dtype that a device can hold.

The dtypes are bool, the 8 to 64-bit integers, float8_e4m3fn, float8_e5m2, float16, bfloat16,
float32, float64, complex64, complex128, and structured dtypes, dataclasses and named tuples made of
those.""",
    "E0401": """An atomic operation cannot have this order or scope.

    load                  relaxed, acquire, seq_cst
    store                 relaxed, release, seq_cst
    read-modify-write     relaxed, acquire, release, acq_rel, seq_cst
    failure_order         relaxed, acquire, seq_cst

The scopes are block, cluster, device and system.""",
    "E0402": """There is no such atomic operation for this type.

An operation applies to the types that NumPy's does: there is no `xor` of floats and no `sub` of
bools. A record or a struct of 1, 2, 4, 8 or 16 bytes can be loaded, stored, exchanged and updated,
and compared if it has no padding. 128 bits need sm_70 to load or store, and sm_90 for more.""",
    "E0403": """This element cannot be accessed atomically.

An atomic element lies in a global or a shared array, at an address that is a multiple of its size.
A field of a packed structured dtype often does not: make the dtype with `align=True`.""",
    "E0404": """This cannot be used inside recursion.

A barrier, a warp operation, a loop that waits on an atomic, and `fp.shared` have to be inlined into
the kernel, and a recursive function cannot be. Move them to a caller that is not recursive, or use
a loop with an explicit stack in an `fp.local` array.""",
    "E0405": """The kernel needs more memory than a target allows.

A block has 48 KiB of shared arrays, a thread has 256 KiB of local arrays, and a launch has 4 KiB of
arguments. The CPU has the same limits, so that a kernel that runs there also runs on a GPU.""",
    "E0406": """The result of `compare_exchange` is used as a number or a bool.

It is the named tuple `(old, succeeded)`. As a tuple it is always true and never equals a number, so
a test that is carried over from `atomicCAS` would be silently wrong.

    while not fp.atomic.compare_exchange(lock, 0, 0, 1).succeeded:
        pass""",
    "E0407": """This target lacks what the kernel uses.

`fp.grid.sync` needs sm_60, and `fp.warp.mma` warps of 32 lanes. Inline assembly is PTX, which only
NVIDIA's GPUs run; in a builtin's `lower` method or in a pass, ask `target_of(op).assembly`, and
give the other targets plain ops.""",
    "E0408": """This has no meaning in `k.over(shape)` or in `fp.map`.

There the compiler chooses the threads, and may give one of them several indices. So the body cannot
ask for a thread's position, use shared memory, or wait for other threads. Atomics are allowed.""",
    "E0409": """`fp.index()` is used in a launch that has a grid and a block.

Only `k.over(shape)(...)` has a shape to index. In `k[grid, block](...)`, a thread finds its place
with `fp.global_idx`, `fp.thread_idx` and `fp.block_idx`.""",
    "E0410": """No array can hold what the function returns.

`fp.map` makes its result out of numbers, small arrays, dataclasses and named tuples, and one array
for each item of a tuple. To run a function only for its effects, use `k.over(shape)`.""",
    "E0411": """This code has no derivative.

A gradient is refused where it could be wrong: where it would pass through inline assembly, an
external function, the bits of a float, `compare_exchange` or recursion, where a thread waits in a
loop, and where it needs a result that depends on the order in which threads run. `fp.custom_vjp`
gives a function a derivative of your own, and `fp.stop_gradient` makes a value a constant.""",
    "E0412": """A tile cannot be used like this.

A tile is an immutable array of a constant shape, which all threads of a block hold together. It has
NumPy's operators, ufuncs and reductions, but no single thread can index it. Arrays become tiles by
`fp.tile.load`, and tiles are written back by `fp.tile.store`.""",
    "E0413": """The threads of a block may disagree at this use of a tile.

Every thread has to reach each use of a tile, with the same array, position and numbers. Those may
depend on the block's index, on arguments, and on memory that all threads read at one index. They
may not depend on a thread's index, on an atomic or on a warp operation. To share one thread's
value, store it in a shared array, call `fp.block.sync()`, and let every thread read it.""",
    "E0501": """There is no such target.

The targets are NVIDIA's GPUs from "sm_50" on, with the "a" and "f" forms such as "sm_90a", AMD's
such as "gfx90a" and "gfx1100", "cpu" for this machine's processor, and models of x86-64 by LLVM's
names, such as "cpu:znver3" or "cpu:x86-64-v3".""",
    "E0502": """A signature is malformed.

It has one entry for each parameter, with commas between:

    int, float, bool, complex       Python numbers
    float32, uint8, bool_           NumPy scalars
    float32[:, :]                   an array with any strides
    float32[:, ::1]                 an array whose last axis has unit stride
    const int64[:]                  a read-only array
    Const[128]                      a compile-time value""",
    "E0503": """The IR cannot be lowered.

LLVM aborts on some input and silently drops the meaning of other input, so it is given only what it
is known to handle. This error means that a pass was left out of the pipeline, or that a pass or
an edit made an op which no later pass rewrote.""",
    "E0504": """A vendor's tool or library is missing, or has failed.

Math functions need libdevice, from the `nvidia-nvvm` wheel or a toolkit under CUDA_HOME. A cubin
needs nvJitLink, from the `nvidia-nvjitlink` wheel, and that assembles sm_75 and up. Without a cubin
a kernel still launches, from its PTX.

For AMD, math functions need ROCm's device libraries, and a code object needs `ld.lld`.""",
    "E0505": """The pipeline is not valid.

Its text is passes with commas between, each with any options in braces and spaces between those:

    validate, cse, legalize-atomics{loads=cmpxchg stores=exchange}, lower-to-llvm

The passes are fencepost's, xDSL's, and those that you give to `Pipeline.parse` in `passes=` or to
the command in `--load`. A kernel's pipeline has to hold `lower-to-llvm`.""",
    "E0506": """A pass has raised an exception, or has left IR that does not verify.

The module is verified after every pass that is not fencepost's own. The message names a file that
holds the pass's input, and a command that runs that pass alone on it.
The usual faults are an op that is built but not inserted, one that is inserted after its use or
after a terminator, and operands of different types.""",
    "E0507": f"""This IR text cannot be used.

It is malformed, cut short, of a newer format, or fixed to another target than the one asked for.
A stage is fixed to its target once `legalize-atomics` or `lower-builtins` has changed it, and after
`lower-to-llvm`. Brackets nest at most {limits.IR_NESTING} deep.""",
    "E0508": """A pass of your own has refused the kernel.

It raised an error from `fencepost.dialects.error_at`, so the message and the help are its own.""",
    "E0509": """A file of LLVM bitcode cannot be used.

It may be cut short, be no bitcode, come from a newer LLVM than llvmlite's, or be for another kind
of processor. Bitcode from any older LLVM is upgraded. A function of `fp.extern` must be defined
there with the declared types, and so must all that it calls, apart from math functions.""",
    "E0599": """The compiler itself has failed.

This is a fault in fencepost, whatever the kernel holds. Run again with FENCEPOST_DEBUG=1 to get the
compiler's traceback, and report that with the kernel.""",
    "E0601": """Two accesses race.

They touch the same bytes, one of them writes, and neither happens before the other. Atomics race
only if a scope leaves out the other thread. Two threads are ordered by a barrier of their block,
warp or grid, or by a release that an acquire reads from; a fence can stand in for either half.""",
    "E0602": """Shared or local memory is read before it is written.

`fp.shared`, `fp.dynamic_shared` and `fp.local` give uninitialised arrays. An atomic update reads
too, so a block has to zero its counters, and then wait at a barrier.""",
    "E0603": """Threads wait at different barriers.

Every live thread of a block, or of the grid, has to reach the same call. Two calls of one helper
count as different. A thread that has returned is not waited for.""",
    "E0604": """No thread can go on.

Each waits at a barrier, for other lanes of its warp, or in a loop that reads nothing new. The
checker runs up to 64 blocks at once, in any order. So it also reports a block that waits for one
which has not started, as a GPU that is full would.""",
    "E0605": """A result needs weak memory.

An atomic access has missed a write that had already run, in a way that no interleaving of the
threads explains. Its ordering allows that. The race checker adds this as a note to the exception
that followed. A release and an acquire publish data. Threads that each write one location and then
read another need `seq_cst`, on the accesses or on a fence between them.""",
    "R0101": """float64 has crept into a kernel whose data is narrower.

Most GPUs are 32 to 64 times slower in float64. It comes from an int32 or int64 element meeting a
float, from a float64 constant, or from arithmetic among Python numbers:

    x[i] * (i * 0.5)                # `i * 0.5` is a Python float, computed in float64
    x[i] * i * 0.5                  # all float32""",
    "R0102": """A sum is accumulated in fewer than 32 bits.

As in NumPy, `0 + a[i]` has the type of `a[i]`, so a sum of uint8 wraps at 256 and one of float16
stops growing at 2048. This remark is also a `RuntimeWarning`.

    total = np.int32(0)             # in place of `total = 0`""",
    "R0103": """An atomic has the default order, but its result is unused.

The default, seq_cst, costs a fence. A counter or a histogram that is read only after the kernel has
ended needs just `order="relaxed"`. Write `order="seq_cst"` to say that it is meant.""",
    "R0104": """A random draw repeats.

`fp.random` keeps no state: a number depends only on its seed, counter and stream. So a draw from
constants is the same in every thread, two draws with the same arguments have the same bits, and so
has a draw in a loop that changes none of them. This remark is also a `RuntimeWarning`.

    fp.random.uniform(seed, fp.global_idx.x, step)      # for each thread and each step""",
    "R0105": """A constant is lost where two paths meet.

A variable has one type, so a Python number takes the NumPy type of the other side: in an `if`, a
loop, `min` or `max`. Here that type has no value near the constant. The same holds for a constant
beside a tile of `fp.float8_e4m3fn`, which has no infinity. This remark is also a `RuntimeWarning`.

    1 / max(h, 1e-9)                # for a float16 `h`, the constant becomes 0
    1 / max(np.float32(h), 1e-9)    # it is kept""",
    "R0106": """A Python number takes a narrow type where two paths meet.

In Python it would stay an int or a float on its own path. In a kernel a variable has one type, so
the number may be rounded, or later arithmetic on it may wrap.

    min(100, u) * 4                 # for a uint8 `u`, this wraps even where 100 is the least
    min(100, int(u)) * 4            # this gives 400""",
    "R0107": """A bounds check is left in a loop.

The compiler removes a check if the loops and conditions around it keep the index in range, given
the launch's sizes. It knows nothing of an index that comes from memory. Such a check costs a
comparison, and keeps later loads from starting early. Only `compile_launch` gives this remark.

    total += x[columns[k]]          # `x` is checked in each iteration, and `columns` only once""",
    "R0108": """A division is computed in 64 bits.

That takes dozens of instructions on a GPU. `//` and `%` are cheap if the divisor is a constant or
is computed from the launch's arguments and sizes, or if both operands are known to fit in 32 bits.
Only `compile_launch` gives this remark.

    keys[i] % sizes[i]              # slow, for int64 arrays
    keys[i] % len(table)            # a multiplication""",
    "R0109": """A local array is kept in memory.

An `fp.local` array becomes registers only if every index into it is a constant, once the short
loops have been unrolled. Otherwise each access goes through the cache. Only `compile_launch` gives
this remark.

    for k in range(8): row[k] = 0   # registers
    row[digits[i]] += 1             # memory""",
    "R0110": """Two paths meet with types of which neither holds all values of the other.

The variable takes a third type that does, which may be slower: float32 and int32 give float64, and
-1 and uint32 give int64.

    x = a[i] if c else counts[i]                # float64
    x = a[i] if c else np.float32(counts[i])    # float32""",
    "R0111": """One of xDSL's own passes cannot apply here.

`licm`, `control-flow-hoist` and the `scf-for-loop-` passes see a kernel's loops and branches as
those of `scf`, which has no early exits and only counts up. xDSL's passes on `affine`, `memref`,
`linalg` and the like find nothing in a kernel. They can run before `convert-to-kernel`.""",
    "R0112": """A product of tiles runs as plain multiply-adds, although the GPU has tensor cores.

Tensor cores take floats of 8 and 16 bits and integers of 8, in whole warps. They need 16 rows, 16
columns and 32 bytes of depth. Only `compile_launch` gives this remark.

    a @ b                                            # of float32: multiply-adds
    a.astype(fp.bfloat16) @ b.astype(fp.bfloat16)    # tensor cores, with fewer digits""",
    "R0113": """The load of a product's operand misses the fastest way into shared memory.

In a `for` loop that runs to its end, such a load starts several iterations before its product.
From sm_90 on the copy engine makes it, if the array's rows are aligned to 16 bytes. Only
`compile_launch` gives this remark.

    for k in range(0, n, 64): total += load(a, (i, k), (128, 64)) @ ...         # ahead
    for k in range(n): total += load(a, (i, starts[k]), (128, 64)) @ ...        # when needed""",
}
