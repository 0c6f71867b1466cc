"""Random loops and tests around array accesses, compared with CPython in what they store and raise.

They aim at `remove-checks` and `batch-loads`: the arrays overlap, and are often too short, and some
loops count near the ends of int64.
"""

import argparse
import random
import re
import runpy
import tempfile
from pathlib import Path

import numpy as np

import fencepost as fp

ARRAYS = "abc"


class Writer:
    def __init__(self, seed):
        self.pick = (generator := random.Random(seed)).choice
        self.chance, self.lines = generator.random, []

    def index(self, i):
        near = [i] * 5 + [f"{i} + 1", f"{i} - 1", f"{i} + k", f"n - 1 - {i}", f"{i} + k - 2"]
        return self.pick([*near, f"2 * {i}", "k", "-1", f"{i} - len(a)", f"where[{i}]"])

    def element(self, i):
        if self.chance() < 0.15:
            return f"m[{self.pick(['0', 'k', '-1', i])}, {self.index(i)}]"
        return f"{self.pick(ARRAYS)}[{self.index(i)}]"

    def value(self, i):
        terms = [self.pick([self.element(i)] * 3 + ["total", f"np.int64({i})"]) for _ in range(2)]
        return self.pick([terms[0], " + ".join(terms), f"twice({terms[0]})"])

    def test(self, i):
        array, sign = self.pick(ARRAYS), self.pick(["<", "<=", ">", ">="])
        bound = self.pick(["0", "1", "n", f"len({array})"])
        simple = [
            f"{i} {sign} len({array}) {self.pick(['', '- 1', '+ 1', '- k'])}",
            f"{i} {self.pick(['', '+ 1', '- 1', '+ k'])} {sign} {bound}",
            f"0 {self.pick(['<', '<='])} {i} < len({array}) {self.pick(['', '- 1'])}",
            f"{self.element(i)} % 3 == 0",
        ]
        other = self.pick(simple)
        return self.pick(
            [*simple, f"not {other}", *(f"{simple[1]} {op} {other}" for op in ("and", "or"))]
        )

    def statements(self, i, indent, exits):
        for _ in range(self.pick([1, 1, 2, 3])):
            kind = self.chance()
            if kind < 0.2 and len(indent) < 12:
                self.lines.append(f"{indent}if {self.test(i)}:")
                if self.chance() < 0.4:
                    self.lines.append(f"{indent}    {self.pick(exits)}")
                    continue
                self.statements(i, indent + "    ", exits)
                if self.chance() < 0.3:
                    self.lines.append(f"{indent}else:")
                    self.statements(i, indent + "    ", exits)
            elif kind < 0.25:
                self.lines.append(f"{indent}assert {self.test(i)}")
            elif kind < 0.6:
                self.lines.append(f"{indent}total = total * 3 + {self.value(i)}")
            elif kind < 0.7:
                self.lines.append(f"{indent}own[{self.value(i)} & 3] += 1")
            else:
                self.lines.append(
                    f"{indent}{self.element(i)} {self.pick(['=', '+='])} {self.value(i)}"
                )

    def program(self):
        self.lines += ["import numpy as np", "def twice(x):\n    return 2 * x"]
        self.lines.append("def body(a, b, c, m, where, n, k, step, far, out, own):")
        self.lines.append("    total = np.int64(0)\n    own = own()\n    own[:] = 0")
        if self.chance() < 0.4:
            self.statements("n", "    ", ["return"])
        for _ in range(self.pick([1, 2])):
            start, stop = (
                self.pick(["0", "0", "1", "k"]),
                self.pick(["n", "len(a)", "len(b) - 1", "7"]),
            )
            step = self.pick(["1", "1", "3", "max(step & 7, 1)", "max(step & 7, 1)", "step"])
            if self.chance() < 0.25:
                step = self.pick([step, step, "2**62", "2**63 - 1", "abs(far) - 1"])
                self.lines.append(f"    for j in range(far, far + {stop}, {step}):")
                self.lines.append("        i = j - far")
            else:
                self.lines.append(f"    for i in range({start}, {stop}, {step}):")
            self.statements("i", "        ", ["continue", "break", "raise KeyError(i)"])
        return "\n".join([*self.lines, "    out[0] = total + own[0] - own[3]", ""])


def arguments_for(seed, memory):
    """Views of one buffer. Half of the time they are far apart and long enough for most indices."""
    pick = random.Random(seed).choice
    roomy = seed % 2
    starts = [100 * at if roomy or pick("ab") == "a" else pick([0, 0, 1, 5]) for at in range(3)]
    sizes = [40, *(pick([90, 41] if roomy else [0, 9, 39, 40, 41]) for _ in "bc")]
    views = [memory[start : start + size] for start, size in zip(starts, sizes, strict=True)]
    m = memory[300:2100].reshape(45, 40) if roomy else memory[20:140].reshape(3, 40)
    numbers = pick([0, 1, 8, 19, 33, 40]), pick([0, 1, 2] if roomy else [0, 2, -3, 2**40])
    far = pick([2**63 - 91, 2 - 2**63, 2**62 - 20, -(2**62), 3])
    return *views, m, memory[2100:2200], *numbers, pick([1, 2, 5]), far, memory[2200:]


def outcome(run, memory):
    try:
        run()
        fp.synchronize()
        raised = None
    except (IndexError, AssertionError, KeyError) as error:
        raised = type(error), re.findall(r"^index (-?\d+)|size (\d+)", str(error))
    return raised, np.asarray(memory).tolist()


def check(seed, folder, runs=12):
    """Gives how many of the runs raised."""
    (path := Path(folder, f"loops{seed}.py")).write_text(source := Writer(seed).program())
    body, raised = runpy.run_path(str(path))["body"], 0
    kernels = {checked: fp.kernel(checked=checked)(body) for checked in (True, False)}
    for run in range(seed * runs, (seed + 1) * runs):
        host = np.random.default_rng(run).integers(-40, 40 + run % 3, 2201)
        initial, given = host.copy(), arguments_for(run, host)
        with np.errstate(over="ignore"):
            expected = outcome(lambda g=given: body(*g, lambda: np.empty(4, np.int64)), host)
        raised += bool(expected[0])
        is_safe = seed % 3 == 0 and not (expected[0] and expected[0][0] is IndexError)
        for checked in (True, False)[: 1 + is_safe]:
            memory, launch = fp.asarray(initial), kernels[checked][1, 1]
            given = *arguments_for(run, memory), lambda: fp.local(4, np.int64)
            actual = outcome(lambda go=launch, g=given: go(*g), memory)
            assert actual == expected, f"seed {seed}, run {run}, checked={checked}\n{source}"
    return raised


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        seeds = range(options.first, options.first + options.count)
        raised = sum(check(seed, folder) for seed in seeds)
    print(f"{options.count} programs agree with CPython; {raised} of their runs raised")
