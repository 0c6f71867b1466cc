"""A quick, seeded run of `random_programs.py`."""

import collections

import pytest
from random_programs import check


@pytest.mark.parametrize("first", range(0, 24, 6))
def test_random_programs_agree_with_python(device, first):
    totals = sum(map(check, range(first, first + 6)), collections.Counter())
    assert totals["finished"] >= 6
