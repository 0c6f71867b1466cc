"""Walks a function's syntax tree, with one handler for each kind of statement and expression.

`Tracer.run` dispatches to `statements.py`, and `Tracer.evaluate` to `expressions.py`. A handler
evaluates its children through the tracer, and gives their values to `evaluate/` or `objects/`. The
larger constructs have their own files:

- `assignment.py`: names, unpacking, and stores to items and attributes.
- `conditions.py`: the tests of `if`, `while` and `assert`.
- `loops.py`: `for` and `while`, with the fixed point for the types of loop-carried variables.
- `comprehensions.py`: comprehensions, and generator expressions that a builtin consumes.
"""
