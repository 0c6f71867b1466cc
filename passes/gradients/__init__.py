"""Reverse-mode differentiation of the kernel dialect.

`differentiate` derives a whole kernel, and `expand-gradients` the body of each `fp.grad`. Both take
these steps:

1. `forward` inlines the code, and `single_exits` copies it so that it has no early exit, and no
   array in a loop-carried value or a result. Where threads cooperate, `convergence` also keeps them
   together. That copy is the *forward sweep*.
2. `flows` finds the *active* values, which depend on an input and affect an output, and `memory`
   finds which arrays each access may touch. `exchanges` turns active collectives into accesses, and
   `refusals` reports what has no derivative.
3. `reverse/sweep` emits the *reverse sweep*, which visits the ops backwards and computes the
   *adjoint* of each active value: the derivative of the output with respect to it. The rules are in
   `reverse/numbers` for arithmetic, `reverse/shadows` for memory and `reverse/tiles` for tiles.
4. The reverse sweep computes again each value that it needs, where it can. `reverse/checkpoints`
   does that for loop-carried values. `reverse/saving` makes the forward sweep keep the others.
   `reverse/reloading` keeps none of a shared tile that each iteration fills, and `reverse/undoing`
   keeps fewer for other local and shared arrays.
5. `liveness` removes all that the adjoints do not need, which is often the whole forward sweep.

`footprint` tells the host which arrays a kernel reads and writes.
"""
