"""The prover never proves a goal that some values of its variables make false."""

import itertools
import math
import random

import pytest

import fencepost as fp
from fencepost.core.abi.assumptions import Symbols
from fencepost.core.abi.layout import Layout, Parameter
from fencepost.core.types.value_types import INT
from fencepost.passes import LaunchFacts, Polynomial
from fencepost.passes.analysis.integers.prover import Prover


@pytest.fixture(scope="module")
def module():
    return fp.dialects.parse_module(fp.kernel(lambda: None).compile().stage("capture").ir)


def value_of(polynomial, point):
    terms = polynomial.terms.items()
    return polynomial.constant + sum(c * math.prod(point[v] for v in m) for m, c in terms)


def random_polynomial(generator, variables):
    total = Polynomial(generator.randint(-4, 6))
    for _ in range(generator.randint(1, 3)):
        factors = generator.choices(variables, k=generator.choice([1, 1, 1, 2]))
        total += math.prod(factors, start=Polynomial(generator.choice([-3, -2, -1, -1, 1, 1, 2])))
    return total


def test_what_is_proved_holds_at_every_point_that_satisfies_the_facts(module):
    generator, proved, beyond_intervals = random.Random(0), 0, 0
    for _ in range(400):
        prover = Prover(LaunchFacts(module))
        ranges = [range(low := generator.randint(-4, 2), low + 7) for _ in range(3)]
        variables = [prover.variable(each[0], each[-1]) for each in ranges]
        facts = [random_polynomial(generator, variables) for _ in range(3)]
        points = [p for p in itertools.product(*ranges) if all(value_of(f, p) >= 0 for f in facts)]
        for fact in facts:
            prover.learn(fact)
        others = [random_polynomial(generator, variables) for _ in range(6)]
        for goal in others + [a + b + generator.randint(-1, 1) for a in facts for b in facts]:
            values, (low, high) = [value_of(goal, p) for p in points], prover.interval(goal)
            assert all(low <= value <= high for value in values)
            if points and prover.find(goal) is not None:
                assert min(values) >= 0, (ranges, facts, goal)
                proved, beyond_intervals = proved + 1, beyond_intervals + (low < 0)
    assert proved > beyond_intervals > 200


@pytest.mark.parametrize("bits", [31, 63])
def test_a_multiplier_divides_exactly(bits):
    compute = Symbols(Layout([Parameter("d", INT)], 0)).compile(
        (), [f"multiplier(d, {bits})", "ceil_log2(d)"]
    )
    generator, top = random.Random(bits), 2**bits - 1
    divisors = [2**n + k for n in range(1, bits) for k in (-1, 0, 1)]
    for d in [*divisors, top, *(generator.randint(1, top) for _ in range(200))]:
        multiplier, shift = compute([d])
        assert multiplier < 2 ** (bits + 1)
        for x in (0, d - 1, d, top // d * d - 1, top // d * d, top, generator.randint(0, top)):
            assert x * multiplier >> bits + shift == x // d
