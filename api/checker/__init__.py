"""The race checker, which runs a kernel on the CPU and analyses the memory accesses that it logs.

`check` attaches the checker to the runtime, and `active` tracks the checks that are open. Under a
check, `pipeline` compiles a kernel with tracing, and `loader` hands each launch of it to `launch`,
on the host arrays that `host_arrays` provides.

A `stepper` runs the kernel's threads on one host thread, and keeps each block's state in `blocks`.
`schedule` does so in an order that a seed chooses, and asks `deadlocks` whether the threads still
make progress. `exhaustive/` tries every execution instead. `log_reader` passes the events that the
threads log to `analysis`, whose memory model is in `kernels/`. `reports/` explains a fault.
"""
