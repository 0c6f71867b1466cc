"""Turns tiles into the code of one thread.

1. `faults` reports, for `validate`, the uses of a tile at which threads may disagree.
2. `fuse-tiles` joins elementwise ops, and lets a product add to the tile that it is added to.
3. `assign-layouts` decides which thread holds which element. `coalescing` and `products` give the
   layouts that accesses and tensor cores prefer, and `alignment` tells how wide an access can be.
4. `pipeline-tiles` starts the loads of later iterations early: by the copy engine (`box_copies`),
   or else by the threads themselves.
5. `expand-tiles` (`expand/`) replaces each op with loops over a thread's own elements.

`hazards` finds where barriers are needed, and where a thread may be missing because it has raised.
`remarks` explains what misses the tensor cores or the pipelining.
"""
