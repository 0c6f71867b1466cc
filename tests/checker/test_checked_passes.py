"""The checker judges a kernel as the user's pipeline leaves it."""

import dataclasses

import numpy as np
import pytest
from support import codes, example, legalizing, quickly
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

import fencepost as fp
from fencepost import dialects as fd
from fencepost.passes import LegalizeAtomics, add_argument

pytestmark = pytest.mark.compiles_once
NAMES = fp.Pipeline.default().names
DELETED = {
    "unfence": fd.FenceOp,
    "unsync": fd.BarrierOp,
    "unstore": fd.StoreOp,
    "unpublish": fd.AtomicStoreOp,
}


@dataclasses.dataclass(frozen=True)
class Edit(ModulePass):
    name = "edit"
    what: str

    def apply(self, ctx, op):
        for each in list(op.walk()):
            if self.what == "relax" and isinstance(each, fd.OrderedOp):
                each.order = "relaxed"
            elif self.what in ("block", "device") and isinstance(each, fd.OrderedOp):
                each.scope = self.what
            elif isinstance(each, DELETED.get(self.what, ())):
                Rewriter.erase_op(each)
            elif self.what == "plain" and isinstance(each, fd.AtomicStoreOp):
                fd.Builder.before(each).add(fd.StoreOp(each.array, each.indices, each.value))
                Rewriter.erase_op(each)
            elif self.what == "log" and isinstance(each, fd.StoreOp):
                ir = fd.Builder.before(each)
                last = add_argument(op, "last", "int64[::1]").read(ir)
                ir.add(fd.StoreOp(last, [ir.index(last, 0)], ir.constant(1)))


def late(what, options=None):
    pipeline = legalizing(options) if options else fp.Pipeline.default()
    return pipeline.insert_after("legalize-atomics", Edit(what))


@fp.kernel
def hand_over(data, flag, give: fp.Const[str], take: fp.Const[str], scope: fp.Const[str]):
    if fp.block_idx.x == 0:
        data[0] = 42
        fp.atomic.store(flag, 0, 1, order=give, scope=scope)
    else:
        while not fp.atomic.load(flag, 0, order=take, scope=scope):
            pass
        data[1] = data[0]


def check(pipeline, give="release", take="acquire", scope="device"):
    with fp.check():
        kernel = hand_over.options(pipeline=pipeline)
        kernel[2, 1](data := np.zeros(2), np.zeros(1, np.int32), give, take, scope)
    assert data[1] == 42


def race_in(*arguments, **keywords):
    with pytest.raises(fp.RaceError) as error:
        check(*arguments, **keywords)
    assert codes(error) == ["E0601"]
    return error.value.diagnostics[0]


def advice(found):
    return sorted(label.text for label in found.labels if "make it" in label.text)


@pytest.mark.parametrize("name", NAMES)
def test_a_pass_that_relaxes_every_ordering_is_reported_wherever_it_stands(name):
    found = race_in(fp.Pipeline.default().insert_before(name, Edit("relax")))
    assert advice(found) == [
        'a pass has weakened this load to relaxed; make it keep `order="acquire"`',
        'a pass has weakened this store to relaxed; make it keep `order="release"`',
    ]
    assert "after the pass `edit`" in found.notes[-1] and "mend the pass" in found.help


def test_a_pass_between_two_legalizations():
    race_in(late("relax").insert_before("lower-to-llvm", "legalize-atomics"))


def test_a_pass_that_narrows_scopes():
    assert 'a pass has narrowed this store to block scope; make it keep `scope="device"`' in advice(
        race_in(late("block"))
    )


def test_a_pass_that_mends_a_scope():
    check(late("device"), scope="block")


OPTIONS = [None, "loads=monotonic stores=monotonic", "loads=cmpxchg stores=exchange"]


@pytest.mark.parametrize("options", OPTIONS)
def test_a_harmless_pass_changes_no_verdict_and_no_advice(options):
    pipeline = late("nothing", options)
    check(pipeline)
    check(pipeline, "seq_cst", "seq_cst")
    found = race_in(pipeline, give="relaxed")
    assert advice(found) == ['this store is relaxed; make it `order="release"`']
    assert found.help == "make the marked change"
    found = race_in(pipeline, scope="block")
    assert advice(found) and all("block scope does not reach" in each for each in advice(found))


@pytest.mark.parametrize("options", OPTIONS)
def test_relaxing_is_reported_whatever_legalizing_made(options):
    assert "mend the pass" in race_in(late("relax", options)).help


@dataclasses.dataclass(frozen=True)
class OwnLegalizing(LegalizeAtomics):
    """It has the name of ours."""


def test_a_users_own_legalizing_hides_no_narrow_scope():
    pipeline = fp.Pipeline.default().replace("legalize-atomics", OwnLegalizing())
    check(pipeline)
    race_in(pipeline, scope="block")


def test_deleting_the_fences_that_legalizing_made():
    check(late("unfence"))  # there are none
    found = race_in(late("unfence", "stores=monotonic"))
    assert advice(found) == [
        'a pass has weakened this store to relaxed; make it keep `order="release"`'
    ]
    # A GPU's seq_cst store is a fence and a relaxed store, though the CPU's is not.
    race_in(late("unfence"), give="seq_cst")


def test_deleting_the_fences_of_the_source():
    @fp.kernel(pipeline=late("unfence"))
    def fenced(data, flag):
        data[fp.block_idx.x] = 1
        fp.atomic.fence()
        if fp.atomic.add(flag, 0, 1, order="acquire"):
            data[2] = data[0] + data[1]

    with fp.check(), pytest.raises(fp.RaceError, match="after the pass `edit`"):
        fenced[2, 1](np.zeros(3), np.zeros(1, np.int32))


def test_a_pass_that_makes_an_atomic_plain():
    assert race_in(late("plain")).message == "data race on `flag[0]`"


@fp.kernel
def swap(a):
    x = a[1 - fp.thread_idx.x]
    fp.block.sync()
    a[fp.thread_idx.x] = x


def test_a_pass_that_deletes_a_barrier():
    with fp.check(), pytest.raises(fp.RaceError, match="E0601"):
        swap.options(pipeline=late("unsync"))[1, 2](np.zeros(2))


def test_a_pass_that_adds_or_removes_accesses():
    with fp.check():
        with pytest.raises(fp.RaceError, match=r"data race on `last\[0\]`"):
            swap.options(pipeline=late("log"))[1, 2](np.zeros(2), last=np.zeros(1, np.int64))
        fp.kernel(lambda a: a.fill(1), pipeline=late("unstore"))[1, 2](a := np.zeros(2))
    assert not a.any()


def test_a_late_pass_in_a_launch_over_a_shape():
    @fp.kernel
    def own(a):
        a[fp.index()] = 1

    with fp.check():
        own.options(pipeline=late("nothing")).over(5)(a := np.zeros(5))
        with pytest.raises(fp.RaceError, match=r"(?s)`last\[0\]`.*index \d"):
            own.options(pipeline=late("log")).over(5)(a, last=np.zeros(1, np.int64))
    assert a.all()


def test_a_load_that_became_a_compare_exchange_races_with_no_read():
    @fp.kernel(pipeline=late("nothing", "loads=cmpxchg"))
    def read(a, out):
        out[fp.global_idx.x] = fp.atomic.load(a, 0) + a[0]
        fp.atomic.store(a, 1, 1)

    with fp.check() as checked:
        read[2, 2](np.zeros(2, np.int32), np.zeros(4))
    assert (checked.launches, checked.faults) == (1, 0)


def test_narrow_atomics_race_with_no_neighbour():
    @fp.kernel(pipeline=late("nothing"))
    def neighbours(a, b):
        if fp.thread_idx.x % 2:
            a[fp.thread_idx.x] = b[fp.thread_idx.x] = 1
        else:
            fp.atomic.or_(a, fp.thread_idx.x, 1)
            fp.atomic.add(b, fp.thread_idx.x, 1)

    with fp.check():
        neighbours[1, 4](a := np.zeros(4, np.int8), b := np.zeros(4, np.float16))
    assert a.all() and b.all()


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("name", quickly(["ticket_lock", "work_queue"], {"ticket_lock"}))
def test_the_examples_stay_clean_after_a_harmless_pass(name, options, monkeypatch):
    pipeline = late("nothing", options).insert_before("lower-to-llvm", "cse")
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    monkeypatch.setattr(fp.Pipeline, "default", lambda: pipeline)
    with fp.check() as checked:
        example(name)["main"]()
    assert checked.launches


def test_a_wait_that_no_pass_has_marked():
    unmarked = fp.Pipeline.default().without("mark-spins")
    check(unmarked)
    with pytest.raises(fp.RaceError, match="E0604"):
        check(unmarked.insert_after("inline", Edit("unpublish")))
