"""The front end: captures a Python function as IR in the kernel dialect, by partial evaluation.

It interprets the function's syntax tree. Each expression gives a *compile-time value*, which is
computed here and emits nothing, or a *run-time value*, which is an SSA value of the emitted ops.

A kernel flows through the package like this:

1. `capture.py` creates the `Program`, the state of the whole capture, and `objects/host.py` turns
   the example arguments into the values of `values/`. It records each read of a Python object, so
   that a launch can check whether the compiled code still applies.
2. `source/` finds the function's syntax tree, and analyses its names and their liveness.
3. A `Tracer` (`tracer.py`) walks the tree. It holds the function's variables and the current IR
   block, and looks up a handler from `syntax/` for each node in `registry.py`.
4. The handlers apply the operations of `evaluate/` (calls, operators, joins), `objects/`
   (attributes, indexing, iteration, changes), `numeric/` (arithmetic and conversions),
   `arrays/` (NumPy's operations on whole arrays) and `tiles/`.
5. A call of a builtin goes to its handler in `builtins/`. A call of any other Python function
   specialises it with a new `Tracer`, from step 2. `library/` holds the parts of the language that
   are such functions themselves.
6. `capture.py` assembles the functions that the kernel reaches into a module. It adds the call's
   signature (`call_header.py`), and returns it with any errors and remarks (`remarks.py`).
   If the attempt has learnt that one of its choices was wrong (`needs.py`), it starts again.

`instantiate.py` is a second entry point, with which a pass captures a function of `library/`.

Evaluation is recursive, but no files import each other in a ring: the recursion goes through
`Tracer.evaluate`, `Tracer.run` and the tables of `registry.py`.
"""
