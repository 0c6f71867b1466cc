"""Every kind of Python syntax gives a result or a diagnostic, and never an internal error."""

import ast
import itertools
import random
import sys
import textwrap

import numpy as np
import pytest
from support import EXHAUSTIVE, codes, load, quickly, quiet_numpy, thinned

import fencepost as fp

COMPILES = [
    "x = a[0]; x += 1; y: int = 2; z: int; del y; pass",
    "b = n + n - n * n / n // n % n ** 2; b = n << 1 >> 1 | n & n ^ ~n + +n - -n",
    "b = n == 1 != 2 < 3 <= n > 0 >= 1, n is None, n is not None, n in (1,), n not in [2]",
    "b = n and not n or n",
    "for i in a:\n    if i: continue\n    break\nwhile n: return",
    "assert n, 'text'\nraise ValueError(n) from None",
    "global np",
    "def f(p, /, q=1, *r, s, **t):\n    nonlocal n\n    return n\nf(1, s=2)",
    "b = (c := (lambda *p: p)(*a[0:2:1].shape)) if n else (1,)",
    "print(f'{n!r:>4}', [i for i in range(2)], sum(i for i in a), ...)",
    "b = a @ a",
    "match n:\n    case 1 | None: pass\n    case [p, *q] | {1: p, **q}: pass",
    "match n:\n    case int() as r: pass",
]
REFUSED = [
    "import os\nfrom os import path as p",
    "try: pass\nexcept OSError as e: raise\nfinally: pass",
    "try: pass\nexcept* OSError: pass",
    "with a as b: pass",
    "class C: pass",
    "async def f():\n    await n\n    async for i in n: pass\n    async with n: pass",
    "yield n",
    "yield from a",
    "b = {1: 2}, {1}, {i: i for i in a}, {i for i in a}",
]
if sys.version_info >= (3, 12):
    COMPILES.append("def f[T, *U, **V](p: T): return p\nf(n)")
    REFUSED.append("type T = int")
if sys.version_info >= (3, 14):
    REFUSED.append("print(t'{n}')")


def compile_body(tmp_path, body):
    source = f"def kernel(a, n):\n{textwrap.indent(body, '    ')}\n"
    with quiet_numpy():
        fp.kernel(load(tmp_path, source)["kernel"]).compile(np.zeros(4), 3, target="cpu")


@pytest.mark.parametrize("body", COMPILES)
def test_supported_syntax_compiles(tmp_path, body):
    compile_body(tmp_path, body)


@pytest.mark.parametrize("body", REFUSED)
def test_other_syntax_gets_a_located_diagnostic(tmp_path, body):
    with pytest.raises(fp.CompileError) as error:
        compile_body(tmp_path, body)
    assert set(codes(error)) <= {"E0103", "E0303"}
    assert all(d.span and d.help for d in error.value.diagnostics)


def test_the_samples_hold_every_kind_of_node():
    def leaves(cls):
        below = [c for c in cls.__subclasses__() if not (c.__doc__ or "").startswith("Deprecated")]
        below = [
            c for c in below if c.__module__ == "ast" and c is not getattr(ast, "_ast_Ellipsis", 0)
        ]
        return (
            {leaf for c in below for leaf in leaves(c)}
            if below and cls is not ast.Constant
            else {cls}
        )

    trees = [ast.parse(f"def f():\n{textwrap.indent(b, ' ')}") for b in COMPILES + REFUSED]
    seen = {type(node) for tree in trees for node in ast.walk(tree)}
    not_in_functions = leaves(ast.mod) | {ast.TypeIgnore}
    assert leaves(ast.AST) - seen - not_in_functions == set()


PRELUDE = """
import dataclasses, enum, functools, cmath, operator
@dataclasses.dataclass
class P:
    x: object
class E(enum.Enum):
    A = 1
    B = "b"
things, records = [1], np.zeros(2, [("f", "f4")])
"""
OPERANDS = [
    *(
        "a",
        "a[0]",
        "a[0, ...]",
        "n",
        "np.int8(n)",
        "n > 1",
        "n * 1j",
        "1.5",
        "2**70",
        "None",
        "'s'",
    ),
    *(
        "b's'",
        "()",
        "(n, a)",
        "[n]",
        "f'{n}'",
        "P",
        "P(n)",
        "E.A",
        "(E.A if n else E.B)",
        "np",
        "len",
    ),
    *("np.float32", "(lambda: n)", "range(n)", "slice(n)", "things", "records", "records[0]"),
    *("zip(a)", "ValueError(n)", "fp.thread_idx", "fp.bfloat16(1)", "...", "a.dtype"),
]
ONE = [
    *("-{}", "not {}", "{}.real", "{}.x", "{}()", "print({})", 'print(f"{{{}:>3}}")', "x, y = {}"),
    *("for i in {}: pass", "raise {}", "assert n, {}", "{}.x = 1", "print(*{})", "print(**{})"),
    *(
        f"{name}({{}})"
        for name in (
            *("abs", "len", "int", "float", "bool", "complex", "round", "sum", "max", "any"),
            *("tuple", "range", "repr", "callable", "E", "math.sqrt", "math.floor", "math.frexp"),
            *(
                "math.gcd",
                "math.hypot",
                "cmath.exp",
                "cmath.phase",
                "np.sqrt",
                "np.uint8",
                "np.real",
            ),
            *("np.finfo", "np.round", "np.angle", "fp.dtype", "dataclasses.replace", "a.fill"),
        )
    ),
    *("np.eye({})", "np.flip({})", "np.sum({})", "np.array({})", "np.linalg.det({})"),
    *("fp.local({}, 'f4')", "fp.shared(1, {})", "fp.atomic.fence(order={})", "a[0].astype({})"),
    *("np.clip({0}, {0}, 1)", "list(reversed({}))", "hasattr({}, 'x')", "fp.atomic.load({}, 0)"),
]
TWO = [
    *("{} + {}", "{} * {}", "{} ** {}", "{} % {}", "{} == {}", "{} < {}", "{} is {}", "{} in {}"),
    *("{}[{}]", "{}[{}] = 1", "{}[0] = {}", "{}[:] = {}", "{}({})", "print({} if n else {})"),
    *("min({}, {})", "isinstance({}, {})", "np.add({}, {})", "fp.atomic.add(a, {}, {})"),
    *("round({}, {})", "getattr({}, {})", "np.where(n, {}, {})", "math.pow({}, {})"),
]


@pytest.mark.parametrize("form", quickly(ONE + TWO, (ONE + TWO)[::2]))
def test_no_misuse_is_an_internal_error(tmp_path, monkeypatch, form):
    monkeypatch.delenv("FENCEPOST_DEBUG")  # an internal error is then E0599
    operands = [f"({operand})" for operand in OPERANDS]
    uses = [form.format(*pair) for pair in itertools.product(operands, repeat=1 + (form in TWO))]
    if form in TWO and not EXHAUSTIVE:
        uses = random.Random(form).sample(uses, len(uses) // 6)
    elif form in TWO:
        uses = thinned(random.Random(form).sample(uses, len(uses)), 6)

    def refused_among(uses):
        # Each in a branch of its own, since some always raise.
        body = "".join(f"    if n == {i}:\n        {use}\n" for i, use in enumerate(uses))
        function = load(tmp_path, f"{PRELUDE}def kernel(a, n):\n{body}    pass")["kernel"]
        try:
            fp.kernel(function).compile(np.zeros(4), 3, target="cpu")
        except fp.CompileError as error:
            assert [str(d) for d in error.diagnostics if d.code >= "E05" or not d.span] == []
            first = function.__code__.co_firstlineno + 1
            spans = [d.calls[-1].span if d.calls else d.span for d in error.diagnostics]
            return {uses[(span.line - first) // 2] for span in spans}
        return set()

    with quiet_numpy():
        while refused := refused_among(uses):
            # Of those that capture accepts, a spread goes on through LLVM.
            uses = [use for use in uses if use not in refused]
            uses = uses[:: 1 + len(uses) // 100]
