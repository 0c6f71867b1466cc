"""The race checker, which runs a kernel on the CPU and analyses the memory accesses that it logs.

`check` attaches the checker to the runtime, and `active` tracks the checks that are open. Under a
check, `pipeline` compiles a kernel with tracing, and `loader` drives each launch of it, on the host
arrays that `host_arrays` provides.

`schedule` runs the kernel's threads on one host thread, in an order that a seed chooses. It keeps
each block's state in `blocks`, and asks `deadlocks` whether the threads still make progress.
`log_reader` passes the events that they log to `analysis`, whose happens-before graph and shadow
memory are in `kernels/`. If there is a fault, `fixes` looks for stronger atomics that would remove
a race, and `explanation` writes the diagnostic.
"""
