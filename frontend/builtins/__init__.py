"""The builtins: functions that a kernel can call, but whose Python bodies are not traced.

A call of one runs its *handler*, which receives the tracer and the arguments as `Value`s, emits
ops, and returns a `Value`. Importing this package registers all the handlers.

To add a builtin:

1. Write its stub in `language/`, with the signature and the docstring that users see. The body runs
   only outside kernels, so it computes the result in Python or raises `device_only(...)`. A
   function of Python or NumPy needs no stub.
2. Write its handler in the file for its topic here. A new file must be listed below.
3. Test it in `tests/execution/`, against CPython or NumPy.

For example, this handler would implement a stub `bits.count_ones(x)`:

    @builtin(bits.count_ones)
    def _count_ones(t: Tracer, x: Value) -> Value:
        if not type_of_number(t, x).is_integer:
            refuse_operands(t, "count_ones()", [x], "give it an integer")
        return Scalar(INT, t.ir.resize(t.ir.apply(math.CtPopOp, materialise(t, x)), i64))

`t.ir` is the `Builder` of `dialects/builder.py`, which adds ops at the call's source location.
`materialise` (`numeric/conversions.py`) gives a number's SSA value, `known` gives the Python object
of a compile-time value, and `t.fail` reports an error. Logic that is easier to write in the kernel
language goes in `library/`, and the handler calls it with `call_library`.

A new public name must also be exported, and added to `tests/project/public.txt`. `fp.warp.name`
goes in its module's `__all__`. `fp.name` goes in three places of `api/__init__.py`: the imports for
type checkers, `__all__`, and the table of lazy imports.
"""

from . import (
    arrays,
    atomics,
    bits,
    collectives,
    derivatives,
    externs,
    iterables,
    math_module,
    numbers,
    numpy_scalars,
    objects,
    results,
    threads,
    vectors,
)

__all__ = [
    "arrays",
    "atomics",
    "bits",
    "collectives",
    "derivatives",
    "externs",
    "iterables",
    "math_module",
    "numbers",
    "numpy_scalars",
    "objects",
    "results",
    "threads",
    "vectors",
]
