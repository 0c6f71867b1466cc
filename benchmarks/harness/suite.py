"""Finds the benchmarks.

A field is a file in `problems/`. Its kernels are in the file of the same name in each language's
folder under `kernels/`, so a new field needs only new files.
"""

import importlib
from pathlib import Path

from .problem import Benchmark

FOLDER = Path(__file__).parent.parent
FIELDS = sorted(path.stem for path in FOLDER.glob("problems/*.py"))


def _find():
    found = {}
    for field in FIELDS:
        for each in vars(importlib.import_module(f"problems.{field}")).values():
            if isinstance(each, Benchmark) and found.setdefault(each.name, each) is not each:
                raise ValueError(f"two fields have a kernel named {each.name}")
    return found


BENCHMARKS = _find()
