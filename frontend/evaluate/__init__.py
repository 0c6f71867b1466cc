"""Operations on values, which the handlers of `syntax/` and `builtins/` share.

Each one computes its result at compile time if it can, and otherwise emits IR.

- Calls: `calls.py` dispatches on the callee. For a Python function, `arguments.py` matches the
  arguments to its parameters, `functions.py` specialises its body, and `closures.py` gives a nested
  function the variables that it captures. `user_builtins.py` emits the op of a user's builtin.
- Operators: `operators.py` and `comparisons.py`, which leave numbers to `numeric/`.
- Joins: where paths meet, `unification.py` finds one type for each variable, and `joins.py` passes
  the values along the edges. `selection.py` picks between values without a branch.
- Constant folding: `folding.py` runs a pure function on the host.
"""
