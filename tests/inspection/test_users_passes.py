"""Users' passes: what they can do, how their faults are told, and how edits reach a launch."""

import importlib
import os
import re
import shlex
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import codes, command, load, run_python
from xdsl.dialects import arith
from xdsl.dialects.builtin import f32
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

import fencepost as fp
from fencepost import dialects as fd
from fencepost.passes import add_argument

pytestmark = pytest.mark.compiles_once


@pytest.fixture(autouse=True)
def saved_ir_goes_to_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@dataclass(frozen=True)
class Applying(ModulePass):
    name = "applying"

    change: Any

    def apply(self, ctx, op):
        self.change(op)


def with_pass(kernel, instance, after="validate"):
    instance = instance if isinstance(instance, ModulePass) else Applying(instance)
    return kernel.options(pipeline=fp.Pipeline.default().insert_after(after, instance))


def ops(module, kind):
    return [op for op in module.walk() if isinstance(op, kind)]


def helper(a):
    return a[0] + a[1]


@fp.kernel
def add(a):
    a[2] = helper(a)


def result(kernel, **keywords):
    a = fp.asarray([7, 3, 0], np.int32)
    kernel[1, 1](a, **keywords)
    return a[2].item()


def subtract_instead(module):
    for op in ops(module, arith.AddiOp):
        Rewriter.replace_op(op, arith.SubiOp(op.lhs, op.rhs))


def test_a_pass_changes_the_result_and_leaves_the_original(device):
    changed = with_pass(add, subtract_instead)
    assert (result(changed), result(add)) == (4, 10)
    assert result(changed.compile(fp.zeros(3, np.int32))) == 4


def test_a_new_op_takes_the_line_of_its_user():
    c = with_pass(add, subtract_instead).compile(signature="int32[::1]", target="sm_90")
    line = helper.__code__.co_firstlineno + 1
    assert re.search(rf'arith\.subi .*"test_users_passes\.py":{line}:', c.stage("applying").ir)


def test_a_stage_that_occurs_twice():
    twice = fp.Pipeline.default().insert_after("validate", "cse").insert_after("inline", "cse")
    c = add.options(pipeline=twice).compile(signature="int32[::1]", target="cpu")
    assert [stage.name for stage in c.stages] == ["capture", *twice.names]
    assert c.stage("cse", occurrence=1) is c.stages[twice.names.index("inline") + 2]
    with pytest.raises(ValueError, match="occurs 2 times"):
        c.stage("cse")


# Arguments


def scale_and_count(module):
    factor = add_argument(module, "factor", np.int32)
    loads = add_argument(module, "loads", "int64[:]")
    assert add_argument(module, "factor", "int32") == factor
    for op in ops(module, fd.LoadOp):  # they are in the helper
        ir = fd.Builder.after(op)
        counter = loads.read(ir)
        ir.add(
            fd.AtomicRmwOp(
                "add", counter, [ir.index(counter, -1)], ir.constant(1), "relaxed", "device"
            )
        )
    for op in ops(module, fd.StoreOp):
        ir = fd.Builder.before(op)
        op.set_operand("value", ir.apply(arith.MuliOp, op.value, factor.read(ir)))


def test_added_arguments_reach_any_function(device):
    kernel, loads = with_pass(add, scale_and_count), fp.zeros(4, np.int64)
    compiled = kernel.compile(fp.zeros(3, np.int32))
    reloaded = fp.load_ir(compiled.stage("applying").ir)
    assert result(kernel, factor=2, loads=loads) == 20
    assert result(kernel, factor=np.int8(3), loads=loads[::2]) == 30
    assert result(compiled, factor=4, loads=loads) == 40
    assert result(reloaded, factor=5, loads=loads) == 50
    assert loads.numpy().tolist() == [0, 0, 2, 6]


def test_added_arguments_are_checked(device):
    kernel, loads = with_pass(add, scale_and_count), fp.zeros(1, np.int64)
    assert result(kernel, factor=1, loads=loads) == 10
    for launched in (kernel, kernel.compile(fp.zeros(3, np.int32))):
        with pytest.raises(TypeError, match="missing the keyword argument 'factor'"):
            result(launched, loads=loads)
        with pytest.raises(TypeError, match="'lods'; did you mean `loads`"):
            result(launched, factor=1, loads=loads, lods=loads)
        for factor in (1.5, 2**31, np.int64(1), "1"):
            with pytest.raises(fp.LaunchError, match="`factor` of type `int32`"):
                result(launched, factor=factor, loads=loads)
        with pytest.raises(fp.LaunchError, match=r"`loads` of type `int64\[:\]`"):
            result(launched, factor=1, loads=fp.zeros(1, np.int32))
    with pytest.raises(IndexError, match="out of bounds for axis 0 of `loads`"):
        result(kernel, factor=1, loads=loads[:0])
    with pytest.raises(TypeError, match="unexpected keyword"):
        result(add, factor=1)


def test_an_added_array_alone_says_where_a_launch_runs(device):
    def mark(module):
        marks = add_argument(module, "marks", "int64[]")
        ir = fd.Builder.before(ops(module, fd.ReturnOp)[0])
        ir.add(fd.StoreOp(marks.read(ir), [], ir.constant(5)))

    for place in (device, "cpu"):
        marks = fp.zeros((), np.int64, device=place)
        with_pass(fp.kernel(lambda: None), mark)[1, 1](marks=marks)
        assert marks.item() == 5


@pytest.mark.parametrize(
    ("name", "type", "said"),
    [("a", "int", "already has"), ("b c", "int", "cannot name"), ("b", "int32[x]", "each axis of")],
)
def test_a_bad_added_argument(name, type, said):
    with pytest.raises(fp.CompileError, match=said):
        result(with_pass(add, lambda module: add_argument(module, name, type)))


# Faults

FAULTY = """
    from dataclasses import dataclass
    from xdsl.passes import ModulePass
    from fencepost import dialects as fd

    @dataclass(frozen=True)
    class Faulty(ModulePass):
        name = "faulty"
        note: str = ""

        def apply(self, ctx, module):
            store = next(op for op in module.walk() if isinstance(op, fd.StoreOp))
            FAULT
"""


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("store.missing", "raised AttributeError"),
        (
            'store.set_operand("value", store.indices[0])',
            "left bad IR: `kernel.store` is malformed",
        ),
    ],
)
def test_a_faulty_pass_is_named_and_can_be_run_again(tmp_path, fault, said):
    (folder := tmp_path / "it's a földer").mkdir()
    faulty = load(folder, FAULTY.replace("FAULT", fault))["Faulty"](note='"$HOME" & more')
    with pytest.raises(fp.CompileError) as error:
        result(with_pass(add, faulty, after="inline"))
    (diagnostic,) = error.value.diagnostics
    assert (diagnostic.code, f"the pass `faulty` {said}" in diagnostic.message) == ("E0506", True)
    assert diagnostic.span.text.strip() == (fault if "raised" in said else "a[2] = helper(a)")
    assert isinstance(error.value.__cause__, AttributeError) == ("raised" in said)

    program, *arguments = shlex.split(diagnostic.help.removeprefix("reproduce it with: "))
    saved = re.sub(r",\n *kernel\.launch = .*]", "", Path(arguments[1]).read_text())
    assert saved == add.compile(fp.zeros(3, np.int32)).stage("inline").ir
    again = command(*arguments)
    assert (program, again.returncode, diagnostic.message in again.stderr) == ("fencepost", 1, True)
    assert result(add) == 10


def use_before_definition(module):
    (store,) = ops(module, fd.StoreOp)
    (late := store.value.owner).detach()
    Rewriter.insert_op(late, InsertPoint.after(store))


def never_inserted(module):
    ops(module, fd.StoreOp)[0].set_operand(
        "value", arith.ConstantOp.from_int_and_width(1, 32).result
    )


def cast_to_its_own_width(kind):
    def change(module):
        ir = fd.Builder.before(ops(module, fd.StoreOp)[0])
        ir.apply(kind, ir.constant(1.0, f32), to=f32)

    return change


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (cast_to_its_own_width(arith.TruncFOp), "f32 is not narrower than f32"),
        (cast_to_its_own_width(arith.ExtFOp), "f32 is not wider than f32"),
        (use_before_definition, "not defined before it"),
        (never_inserted, "never inserted"),
        (lambda m: Rewriter.erase_op(ops(m, fd.LoadOp)[0], safe_erase=False), "was erased"),
        (lambda m: Rewriter.erase_op(ops(m, fd.ReturnOp)[0]), "terminator"),
        (lambda m: Rewriter.erase_op(ops(m, fd.FuncOp)[1]), "no function `helper`"),
        (lambda m: Rewriter.erase_op(ops(m, fd.FuncOp)[0]), "needs one `kernel.func entry`"),
        (lambda m: m.attributes.pop("kernel.target"), "has no `kernel.target`"),
        (lambda m: m.attributes.pop("kernel.parameters"), "differ from `kernel.parameters`"),
    ],
)
def test_bad_ir_is_caught(change, said):
    with pytest.raises(fp.CompileError, match=f"the pass `applying` left bad IR: .*{said}"):
        result(with_pass(add, change))


def test_a_pass_can_refuse_a_kernel():
    def no_loads(module):
        raise fd.error_at(ops(module, fd.LoadOp)[0], "this reads memory", "do not")

    with pytest.raises(fp.CompileError) as error:
        result(with_pass(add, no_loads))
    (diagnostic,) = error.value.diagnostics
    assert (codes(error), diagnostic.span.text.strip()) == (["E0508"], "return a[0] + a[1]")
    assert [call.function for call in diagnostic.calls] == ["add"]


# Edits

EDITED = textwrap.dedent("""
    from dataclasses import dataclass
    from xdsl.passes import ModulePass
    from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern, op_type_rewrite_pattern
    from fencepost import dialects as fd
    import edited_settings

    RUNS, SEEN = 0, []
    TABLE = {"hundreds": 1}

    def tens():
        return 1

    class Overwrite(RewritePattern):
        @op_type_rewrite_pattern
        def match_and_rewrite(self, op: fd.StoreOp, rewriter):
            digits = edited_settings.THOUSANDS, TABLE["hundreds"], tens(), self.ones()
            number = int("".join(map(str, digits)))
            op.set_operand("value", fd.Builder.before(op).constant(number, op.value.type))

        def ones(self):
            return 1

    @dataclass(frozen=True)
    class Edited(ModulePass):
        name = "edited"

        def apply(self, ctx, module):
            global RUNS
            RUNS += 1
            SEEN.append(module)
            PatternRewriteWalker(Overwrite(), apply_recursively=False).rewrite_module(module)
""")


@pytest.fixture
def edited(tmp_path, monkeypatch):
    (tmp_path / "edited_pass.py").write_text(EDITED)
    (tmp_path / "edited_settings.py").write_text("THOUSANDS = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield importlib.import_module("edited_pass")
    del sys.modules["edited_pass"], sys.modules["edited_settings"]


def test_an_edit_to_anything_that_a_pass_reaches_takes_effect_at_once(device, edited):
    kernel = with_pass(add, edited.Edited())
    assert result(kernel) == 1111
    edited.Overwrite.ones = lambda self: 2
    assert result(kernel) == 1112
    edited.tens.__code__ = (lambda: 3).__code__  # as IPython's autoreload does
    assert result(kernel) == 1132
    edited.TABLE["hundreds"] = 4
    assert result(kernel) == 1432
    edited.edited_settings.THOUSANDS = 5
    assert result(kernel) == 5432
    Path(edited.__file__).write_text(EDITED.replace("return 1", "return 6"))
    importlib.reload(edited)
    assert result(with_pass(add, edited.Edited())) == 5166
    edited.Edited.apply = lambda self, ctx, module: None
    assert result(with_pass(add, edited.Edited())) == 10


def test_what_a_pass_itself_changes_is_no_edit(edited):
    kernels = [with_pass(k, edited.Edited()) for k in (add, fp.kernel(lambda a: a.fill(0)))]
    assert [result(kernel) for kernel in kernels * 3] == [1111] * 6
    assert edited.RUNS == len(edited.SEEN) == 2


INDIRECT = """
    import functools
    import edited_settings as settings

    def tens(module):
        return module.TENS

    @functools.singledispatch
    def hundreds(x): ...

    @hundreds.register
    def _(x: int):
        return HUNDREDS

    HUNDREDS, BYTES = 1, bytearray([1])
    settings.TENS = tens.last = 1

    def number():
        digits = tens.last, BYTES[0], hundreds(0), tens(settings), getattr(settings, "ONES", 1)
        return int("".join(map(str, digits)))
"""


def test_state_that_a_pass_reaches_indirectly(edited, tmp_path):
    names = load(tmp_path, INDIRECT)
    number = names["number"]

    def store_number(module):
        (op,) = ops(module, fd.StoreOp)
        op.set_operand("value", fd.Builder.before(op).constant(number(), op.value.type))

    kernel = with_pass(add, store_number)
    for edit in (
        "",
        "settings.ONES = 2",
        "settings.TENS = 2",
        "HUNDREDS = 2",
        "BYTES[0] = 2",
        "tens.last = 2",
    ):
        exec(edit, names)
        assert result(kernel) == number()
    assert number() == 22222


def test_a_pass_can_branch_and_raise(device):
    def refuse_large(module):
        (store,) = ops(module, fd.StoreOp)
        ir = fd.Builder.after(store)
        with ir.when(ir.compare("sgt", store.value, 5)):
            ir.add(fd.RaiseOp(ValueError, "{int32} is large", [store.value]))

    with pytest.raises(ValueError, match=r"^10 is large"):
        result(with_pass(add, refuse_large))


def test_ops_from_xdsls_own_builders_take_the_line_that_they_follow():
    @fp.kernel
    def two(a):
        a[0] = a[2]
        a[1] = 5

    def check_first(module):
        store = ops(module, fd.StoreOp)[0]
        test = arith.CmpiOp(store.value, store.value, "ne")
        Rewriter.insert_op([test, fd.CheckOp(test.result, KeyError)], InsertPoint.after(store))

    with pytest.raises(KeyError) as error:
        result(with_pass(two, check_first))
    assert str(error.traceback[-1].statement).strip() == "a[0] = a[2]"


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda ir, x: ir.constant(1.5, x.type), "not an integer"),
        (lambda ir, x: ir.compare("oeq", x, x), "use eq, ne"),
        (lambda ir, x: ir.add(fd.PrintOp("{}", [x])), "as in `{float32}`"),
    ],
)
def test_mistakes_with_the_builder(mistake, said):
    def change(module):
        (store,) = ops(module, fd.StoreOp)
        mistake(fd.Builder.before(store), store.value)

    with pytest.raises(fp.CompileError, match=re.escape(said)):
        result(with_pass(add, change))


def test_the_command_works_for_a_package_and_for_a_script_that_launches(tmp_path):
    (package := tmp_path / "project" / "mine").mkdir(parents=True)
    (package / "__init__.py").write_text("BAD = 0")
    code = textwrap.dedent(FAULTY).replace("FAULT", "1 / BAD")
    (package / "ours.py").write_text("from . import BAD\n" + code)
    launch = (
        "import fencepost as fp\n"
        "pipeline = fp.Pipeline.default().insert_after('validate', Faulty())\n"
        "k = fp.kernel(pipeline=pipeline)(lambda a: a.fill(1))\n"
        "k.compile(signature='int32[:]', target='cpu')\n"
    )
    for start in ("from mine.ours import Faulty\n", "BAD = 0\n" + code):
        (script := package.parent / "main.py").write_text(start + launch)
        first = run_python(script, env=os.environ | {"TMPDIR": str(tmp_path)})
        again = run_python("-m", *shlex.split(first.stderr.rpartition("reproduce it with: ")[2]))
        assert "error[E0506]: the pass `faulty` raised ZeroDivisionError" in again.stderr
        assert "failed while it was imported" not in again.stderr


def test_a_changed_option_takes_effect(device):
    @dataclass(frozen=True)
    class Storing(ModulePass):
        name = "storing"
        numbers: list[int] = field(default_factory=list)

        def apply(self, ctx, module):
            (op,) = ops(module, fd.StoreOp)
            op.set_operand(
                "value", fd.Builder.before(op).constant(sum(self.numbers), op.value.type)
            )

    kernel = with_pass(add, instance := Storing([1]))
    assert (result(kernel), result(with_pass(add, Storing([2])))) == (1, 2)
    instance.numbers.append(5)
    assert result(kernel) == 6


def test_the_same_options_give_the_same_copy():
    pipeline = fp.Pipeline.default().insert_after("validate", "cse")
    assert add.options(pipeline=pipeline) is add.options(pipeline=pipeline)
    assert add.options(checked=False) is not add.options(checked=False, pipeline=pipeline)
