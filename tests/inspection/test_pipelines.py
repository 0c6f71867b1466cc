"""`fp.Pipeline`, as objects and as text."""

import enum
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import codes, run_python
from xdsl.passes import ModulePass
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, ParseError

import fencepost as fp
from fencepost.core import pipeline_text
from fencepost.passes import Inline, LegalizeAtomics

DEFAULT = fp.Pipeline.default()


class Mode(enum.Enum):
    QUICK = 1
    THOROUGH = 2


@dataclass(frozen=True)
class Tuned(ModulePass):
    name = "tuned"

    count: int = 1
    scale: float = 1.0
    label: str = ""
    loud: bool = False
    sizes: tuple[int, ...] = (1,)
    limit: int | None = 0
    side: Literal["left", "right"] = "left"
    mode: Mode = Mode.QUICK

    def apply(self, ctx, op):
        pass


def test_each_change_gives_a_new_pipeline():
    names = list(DEFAULT.names)
    at = names.index("inline")
    assert list(DEFAULT.insert_before("inline", Tuned()).names) == [
        *names[:at],
        "tuned",
        *names[at:],
    ]
    assert DEFAULT.insert_after("inline", "cse").names[at : at + 2] == ("inline", "cse")
    assert DEFAULT.replace("inline", CanonicalizePass()).names[at] == "canonicalize"
    assert list(DEFAULT.without("inline").names) == names[:at] + names[at + 1 :]
    assert list(DEFAULT.names) == names


def test_text_and_objects_are_one_thing():
    by_text = DEFAULT.replace("legalize-atomics", 'legalize-atomics{loads="cmpxchg"}')
    assert by_text == DEFAULT.replace("legalize-atomics", LegalizeAtomics(loads="cmpxchg"))
    assert "legalize-atomics{loads=cmpxchg}" in str(by_text)
    assert DEFAULT.replace("inline", Inline()) == DEFAULT == eval(repr(DEFAULT))
    assert len({DEFAULT, by_text, fp.Pipeline.parse(str(by_text))}) == 2


def test_a_name_that_occurs_twice_needs_an_occurrence():
    twice = fp.Pipeline.parse("cse,inline,cse")
    assert twice.without("cse", occurrence=0).names == ("inline", "cse")
    assert twice.insert_after("cse", "dce", occurrence=-1).names == ("cse", "inline", "cse", "dce")
    for occurrence in (None, 2, -3):
        with pytest.raises(fp.CompileError, match=r"occurs 2 times\n.*occurrence="):
            twice.without("cse", occurrence=occurrence)


passes = st.builds(
    Tuned,
    count=st.integers(-(2**70), 2**70),
    scale=st.floats(allow_nan=False),
    label=st.text() | st.sampled_from(["true", "1e5", "inf", "a b", "x}", "#", "-"]),
    loud=st.booleans(),
    sizes=st.lists(st.integers(), max_size=3).map(tuple),
    limit=st.none() | st.integers(),
    side=st.sampled_from(["left", "right"]),
    mode=st.sampled_from(Mode),
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(passes)
def test_any_options_round_trip(instance):
    pipeline = DEFAULT.insert_before("inline", instance)
    assert fp.Pipeline.parse(str(pipeline), passes=[Tuned]) == pipeline


def test_xdsl_reads_our_text_and_we_read_its():
    instance = Tuned(count=-3, scale=1e-7, label="a b", loud=True, sizes=(2, 3), limit=None)
    pipeline = fp.Pipeline.parse("cse").replace("cse", instance)
    assert Tuned.from_spec(next(parse_pipeline(str(pipeline)))) == instance
    assert fp.Pipeline.parse(str(instance), passes=[Tuned]) == pipeline


def read_by_us(text):
    found = pipeline_text.parse_pipeline(text)
    return [(each.name, [(o.name, o.values) for o in each.options]) for each in found]


def read_by_xdsl(text):
    try:
        return [(spec.name, [*spec.parameters.items()]) for spec in parse_pipeline(text)]
    except (ArgSpecParseError, ParseError):
        return None


words = st.from_regex(r"[a-h][a-z0-9_-]{0,5}", fullmatch=True)
values = words | st.from_regex(
    r'true|false|[-+]?[0-9]{1,20}(\.[0-9]{0,3}(e-?[0-9]{1,2})?)?|"([a-zé #{},=]|\\[nt"\\]){0,6}"',
    fullmatch=True,
)
options = st.dictionaries(words, st.lists(values, max_size=3).map(",".join), max_size=3)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(words, options), max_size=3))
def test_our_parser_agrees_with_xdsls_on_the_syntax_that_both_have(passes):
    text = ",".join(
        name + "{" + " ".join(f"{k}={v}" if v else k for k, v in given.items()) + "}"
        for name, given in passes
    )
    assert repr(read_by_us(text)) == repr(read_by_xdsl(text))


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        (" a,\r\n", "a", []),
        ("\ufeffa", "a", []),
        ("a# why", "a", []),
        ("é", "é", []),
        ("a.b", "a.b", []),
        ("a{x=1, 2}", "a", [("x", (1, 2))]),
        *(
            (pipeline_text.spell_pass("a", {"x": value}), "a", [("x", (value,))])
            for value in ("\r", "\f", "\b", "\0", float("inf"))
        ),
        ("a{x=<dict>}", "a", [("x", ("<dict>",))]),
        ("a{x=1e5}", "a", [("x", (1e5,))]),
        ("a{x=1 x=2}", "a", [("x", (1,)), ("x", (2,))]),
    ],
)
def test_xdsls_parser_cannot_replace_ours(text, name, expected):
    """If xDSL learns to read these, revisit the reasons at the top of `pipeline_text.py`."""
    assert read_by_us(text) == [(name, expected)] != read_by_xdsl(text)


def test_text_of_our_own_plain_names_imports_no_xdsl():
    program = (
        "import sys, fencepost as fp\n"
        "default = fp.Pipeline.default()\n"
        "print(fp.Pipeline.parse(str(default)) == default, 'xdsl' in sys.modules)"
    )
    assert run_python("-c", program).stdout == "True False\n"


def test_text_as_people_write_it():
    text = "\ufeff# mine\r\n\tcse ,\r\n tuned { scale = 2  loud sizes=1, 2 } , # why\r\n"
    tuned = Tuned(scale=2.0, loud=True, sizes=(1, 2))
    assert fp.Pipeline.parse(text, [Tuned]) == fp.Pipeline.parse("cse,dce").replace("dce", tuned)


def test_an_option_with_no_text_is_found_among_the_instances():
    pipeline = DEFAULT.insert_after("validate", instance := Tuned(label={}))
    assert fp.Pipeline.parse(str(pipeline), passes=[instance]) == pipeline
    with pytest.raises(fp.CompileError, match="no text can spell"):
        fp.Pipeline.parse(str(pipeline), passes=[Tuned])


def test_passes_that_are_not_dataclasses_differ_by_their_attributes():
    class Plain(Inline):
        def __init__(self, number):
            self.number = number

    one, same, other = (DEFAULT.replace("inline", Plain(n)) for n in (1, 1, 2))
    assert one == same != other


@pytest.mark.parametrize(
    ("text", "at", "said"),
    [
        ("validate,inlin", "inlin", "did you mean `inline`?"),
        ("canonicalise", "canonicalise", "did you mean `canonicalize`?"),
        ("zzz", "zzz", "passes="),
        ("legalize-atomics{load=cmpxchg}", "load=cmpxchg", "did you mean `loads`?"),
        ("legalize-atomics{loads=cmpxch}", "loads=cmpxch", "did you mean `cmpxchg`?"),
        ("inline{x=1}", "x=1", "it has no options"),
        ("tuned{count=many}", "count=many", "of type `int`"),
        ("tuned{count=1 count=2}", "count=2", "twice"),
        ("tuned{count=1,loud=true}", "=", "expected an option"),
        ("tuned{count=1", "", "found the end"),
        ('tuned{label="open}', '"', "a string that ends"),
        ("tuned{{{{", "{", "expected an option"),
        ("cse dce", "d", "expected a comma"),
        ("cse,,dce", ",", "the name of a pass"),
        ("builtin.module(" * 3000, "(", "expected a comma"),
        ("cse," * 1001, "cse", "more than 1000 passes"),
        ("x" * 70_000, "", "more than 65,536 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_text_is_refused_at_its_place(text, at, said):
    with pytest.raises(fp.CompileError) as error:
        fp.Pipeline.parse(text, passes=[Tuned])
    span = error.value.diagnostics[0].span
    assert (codes(error), span.text[span.column - 1 : span.end - 1]) == (["E0505"], at)
    assert said in str(error.value)
    assert len(str(error.value)) < 1000


def test_other_mistakes():
    class Nameless(ModulePass):
        def apply(self, ctx, op):
            pass

    with pytest.raises(fp.CompileError, match="did you mean `validate`"):
        DEFAULT.insert_after("validat", "cse")
    with pytest.raises(fp.CompileError, match="not the text of one pass"):
        DEFAULT.insert_after("validate", "cse,dce")
    for wrong, said in ((Tuned, r"write `Tuned\(\)`"), (print, "ModulePass"), (Nameless(), "name")):
        with pytest.raises(TypeError, match=said):
            DEFAULT.insert_after("validate", wrong)
    with pytest.raises(TypeError, match=r"fp\.Pipeline\.parse"):
        fp.kernel(pipeline="validate")(lambda: None)
    with pytest.raises(TypeError, match="did you mean `pipeline`"):
        fp.kernel(lambda: None).options(pipline=DEFAULT)
    with pytest.raises(fp.CompileError, match="already lowered"):
        fp.kernel(pipeline=DEFAULT.insert_after("lower-to-llvm", "inline"))(lambda: None).compile()


@pytest.mark.parametrize(
    ("stock", "flags"), [("arith-add-fastmath", "fast"), ("arith-add-fastmath{flags=nsz}", "nsz")]
)
def test_fast_math_flags_from_a_pass_reach_llvm(device, stock, flags):
    def function(a):
        a[0] = np.fmin(a[1] * a[2], a[3]) + (a[1] < a[2])

    plain, a = fp.kernel(contract=False)(function), fp.asarray([0.0, 2.0, 3.0, 7.0])
    fast = plain.options(pipeline=fp.Pipeline.default().insert_after("inline", stock))
    for instruction in ("fmul", "fadd", "fcmp", "call"):
        assert f"{instruction} {flags} " in fast.compile(a).llvm_ir
        assert f"{instruction} {flags} " not in plain.compile(a).llvm_ir
    fast[1, 1](a)
    assert a[0].item() == 7
