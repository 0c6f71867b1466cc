"""The exhaustive check, which tries every execution of a few threads.

`search` makes the runs, and `choices` has the tree that it walks. `promises` lets a thread's write
be read before the thread's earlier read has its value.
"""
