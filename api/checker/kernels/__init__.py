"""The race analysis. It is written in the kernel language, so that it runs as native code.

`events` is the loop over the log, and `history` declares all of its state. `synchronising` adds to
the graph of `happens_before` at each atomic, fence and barrier. `shadow` records each access, and
searches that graph when two accesses conflict.
"""
