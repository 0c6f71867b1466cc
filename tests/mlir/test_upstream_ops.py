"""Single ops of MLIR's dialects, their checks, and text that is damaged or oddly saved."""

import math
import operator
import pickle
import random
import re

import numpy as np
import pytest
from support import command, counting, printed_by, thinned, use_cache
from test_upstream_programs import PROGRAMS, after, optimised, stencil, transpose
from xdsl.context import Context
from xdsl.dialects import arith, builtin, func
from xdsl.dialects import stencil as stencil_dialect
from xdsl.parser import Parser

import fencepost as fp

pytestmark = pytest.mark.compiles_once


def each_element(type, lines):
    """A function that stores what each line gives for the elements `%x` and `%y`."""
    stores = "".join(
        f"{line.replace('%r', f'%r{at}_').replace('T', type)}\n"
        f"affine.store %r{at}_, %out[{at}, %i] : memref<?x?x{type}>\n"
        for at, line in enumerate(lines)
    )
    return fp.load_ir(f"""
    func.func @f(%a: memref<?x{type}>, %b: memref<?x{type}>, %out: memref<?x?x{type}>, %n: index) {{
      scf.forall (%i) in (%n) {{
        %x = memref.load %a[%i] : memref<?x{type}>
        %y = memref.load %b[%i] : memref<?x{type}>
        {stores}
      }}
      return
    }}""")


def on_integers(bits):
    def unsigned(f):
        return lambda x, y: f(x % 2**bits, y % 2**bits)

    def towards_zero(x, y):
        return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)

    def up(x, y):
        return -(-x // y)

    return {
        "addi": operator.add,
        "subi": operator.sub,
        "muli": operator.mul,
        "andi": operator.and_,
        "ori": operator.or_,
        "xori": operator.xor,
        "minsi": min,
        "maxsi": max,
        "minui": unsigned(min),
        "divsi": towards_zero,
        "remsi": lambda x, y: x - y * towards_zero(x, y),
        "ceildivsi": up,
        "floordivsi": operator.floordiv,
        "divui": unsigned(operator.floordiv),
        "remui": unsigned(operator.mod),
        "ceildivui": unsigned(up),
        "maxui": unsigned(max),
        "shli": lambda x, y: x << y % bits,
        "shrsi": lambda x, y: x >> y % bits,
        "shrui": unsigned(lambda x, y: x >> y % bits),
        "mulsi_extended": lambda x, y: x * y >> bits,
        "mului_extended": unsigned(lambda x, y: x * y >> bits),
    }


@pytest.mark.parametrize(
    ("type", "dtype"), [("i8", np.int8), ("i64", np.int64), ("index", np.int64)]
)
def test_integer_ops_agree_with_python(type, dtype, device):
    info = np.iinfo(dtype)
    ops = on_integers(info.bits)
    lines = [f"{'%rlow, ' * ('_' in name)}%r = arith.{name} %x, %y : T" for name in ops]
    if type == "index":
        ops = {name: f for name, f in ops.items() if "_" not in name}
        lines = [f"%r = index.{name[:-1]} %x, %y" for name in ops]
    numbers = [info.min, info.min + 1, -7, -2, -1, 1, 2, 3, 7, info.max]
    pairs = [(x, y) for x in [0, *numbers] for y in numbers]
    a, b = np.array(pairs, dtype).T
    out = after(each_element(type, lines), a, b, np.zeros((len(ops), len(a)), dtype), len(a))[2]
    for (name, f), found in zip(ops.items(), out.tolist(), strict=True):
        wrapped = [(f(*pair) - info.min) % 2**info.bits + info.min for pair in pairs]
        assert found == wrapped, name


ON_FLOATS = {
    "%r = arith.remf %x, %y fastmath<none> : T": np.fmod,
    "%r = arith.minnumf %x, %y : T": np.fmin,
    "%r = arith.maximumf %x, %y : T": np.maximum,
    "%r = math.rsqrt %y : T": lambda x, y: 1 / np.sqrt(y),
    "%r = math.erfc %x : T": lambda x, y: np.vectorize(math.erfc)(x),
    "%r = math.atan2 %x, %y : T": np.arctan2,
    "%rs, %r = math.sincos %x : T": lambda x, y: np.cos(x),
    "%rm = arith.negf %y : T\n%r = math.clampf %x to [%rm, %y] : T": lambda x, y: np.clip(x, -y, y),
    "%rk = arith.constant -3 : i32\n%r = math.fpowi %x, %rk : T, i32": lambda x, y: x**-3,
    "%rb = math.isnan %x : T\n%r = arith.uitofp %rb : i1 to T": lambda x, y: np.isnan(x),
    "%rb = math.isfinite %x : T\n%r = arith.sitofp %rb : i1 to T": lambda x, y: (
        -1.0 * np.isfinite(x)
    ),
    "%rb = arith.cmpf ult, %x, %y : T\n%r = arith.select %rb, %x, %y : T": (
        lambda x, y: np.where(x >= y, y, x)
    ),
    "%rw = arith.fptosi %y : T to i16\n%r = arith.sitofp %rw : i16 to T": lambda x, y: np.trunc(y),
}


@pytest.mark.parametrize(("type", "dtype"), [("f16", np.float16), ("f64", np.float64)])
def test_float_ops_agree_with_numpy(type, dtype, device):
    a, b = dtype([-2.5, 0.75, 3, np.nan, np.inf]), dtype([2, 0.5, 7.5, 1, 4])
    out = after(each_element(type, ON_FLOATS), a, b, np.zeros((len(ON_FLOATS), 5), dtype), 5)[2]
    for (line, f), found in zip(ON_FLOATS.items(), out, strict=True):
        with np.errstate(all="ignore"):
            expected = f(np.float64(a), np.float64(b))
        np.testing.assert_allclose(found, expected, 8 * np.finfo(dtype).eps, 1e-7, err_msg=line)


def function_of(body, arguments="%a: memref<?x?xi64>, %n: index"):
    return f"func.func @f({arguments}) {{\n%0 = arith.constant 0 : index\n{body}\nreturn\n}}"


ROW = "memref<?xi64, strided<[1], offset: ?>>"


@pytest.mark.filterwarnings("ignore:this parallel loop")
def test_loops_indices_and_views(device):
    kernel = fp.load_ir(
        function_of("""
        %t = memref.transpose %a (i, j) -> (j, i)
            : memref<?x?xi64> to memref<?x?xi64, strided<[1, ?]>>
        %k = index.casts %n : index to i8
        %minus = arith.constant -6 : i8
        %last = scf.for unsigned %i = %k to %minus step %k iter_args(%x = %k) -> i8 : i8 {
          scf.yield %i : i8
        }
        %v = arith.extui %last : i8 to i64
        affine.store %v, %t[1, 0] : memref<?x?xi64, strided<[1, ?]>>
        %most, %product = affine.parallel (%i, %j) = (max(1, symbol(%n) - 9), 0) to (min(%n, 5), 4)
            step (1, 2) reduce ("maxs", "muli") -> (index, index) {
          %flat = affine.linearize_index [%i, %j] by (%n) : index
          affine.yield %flat, %i : index, index
        }
        %parts:3 = affine.delinearize_index %product into (%n, 3) : index, index, index
        %both = affine.apply affine_map<()[p, q, r] -> (p * q + r ceildiv q)>
            ()[%most, %parts#0, %parts#1]
        %w = index.castu %both : index to i64
        affine.store %w, %a[1, 0] : memref<?x?xi64>""")
    )
    assert after(kernel, np.zeros((2, 2), int), 7)[0].tolist() == [[0, 245], [30 * 27 + 1, 0]]


def test_shared_bytes_subgroups_and_printing(device):
    kernel = fp.load_ir("""
    !bytes = memref<?xi8, #gpu.address_space<workgroup>>
    !words = memref<?xf32, #gpu.address_space<workgroup>>
    gpu.module @m { gpu.func @f(%out: memref<?xf32>) kernel {
      %i = gpu.thread_id x
      %n = gpu.block_dim x
      %warp = gpu.subgroup_id : index
      %warps = gpu.num_subgroups : index
      %c8 = arith.constant 8 : index
      %all = gpu.dynamic_shared_memory : !bytes
      %cells = memref.view %all[%c8][%n] : !bytes to !words
      %k = arith.index_cast %warp : index to i32
      %x = arith.sitofp %k : i32 to f32
      memref.store %x, %cells[%i] : !words
      gpu.barrier
      %y = affine.load %cells[%n - %i - 1] : !words
      memref.store %y, %out[%i] : memref<?xf32>
      %is_one = index.cmp eq(%i, %c8)
      scf.if %is_one { gpu.printf "{%3ld} of 100%%: %.2f\\n", %warps, %y : index, f32 }
      gpu.return
    } }""")
    out = fp.zeros(70, np.float32)
    assert printed_by(lambda: kernel[1, 70, None, 288](out)) == "{  3} of 100%: 1.00\n"
    assert np.array_equal(out.numpy(), np.arange(70)[::-1] // 32)
    with pytest.raises(IndexError, match="reaches outside"):
        after(kernel[1, 70, None, 284], out)


@pytest.mark.parametrize(
    ("body", "exception", "words"),
    [
        ("affine.load %a[0, symbol(%n)] : memref<?x?xi64>", IndexError, "axis 1 of `a`"),
        ("affine.load %a[0, -1] : memref<?x?xi64>", IndexError, "index -1"),
        ("index.divs %n, %0", ZeroDivisionError, "by zero"),
        ("scf.for %i = %0 to %n step %0 {}", ValueError, "step must be positive"),
        (
            f"memref.subview %a[1, 2] [1, %n] [1, 1] : memref<?x?xi64> to {ROW}",
            IndexError,
            "outside",
        ),
        ("memref.cast %a : memref<?x?xi64> to memref<2x?xi64>", ValueError, "fit its type"),
        (
            "memref.collapse_shape %a [[0, 1]] : memref<?x?xi64> into memref<?xi64>",
            ValueError,
            "contiguous",
        ),
        (
            "memref.reinterpret_cast %a to offset: [0], sizes: [2], strides: [1]"
            " : memref<?x?xi64> to memref<2xi64>",
            ValueError,
            "strides of its type",
        ),
    ],
)
def test_what_mlir_leaves_undefined_raises(body, exception, words, device):
    with pytest.raises(exception, match=words) as error:
        after(fp.load_ir(function_of(body)), fp.zeros((3, 5), int)[:, :4], 4)
        fp.synchronize()
    assert error.traceback[-1].lineno + 1 == 3


def test_a_launch_of_another_shape_or_block_raises(device):
    u = np.zeros((9, 9))
    with pytest.raises(ValueError, match="axis 1 of the launch's shape is 9, and this loop has 7"):
        after(fp.load_ir(optimised("stencil")).over((7, 9)), u, u)
    a = np.zeros((8, 8), np.int32)
    with pytest.raises(ValueError, match=r"needs a block of \(8, 8, 1\)"):
        after(fp.load_ir(PROGRAMS / "transpose.mlir")[1, 8], a, a)


def test_an_argument_of_another_type_is_named(device):
    kernel, a = fp.load_ir(PROGRAMS / "transpose.mlir"), fp.zeros((8, 8), np.int32)
    for given, shown in [(fp.zeros(3), r"`float64\[::1\]` of shape \(3,\)"), (2, "`int`")]:
        with pytest.raises(fp.LaunchError, match=f"of type `int32.*, and got {shown}"):
            kernel[1, (8, 8)](a, given)


def test_the_race_checker_finds_a_missing_barrier(device):
    text = (PROGRAMS / "transpose.mlir").read_text()
    with fp.check():
        transpose(fp.load_ir(text))
    with pytest.raises(fp.RaceError, match=r"memref\.store %v, %patch"), fp.check():
        transpose(fp.load_ir(text.replace("gpu.barrier", "")))


def test_atomics_are_legalized_and_the_report_shows_the_text():
    c = fp.load_ir(PROGRAMS / "histogram.mlir").compile(target="sm_60")
    assert "membar" in c.asm
    assert "memref.atomic_rmw maximumf" in c.report().html


def test_two_parallel_loops_run_in_one_thread_with_a_warning(device):
    fill = (
        "%x = index.casts %n : index to i64\nlinalg.fill ins(%x : i64) outs(%a : memref<?x?xi64>)"
    )
    number = """linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>],
        iterator_types = ["parallel", "parallel"]} outs(%a : memref<?x?xi64>) {
      ^bb0(%old: i64):
        %j = linalg.index 1 : index
        %k = arith.index_cast %j : index to i64
        %new = arith.addi %old, %k : i64
        linalg.yield %new : i64
    }"""
    with pytest.warns(RuntimeWarning, match="runs in one thread"):
        kernel = fp.load_ir(function_of(f"{fill}\n{number}"))
    assert after(kernel, np.zeros((2, 3), int), 5)[0].tolist() == [[5, 6, 7]] * 2


def test_a_load_before_the_loop_is_not_repeated_by_threads(device):
    """The loop overwrites the element, through another argument."""
    with pytest.warns(RuntimeWarning, match="runs in one thread"):
        kernel = fp.load_ir("""func.func @f(%x: memref<5000xf64>, %y: memref<5000xf64>) {
          %first = affine.load %x[0] : memref<5000xf64>
          affine.parallel (%i) = (0) to (5000) {
            %sum = arith.addf %first, %first : f64
            affine.store %sum, %y[%i] : memref<5000xf64>
          }
          return
        }""")
    kernel(a := fp.full(5000, 3.0), a)
    assert (a.numpy() == 6).all()


STENCIL = """
func.func @smooth(%u: !stencil.field<[-1,9]xf64>, %v: !stencil.field<[-1,9]xf64>) {
  %old = stencil.load %u : !stencil.field<[-1,9]xf64> -> !stencil.temp<?xf64>
  %new = stencil.apply(%t = %old : !stencil.temp<?xf64>) -> (!stencil.temp<?xf64>) {
    %left = stencil.access %t[-1] : !stencil.temp<?xf64>
    %right = stencil.access %t[1] : !stencil.temp<?xf64>
    %sum = arith.addf %left, %right : f64
    stencil.return %sum : f64
  }
  stencil.store %new to %v(<[0], [8]>) : !stencil.temp<?xf64> to !stencil.field<[-1,9]xf64>
  func.return
}"""


def test_a_module_op_with_xdsls_stencil_loads_and_stays_as_it_was(device):
    context, u = Context(), np.arange(10.0) ** 2
    for dialect in builtin.Builtin, func.Func, arith.Arith, stencil_dialect.Stencil:
        context.load_dialect(dialect)
    before = str(module := Parser(context, STENCIL).parse_module())
    kernel = pickle.loads(pickle.dumps(fp.load_ir(module)))
    assert after(kernel, u, 0 * u)[1].tolist() == [0, *(u[:-2] + u[2:]), 0]
    assert str(module) == before


def test_loaded_ir_uses_the_disk_cache(device, tmp_path, monkeypatch):
    use_cache(monkeypatch, tmp_path)
    text = (PROGRAMS / "stencil.mlir").read_text()
    for expected in [1, 0], [0, 1]:
        with counting() as counts:
            stencil(fp.load_ir(text))
        assert counts == expected
    with pytest.raises(AssertionError):
        stencil(fp.load_ir(text.replace("4.0", "5.0")))


def test_a_launch_of_the_wrong_kind_is_refused_alike_from_the_cache(device, tmp_path, monkeypatch):
    use_cache(monkeypatch, tmp_path)
    text = """gpu.module @m { gpu.func @k(%x: memref<?xindex>) kernel {
      %i = gpu.global_id x
      memref.store %i, %x[%i] : memref<?xindex>
      gpu.return }}"""
    for _ in range(2):
        kernel, x = fp.load_ir(text), fp.zeros(4, np.int64)
        for each in kernel.over(4).compile(x), kernel:
            with pytest.raises(fp.LaunchError, match=r"for a grid and a block.*\n.*k\[grid, block"):
                each.over(4)(x)
            each[2, 2](x)
        assert x.numpy().tolist() == [0, 1, 2, 3]


def test_a_branch_may_give_one_type_without_brackets(device):
    body = """%less = arith.cmpi slt, %x, %y : T
    %r = scf.if %less -> T { scf.yield %x : T } else { scf.yield %y : T }"""
    a, b, out = fp.asarray([1, 5]), fp.asarray([3, 2]), fp.zeros((1, 2), np.int64)
    each_element("i64", [body]).over(2)(a, b, out, 2)
    assert out.numpy().tolist() == [[1, 2]]


def test_the_pipeline_may_choose_the_function_and_run_stock_passes_first(device):
    stores = (
        f"%x = arith.constant {n} : i64\naffine.store %x, %a[0, 0] : memref<?x?xi64>"
        for n in (1, 2)
    )
    text = function_of(next(stores)) + function_of(next(stores)).replace("@f", "@g")
    with pytest.raises(fp.CompileError, match="could be `f` or `g`"):
        fp.load_ir(text)
    kernel = fp.load_ir(text, pipeline=fp.Pipeline.parse("cse,convert-to-kernel{entry=g}"))
    assert after(pickle.loads(pickle.dumps(kernel)), np.zeros((1, 1), int), 0)[0].item() == 2


def test_the_command_converts_before_our_first_pass():
    path = PROGRAMS / "matmul.mlir"
    assert "linalg.matmul" in command("opt", path).stdout
    assert "kernel.over.index axis 1" in command("opt", path, "-p", "validate").stdout
    assert ".entry" in command("opt", path, "--emit", "ptx", "-t", "sm_90").stdout


@pytest.mark.parametrize(
    ("body", "words", "help"),
    [
        (
            "%v = vector.broadcast %n : index to vector<4xindex>",
            "`vector.broadcast` cannot",
            "lower",
        ),
        ('"my.op"(%n) : (index) -> ()', "`my.op` cannot", "lower"),
        ("gpu.launch blocks(%x, %y, %z) in ()", "`gpu.launch` cannot", "kernel-outlining"),
        ("%t = tensor.empty() : tensor<4xf32>", "`tensor.empty` cannot", "bufferize"),
        ("%x = arith.constant 1 : i7", "no type like `i7`", "64 bits"),
        (
            "%x = arith.constant 0.1 : f32 %y = arith.truncf %x toward_zero : f32 to f16",
            "only to the nearest",
            "rounding mode",
        ),
        ("%m = memref.alloc(%n) : memref<?xf32>", "cannot allocate", "fixed shape"),
        ("func.call @elsewhere() : () -> ()", "`elsewhere` has no body", "same module"),
        ('%x = "arith.addi"(%n) : (index) -> index', "malformed", "mlir-opt"),
        ('%x = "memref.load"(%n) : (index) -> i64', "`memref.load` is malformed", "mlir-opt"),
    ],
)
def test_an_op_that_cannot_be_taken_is_named_with_its_place(body, words, help):
    with pytest.raises(fp.CompileError) as error:
        fp.load_ir(function_of(body))
    (found,) = error.value.diagnostics
    assert (found.code, found.span.line, found.span.text) == ("E0507", 3, body)
    assert words in found.message
    assert help in found.help


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#a0 = [0]\n" + "".join(f"#a{i + 1} = [#a{i}, #a{i}]\n" for i in range(99)), "aliases in"),
        ("#a = dense<0> : tensor<1000000000000xi8>", "dense attributes have more"),
        ("memref.global constant @g : memref<99999999999xi8> = dense<0>", "dense attributes have"),
        (function_of("scf.execute_region {\n" * 200 + "scf.yield }\n" * 200), "nest more than 128"),
    ],
    ids=["aliases", "dense", "global", "nesting"],
)
def test_text_past_a_limit_is_refused(text, words):
    with pytest.raises(fp.CompileError, match=words):
        fp.load_ir(text)


def test_a_file_as_people_save_it_loads_as_a_clean_one(tmp_path):
    def converted(name, text):
        (path := tmp_path / name).write_bytes(text.encode())
        return re.sub(r" loc\(.*|kernel.sources.*", "", fp.load_ir(path).compile().stages[0].ir)

    text = (PROGRAMS / "transpose.mlir").read_text()
    odd = "\ufeff// Größe: 転置 {\n" + text.replace("  ", "\t").replace("\n", " \r\n").rstrip()
    assert converted("Größe 転置.mlir", odd) == converted("clean.mlir", text)


def damaged(seed):
    """A program with a token or a line changed, in its written, custom or generic form."""
    choose = random.Random(seed)
    path = choose.choice(sorted(PROGRAMS.glob("*.mlir")))
    form = choose.choice([None, [], ["--mlir-print-op-generic"]])
    text = path.read_text() if form is None else optimised(path.stem, *form)
    parts = re.split(choose.choice([r"(\n)", r"([%#!@]?\w+|\S)", r"([%#!@]?[\w.]+)"]), text)
    at, other = (choose.randrange(0, len(parts) - 1) | choose.choice([0, 1, 1]) for _ in "12")
    parts[at] = choose.choice(["", parts[other], parts[other], parts[at] * 2, "-1", "0", "9" * 20])
    return "".join(parts[: at if choose.random() < 0.05 else None])


@pytest.mark.filterwarnings("ignore:this parallel loop")
@pytest.mark.parametrize("first", thinned(range(0, 800, 100), 8))
def test_damaged_text_gets_a_located_error(first):
    refusals = 0
    for seed in range(first, first + 100):
        try:
            fp.load_ir(damaged(seed))
        except fp.CompileError as error:
            refusals += 1
            assert all(x.code != "E0599" and x.span for x in error.diagnostics), (seed, str(error))
    assert refusals > 50


def test_operands_of_linalg_need_matching_shapes(device):
    matmul = fp.load_ir(function_of_matrices("linalg.matmul ins(%a, %b : T, T) outs(%c : T)"))
    matmul(fp.full((2, 5), 1.0), fp.full((5, 3), 1.0), c := fp.zeros((2, 3)))
    assert (c.numpy() == 5).all()
    matmul(fp.zeros((0, 5)), fp.zeros((5, 3)), fp.zeros((0, 3)))
    fp.synchronize()
    for shapes in (
        [(2, 2), (5, 3), (2, 3)],
        [(2, 5), (5, 3), (3, 3)],
        [(0, 5), (5, 3), (3, 3)],  # these two have no iteration
        [(2, 5), (5, 0), (2, 3)],
    ):
        with pytest.raises(AssertionError, match="do not match"):
            matmul(*map(fp.zeros, shapes))
            fp.synchronize()


def function_of_matrices(body, type="memref<?x?xf64>"):
    return f"func.func @f(%a: T, %b: T, %c: T) {{\n{body}\nreturn\n}}".replace("T", type)


def test_a_function_of_linalg_has_a_gradient_and_can_be_precompiled(device, tmp_path, monkeypatch):
    use_cache(monkeypatch, tmp_path)
    text = function_of_matrices("linalg.matmul ins(%a, %b : T, T) outs(%c : T)")
    a, b = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    arrays = fp.asarray(a), fp.asarray(b), fp.zeros((2, 4))
    fp.precompile(fp.load_ir(text), *arrays)
    with counting() as counts:
        fp.load_ir(text)(*arrays)
    assert counts == [0, 1]
    with fp.Tape() as tape:
        fp.load_ir(text)(*arrays)
    (found,) = tape.gradient(arrays[2], arrays[:1], seed := np.arange(8.0).reshape(2, 4))
    assert np.array_equal(found.numpy(), seed @ b.T)


def test_linalg_on_tensors_is_to_be_bufferized():
    text = function_of_matrices(
        "%r = linalg.add ins(%a, %b : T, T) outs(%c : T) -> T", "tensor<4xf32>"
    )
    with pytest.raises(fp.CompileError, match="bufferize"):
        fp.load_ir(text)


BLOCK_SUM = """
gpu.module @m {
  gpu.func @total(%a: memref<?xf32>) kernel {
    %i = gpu.thread_id x
    %x = memref.load %a[%i] : memref<?xf32>
    %sum = gpu.all_reduce add %x {} : (f32) -> f32
    memref.store %sum, %a[%i] : memref<?xf32>
    gpu.return
  }
}"""


def test_a_reduction_over_a_block_suits_waves_of_64_lanes():
    assert "s_barrier" in fp.load_ir(BLOCK_SUM).compile(target="gfx942").asm


def test_a_pipeline_with_none_of_our_passes_gets_a_converted_kernel(tmp_path):
    (path := tmp_path / "total.mlir").write_text(BLOCK_SUM)
    assert "kernel.collective.reduce" in command("opt", path, "-p", "cse").stdout
    kernel = fp.load_ir(path, pipeline=fp.Pipeline.parse("convert-to-kernel,cse"))
    assert kernel.pipeline.names == ("cse", *fp.Pipeline.default().names)
