"""`expand-tiles`, with one file for each kind of op.

A thread keeps its elements of a tile in a local array, and each op becomes a loop over that array.
LLVM unrolls those loops for a GPU, which turns the arrays into registers and most arithmetic on
indices into constants. So the IR does not grow with the size of a tile.
"""
