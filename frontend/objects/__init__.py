"""Values that are not numbers: arrays, structs, strings, iterables and host objects.

- Host objects enter through `host.py`, which turns them into values and records each read.
  `class_queries.py` records what else a kernel has asked about a user's class.
- `attributes.py`, `indexing.py` and `iteration.py` implement `x.name`, `x[i]` and `for ... in x`
  for every kind of value.
- They build on the files for one kind: `elements.py` and `atomic_elements.py` for the elements of
  arrays, `structs.py` for dataclasses and named tuples, and `text.py` for strings.
"""
