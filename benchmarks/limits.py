"""Compile time and memory for input just below each stated limit. It needs no GPU.

    python benchmarks/limits.py [name ...]

Each case is compiled as a launch would compile it, in a process of its own whose data segment is
capped. The code for the CPU is also run, and has to give the right result.
"""

import argparse
import json
import math
import os
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness.memory import peak_bytes

import fencepost as fp
from fencepost.compiler.building import run_compiler
from fencepost.core import limits
from fencepost.core.targets.target import find_target
from fencepost.runtime.launch.kernel import dispatcher_of

CAP = 8 << 30
TARGETS = ("cpu", "sm_90")
LENGTH = 8192
"""The length of the arrays `a`, which holds ones, and `b`.

Each case returns the source of a kernel, and the value that the kernel should leave in `b[0]`.
"""


def kernel_of(*lines, before=""):
    """Returns the source of a kernel whose body is `lines`, preceded by the code `before`."""
    return f"{before}\n@fp.kernel\ndef kernel(a, b):\n    " + "\n    ".join(lines)


def elif_chain(n=limits.NESTING):
    cases = [f"{'el' * bool(i)}if a[0] == {n - i}: b[0] = a[{i}] + {i}" for i in range(n)]
    return kernel_of(*cases), n


def nested_loops(n=limits.NESTING):
    """Python allows only 20 nested loops in a function, so these are clauses of a generator."""
    clauses = " ".join(f"for i{k} in range(a[{k}])" for k in range(n - 1))
    return kernel_of(f"b[0] = sum(a[i0] {clauses})"), 1


def long_sum(n=limits.EXPRESSION_DEPTH - 2):
    return kernel_of("b[0] = " + " + ".join(f"a[{i}]" for i in range(n))), n


def call_chain(n=limits.CALL_DEPTH):
    helpers = [f"def f{i}(a): return f{i + 1}(a) + a[{i}]" for i in range(n - 1)]
    return kernel_of("b[0] = f0(a)", before="\n".join([*helpers, f"def f{n - 1}(a): return 1"])), n


def doubling_helpers(n=limits.CALL_DEPTH - 1):
    helpers = [f"def f{i}(x): return f{i + 1}(x * 3) ^ f{i + 1}(x + {i})" for i in range(n)]
    before = "\n".join([*helpers, f"def f{n}(x): return x * x >> 3"])
    return kernel_of("b[0] = f0(a[0]) if a[1] == 0 else 1", before=before), 1


def unrolled_loop(n=limits.UNROLL):
    return kernel_of(f"for i in fp.static_range({n}): b[i] = a[i] * 2"), 2


def large_tuple(n=limits.VALUE_SIZE):
    return kernel_of(f"t = [a[i] + i for i in range({n})]", "b[0] = t[a[0]]"), 2


def carried_tuple(n=limits.VALUE_SIZE):
    start = f"t = [a[i] for i in range({n})]"
    return kernel_of(start, "for _ in range(a[0]): t = [x * 3 for x in t]", "b[0] = sum(t)"), 3 * n


def deep_tuple(n=limits.VALUE_DEPTH):
    return kernel_of("t = a[0]", *["t = (t,)"] * n, f"b[0] = t{'[0]' * n}"), 1


def _unrolled_nest(statement, count):
    loops = [f"for i in fp.static_range({count // 1000}):", "    for j in fp.static_range(1000):"]
    return kernel_of("x = a[0]", *loops, f"        {statement}", "b[0] = x")


def steps_of_constants(n=limits.STEPS):
    return _unrolled_nest("k = i * j", (n - 5000) // 5), 1


def steps_of_arithmetic(n=limits.STEPS):
    return _unrolled_nest("x = x * x", (n - 5000) // 5), 1


def steps_of_accesses(n=limits.STEPS):
    return _unrolled_nest("b[i + j] += a[j]", (n - 5000) // 9), 1


def barriers(n=limits.COOPERATING_OPS):
    return _unrolled_nest("x += a[j]; fp.block.sync()", n), 1 + n // 1000 * 1000


def inlining(n=limits.INLINED_OPS):
    """Each copy of the helper has 100 ops."""
    body = ["t = fp.local(1, np.int64)", "t[0] = x", *["x = x * x"] * 92, "return x * t[0]"]
    helper = "def f(x):\n    " + "\n    ".join(body)
    calls = f"for _ in fp.static_range({n // 101}): x = f(x)"
    return kernel_of("x = a[0]", calls, "b[0] = x", before=helper), 1


def kept_arrays(n=limits.KEPT_ARRAYS):
    before = "def after(t):\n    new = fp.local(1, np.int64)\n    new[0] = t[0] + 1\n    return new"
    start = f"ts = [after(a) for _ in range({n + 1})]"
    loop = f"for _ in range(a[0] * {2 * n}): ts = [after(ts[0]), *ts[:-1]]"
    return kernel_of(start, loop, "b[0] = ts[-1][0]", before=before), n + 2


def large_constants(n=limits.CONSTANT_SIZE):
    bits = limits.MODULAR_POWER_BITS
    power = f"pow(3, 2**{bits} - 1, 2**{bits} - 1) % 1"
    return kernel_of(f"b[0] = (2**{n - 1} >> {n - 1}) + {power}", f"assert a[0], 'x' * {n}"), 1


def exact_remainder(n=limits.EXACT_OPERATORS):
    lines = ["h = 1", f"for i in fp.static_range({n // 2}): h = h * 31 + int(a[i])"]
    expected = sum(31**i for i in range(n // 2 + 1)) % 1_000_003
    return kernel_of(*lines, "b[0] = h % 1_000_003"), expected


def long_message(n=limits.MESSAGE_WORDS):
    return kernel_of(f"if a[0] == 0: print(*[a[i] for i in range({n})])", "b[0] = 1"), 1


def largest_arrays():
    made = "s, t = fp.shared(48 * 128, np.int64), fp.local(256 * 128, np.int64)"
    return kernel_of(made, "s[:] = a[0]", "t[:] = a[1]", "b[0] = s[a[2]] + t[a[3]]"), 2


def sorted_items(n=limits.SORTED):
    return kernel_of(f"b[0] = sorted([a[i] - i for i in range({n})])[a[0]]"), 3 - n


def largest_small_array(n=limits.SMALL_ARRAY):
    side = math.isqrt(n)
    made = f"m = a[:{n}].reshape({side}, {side}) + np.eye({side})"
    solved = f"x = np.linalg.solve(m @ m, np.sort(m.ravel())[-{side}:])"
    return kernel_of(made, solved, f"b[0] = round(x.sum() * {(side + 1) ** 2})"), 2 * side


def largest_table(n=limits.TABLE_BYTES // 8):
    return kernel_of("b[0] = TABLE[-a[0]]", before=f"TABLE = np.arange({n})"), n - 1


def long_pipeline(n=limits.PASSES):
    names = fp.Pipeline.default().names
    text = ",".join(["remove-checks"] * (n - len(names)) + [*names])
    padded = f"fp.Pipeline.parse({text!r}.ljust({limits.PIPELINE_SIZE}))"
    return kernel_of("b[0] = a[0]") + f"\nkernel = kernel.options(pipeline={padded})", 1


def watched_by_a_pass(n=limits.WATCHED // 2 - 50):
    before = f"""
from fencepost.passes import ModulePass
TABLE = [[k] for k in range({n // 2})]
class Reads(ModulePass):
    name = "reads"
    def apply(self, ctx, op): sum(map(sum, TABLE))
"""
    pipeline = "fp.Pipeline.default().insert_after('inline', Reads())"
    source = kernel_of("b[0] = a[0]", before=before.replace("fencepost.passes", "xdsl.passes"))
    return f"{source}\nkernel = kernel.options(pipeline={pipeline})", 1


def _edited_ir(inserted):
    """Returns a case that loads a small kernel's IR, with extra text at the start of its body.

    `inserted` is a Python expression for that text.
    """
    edit = f"""
text = kernel.compile(signature="int64[::1], int64[::1]", target="cpu").stages[0].ir
at = text.index("\\n", text.index("kernel.func"))
kernel = fp.load_ir(text[:at] + "\\n" + {inserted} + text[at:])"""
    return kernel_of("b[0] = a[0]") + edit, 1


def deep_ir(n=limits.IR_NESTING - 5):
    opening, closing = "kernel.if %yes {\n", "kernel.yield\n}\n"
    return _edited_ir(repr("%yes = arith.constant true\n" + opening * n + closing * n))


def long_ir(n=limits.IR_SIZE):
    line = '%v{:07} = arith.constant 1234567 : i64 loc("a_kernel_of_some_length.py":1234:56)\n'
    return _edited_ir(f"''.join(map({line!r}.format, range({(n - 5000) // len(line.format(0))})))")


CASES = [
    *(elif_chain, nested_loops, long_sum, call_chain, doubling_helpers, unrolled_loop),
    *(large_tuple, carried_tuple, deep_tuple),
    *(steps_of_constants, steps_of_arithmetic, steps_of_accesses),
    *(barriers, inlining, kept_arrays),
    *(large_constants, exact_remainder, long_message, largest_arrays),
    *(sorted_items, largest_small_array, largest_table),
    *(long_pipeline, watched_by_a_pass, deep_ir, long_ir),
]


def compile_here(case, target, *size):
    """Compiles one case in this process, and returns the CPU seconds and the peak memory."""
    source, expected = case(*size)
    a, b = np.ones(LENGTH, np.int64), np.zeros(LENGTH, np.int64)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "case.py")).write_text(
            f"import numpy as np\nimport fencepost as fp\n{source}\n"
        )
        start = time.process_time()
        kernel = runpy.run_path(str(path))["kernel"]
        if target == "cpu":
            kernel[1, 1](a, b)
            assert b[0] == expected, f"{case.__name__} gave {b[0]}, and not {expected}"
        else:
            definition = dispatcher_of(kernel).definition
            job = definition.job(definition.examples((a, b), {}), {}, find_target(target))
            job = definition.for_launch(job, {}, (1,) * 6, may_fix_constants=True)
            assert run_compiler(job).binary
    return time.process_time() - start, peak_bytes()


def measure(case, target, timeout):
    """Runs one case in a new process with capped memory, and returns its cell of the table."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))

    command = [sys.executable, __file__, case.__name__, "--here", target]
    environment = os.environ | {"FENCEPOST_CACHE": "off", "FENCEPOST_DEVICE": "cpu"}
    try:
        done = subprocess.run(
            command,
            env=environment,
            preexec_fn=cap,
            capture_output=True,
            timeout=timeout,
            check=True,
        )
    except subprocess.TimeoutExpired:
        return f"FAILED: over {timeout} s"
    except subprocess.CalledProcessError as error:
        return f"FAILED with status {error.returncode}: {error.stderr.decode()[-600:]}"
    seconds, peak = json.loads(done.stdout)
    return f"{seconds:.1f} s, {peak / 2**30:.1f} GiB"


def main():
    cases = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(cases)}")
    parser.add_argument("--timeout", type=int, default=2400, help="seconds for each compile")
    parser.add_argument("--here", choices=TARGETS, help="compile one case in this process")
    parser.add_argument("--size", type=int, help="with --here, in place of the limit")
    options = parser.parse_args()
    if options.here:
        size = [options.size] if options.size else []
        print(json.dumps(compile_here(cases[options.names[0]], options.here, *size)))
        return
    failed = False
    for name in options.names or cases:
        row = [measure(cases[name], target, options.timeout) for target in TARGETS]
        failed |= any(cell.startswith("FAILED") for cell in row)
        print(f"| {name} | {' | '.join(row)} |", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
