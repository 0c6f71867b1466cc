"""A quick, seeded run of `random_arrays.py`."""

import collections

import pytest
from random_arrays import compare
from support import quickly


@pytest.mark.compiles_once
@pytest.mark.parametrize("first", quickly([0, 6, 12], [0, 6]))
def test_random_programs_agree_with_numpy(device, first):
    totals = sum(map(compare, range(first, first + 6)), collections.Counter())
    assert totals["finished"] >= 6
