"""Generates random programs, and compares what a kernel computes with CPython and NumPy.

    python tests/random_programs.py --count 5000 --device cpu

A program is a function of one array of each dtype and three Python numbers. It `emit`s values,
whose `repr` shows both value and type, and may raise. The generator learns each expression's type
by evaluating it, so it knows nothing of how the compiler promotes.

The manual's departures are kept out in two ways. A variable is always assigned its own type, so no
paths with different types meet. And the reference run is watched: a run in which Python numbers
leave int64, divide by zero, or a float does not fit the integer it becomes, is not compared.
"""

import argparse
import ast
import collections
import concurrent.futures
import math
import multiprocessing
import operator
import os
import random
import re
import sys
import tempfile
import time
import types

import numpy as np
from support import load, printed_by, quiet_numpy

import fencepost as fp

DTYPES = [
    *("bool_", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64"),
]
ARRAYS = {f"a_{name}": getattr(np, name) for name in DTYPES}
NUMBERS = {"n": int, "x": float, "flag": bool}
PARAMETERS = ", ".join([*ARRAYS, *NUMBERS])
LENGTH = 4
RUNS = 6

BINARY = [
    "+",
    "-",
    "*",
    "/",
    "//",
    "%",
    "&",
    "|",
    "^",
    "<<",
    ">>",
    "==",
    "!=",
    "<",
    "<=",
    ">",
    ">=",
]
FUNCTIONS = ["abs", "np.sqrt", "np.floor", "np.rint", "np.sign", "np.isnan", "np.square", "round"]
BINARY_FUNCTIONS = ["np.add", "np.multiply", "np.fmod", "np.logical_xor", "np.gcd"]
LITERALS = [
    "0",
    "1",
    "2",
    "3",
    "7",
    "(-1)",
    "(-5)",
    "100",
    "200",
    "3000",
    "0.5",
    "2.0",
    "(-1.25)",
    "True",
]


class DepartureError(BaseException):
    """The reference run has left the ground on which a kernel promises Python's answer."""


def _is_python(*values):
    return all(type(value) in (bool, int, float, complex) for value in values)


def watched_operator(name, *operands):
    try:
        result = getattr(operator, name)(*operands)
    except (ZeroDivisionError, ValueError, OverflowError, MemoryError):
        if _is_python(*operands):
            raise DepartureError from None
        raise
    if _is_python(*operands):
        mixed = {type(x) for x in operands} >= {int, float} or name == "truediv"
        if mixed and any(type(x) is int and abs(x) > 2**53 for x in operands):
            raise DepartureError
        if type(result) is int and not -(2**63) <= result < 2**63:
            raise DepartureError
    return result


def watched_shift(name, a, b):
    if _is_python(a, b) and name == "lshift" and b > 200:
        raise DepartureError
    return watched_operator(name, a, b)


def watched_call(function, *arguments):
    (first, *_), to_python = arguments or [None], function in (int, round)
    to_integer = to_python or (isinstance(function, type) and issubclass(function, np.integer))
    if to_integer and isinstance(first, float | np.floating):
        limits = np.iinfo(np.int64 if to_python else function)
        if not (math.isfinite(first) and limits.min <= int(first) < limits.max):
            raise DepartureError
    result = function(*arguments)
    if type(result) is int and not -(2**63) <= result < 2**63:
        raise DepartureError
    return result


class Watch(ast.NodeTransformer):
    NAMES = {  # noqa: RUF012
        ast.Add: "add",
        ast.Sub: "sub",
        ast.Mult: "mul",
        ast.Div: "truediv",
        ast.Mod: "mod",
        ast.FloorDiv: "floordiv",
        ast.BitAnd: "and_",
        ast.BitOr: "or_",
        ast.BitXor: "xor",
        ast.LShift: "lshift",
        ast.RShift: "rshift",
        ast.Pow: "pow",
        ast.USub: "neg",
        ast.Eq: "eq",
        ast.NotEq: "ne",
        ast.Lt: "lt",
        ast.LtE: "le",
        ast.Gt: "gt",
        ast.GtE: "ge",
    }

    def call(self, function, *arguments):
        return ast.Call(ast.Name(function, ast.Load()), list(arguments), [])

    def visit_BinOp(self, node):
        self.generic_visit(node)
        return self.call(
            "watched_shift", ast.Constant(self.NAMES[type(node.op)]), node.left, node.right
        )

    def visit_Compare(self, node):
        self.generic_visit(node)
        if isinstance(node.ops[0], ast.In):
            return node
        name = ast.Constant(self.NAMES[type(node.ops[0])])
        is_pair = len(node.ops) == 1
        return (
            self.call("watched_operator", name, node.left, *node.comparators) if is_pair else node
        )

    def visit_UnaryOp(self, node):
        self.generic_visit(node)
        is_minus = isinstance(node.op, ast.USub)
        return (
            self.call("watched_operator", ast.Constant("neg"), node.operand) if is_minus else node
        )

    def visit_Call(self, node):
        if getattr(node.func, "id", None) == "exactly":  # a product under `%` may leave int64
            return node
        self.generic_visit(node)
        return node if node.keywords else self.call("watched_call", node.func, *node.args)


def spell(cls):
    return cls.__name__ if _is_python(cls()) else f"np.{cls.__name__}"


class Generator:
    """Writes one program. An expression is its text, with a sample value that gives its type."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.samples = {name: np.ones(LENGTH, dtype) for name, dtype in ARRAYS.items()}
        self.samples |= {name: cls(1) for name, cls in NUMBERS.items()}
        self.samples["np"] = np
        self.helpers = {}
        self.lines = []
        self.names = iter(range(10**6))

    def type_of(self, template, *parts):
        """The type that Python gives `template` for operands of these types; None if it refuses."""
        operands = {f"p{i}": cls(1) for i, (_, cls) in enumerate(parts)}
        try:
            with quiet_numpy():
                return type(eval(template.format(*operands), self.samples | operands))
        except (TypeError, AttributeError):
            return None

    def leaf(self, scope):
        roll = self.random.random()
        if roll < 0.4 and scope:
            return self.random.choice(list(scope.items()))
        if roll < 0.55:
            text = self.random.choice(LITERALS)
            return text, type(eval(text))
        if roll < 0.62:
            return self.random.choice(list(NUMBERS.items()))
        name = self.random.choice(list(ARRAYS))
        indices = (
            [v for v, cls in scope.items() if cls is int] if self.random.random() < 0.15 else []
        )
        index = self.random.choice(indices or range(-LENGTH, LENGTH))
        return f"{name}[{index}]", ARRAYS[name]

    def expression(self, scope, depth):
        if depth <= 0 or self.random.random() < 0.15:
            return self.leaf(scope)
        while True:
            found = self.compound(scope, depth - 1)
            if found and self.is_promising(found[0], scope):
                return found

    def is_promising(self, text, scope):
        """Turns down most of what would raise on any input, so that programs run on for longer."""
        ones = {name: cls(1) for name, cls in scope.items()}
        for name, (_, result) in self.helpers.items():
            ones[name] = lambda *_, result=result: [cls(1) for cls in result]
        try:
            with quiet_numpy():
                value = eval(text, self.samples | ones)
        except (ArithmeticError, LookupError, ValueError):
            return self.random.random() < 0.04
        return type(value) is not int or abs(value) < 2**63

    def compound(self, scope, depth):
        choice, roll = self.random.choice, self.random.random()
        a = self.expression(scope, depth)
        if roll < 0.07:
            return (
                f"({a[0]} if {self.test(scope, depth)} else {self.typed(scope, depth, a[1])})",
                a[1],
            )
        if roll < 0.11:
            return f"({a[0]} {choice(['and', 'or'])} {self.typed(scope, depth, a[1])})", a[1]
        if roll < 0.15 and a[1] is not np.complex64:
            return f"{choice(['min', 'max'])}({a[0]}, {self.typed(scope, depth, a[1])})", a[1]
        if roll < 0.18:
            items = f"({a[0]}, {self.typed(scope, depth, a[1])})"
            return f"{items}[{choice(['0', '-1', 'n', 'flag'])}]", a[1]
        if roll < 0.26 and self.helpers:
            name, (parameters, result) = choice(list(self.helpers.items()))
            given = [self.typed(scope, depth - 1, cls) for cls in parameters]
            at = self.random.randrange(len(result))
            return f"{name}({', '.join([PARAMETERS, *given])})[{at}]", result[at]
        parts = [a]
        if roll < 0.34:
            template = choice(["(-{})", "(~{})", "(not {})", "(+{})", "({} ** 2)", "{}.real"])
            template = "({}).real" if template == "{}.real" else template
        elif roll < 0.42:
            template = choice(FUNCTIONS) + "({})"
        elif roll < 0.5:
            template = spell(choice([*ARRAYS.values(), *NUMBERS.values()])) + "({})"
        else:
            parts.append(self.expression(scope, depth))
            is_call = roll < 0.56
            template = (
                choice(BINARY_FUNCTIONS) + "({}, {})"
                if is_call
                else f"({{}} {choice(BINARY)} {{}})"
            )
        # Complex results are compared only where they are exact, and they have no order.
        exact = ("({} + {})", "({} - {})", "({} == {})", "(-{})", "({}).real", "(not {})")
        if any(cls in (np.complex64, np.complex128) for _, cls in parts) and template not in exact:
            return None
        if template == "(~{})" and a[1] is bool:  # deprecated
            return None
        cls = self.type_of(template, *parts)
        known = cls in (*ARRAYS.values(), *NUMBERS.values())
        return (template.format(*(text for text, _ in parts)), cls) if known else None

    def typed(self, scope, depth, cls):
        while True:
            text, found = self.expression(scope, depth)
            if found is np.complex64 and cls is not found:
                text = f"{text}.real"
            text = text if found is cls else f"{spell(cls)}({text})"
            if self.is_promising(text, scope):
                return text

    def test(self, scope, depth):
        parts = [self.typed(scope, depth, np.int16) for _ in range(3)]
        return self.random.choice(
            [
                self.expression(scope, depth)[0],
                f"{parts[0]} < {parts[1]}",
                f"{parts[0]} <= {parts[1]} != {parts[2]}",
                f"({self.expression(scope, depth)[0]} or {parts[0]} > 2 and not {parts[1]})",
            ]
        )

    def write(self, indent, text):
        self.lines.append("    " * indent + text)

    def block(self, scope, indent, in_loop, result):
        scope = dict(scope)
        for _ in range(self.random.randint(1, 3) + 2 * (indent == 1)):
            self.statement(scope, indent, in_loop, result)
        roll = self.random.random()
        if indent > 1 and in_loop and roll < 0.3:
            self.write(indent, self.random.choice(["break", "continue"]))
        elif indent == 1 or roll > 0.93:
            self.write(indent, f"emit(({''.join(f'{name}, ' for name in scope)}))")
            self.write(
                indent, f"return ({''.join(f'{self.typed(scope, 1, c)}, ' for c in result)})"
            )

    def statement(self, scope, indent, in_loop, result):
        choice, roll = self.random.choice, self.random.random()
        variables = [name for name in scope if name[0] == "v"]
        fresh = next(self.names)
        if roll < 0.32 and indent < 4:
            self.nested(scope, indent, in_loop, result, fresh)
        elif roll < 0.52 and variables:
            targets = self.random.sample(variables, min(len(variables), choice([1, 1, 2])))
            values = [self.typed(scope, 2, scope[name]) for name in targets]
            self.write(indent, f"{', '.join(targets)} = {', '.join(values)}")
        elif roll < 0.6:
            name = choice(list(ARRAYS))
            value = self.typed(scope, 2, choice([ARRAYS[name]] * 3 + [int]))
            self.write(indent, f"{name}[{self.random.randrange(-LENGTH, LENGTH)}] = {value}")
        elif roll < 0.62:
            self.write(indent, f"assert n > -2 or ({self.test(scope, 1)})")
        elif roll < 0.8:
            self.write(indent, f"emit({self.expression(scope, 3)[0]})")
        else:
            text, scope[f"v{fresh}"] = self.expression(dict(scope), 2)
            self.write(indent, f"v{fresh} = {text}")

    def nested(self, scope, indent, in_loop, result, fresh):
        kind, counter = self.random.choice(["if", "if", "for", "for", "while"]), f"i{fresh}"
        if kind == "if":
            self.write(indent, f"if {self.test(scope, 1)}:")
            self.block(scope, indent + 1, in_loop, result)
            if self.random.random() < 0.25:
                self.write(indent, f"elif {self.test(scope, 1)}:")
                self.block(scope, indent + 1, in_loop, result)
        elif kind == "while":
            self.write(indent, f"{counter} = 0")
            self.write(indent, f"while {counter} < 3 and ({self.test(scope, 1)}):")
            self.write(indent + 1, f"{counter} = {counter} + 1")
            self.block(scope | {counter: int}, indent + 1, True, result)
        else:
            array = self.random.choice(list(ARRAYS))
            iterable, cls = self.random.choice(
                [
                    *((f"range({bounds})", int) for bounds in ("3", "n", "2, -3, n", "n, 3")),
                    *(
                        (text, int)
                        for text in ("fp.static_range(2)", "(n, 1)", "reversed(range(n))")
                    ),
                    *((array + suffix, ARRAYS[array]) for suffix in ("", "[n:]", "[::-2]")),
                ]
            )
            self.write(indent, f"for {counter} in {iterable}:")
            self.block(scope | {counter: cls}, indent + 1, True, result)
        if self.random.random() < 0.4:
            self.write(indent, "else:")
            self.block(scope, indent + 1, in_loop, result)

    def program(self):
        kinds = [*ARRAYS.values(), *NUMBERS.values()]
        for k in range(self.random.randint(0, 2)):
            parameters, result = (
                self.random.choices(kinds, k=self.random.randint(1, 2)) for _ in "pr"
            )
            scope = {f"v_{i}": cls for i, cls in enumerate(parameters)}
            self.write(0, f"def helper{k}({', '.join([PARAMETERS, *scope])}):")
            self.block(scope, 1, False, result)
            self.helpers[f"helper{k}"] = parameters, result
        self.write(0, f"def program({PARAMETERS}):")
        self.block({}, 1, False, [])
        self.write(0, f"def main({PARAMETERS}):\n    program({PARAMETERS})")
        self.write(0, "def emit(value):\n    print(repr(value))\n")
        return "\n".join(self.lines)

    def inputs(self, wild):
        def value(dtype):
            picks = [0, 1, 2, 3, 5, 17, 100] + [-1, -3, -20] * (np.dtype(dtype).kind != "u")
            if issubclass(dtype, np.integer):
                picks += [np.iinfo(dtype).min, np.iinfo(dtype).max] * wild
            elif dtype is not np.bool_:
                picks += [0.1, -2.5, 0.5] + [math.nan, math.inf, -0.0, 6e4, 1e-7] * wild
            chosen = self.random.choice(picks + [0] * 9 * (dtype is np.bool_))
            return chosen + 1j * self.random.choice([0, 2]) if dtype is np.complex64 else chosen

        arrays = [
            np.array([value(dtype) for _ in range(LENGTH)], dtype) for dtype in ARRAYS.values()
        ]
        choice = self.random.choice
        return [
            *arrays,
            choice([1, 1, -1, -2, 0, 2, 4]),
            choice([0.1, -3.0, 250.5]),
            choice([True, False]),
        ]


PRELUDE = """
MOST = 9223372036854775807
LEAST = -MOST - 1
def exactly(value):
    return value
def made(k):
    new = fp.local(3, np.int64)
    new[:] = np.int64(k), 10, 20
    return new
def rotated(w):
    new = fp.local(3, np.int64)
    for k in range(3):
        new[k] = w[(k + 1) % 3]
    return new
def mixed(u, w):
    new = fp.local(3, np.int64)
    for k in range(3):
        new[k] = u[k] + 3 * w[2 - k]
    return new
def larger(u, w):
    return u if u[0] > w[0] else rotated(w)
def spun(w, times):
    before = w
    for _ in range(times):
        before, w = w, mixed(before, w)
    return before, w
"""
LOCALS = ["w0", "w1", "w2"]
EDGES = [
    *("MOST", "(MOST - 1)", "(MOST - abs(n))", "(MOST // 2 + n)", "(MOST // 3 * 2 + n)"),
    *("LEAST", "(LEAST + 1)", "(LEAST + abs(n))", "(LEAST // 2 + n)", "(LEAST // 4 - n)"),
    *("0", "1", "-1", "3", "n", "(n - 1)", "(2 * n + 1)", "int(a_int64[0])", "(4294967296 + n)"),
]


class ExtendedGenerator(Generator):
    """Adds local arrays that are returned, carried and swapped, and ints near the ends of int64."""

    def program(self):
        return PRELUDE + super().program()

    def block(self, scope, indent, in_loop, result):
        if indent == 1:
            self.write(1, f"{', '.join(LOCALS)} = made(1), made(n), made(3)")
        super().block(scope, indent, in_loop, result)

    def statement(self, scope, indent, in_loop, result):
        roll = self.random.random()
        if roll < 0.1 and indent < 4:
            self.loop_of_locals(scope, indent)
        elif roll < 0.25:
            self.change_locals(scope, indent)
            self.show_locals(indent)
        elif roll < 0.42:
            self.near_the_ends(indent)
        else:
            super().statement(scope, indent, in_loop, result)

    def show_locals(self, indent):
        self.write(indent, f"emit(({', '.join(f'{w}[{k}]' for w in LOCALS for k in range(3))}))")

    def loop_of_locals(self, scope, indent, depth=0):
        choice, counter = self.random.choice, f"i{next(self.names)}"
        if self.random.random() < 0.7:
            self.write(indent, f"for {counter} in range({choice(['3', '5', 'n + 3'])}):")
        else:
            self.write(indent, f"{counter} = 0")
            self.write(indent, f"while ({counter} := {counter} + 1) < 5:")
        for _ in range(self.random.randint(1, 3)):
            roll = self.random.random()
            if roll < 0.15 and depth < 2:
                self.loop_of_locals(scope, indent + 1, depth + 1)
            elif roll < 0.4:
                self.write(indent + 1, f"if {counter} % {choice('23')} == {choice('01')}:")
                self.change_locals(scope, indent + 2)
                self.write(indent + 2, choice(["pass", "pass", "continue", "break"]))
            else:
                self.change_locals(scope, indent + 1)
        if not depth:
            self.show_locals(indent)

    def change_locals(self, scope, indent):
        choice = self.random.choice
        a, b = self.random.sample(LOCALS, 2)
        c, d = choice(LOCALS), choice(LOCALS)
        lines = choice(
            [
                *[[f"{a} = rotated({a})"], [f"{a} = mixed({c}, {d})"]] * 2,
                [f"{a}, {b} = {b}, {a}"],
                [f"{a}, {b} = {b}, mixed({a}, {b})"],
                [f"{a} = {b}{choice(['', '[::-1]', '[:]'])}"],
                [f"{a} = larger({c}, {d})"],
                [f"{a}, {b} = spun({c}, n + 2)"],
                [f"{a} = {c} if {self.test(scope, 0)} else made(n)"],
                [f"{a} = ({c}, rotated({d}))[flag]"],
                [f"{a}[{choice('012')}] += {choice(['1', 'n', f'{c}[1]'])}"],
                [f"old = {a}[::-1]", f"{a} = fp.local(3, np.int64)", f"{a}[:] = 7"]
                + [f"{a}[{k}] += old[{k}]" for k in range(3)],
            ]
        )
        for line in lines:
            self.write(indent, line)

    def near_the_ends(self, indent):
        choice = self.random.choice
        a, b, c, d, e = (choice(EDGES) for _ in range(5))
        step = c if c != "0" else "-2"
        span = f"range({choice([f'{a}, {b}', *[f'{a}, {b}, ({step} or 5)'] * 3])})"
        bounds = (choice([bound, bound, ""]) for bound in (a, b, f"({step} or 5)"))
        view = f"{choice([*LOCALS, 'a_int16', 'a_float64'])}[{':'.join(bounds)}]"
        loops = [span, f"reversed({span})", f"enumerate({span})", f"zip({span}, a_int8)", view]
        if self.random.random() < 0.4:
            counter = f"i{next(self.names)}"
            self.write(indent, f"{counter} = 0")
            self.write(indent, f"for item{counter} in {choice(loops)}:")
            self.write(indent + 1, f"emit(item{counter})")
            self.write(indent + 1, f"if ({counter} := {counter} + 1) == 5: break")
            return
        # A constant that leaves int64 raises OverflowError, so each product has a run-time side.
        a, b = f"({a} + (n - n))", f"({b} + (n - n))"
        formula = choice([f"{a} * {b} + {c}", f"{a} - {b} * {c}", f"-({a} * {b} * {c})"])
        formula = choice([formula, formula, f"{a} ** 3 + {b}", f"({a} << (n & 63)) - {b}"])
        index = choice(["n", "-1", "-1", d])
        values = [
            *(
                f"len({span})",
                f"bool({span})",
                f"{span}[{index}] if {span} else 0",
            ),
            *(f"{d} in {span}", f"len({view})", f"len({view})"),
            *[f"exactly(({formula}) % ({e} or 7))"] * 3,
        ]
        self.write(indent, f"emit({choice(values)})")


def outcome(run, arrays):
    """What was printed, then the exception's class or the arrays' contents."""
    ending = []

    def guarded():
        try:
            run()
            fp.synchronize()
            ending.extend(repr(np.asarray(array).tolist()) for array in arrays)
        except (ArithmeticError, LookupError, ValueError, AssertionError) as error:
            ending.append(type(error).__name__)

    return [*printed_by(guarded).splitlines(), *ending]


def check(seed, kind=ExtendedGenerator):
    """Counts of how the runs of one program ended. Raises `AssertionError` on a mismatch."""
    generator = kind(seed)
    source = generator.program()
    on_the_host = types.SimpleNamespace(static_range=fp.static_range, local=np.empty)
    reference = {"np": np, "fp": on_the_host} | {
        k: v for k, v in globals().items() if k.startswith("watched")
    }
    with quiet_numpy():
        exec(
            compile(ast.fix_missing_locations(Watch().visit(ast.parse(source))), "", "exec"),
            reference,
        )
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as folder, quiet_numpy():
        kernel = fp.kernel(contract=False)(load(folder, source)["main"])
        for run in range(RUNS):
            inputs = generator.inputs(wild=run % 2)
            moved = [fp.asarray(x) for x in inputs[: len(ARRAYS)]] + inputs[len(ARRAYS) :]
            try:
                expected = outcome(lambda: reference["main"](*inputs), inputs[: len(ARRAYS)])  # noqa: B023
            except DepartureError:
                counts["departed"] += 1
                continue
            try:
                found = outcome(lambda: kernel[1, 1](*moved), moved[: len(ARRAYS)])  # noqa: B023
            except fp.CompileError as error:
                raise AssertionError(f"seed {seed}: {error}") from None
            pairs = zip([*found, "nothing"], [*expected, "nothing"], strict=False)
            wrong = next(((a, b) for a, b in pairs if a != b), None)
            assert not wrong, (
                f"seed {seed}, run {run}: the kernel gives {wrong[0]}, Python {wrong[1]}"
            )
            counts["raised" if re.fullmatch(r"\w+Error", expected[-1]) else "finished"] += 1
            counts["values"] += len(expected)
    return counts


def _check_or_report(seed):
    try:
        return check(seed)
    except AssertionError as error:
        print(str(error)[:600], flush=True)
        return collections.Counter(mismatches=1)


def main():
    parser = argparse.ArgumentParser(description="Compares random kernels with CPython and NumPy.")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--show", action="store_true", help="print the first program and stop")
    options = parser.parse_args()
    if options.show:
        print(ExtendedGenerator(options.first).program())
        return
    os.environ["FENCEPOST_DEVICE"] = options.device
    started, seeds = time.time(), range(options.first, options.first + options.count)
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(options.jobs, context) as pool:
        totals = sum(pool.map(_check_or_report, seeds), collections.Counter())
    seconds = time.time() - started
    print(f"{options.count} programs on {options.device} in {seconds:.0f} s: {dict(totals)}")
    sys.exit(bool(totals["mismatches"]))


if __name__ == "__main__":
    main()
