"""A quick, seeded run of `random_nests.py`."""

import collections

import pytest
from random_nests import check
from support import thinned


@pytest.mark.compiles_once
@pytest.mark.parametrize("first", thinned(range(0, 42, 6), 7))
def test_random_nests_agree_with_cpython(each_kind_of_code, first):
    totals = sum(map(check, range(first, first + 6)), collections.Counter())
    assert totals["raised"] < totals["runs"]
    assert totals["general runs"]
