"""Published algorithms pass, and fail once an ordering that they need is weakened."""

import re

import pytest
from published import PUBLISHED, launch, weakenings
from support import quickly

import fencepost as fp

pytestmark = pytest.mark.compiles_once
WEAKENINGS = [each for name in PUBLISHED for each in weakenings(name)]


@pytest.fixture(autouse=True)
def without_verifying_each_pass(monkeypatch):
    monkeypatch.setenv("FENCEPOST_DEBUG", "0")


@pytest.mark.parametrize("target", quickly([None, "sm_60", "sm_90", "gfx942", "cpu"], [None]))
@pytest.mark.parametrize("name", PUBLISHED)
def test_the_published_orderings_pass(name, target):
    with fp.check(seeds=100, target=target):
        count = launch(name)
    assert count[0] == 8 or name in ("sequence_lock", "chase_lev")


def test_petersons_lock_passes_with_seq_cst_throughout():
    orders = PUBLISHED["peterson"][1]._replace(read_turn="seq_cst", lower_flag="seq_cst")
    with fp.check(seeds=100):
        assert launch("peterson", orders)[0] == 8


@pytest.mark.parametrize("name", ["peterson", "peterson_by_exchange", "dekker"])
def test_every_execution_of_a_lock_counts_both_threads(name):
    with fp.check(exhaustive=True) as check:
        launch(name, rounds=1)
    assert {each["count"][0] for each in check.outcomes} == {2}


def fault_with(name, **weaker):
    with pytest.raises((fp.RaceError, AssertionError)) as error, fp.check(seeds=100) as check:
        launch(name, PUBLISHED[name][1]._replace(**weaker))
    assert check.faults == 1
    return "\n".join([str(error.value), *getattr(error.value, "__notes__", ())])


@pytest.mark.parametrize("case", quickly(WEAKENINGS, WEAKENINGS[::3]), ids="-".join)
def test_a_weakened_ordering_is_caught_within_a_hundred_seeds(case):
    name, field, weaker = case
    assert 'make it `order="' in fault_with(name, **{field: weaker})


@pytest.mark.parametrize(
    ("name", "field", "weaker", "line"),
    [
        ("peterson", "raise_flag", "release", "orders.raise_flag"),
        ("peterson", "read_flag", "acquire", "orders.read_flag"),
        ("peterson_by_exchange", "give_turn", "acquire", "orders.give_turn"),
        ("dekker", "after_raising", "acq_rel", "atomic.fence"),
        ("sequence_lock", "publish", "relaxed", "orders.publish"),
        ("sequence_lock", "begin_reading", "relaxed", "orders.begin_reading"),
        ("chase_lev", "in_take", "acq_rel", "atomic.fence"),
    ],
)
def test_the_report_names_the_access_the_missed_store_and_the_one_change(name, field, weaker, line):
    text = fault_with(name, **{field: weaker})
    marks = r".*\n(.*\| +[-^] .*\n)*.*"
    assert re.search(rf"atomic\.(load{marks} and sees|store{marks} counts as earlier)", text), text
    assert re.search(rf"atomic\.store{marks} (had already written a newer|that stays)", text), text
    change = f'is {weaker}; make it `order="{getattr(PUBLISHED[name][1], field)}"`'
    assert re.search(rf"{line}{marks}{change}", text), text
    assert text.count("make it") == 1, text
