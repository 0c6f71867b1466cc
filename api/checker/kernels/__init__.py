"""The race analysis. It is written in the kernel language, so that it runs as native code.

`events` is the loop over the log, and `history` declares all of its state. `synchronising` adds to
the graph of `happens_before` at each atomic, fence and barrier. `shadow` records each access, and
searches that graph when two accesses conflict. `coherence` keeps each atomic location's recent
writes, and `visibility` finds those that a thread can no longer miss, from which `choosing` answers
a thread's request. `promising` has the writes that are read before they are made.
"""
