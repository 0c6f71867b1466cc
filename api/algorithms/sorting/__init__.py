"""`fp.sort`, `fp.argsort` and `fp.unique`."""
