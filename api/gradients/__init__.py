"""Gradients of launches, and of programs of launches. The derivatives come from `passes/gradients`.

`originals` keeps the IR behind each kernel that has been launched, and `derived` runs the kernels
that are derived from it. `vjp` offers that to users for one launch.

`tape` is the public face of a `log` of all that a thread does. `steps` names the memory in that
log, and `saving` keeps what a later launch overwrites. `watching` and `other_threads` notice writes
that the log missed. `backward` runs the derived kernels in reverse, and `replaying` recomputes the
launches between two checkpoints for it.
"""
