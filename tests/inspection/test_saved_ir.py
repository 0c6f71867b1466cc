"""`fp.load_ir`: edited IR launches, and bad IR is an error at its place."""

import random
import traceback
from dataclasses import dataclass

import numpy as np
import pytest
from support import ROOT, codes, printed_by, run_python

import fencepost as fp

pytestmark = pytest.mark.compiles_once


@dataclass(frozen=True)
class Line:
    slope: float
    offsets: tuple


class TooLargeError(Exception):
    pass


@fp.kernel
def evaluate(line, x, /, repeats: fp.Const[int], limit=100, *rest, mode="add"):
    for _ in fp.static_range(repeats):
        x[0] = line.slope * x[0] + line.offsets[0][0] + line.offsets[1] + sum(rest)
    if x[0] > limit and mode == "add":
        raise TooLargeError(x[0])
    fp.atomic.add(x, 1, 1, order="seq_cst")


def arguments():
    return Line(2.0, (fp.asarray([10.0]), 1)), fp.asarray([1.0, 0.0])


@pytest.fixture
def stages(device):
    return {stage.name: stage.ir for stage in evaluate.compile(*arguments(), 2).stages}


def test_every_stage_takes_the_original_arguments(stages):
    for ir in set(stages.values()):
        line, x = arguments()
        fp.load_ir(ir)[1, 1](line, x, repeats=2)
        assert x.numpy().tolist() == [37, 1]


def test_what_was_compiled_in_has_to_match(stages):
    loaded, (line, x) = fp.load_ir(stages["capture"]), arguments()
    for given, keywords, said in [
        ((line, x, 3), {}, r"`repeats` \(2\)"),
        ((line, x, 2), {"mode": "other"}, "`mode`"),
        ((line, x, 2, 100, 5), {}, r"`len\(rest\)`"),
        ((Line(2.0, (*line.offsets, 3)), x, 2), {}, r"`len\(line.offsets\)`"),
        ((Line(1j, line.offsets), x, 2), {}, "`line.slope` of type `float`"),
        ((line, x[::-1], 2), {}, r"`x` of type `float64\[::1\]`"),
        ((None, x, 2), {}, "line"),
    ]:
        with pytest.raises(fp.LaunchError, match=said):
            loaded[1, 1](*given, **keywords)
    with pytest.raises(TypeError, match="holds its own options"):
        loaded.options(checked=False)
    assert x.numpy().tolist() == [1, 0]


def test_exceptions_keep_their_class_and_their_line(stages):
    for name in ("capture", "lower-to-llvm"):
        with pytest.raises(TooLargeError, match="37") as error:
            fp.load_ir(stages[name])[1, 1](*arguments(), 2, limit=5)
            fp.synchronize()
        assert traceback.extract_tb(error.tb)[-1].line == "raise TooLargeError(x[0])"


def test_what_no_argument_leads_to_is_a_keyword(device):
    table, s = fp.asarray([5, 6]), 3

    @fp.kernel
    def look_up(f, out):
        out[0] = f(table[1])

    out = fp.zeros(1, np.int64)
    loaded = fp.load_ir(look_up.compile(lambda x: s * x, out).stage("capture").ir)
    with pytest.raises(TypeError, match="missing the keyword argument"):
        loaded[1, 1](None, out)
    loaded[1, 1](None, out, table=fp.asarray([7, 8]), **{"f.s": 10})
    assert out.item() == 80


def test_a_stage_runs_anywhere_until_it_is_fixed_to_a_target():
    c = evaluate.compile(*arguments(), 2, target="sm_90")
    line, x = Line(2.0, (np.array([10.0]), 1)), fp.asarray([1.0, 0.0], device="cpu")
    fp.load_ir(c.stage("remove-checks").ir)[1, 1](line, x, 2)
    assert x.numpy().tolist() == [37, 1]
    for name in ("legalize-atomics", "lower-to-llvm"):  # x86 needs its fences elsewhere
        with pytest.raises(fp.LaunchError, match="for sm_90, but its arrays are on cpu"):
            fp.load_ir(c.stage(name).ir)[1, 1](line, x, 2)
        with pytest.raises(fp.CompileError, match="and not for sm_80"):
            fp.load_ir(c.stage(name).ir).compile(target="sm_80")


BY_HAND = """\
builtin.module attributes {
  kernel.version = 1,
  kernel.target = "sm_90",
  kernel.parameters = ["a: int32[::1]", "i: int"]
} {
  // Doubles one element. Ünïcode is fine here, and in strings.
  kernel.func entry @double(%a: !kernel.array<int32[::1]>, %i: i64) {
    %n = kernel.extent %a axis 0 : i64
    %at = kernel.index %i in %n wrap check of "`a`" : i64
    %x = kernel.load %a[%at] : i32
    %y = arith.addi %x, %x : i32
    kernel.store %a[%at], %y
    kernel.print ["größe {int32}\\n"](%y)
    kernel.return
  }
}
"""


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("  ", "\t").rstrip().encode(),
    ],
)
def test_ir_written_by_hand(device, tmp_path, save):
    (path := tmp_path / "mön fichier.mlir").write_bytes(save(BY_HAND))
    loaded, a = fp.load_ir(path), fp.asarray([1, 21], np.int32)
    assert printed_by(lambda: loaded[1, 1](a, i=-1)) == "größe 42\n"
    with pytest.raises(IndexError, match="index 2 is out of bounds for `a`") as error:
        loaded[1, 1](a, 2)
        fp.synchronize()
    last = traceback.extract_tb(error.tb)[-1]
    assert (last.filename, last.lineno) == (str(path), 9)


def test_an_exception_name_is_never_called_unless_it_is_one(tmp_path):
    trap = BY_HAND.replace("kernel.return", f'kernel.raise "open" ["{tmp_path}/x", "w"]() help ""')
    with pytest.raises(RuntimeError, match="open"):
        fp.load_ir(trap)[1, 1](fp.zeros(1, np.int32, device="cpu"), 0)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("version = 1", "version = 3", 2, "format version 3"),
        ("  kernel.version = 1,\n", "", 1, "no `kernel.version = 2`"),
        ("sm_90", "sm_9", 3, "did you mean `sm_90`"),
        ("kernel.target", "kernel.targt", 3, "did you mean `kernel.target`"),
        ('"i: int"', '"i: itn"', 4, "`kernel.parameters` is malformed"),
        ('"i: int"', '"a: int"', 4, "`a` twice"),
        ('"i: int"', "3", 4, "malformed `kernel.parameters`"),
        ('"i: int"', '"i: float"', 7, "differ from `kernel.parameters`"),
        (
            '"sm_90",',
            '"sm_90", kernel.options = {fast = true},',
            3,
            "`kernel.options` is malformed",
        ),
        ('"sm_90",', '"sm_90", kernel.signature = ["a", "a"],', 3, "duplicate parameter"),
        ("%x, %x : i32", "%x, %i : i32", 11, "type i64"),
        ("%x, %x : i32", "%x, %x : i9999999999", 11, "this wide"),
        ("%y = arith.addi", "%y = arith.constant 1e : i32 arith.addi", 11, ""),
        ("%y = arith.addi", "%z = arith.constant 300 : i8\n%y = arith.addi", 11, "out of range"),
        ("builtin.module", "#a = [1, 1]\nbuiltin.module", 1, "aliases"),
        ("kernel.return", "kernel.loop {\n" * 2000, 1012, "nest more than 1000"),
        ("axis 0", "axis " + "9" * 5000, 8, ""),
        (": i64\n    %at", ": " + "() -> " * 100_000 + "i64\n    %at", 8, "expected an op"),
        (
            "axis 0 : i64",
            "axis 0 : i64 attributes {a = affine_map<(d) -> (" + "-" * 200_000 + "d)>}",
            8,
            "too deeply",
        ),
        (BY_HAND, "", 1, "ends too soon"),
        (BY_HAND, "\0\1\2", 1, "character"),
    ],
    ids=lambda value: str(value)[:20].encode("unicode_escape").decode(),
)
def test_malformed_ir_is_refused_at_its_place(old, new, line, said):
    assert old in BY_HAND
    with pytest.raises(fp.CompileError) as error:
        fp.load_ir(BY_HAND.replace(old, new, 1))
    (diagnostic,) = error.value.diagnostics
    assert (codes(error), diagnostic.span.line) == (["E0507"], line), str(error.value)
    assert said in diagnostic.message
    assert len(str(error.value)) < 1000


def test_ir_cut_short_anywhere_is_refused_at_its_place():
    for end in range(len(BY_HAND.rstrip())):
        with pytest.raises(fp.CompileError) as error:
            fp.load_ir(BY_HAND[:end])
        assert (codes(error), error.value.diagnostics[0].span is not None) == (["E0507"], True)


@pytest.mark.parametrize("ending", ["", "\n", '\\q"', '\f"'])
def test_a_long_string_that_is_malformed_is_refused_at_once(ending):
    with pytest.raises(fp.CompileError, match="this string does not end"):
        fp.load_ir('builtin.module attributes {note = "' + "x" * 200 + ending + "} {}")


def test_deep_ir_below_the_limit_runs():
    body = "kernel.if %c {\n" * 900 + "kernel.store %a[], %c\n" + "kernel.yield }\n" * 900
    header = (
        'kernel.version = 1, kernel.target = "cpu", kernel.parameters = ["a: bool[]", "c: bool"]'
    )
    code = f"kernel.func entry @f(%a: !kernel.array<bool[]>, %c: i1) {{ {body} kernel.return }}"
    a = fp.zeros((), bool, device="cpu")
    try:
        fp.load_ir(f"builtin.module attributes {{{header}}} {{ {code} }}")[1, 1](a, True)
    except fp.CompileError as error:  # Python 3.12 has a limit of its own, which nothing raises
        assert "too deeply" in str(error)
    else:
        assert a.item()


def mutants(count, seed):
    """Compiles stages with a word or a line changed. Each compiles, or is refused as bad input."""
    chance = random.Random(seed)
    texts = [
        stage.ir
        for target in ("sm_90", "cpu")
        for stage in evaluate.compile(*arguments(), 1, target=target).stages[-2:]
    ]
    refusals = 0
    for _ in range(count):
        separator = chance.choice(" \n")
        parts = chance.choice(texts).split(separator)
        at = chance.choice([i for i, part in enumerate(parts) if part])
        parts[at : at + 1] = chance.choice([[], [chance.choice(parts)], [parts[at]] * 2])
        try:
            fp.load_ir(separator.join(parts)).compile()
        except fp.CompileError as error:
            assert error.diagnostics[0].code != "E0599", str(error)
            refusals += 1
    assert 0 < refusals < count


def test_damaged_ir_never_crashes_the_compiler():
    program = "import test_saved_ir; test_saved_ir.mutants(80, 0)"
    paths = f"import sys; sys.path += [{str(ROOT / 'tests')!r}, {str(ROOT / 'tests/inspection')!r}]"
    done = run_python("-c", f"{paths}; {program}")
    assert done.returncode == 0, done.stderr


def test_other_things_than_text(tmp_path):
    (path := tmp_path / "a.mlir").write_text(BY_HAND, "utf-16")
    with pytest.raises(fp.CompileError, match="not UTF-8"):
        fp.load_ir(path)
    with pytest.raises(TypeError, match="Path"):
        fp.load_ir(str(path))
    with pytest.raises(TypeError, match=r"c\.stage"):
        fp.load_ir(evaluate)
    with pytest.raises(TypeError, match="takes xDSL `Dialect`s"):
        fp.load_ir(BY_HAND, dialects=[print])
    with pytest.raises(fp.CompileError, match="there is no function"):
        fp.load_ir("builtin.module {}")
