"""Random programs on small arrays, compared with NumPy in value, dtype, shape and exception.

    python tests/random_arrays.py --count 5000 --device cpu

A program makes, views, aliases and changes arrays, in branches, loops and helpers too. NumPy runs
each statement as it is generated, which keeps the floats exact in any order of summation.
"""

import argparse
import collections
import multiprocessing
import os
import random
import re
import sys
import textwrap
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import fencepost as fp

HEADER = """\
from dataclasses import dataclass
import numpy as np

TABLE = np.array([[1, -2, 0], [3, 1, 2]], np.int32)
WEIGHTS = [0.5, 1.0, -2.0]

@dataclass
class Box:
    held: object

def note(log, row, value):
    array = np.asarray(value)
    log[row, 0] = array.dtype.itemsize * 10 + "biufc".index(array.dtype.kind)
    log[row, 1] = sum([(n + 1) * 100**axis for axis, n in enumerate(np.shape(array))])
    flat = np.array([array]).ravel()
    log[row, 2 : 2 + len(flat)] = flat

def same(v):
    return v

def flipped_in_place(v):
    v[...] = v[::-1]
    return v

def cleared(v, i):
    v[i % len(v)] = 0
    return v.copy()

def program(log, x, y, z, w, i, j, n, flag):
"""
STATEMENTS, MOST_ELEMENTS, INPUTS = 9, 18, 3
DTYPES = ["float32"] * 4 + ["float64"] * 2 + ["int32"] * 2
DTYPES += ["int64", "uint8", "int8", "bool_", "complex64", "float16"]
SHAPES = [(3,), (3,), (3,), (2,), (4,), (1,), (3, 3), (3, 3), (2, 3), (3, 2), (2, 2), (3, 1)]
SHAPES += [(2, 1, 3), (0,)]

# In a template, A is an array, E an array or an expression, S a number, and V a variable. I is an
# index, X an axis, D a dtype, H a shape, O an operator, and C a condition.
MAKING = """\
np.zeros(H, D); np.ones(H, D); np.full(H, S); np.full(H, 2, D); np.eye(3, dtype=D)
np.eye(2, 3, 1); np.arange(3); np.arange(1, 7).reshape(2, 3); np.array([S, S, S])
np.array([S, S], D); np.array([[S, 1], [2, S]]); np.array(WEIGHTS); TABLE.copy()
TABLE[i % 2] * 1; np.array([A, A]); np.zeros_like(A); np.full_like(A, 3); A.copy(); A.astype(D)
np.array(A); x[i]; y[j]; z[i]; w; y; x[i].copy(); x[i] - x[j]; x[z[i]]; y.T; x[:, j]
x[i : i + 2]; w[j : j + 2]; x[i, :2]; x[i] * WEIGHTS; w[1:]"""
COMPUTING = """\
E O E; E O E; E O S; S O E; -E; abs(E); ~E; E < E; E == S; E >= S; E ** 2; np.minimum(E, E)
np.maximum(E, S); np.where(E > S, E, S); np.where(E < E, S, E); np.clip(E, -1, 2); np.sign(E)
np.floor(E); np.logical_and(E, E); np.conj(E); A.real; A.imag; np.square(E); E @ E; np.dot(E, E)
A @ A.T; A.T @ A; np.outer(E, E); np.cross(A, A); np.inner(A, A); np.trace(A)
np.einsum("ij,j->i", A, A); np.einsum("ij,kj", A, A); np.einsum("...i,...i->...", A, A)
np.einsum("ii", A); np.tensordot(A, A, 1); np.kron(A, A); np.vdot(A, A); E.sum(); E.sum(X)
np.sum(E, axis=X, keepdims=True); E.prod(); E.max(); E.min(X); np.max(E, X); E.argmin()
E.argmax(X); E.any(); (E > 0).all(X); np.count_nonzero(E); A.cumsum(); np.cumsum(A, X)
np.sort(A); np.sort(A, X); np.argsort(A, X, kind="stable"); np.stack([A, A], X)
np.concatenate([A, A], X); np.vstack((A, A)); np.hstack([A, A]); np.roll(A, 1); np.tile(A, 2)
np.diag(A).copy(); np.tril(A); np.diff(A); A.flatten(); np.isclose(A, A); np.append(A, S)
np.searchsorted(np.arange(-2, 3), A); np.ptp(A); A[[0, -1]]; A[np.array([i % 2, 0])]
A[:, [1, 0]]; A[[0, 1], [1, 0]]; A[np.argsort(A, kind="stable")]; A[np.ix_([1, 0], [0, 1])]
sum(A); sum(row * 2 for row in A); cleared(A, i)"""
VIEWING = """\
A; A; A[I]; A[I]; A[I, I]; A[I, I]; A[None]; A[..., I]; A[:, None]; A.T; A.reshape(-1)
A.reshape(H); A.ravel(); np.flip(A, X); np.swapaxes(A, 0, -1); np.expand_dims(A, X); same(A)
flipped_in_place(A); (V, alike(V, A))[j % 2]; V if C else alike(V, A); Box(A).held
np.asarray(A); [A, 1][0]; np.einsum("ij->ji", A); A.flat[j]"""
CHANGING = """\
V[I] = E; V[I] = S; V[I] = S; V[I, I] = S; V[I] O= S; V[I] O= E; V O= E; V O= E; V O= S
V[...] = E; V[I][I] = S; V[I], V[I] = V[I], V[I]; V[[0, -1]] = S; V[[1, 1]] += 1; V[V < 0] = 0
V.fill(1); V.sort(); V.T[I] = S; np.add(E, E, out=V); V[I][...] = (1, 0, 2); V.flat[j] = 1
x[i] = E; x[i] O= E; x[i] = x[j]; y[:, j] = E; y[:, j] = y[:, 0] * 2; w[1:] = w[:-1]
w[:-1] += w[1:]; y[1:] = y[:-1]; x[z[i], j] = S; y[i % 3] = y[j] O x[i]; Box(V).held[I] = S"""
INEXACT = """\
np.linalg.norm(E); np.linalg.norm(A, axis=X); np.linalg.norm(A, np.inf); E.mean(); np.mean(E, X)
A.var(); np.std(A, X); np.sqrt(abs(E)); E / 3; np.exp(E / 64); np.median(A)
np.interp(A, [-1, 0, 4], [2, 0, 1]); np.hypot(E, S)"""
INDICES = "0; 0; 1; -1; 2; j; j; j - 2; i % 2; :; 1:; :-1; :2; ::-1; ::2; j:j + 1; ..."
NUMBERS = (
    "1; 2; -1; 0; 0.5; -1.5; j; flag; x[i, 0]; z[i, 1]; np.float32(2); np.int8(3); 300; y[1, j]"
)
FILLINGS = {
    "X": "0; -1; 1; 0; None",
    "O": "+; +; -; *; *; //; %; &",
    "C": "flag; not flag; i > 1; x[i, j] > 0",
    "I": INDICES,
    "S": NUMBERS,
}


def choices(text):
    return [part.strip() for line in text.splitlines() for part in line.split(";")]


def inputs_for(seed):
    """Returns the arguments of each run. The first array is in C or Fortran order, or strided."""
    rng, runs = np.random.default_rng(seed), []
    for _ in range(INPUTS):
        x = rng.integers(-8, 9, (4, 3)).astype(np.float32) / 2
        y = rng.integers(-3, 4, (3, 3)).astype(np.float64)
        z, w = rng.integers(-4, 4, (4, 2)).astype(np.int32), rng.integers(0, 9, 4).astype(np.uint8)
        numbers = [int(rng.integers(n)) for n in (3, 3, 4)]
        runs.append(
            [
                np.zeros((64, 2 + 4 * MOST_ELEMENTS), complex),
                x,
                y,
                z,
                w,
                *numbers,
                bool(rng.integers(2)),
            ]
        )
    return runs


def on_view(arguments, layout):
    """Makes `x` a view with another layout, in NumPy or on a device."""
    log, x, *rest = arguments
    return [log, [x, x.T, x[::2, ::-1] if layout == 2 else x][layout], *rest]


def stored(arguments, layout):
    """Returns copies of the arguments, of which `on_view` gives the original values."""
    log, x, *rest = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
    return [log, [x, x.T.copy(), np.repeat(x[:, ::-1], 2, 0)][layout], *rest]


class Rejected(Exception):
    """A statement's result depends on more than NumPy promises, or on a stated departure."""


def require_exact(value):
    array = np.asarray(value)
    if array.size > MOST_ELEMENTS or array.ndim > 3 or array.dtype.kind not in "biufc":
        raise Rejected
    owner = array.base if isinstance(array.base, np.ndarray) else array
    parts = np.stack([array.real, array.imag]).astype(float)
    most = 8 if array.dtype == np.float16 else 200 if array.dtype.kind in "fcu" else 2**20
    if not (owner.flags.c_contiguous and (abs(parts) <= most).all() and (parts * 4 % 1 == 0).all()):
        raise Rejected  # a kernel's own arrays are always in C order


class Program:
    def __init__(self, seed):
        self.rng, self.layout = random.Random(seed), seed % 3
        self.inputs, self.lines, self.variables = inputs_for(seed), [], {}
        self.rows, self.exact_rows, self.raises = 0, 0, False
        self.namespace = {}
        exec(HEADER + "    pass", self.namespace)
        for count in range(400):
            if len(self.lines) < STATEMENTS and not self.raises:
                self.attempt(
                    self.statement() if len(self.lines) > 1 or count > 50 else self.binding(MAKING)
                )
        for name in self.variables:
            self.lines.append(self.noting(name))
        self.exact_rows = self.rows
        for _ in range(0 if self.raises else 3):
            self.attempt(self.noting(self.filled(INEXACT)), is_last=True)
        self.source = HEADER + textwrap.indent("\n".join(self.lines), "    ") + "\n"

    def noting(self, text):
        self.rows += 1
        return f"note(log, {self.rows - 1}, {text})"

    def filled(self, templates, depth=0):
        rng, names = self.rng, [*self.variables] or ["w"]
        variable = rng.choice(names[-4:])

        def fill(match):
            letter = match[0]
            if letter == "E" and depth < 1 and rng.random() < 0.3:
                return (
                    f"({self.filled(rng.choice([MAKING, 'E O E; E O S; A[I]; A.T']), depth + 1)})"
                )
            if letter in "AEV":
                return variable if letter == "V" else rng.choice(names[-4:])
            if letter in "DH":
                return f"np.{rng.choice(DTYPES)}" if letter == "D" else str(rng.choice(SHAPES))
            return rng.choice(choices(FILLINGS[letter]))

        return re.sub(r"(?<![\w.])[AEVIXDHOCS](?!\w)", fill, rng.choice(choices(templates)))

    def binding(self, templates):
        return f"v{len(self.lines)} = {self.filled(templates)}"

    def inner(self):
        """Returns a statement for a branch or a loop, where a variable has to keep its type."""
        if self.rng.random() < 0.5:
            return self.filled(CHANGING)
        name = self.rng.choice([*self.variables] or ["w"])
        text = self.filled(
            self.rng.choice([COMPUTING, VIEWING, MAKING, f"{name} O E; {name}[::-1]; {name} * 1"])
        )
        other = self.rng.choice([*self.variables] or ["w"])
        if other != name and self.rng.random() < 0.2:
            return f"{name}, {other} = alike({name}, {other}), alike({other}, {name})"
        return f"{name} = alike({name}, {text})"

    def statement(self):
        kind = self.rng.choices(range(6), [2, 6, 3, 5, 5, 6])[0]
        if kind < 3:
            return self.binding([MAKING, COMPUTING, VIEWING][kind])
        if kind == 3:
            return self.filled(CHANGING)
        heads = (
            "if C:"
            if kind == 4
            else "for k in range(n):; for k in range(2):; for j in range(n - 1):; "
            "for j in range(3):"
        )
        lines = [
            self.filled(heads),
            *(f"    {self.inner()}" for _ in range(self.rng.randint(1, 2))),
        ]
        if self.rng.random() < 0.3:
            lines += (
                ["else:", f"    {self.inner()}"]
                if kind == 4
                else [self.filled("    if C: break").rjust(0)]
            )
            lines[-1] = "    " + lines[-1].strip()
        return "\n".join(lines)

    def attempt(self, text, *, is_last=False):
        """Adds a statement if NumPy takes it. Now and then, one that raises ends the program."""
        try:
            outcomes = [self.trial(text, arguments, is_last) for arguments in self.inputs]
            self.require_no_quirk(text, outcomes)
            if "\n" in text or " else " in text:  # the compiler also sees what no input runs
                forced = re.sub(r"^(if|for \w in) .*:|^else:", "if True:", text, flags=re.MULTILINE)
                forced = re.sub(r".*break", "", re.sub(r"if [^:\n]* else", "if False else", forced))
                outcomes.append(self.trial(forced, self.inputs[0], False))
        except (Rejected, TypeError, AttributeError, Warning, SyntaxError):
            return
        errors = [each for each in outcomes if isinstance(each, Exception)]
        if errors and (is_last or "\n" in text or len(self.lines) < 4 or self.rng.random() > 0.04):
            return
        if any(
            re.search("too many|ellipsis|scalar|sequence|read-only|0-d|zero-dim|dimension", str(e))
            for e in errors
        ):
            return  # a compile error, or NumPy's rules for arrays with no axes
        if "][" in text and len(errors) == len(outcomes):
            return  # no input gets as far as the second index, which may be one of a number
        self.lines.append(re.sub(r"alike\(\w+, ", "(", text))
        self.raises = bool(errors)
        if not errors and not is_last:
            self.variables = {k: v for k, v in outcomes[0].items() if k[0] == "v" and np.ndim(v)}
            self.lines[-1] += "".join(
                f"\n{self.noting(k)}"
                for k, v in outcomes[0].items()
                if k == f"v{len(self.lines) - 1}" and not np.ndim(v)
            )

    def require_no_quirk(self, text, outcomes):
        """Rejects the quirks of NumPy that a kernel does not share."""
        complexes = [k for k, v in self.variables.items() if np.iscomplexobj(v)]
        uses_complex = {"complex64", *complexes} & {*re.findall(r"\w+", text)}
        if uses_complex and re.search(r"[<>]|min|max|sort|clip|ptp|median|sign", text):
            raise Rejected
        if self.leaves_uint8(text):
            raise Rejected
        if any(v.dtype == bool for k, v in self.variables.items() if k in text):
            guarded = re.sub(r"\] = (.*)", r"] = not_single(\1)", text)
            for arguments in self.inputs:
                self.trial(guarded, arguments, False)
        copying = re.sub(r"^((?:(?!\], ).)*\]) = (.*)", r"\1 = np.copy(\2)", text, flags=re.M)
        for arguments, found in zip(self.inputs, outcomes * (copying != text), strict=False):
            copied = self.trial(copying, arguments, False)
            both_ran = isinstance(found, dict) and isinstance(copied, dict)
            if both_ran and not all(np.array_equal(found[k], copied[k]) for k in found):
                raise Rejected

    def leaves_uint8(self, text):
        """Whether `text` may convert a negative float, which saturates in a kernel, or may give
        `np.where` an int that does not fit, which NumPy wrapped before version 2.5."""
        if (
            re.search(r"np\.where\(.*(300|-1\b)", text)
            and np.lib.NumpyVersion(np.__version__) < "2.5.0"
        ):
            return True
        used = {*re.findall(r"\w+", text)}
        unsigned = ["w", *(k for k, v in self.variables.items() if v.dtype == np.uint8)]
        if re.search(rf"\b({'|'.join(unsigned)})\[.*\] [-+*/%]+= (-1\.5|[xy]\[)", text):
            return True
        floats = [k for k, v in self.variables.items() if v.dtype.kind in "fc"]
        return "uint8" in used and not used.isdisjoint(["x", "y", *floats])

    def trial(self, text, arguments, is_last):
        """Runs the program so far and then `text`. Returns the variables, or the exception."""

        def alike(old, new):
            if not isinstance(new, np.ndarray) or (old.shape, old.dtype) != (new.shape, new.dtype):
                raise Rejected
            require_exact(new)
            return new

        def not_single(*values):
            if any(np.ndim(value) and np.size(value) == 1 for value in values):
                raise Rejected  # NumPy stores such an array in an element, if that is a bool
            return values if values[1:] else values[0]

        names = ["log", "x", "y", "z", "w", "i", "j", "n", "flag"]
        given = dict(zip(names, on_view(stored(arguments, self.layout), self.layout), strict=True))
        scope = {**self.namespace, **given, "note": lambda *_: None}
        scope |= {"alike": alike, "not_single": not_single}
        with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
            exec("\n".join(self.lines), scope)
            try:
                exec(text, scope)
            except (ValueError, IndexError, OverflowError) as error:
                return error
            except (FloatingPointError, ZeroDivisionError):
                raise Rejected from None
        arrays = {k: v for k, v in scope.items() if k in "xyzw" or re.fullmatch(r"v\d+", k)}
        for value in arrays.values():
            require_exact(value)
            if isinstance(value, np.ndarray) and not (value.ndim and value.flags.writeable):
                raise Rejected
        return arrays


def outcome_of(run, arguments):
    try:
        run(*arguments)
        fp.synchronize()
    except (ValueError, IndexError, OverflowError) as error:
        if isinstance(error, fp.Error):
            raise
        return error
    return None


def compare(seed):
    """Runs one program on the default device and in NumPy. Returns counts, or raises."""
    program, counts = Program(seed), collections.Counter()
    function = fp.define(program.source)["program"]
    kernel = fp.kernel(function)
    general = kernel.options(pipeline=kernel.pipeline.without("specialise"))
    # One program in four gets code for its launch, and runs once, so that it compiles once.
    kernel, runs = (general, program.inputs) if seed % 4 else (kernel, program.inputs[:1])
    for arguments in runs:
        expected = stored(arguments, program.layout)
        found = [fp.asarray(a, copy=True) if isinstance(a, np.ndarray) else a for a in expected]
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            wanted = outcome_of(function, on_view(expected, program.layout))
            error = outcome_of(kernel[1, 1], on_view(found, program.layout))
        if error and re.search("overlaps its target|evenly spaced|needed at compile", str(error)):
            counts["refused at run time"] += 1  # these three errors are stated in the manual
            continue
        assert type(error) is type(wanted), f"{error!r}, and NumPy gives {wanted!r}"
        counts["raised" if wanted else "finished"] += 1
        if not wanted:
            log, exact = found[0].numpy(), program.exact_rows
            for row in range(program.rows):
                tolerance = 0 if row < exact else 3e-3 if expected[0][row, 0] == 23 else 1e-5
                is_close = np.isclose(log[row], expected[0][row], tolerance, tolerance, True)
                assert is_close.all(), f"row {row}: {log[row, :12]} != {expected[0][row, :12]}"
            for name, ours, theirs in zip("xyzw", found[1:], expected[1:], strict=False):
                assert np.array_equal(ours.numpy(), theirs), f"{name}: {ours.numpy()} != {theirs}"
            counts["arrays"] += program.rows
    return counts


def report(seed):
    try:
        return compare(seed), ""
    except Exception as error:
        body = Program(seed).source.removeprefix(HEADER)
        cause = "".join(
            traceback.format_exception(error, limit=-3 * (not isinstance(error, fp.Error)))
        )
        return collections.Counter(failed=1), f"seed {seed}: {cause}{body}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    os.environ |= {"FENCEPOST_DEVICE": options.device, "FENCEPOST_CACHE": "off"}
    start, total = time.time(), collections.Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for counts, failure in pool.map(
            report, range(options.first, options.first + options.count), chunksize=4
        ):
            total += counts
            if failure:
                print(failure, flush=True)
    seconds = time.time() - start
    print(f"{options.count} programs on {options.device} in {seconds:.0f} s: {dict(total)}")
    sys.exit(bool(total["failed"]))


if __name__ == "__main__":
    main()
