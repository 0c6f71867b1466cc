"""Ops declare their effects, and xDSL's stock passes do all that those allow and nothing more."""

import re

import numpy as np
import pytest
import random_loops
from support import printed_by
from xdsl.dialects.builtin import i64
from xdsl.irdl import IRDLOperation, irdl_op_definition, result_def, traits_def
from xdsl.traits import (
    EffectInstance,
    MemoryEffect,
    MemoryEffectKind,
    MemoryReadEffect,
    get_effects,
)
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.transforms.common_subexpression_elimination import cse

import fencepost as fp
from fencepost import dialects as fd
from fencepost.dialects.cleanup import remove_unused
from fencepost.dialects.effects import ANY_EFFECT, effects_of, is_speculable, possible_effects
from fencepost.dialects.io.text import new_context
from fencepost.dialects.traits import ArrayEffect, Cooperates, MayRaise, OrdersMemory
from fencepost.lowering import lower_to_llvm  # noqa: F401 (it fills in the rules)
from fencepost.lowering.function import RULES
from fencepost.passes.analysis.waiting import is_idle
from fencepost.passes.tracing.loop_state import has_effect

pytestmark = [pytest.mark.compiles_once, pytest.mark.filterwarnings("ignore:`licm` cannot apply")]

STOCK = ["cse", "licm", "control-flow-hoist", "canonicalize", "cse", "dce"]


def with_passes(passes, after):
    """Returns the default pipeline with `passes` inserted after a pass, or after capture."""
    names = list(fp.Pipeline.default().names)
    at = 0 if after == "capture" else names.index(after) + 1
    return fp.Pipeline.parse(",".join([*names[:at], *passes, *names[at:]]))


def optimised(function, **options):
    """Returns a kernel that gets the stock passes after capture, and again after `inline`."""
    text = ",".join([*STOCK, str(with_passes(STOCK, "inline"))])
    return fp.kernel(pipeline=fp.Pipeline.parse(text), **options)(function)


def count(name, ir):
    return len(re.findall(rf"kernel\.{re.escape(name)}(?![\w.])", ir))


def survivors(name, kernel, *arguments, target="cpu"):
    """Returns how many ops of this name the first run of the stock passes leaves."""
    return count(name, kernel.compile(*arguments, target=target).stage("dce", occurrence=0).ir)


def ints(*values):
    return fp.asarray(np.int32(values))


# The declarations


def test_every_op_declares_its_effects():
    ops = {*fd.Kernel.operations, *fd.LLVMExt.operations, *RULES}
    assert [op.name for op in ops if possible_effects(op) == ANY_EFFECT] == []


@pytest.mark.parametrize("op", list(fd.Kernel.operations), ids=lambda op: op.name)
def test_a_declaration_fits_its_op(op):
    definition = op.get_irdl_definition()
    values = dict([*definition.operands, *definition.results])
    assert all(trait.array in values for trait in op.get_traits_of_type(ArrayEffect))
    assert all(t.flag in ("", *definition.properties) for t in op.get_traits_of_type(MayRaise))
    assert not issubclass(op, fd.AccessOp) or op is fd.WordOp or op.has_trait(ArrayEffect)
    assert not op.has_trait(Cooperates) or possible_effects(op) != {Cooperates}


def parsed(body):
    """Returns the ops of a kernel that has the arrays `%a` and `%b`, and the number `%i`."""
    arrays = "%a: !kernel.array<int32[]>, %b: !kernel.array<int32[]>"
    header = 'kernel.version = 1, kernel.target = "sm_90", kernel.parameters = '
    module = fd.parse_module(
        f'builtin.module attributes {{{header}["a: int32[]", "b: int32[]", "i: int"]}} {{'
        f"kernel.func entry @f({arrays}, %i: i64) {{\n{body}\nkernel.return }} }}"
    )
    return list(next(iter(module.ops)).body.block.ops)


def test_xdsl_sees_which_array_an_op_reads_writes_or_allocates():
    ops = parsed("""
        %x = kernel.load %a[] : i32
        kernel.store %b[], %x
        %new = kernel.alloc : !kernel.array<shared int32[]>
        kernel.copy_async %new from %a bytes 4
        %old = kernel.atomic.rmw add %b[], %x relaxed device : i32
        kernel.loop {
          kernel.store %a[], %x
          kernel.break
        }""")
    found = [
        sorted(f"{e.kind.name} {e.value.name_hint}" for e in get_effects(op) if e.value)
        for op in ops[:-1]
    ]
    assert found == [
        ["READ a"],
        ["WRITE b"],
        ["ALLOC new"],
        ["READ a", "WRITE new"],
        ["READ b", "WRITE b"],
        ["WRITE a"],
    ]


def test_effects_follow_an_ops_flags_and_orderings():
    checked, unchecked, relaxed, acquiring, _ = parsed("""
        %p = kernel.index %i in %i wrap check of "a" : i64
        %q = kernel.index %i in %i wrap of "a" : i64
        %x = kernel.atomic.load %a[] relaxed device : i32
        %y, %z = kernel.atomic.cmpxchg %a[], %x, %x relaxed acquire device : i32, i1""")
    assert (effects_of(checked), effects_of(unchecked)) == ({MayRaise}, set())
    assert [OrdersMemory in effects_of(op) for op in (relaxed, acquiring)] == [False, True]


def test_a_division_is_never_speculated():
    names = ["divsi", "divui", "remsi", "remui", "addi"]
    ops = parsed("\n".join(f"%{name} = arith.{name} %i, %i : i64" for name in names))
    assert [op.name for op in ops if is_speculable(op)] == ["arith.addi"]


class OwnEffect(MemoryEffect):
    @classmethod
    def get_effects(cls, op):
        return {EffectInstance(MemoryEffectKind.WRITE)}


@irdl_op_definition
class UndeclaredOp(IRDLOperation):
    name = "arith.looks_like_arithmetic"
    result = result_def(i64)


@irdl_op_definition
class PartlyKnownOp(IRDLOperation):
    name = "sample.partly_known"
    result = result_def(i64)
    traits = traits_def(MemoryReadEffect(), OwnEffect())


@pytest.mark.parametrize("cls", [UndeclaredOp, PartlyKnownOp])
def test_an_op_whose_effects_are_unknown_may_do_anything(cls):
    loop, _ = parsed("kernel.loop {\nkernel.spin\nkernel.continue\n}")
    assert is_idle(loop)
    op = fd.Builder.before(loop.body.block.first_op).add(cls.create(result_types=[i64]))
    remove_unused(loop.body.block)
    assert op.parent is loop.body.block
    assert has_effect(op) and not is_speculable(op) and not is_idle(loop)


# What `cse` merges


def twice(x, out):
    i = fp.global_idx.x
    out[i] = x[i] + x[i]


def twice_by_an_int32(x, out):
    i = fp.global_idx.x
    j = np.int32(i)
    out[i] = x[j] + x[j]


def twice_around_a_branch_and_checks(x, out):
    i = fp.global_idx.x
    first = x[i]
    if len(out) > 10:
        return
    assert i < 5
    out[i] = first + x[i]


def element(x, i):
    return x[i]


def twice_in_a_helper(x, out):
    i = fp.global_idx.x
    out[i] = element(x, i) + element(x, i)


@pytest.mark.parametrize(
    ("function", "after"),
    [
        (twice, "capture"),
        (twice, "inline"),
        (twice_by_an_int32, "capture"),
        (twice_around_a_branch_and_checks, "capture"),
        (twice_in_a_helper, "inline"),
    ],
)
def test_cse_merges_the_loads_of_one_element(function, after, device):
    kernel = fp.kernel(pipeline=with_passes(["cse"], after))(function)
    arguments = ints(1, 2, 3), ints(0, 0, 0, 0)
    compiled = kernel.compile(*arguments)
    assert [count("load", compiled.stage(name).ir) for name in (after, "cse")] == [2, 1]
    kernel[1, 3](*arguments)
    assert arguments[1].numpy().tolist() == [2, 4, 6, 0]
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 of `x`"):
        kernel[1, 4](*arguments)
        fp.synchronize()


# What must stay apart


def store_to(y):
    y[0] = 7


def store_by_recursion(y, depth):
    if depth:
        store_by_recursion(y, depth - 1)
    else:
        y[0] = 7


def store_in_a_branch(y):
    if len(y) > 1:
        y[0] = 7


def store_in_a_loop(y):
    for i in range(len(y)):
        y[i] = 7


def store_before_a_break(y):
    while True:
        if len(y) > 1:
            y[0] = 7
            break


WRITERS = {
    "store": store_to,
    "store through a view": lambda y: store_to(y[:1]),
    "branch": store_in_a_branch,
    "for": store_in_a_loop,
    "while": store_before_a_break,
    "call": lambda y: store_by_recursion(y, len(y)),
    "vector": lambda y: fp.store_vector(y, 0, (np.int32(7), np.int32(7))),
    "atomic store": lambda y: fp.atomic.store(y, 0, 7, order="relaxed"),
    "atomic add": lambda y: fp.atomic.add(y, 0, 6, order="relaxed"),
    "atomic update": lambda y: fp.atomic.update(y, 0, lambda old: old + 6, order="relaxed"),
    "compare-exchange": lambda y: fp.atomic.compare_exchange(y, 0, 1, 7, order="relaxed"),
}


def loads_around(between, x, y, out):
    before = x[0]
    between(y)
    out[0], out[1] = before, x[0]


@pytest.mark.parametrize("name", WRITERS)
def test_a_load_is_repeated_after_a_write_to_an_array_that_overlaps(name, device):
    x, out = ints(1, 1), ints(0, 0)
    optimised(loads_around)[1, 1](WRITERS[name], x, x[:], out)
    assert out.numpy().tolist() == [1, 7]


def test_loads_around_an_inlined_helper_that_does_nothing_are_merged():
    """The control for the other tests of `loads_around`."""
    compiled = optimised(loads_around).compile(lambda y: y[1], *[ints(1, 1)] * 3)
    assert count("load", compiled.stage("dce", occurrence=1).ir) == 1


@pytest.mark.parametrize(
    "between",
    [
        "kernel.atomic.fence acquire device",
        "%0 = kernel.atomic.load %b[] relaxed device : i32",
        "kernel.barrier",
        "kernel.barrier.grid",
        "kernel.spin",
        "kernel.warp.sync %i",
        "%0 = kernel.warp.shuffle %x from %i among %i : i32",
        "%0 = kernel.warp.active : i64",
        "kernel.wait_copies pending 0",
        'kernel.asm "st.u32 [%0], 7;"(%b)',
        'kernel.extern_call "f"() in ["f.bc"]',
    ],
)
def test_a_load_is_repeated_after_an_op_that_may_expose_a_write(between):
    """Not all of these can run on the CPU, so this test reads the IR."""
    ops = parsed(f"""
        %x = kernel.load %a[] : i32
        {between}
        %y = kernel.load %a[] : i32
        kernel.print ["{{int32}} {{int32}}"](%x, %y)""")
    block, module = ops[0].parent, ops[0].get_toplevel_object()
    cse(module)
    CanonicalizePass().apply(new_context(), module)
    assert list(block.ops) == ops


def after_a_barrier(flag):
    fp.block.sync()


def after_a_count(flag):
    fp.block.count(True)


def after_a_warp_sync(flag):
    fp.warp.sync()


def after_an_acquire(flag):
    while not fp.atomic.load(flag, 0, order="acquire"):
        pass


def after_a_fence(flag):
    while not fp.atomic.load(flag, 0, order="relaxed"):
        pass
    fp.atomic.fence(order="acquire")


@pytest.mark.parametrize(
    "wait", [after_a_barrier, after_a_count, after_a_warp_sync, after_an_acquire, after_a_fence]
)
def test_a_load_sees_what_another_thread_wrote_meanwhile(wait, device):
    # The store comes first in the text, so only `wait` stands between the loads.
    @optimised
    def publish(x, flag, out):
        t = fp.thread_idx.x
        if t == 1:
            x[0] = 7
            fp.atomic.store(flag, 0, 1, order="release")
        before = x[0]
        wait(flag)
        out[t, 0], out[t, 1] = before, x[0]

    out = fp.zeros((2, 2), np.int32)
    publish[1, 2](ints(1), ints(0), out)
    assert out.numpy()[:, 1].tolist() == [7, 7]


def test_a_load_moves_neither_into_nor_out_of_a_loop_that_writes(device):
    @optimised
    def accumulate(x, y, out):
        before = x[0]
        for i in range(3):
            out[i] = x[0]
            y[0] += before
        out[3] = x[0]

    x, out = ints(5), ints(0, 0, 0, 0)
    accumulate[1, 1](x, x[:], out)
    assert out.numpy().tolist() == [5, 10, 15, 20]


@pytest.mark.parametrize("checked", [True, False])
def test_a_load_stays_behind_the_test_that_guards_it(checked, device):
    def guarded(x, i, out):
        for _ in range(len(out)):
            if i < len(x):
                out[0] = x[i]
        if i >= len(x):
            raise KeyError
        out[0] = x[i]

    with pytest.raises(KeyError):
        optimised(guarded, checked=checked)[1, 1](ints(1), 1 << 44, ints(0))
        fp.synchronize()


def test_two_allocations_stay_two_arrays(device):
    @optimised
    def allocate(out):
        a, b = fp.local(1, np.int32), fp.local(1, np.int32)
        c, d = fp.shared(1, np.int32), fp.shared(1, np.int32)
        a[0], b[0], c[0], d[0] = 1, 2, 3, 4
        out[0], out[1], out[2], out[3] = a[0], b[0], c[0], d[0]

    out = ints(0, 0, 0, 0)
    allocate[1, 1](out)
    assert out.numpy().tolist() == [1, 2, 3, 4]


def test_atomics_are_neither_merged_nor_dropped(device):
    @optimised
    def unused(x):
        fp.atomic.load(x, 0, order="relaxed")
        fp.atomic.load(x, 0, order="relaxed")
        fp.atomic.add(x, 0, 1, order="relaxed")
        fp.atomic.add(x, 0, 1, order="relaxed")

    x = ints(0)
    unused[1, 1](x)
    assert (x.item(), survivors("atomic.load", unused, x)) == (2, 2)


def test_two_prints_stay_two(device):
    @optimised
    def echo(n):
        print(n)
        print(n)

    assert printed_by(lambda: echo[1, 1](3)) == "3\n3\n"


def test_two_branches_that_differ_only_in_types_are_not_merged(device):
    @optimised
    def narrow(n, out):
        byte = np.int64(np.int8(n)) if n > 0 else n
        short = np.int64(np.int16(n)) if n > 0 else n
        out[0], out[1] = byte, short

    out = fp.zeros(2, np.int64)
    narrow[1, 1](np.int64(0x1234), out)
    assert out.numpy().tolist() == [0x34, 0x1234]


def unused_element(x, n):
    x[n]


def unused_element_twice(x, n):
    x[n] + x[n]


def unused_element_in_a_branch(x, n):
    if n > 0:
        x[n]


def unused_element_in_a_loop(x, n):
    for i in range(n):
        x[i]


def failed_assertion(x, n):
    assert n < 5


def raise_in_a_branch(x, n):
    if n > 0:
        raise KeyError


@pytest.mark.parametrize(
    ("function", "exception"),
    [
        (unused_element, IndexError),
        (unused_element_twice, IndexError),
        (unused_element_in_a_branch, IndexError),
        (unused_element_in_a_loop, IndexError),
        (failed_assertion, AssertionError),
        (raise_in_a_branch, KeyError),
    ],
)
def test_a_check_raises_though_nothing_uses_its_value(function, exception, device):
    with pytest.raises(exception):
        optimised(function)[1, 1](ints(1), 5)
        fp.synchronize()


def test_the_first_of_two_equal_checks_raises_before_the_store_between_them(device):
    @optimised
    def twice_around_a_store(x, n, out):
        x[n]
        out[0] = 1
        out[0] = x[n]

    out = ints(0)
    with pytest.raises(IndexError):
        twice_around_a_store[1, 1](ints(1), 5, out)
        fp.synchronize()
    assert out.item() == 0


def test_an_exit_is_kept_though_its_branch_does_nothing_else(device):
    @optimised
    def stop_early(out):
        for i in range(len(out)):
            if i == 1:
                continue
            if i == 3:
                break
            out[i] = 1

    out = ints(0, 0, 0, 0, 0)
    stop_early[1, 1](out)
    assert out.numpy().tolist() == [1, 0, 1, 0, 0]


def test_a_loop_that_only_an_exception_ends_keeps_its_effects(device):
    @optimised
    def fill(out):
        i = 0
        while True:
            out[i] = i + 1
            i += 1

    out = ints(0, 0, 0)
    with pytest.raises(IndexError):
        fill[1, 1](out)
        fp.synchronize()
    assert out.numpy().tolist() == [1, 2, 3]


def test_an_endless_loop_without_effects_is_kept():
    @optimised
    def hang(n, out):
        while n > 0:
            pass
        out[0] = 1

    assert survivors("loop", hang, 1, ints(0)) == 1


@pytest.mark.parametrize("seed", range(6))
def test_random_loops_agree_with_python_after_the_stock_passes(
    seed, each_kind_of_code, tmp_path, monkeypatch
):
    pipeline = with_passes(STOCK, ("capture", "inline", "coarsen")[seed % 3])
    monkeypatch.setattr(fp.Pipeline, "default", lambda: pipeline)
    random_loops.check(seed, tmp_path)


@pytest.mark.parametrize("name", ["scf-for-loop-flatten", "scf-for-loop-range-folding"])
def test_a_stock_loop_pass_keeps_a_loop_that_only_checks(name):
    kernel = fp.kernel(unused_element_in_a_loop, pipeline=with_passes([name], "capture"))
    with pytest.raises(IndexError):
        kernel[1, 1](np.zeros(1), 5)
