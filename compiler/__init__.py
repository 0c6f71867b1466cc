"""Turns an immutable `Job` into an `Artifact`, from the disk cache or by compiling it.

`building.py` is the entry point. xDSL is slow to import, so the two modules that need it,
`driver.py` and `pass_lookup.py`, are loaded only on demand.
"""
