"""A quick, seeded run of `random_programs.py`."""

import collections

import pytest
from random_programs import Generator, check
from support import quickly, thinned


@pytest.mark.parametrize("first", [0, 6, *thinned(quickly([12, 18], []), 2)])
def test_random_programs_agree_with_python(device, first):
    totals = sum(map(check, range(first, first + 6)), collections.Counter())
    assert totals["finished"] >= 6


@pytest.mark.slow
@pytest.mark.parametrize("seed", [10198, 10394])
def test_programs_that_print_a_bool_as_a_float(device, seed):
    """Left to itself, ptxas gives these the bits of the integer 1 for 1.0."""
    assert check(seed, Generator)["values"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [10580, 11254])
def test_programs_that_negate_the_least_int16(device, seed):
    """Left to itself, ptxas gives these 32768."""
    assert check(seed, Generator)["values"]


def test_a_program_that_takes_the_minimum_of_two_zeros(device):
    """Left to itself, LLVM gives this one -0.0 for 0.0."""
    assert check(11185, Generator)["values"]


@pytest.mark.parametrize("seed", [20275, 20563])
def test_programs_that_choose_among_copies_of_a_local_array(device, seed):
    """Each keeps several arrays of one allocation, and others that lie after them in memory."""
    assert check(seed)["values"]
