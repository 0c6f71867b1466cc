"""Tracks the Python objects that a kernel depends on, so that a launch notices when one changes.

Compiling a kernel yields a flat list of *reads* (`reads.py`). Each takes one step, such as an
attribute or an item, from an earlier read, and says what it expects to find. `recording.py` adds
the reads that the front end makes, and `untraced_code.py` adds those of code that the compiler
runs without tracing it: users' passes, their builtins, and the methods that `enums.py` finds.

The list has two consumers, which both take their steps from `steps.py`. In this process,
`guards.py` turns it into the function that checks a launch and fetches its parameters. For the disk
cache, `plans.py` stores it without the objects and replays it in another process, where
`fingerprints.py` describes the objects found, so that they can be compared with the original ones.

`libraries.py` says whose code an object is, and so where tracking can stop. The rest hides quirks
of Python and cloudpickle: `annotations.py`, `class_snapshots.py` and `received_sources.py`.
"""
