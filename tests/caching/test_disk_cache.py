"""The disk cache: what hits, what must not, and what its faults cost."""

import builtins
import errno
import os
import shutil
import subprocess
import sys
import textwrap
import traceback

import numpy as np
import pytest
from cache_stress import stress
from support import command, counting, load, printed_by, run_python

import fencepost as fp
from fencepost.compiler.cache import files

pytestmark = pytest.mark.compiles_once


def entries(cache):
    return sorted(path for path in cache.glob("*/*/*") if not path.name.startswith("library"))


def double(a):
    a[0] *= 2


def doubled():
    """Through a new kernel, which has nothing in memory."""
    a = fp.asarray([21])
    fp.kernel(double)[1, 1](a)
    return a.item()


SCRIPT = """
    import sys
    import numpy as np
    import fencepost as fp
    import helpers

    SCALE = float(sys.argv[1])

    @fp.kernel
    def kernel(a):
        a[0] = helpers.f(a[0]) * SCALE

    kernel[1, 1](a := fp.asarray([1.0]))
    print(a.item(), *fp.cache_info(), [m for m in ("xdsl", "llvmlite") if m in sys.modules])
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "helpers.py").write_text("def f(x):\n    return x + 1\n")
    (path := tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))

    def run(scale, file=path, **settings):
        done = run_python(file, scale, env=os.environ | settings)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip() + done.stderr

    return run


def test_a_hit_imports_no_xdsl_and_on_a_gpu_no_llvmlite(device, script):
    assert script(2) == "4.0 1 0 ['xdsl', 'llvmlite']"
    assert script(2) == "4.0 0 1 " + ("['llvmlite']" if device == "cpu" else "[]")


def test_a_helper_in_another_file_changes_with_size_and_time_kept(script, tmp_path):
    assert script(1).startswith("2.0 1 0")
    before = (path := tmp_path / "helpers.py").stat()
    path.write_text(path.read_text().replace("+ 1", "+ 7"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, script(1)[:7]) == (before.st_size, "8.0 1 0")


def test_a_global_takes_each_value_across_processes(script):
    shown = [script(scale).rpartition(" [")[0] for scale in ("2", "5", "0.0", "-0.0", "5", "0.0")]
    assert shown == ["4.0 1 0", "10.0 1 0", "0.0 1 0", "-0.0 1 0", "10.0 0 1", "0.0 0 1"]


def test_a_global_takes_each_value_in_one_process(device, tmp_path):
    module = load(tmp_path, "@fp.kernel\ndef k(a):\n    a[0] = VALUE\n")
    a = fp.zeros(1)
    for compiles in (1, 0):
        for module["VALUE"] in (2, 5, 0.0, -0.0):
            with counting() as counts:
                module["k"][1, 1](a)
            assert (repr(a.item()), counts) == (
                repr(float(module["VALUE"])),
                [compiles, 1 - compiles],
            )


EVERYTHING = """
    import dataclasses, enum, functools, typing
    from xdsl.dialects import arith
    from xdsl.irdl import irdl_op_definition
    from xdsl.passes import ModulePass
    from xdsl.pattern_rewriter import *
    from fencepost import dialects as fd

    class Colour(enum.Enum):
        RED = 1
        BLUE = 2

    class Pair(typing.NamedTuple):
        first: np.float32
        second: np.float32 = 3.0

    class Other(typing.NamedTuple):
        first: np.float32

    @dataclasses.dataclass(frozen=True)
    class Base:
        x: float
        y: float = dataclasses.field(default=4.0, compare=True)
        SHIFT = 5

        @property
        def total(self):
            return self.x + self.y + self.SHIFT

    class Derived(Base):
        pass

    @irdl_op_definition
    class SameOp(fd.BuiltinOp):
        name = "sample.cached"
        def lower(self, ir):
            most = ir.constant(300, self.outputs[0].type)
            return ir.apply(arith.MinSIOp, self.arguments[0], most)

    @fd.emits(SameOp)
    def same(x: np.int16) -> np.int16: ...

    class Swap(RewritePattern):
        @op_type_rewrite_pattern
        def match_and_rewrite(self, op: arith.XOrIOp, rewriter):
            if fd.constant_value(op.rhs) == 21:
                rewriter.replace(op, [], [fd.Builder.before(op).constant(NUMBERS["swap"])])

    NUMBERS = {"swap": 77}

    @dataclasses.dataclass(frozen=True)
    class Mine(ModulePass):
        name = "mine"
        def apply(self, ctx, module):
            PatternRewriteWalker(Swap()).rewrite_module(module)

    Chosen, KIND, TABLE = Pair, np.float32, fp.asarray([6, 7])

    def make(offset):
        return lambda x, scale=2: x * scale + offset

    shift, bound = make(8), functools.partial(make(1), scale=9)

    @fp.kernel(pipeline=fp.Pipeline.default().insert_after("validate", Mine()))
    def kernel(a, n: int):
        cell = fp.local(1, Pair)
        cell[0] = pair = Pair(a[0] / 3)
        print(Colour.BLUE.value, pair.second, cell[0].first, isinstance(pair, Chosen), KIND(1 / 3))
        print(Derived(1.0).total, Base(1.0) == Base(1.0, 2.0), TABLE[1], shift(1), bound(1))
        print(same(a[0] + 999), n ^ 21, n | 21)

    def run():
        kernel[1, 1](fp.asarray([1]), 2)
"""
EDITS = [
    ("BLUE = 2", "BLUE = 4"),
    ("second: np.float32 = 3.0", "second: np.float32 = 3.5"),
    ("first: np.float32\n        second", "first: np.float64\n        second"),
    ("= Pair, np", "= Other, np"),
    ("np.float32, fp.asarray", "np.float16, fp.asarray"),
    ("default=4.0", "default=4.5"),
    ("compare=True", "compare=False"),
    ("SHIFT = 5", "SHIFT = 6"),
    ("self.x + self.y", "self.x - self.y"),
    ("        pass\n", "        SHIFT = 0\n"),
    ("[6, 7]", "[6, 7.5]"),
    ("scale=2", "scale=3"),
    ("make(8)", "make(9)"),
    ("scale=9", "scale=8"),
    ("(300,", "(400,"),
    ("np.int16) -> np.int16", "np.uint8) -> np.uint8"),
    ('"swap": 77', '"swap": 78'),
    ("op: arith.XOrIOp", "op: arith.OrIOp "),
    ("== 21", "== 22"),
]


def output_of(folder, source):
    """Runs the source as if in a new process: under the same name, with all its objects new."""
    folder.mkdir()
    (path := folder / "program.py").write_text(
        "import numpy as np, fencepost as fp\n" + textwrap.dedent(source)
    )
    names = {"__name__": "__main__"}
    exec(compile(path.read_text(), str(path), "exec"), names)
    with counting() as counts:
        text = printed_by(names["run"])
    return text, counts


def test_every_edit_misses_and_no_edit_hits(device, tmp_path, monkeypatch):
    original, counts = output_of(tmp_path / "first", EVERYTHING)
    assert counts == [1, 0]
    for number, (old, new) in enumerate(EDITS):
        assert EVERYTHING.count(old) == 1, old
        edited, counts = output_of(tmp_path / f"edit{number}", EVERYTHING.replace(old, new))
        assert (edited != original, counts) == (True, [1, 0]), new
        assert output_of(tmp_path / f"again{number}", EVERYTHING.replace(old, new)) == (
            edited,
            [0, 1],
        )
    assert output_of(tmp_path / "last", EVERYTHING) == (original, [0, 1])


RAISING = """
    class MineError(Exception):
        pass

    def check(x):
        raise MineError(f"{x} is wrong")

    def run():
        try:
            fp.kernel(lambda a: check(sum(a)))[1, 1](fp.asarray([3], np.int8))
            fp.synchronize()
        except MineError as error:
            raise LookupError(error) from None
"""


def test_a_hit_raises_the_live_class_at_this_copy_of_the_file(device, tmp_path):
    for folder in ("here", "there"):
        with (
            pytest.warns(RuntimeWarning, match="accumulated") as warned,
            pytest.raises(LookupError, match="3 is wrong") as error,
            counting() as counts,
        ):
            output_of(tmp_path / folder, RAISING)
        last = traceback.extract_tb(error.value.args[0].__traceback__)[-1]
        assert last.filename == warned[0].filename == str(tmp_path / folder / "program.py")
        assert (last.name, last.line[:15]) == ("check", "raise MineError")
    assert counts == [0, 1]


def test_options_pipelines_and_targets_are_kept_apart():
    def add(a):
        a[0] = a[1] * a[2] + a[3]

    with_cse = fp.Pipeline.default().insert_after("validate", "cse")
    choices = [
        ({}, "sm_90"),
        ({}, "sm_80"),
        ({}, "cpu"),
        ({"contract": False}, "sm_90"),
        ({"pipeline": with_cse}, "sm_90"),
    ]
    seen = []
    for expected in ([1, 0], [0, 1]):
        for options, target in choices:
            with counting() as counts:
                c = fp.kernel(**options)(add).compile(signature="float32[::1]", target=target)
            assert counts == expected
            seen.append((c.asm, c.llvm_ir, c.binary, c.stages, c.resources, c.report().html))
    assert seen[: len(choices)] == seen[len(choices) :]


def test_a_constant_in_a_signature_is_not_mistaken_for_a_type():
    def fill(a, n):
        a[0] = n

    for signature in ("int64[:], Const[7]", "int64[:], int", "int64[:], Const[7]", "int64[:], int"):
        ir = fp.kernel(fill).compile(signature=signature, target="cpu").stages[0].ir
        assert ("arith.constant 7" in ir) == ("Const" in signature)


def test_an_edit_to_a_helper_of_our_own_algorithms_misses(tmp_path):
    """No read covers our own functions, so the digest of our source has to."""
    copy = tmp_path / "copy" / "fencepost"
    shutil.copytree(os.path.dirname(fp.__file__), copy, ignore=lambda *_: ["__pycache__"])
    program = (
        "import fencepost as fp\nfp.map(abs, fp.asarray([-1]))\nprint(fp.cache_info().compiles > 0)"
    )

    def compiles():
        return run_python("-c", program, cwd=copy.parent).stdout

    assert [compiles(), compiles()] == ["True\n", "False\n"]
    with open(copy / "algorithms" / "kernels" / "combining.py", "a") as file:
        file.write("EDITED = True\n")
    assert compiles() == "True\n"


def test_a_new_version_of_a_tool_misses(script, tmp_path):
    assert script(1).startswith("2.0 1 0")
    (tmp_path / "xdsl-0.75.9.dist-info").mkdir()
    assert script(1).startswith("2.0 1 0")


@pytest.mark.parametrize(
    "line", ["os.environ.get('X')", "open(os.devnull).close()", "SEEN.append(1)"]
)
def test_a_pass_that_may_depend_on_more_than_its_code_is_always_run(tmp_path, line):
    source = f"""
        import os
        from xdsl.passes import ModulePass
        SEEN = []
        class Mine(ModulePass):
            name = "mine"
            def apply(self, ctx, module):
                {line}
        def run():
            pipeline = fp.Pipeline.default().insert_after("validate", Mine())
            fp.kernel(pipeline=pipeline)(lambda: None)[1, 1]()
    """
    assert [output_of(tmp_path / name, source)[1] for name in "ab"] == [[1, 0], [1, 0]]


# Faults


def make_unreadable(path):
    path.unlink()
    path.mkdir()  # permissions would not stop the superuser


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
        make_unreadable,
        *(lambda path, at=at: flip(path, at) for at in (0, 30, 100, -1)),
    ],
)
def test_a_bad_entry_gives_one_warning_and_is_mended(device, cache, damage):
    assert doubled() == 42
    (entry,) = entries(cache)
    damage(entry)
    with pytest.warns(RuntimeWarning, match="is damaged") as warned, counting() as counts:
        assert (doubled(), doubled()) == (42, 42)
    assert (len(warned), counts, entries(cache)) == (1, [1, 1], [entry])


def test_one_entry_cannot_stand_in_for_another(cache):
    for dtype in (np.int32, np.float32):
        fp.kernel(double)[1, 1](fp.asarray([1], dtype))
    first, second = entries(cache)
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)
    with pytest.warns(RuntimeWarning, match="is damaged"):
        fp.kernel(double)[1, 1](a := fp.asarray([3], np.float32))
    assert a.item() == 6


def test_a_damaged_piece_of_the_device_library_is_rebuilt(cache, tmp_path):
    (path := tmp_path / "k.py").write_text(
        "import fencepost as fp, math\nk = fp.kernel(lambda a: a.fill(math.sin(a[0])))"
    )
    line = "-m", "fencepost", "compile", path, "-s", "float32[:]", "-t", "sm_90"
    first = run_python(*line)
    (piece,) = cache.glob("*/*/library*")
    piece.write_bytes(piece.read_bytes()[:500])
    second, third = run_python(*line), run_python(*line)
    assert first.stdout == second.stdout == third.stdout != ""
    assert (second.stderr.count("is damaged"), third.stderr) == (1, "")


@pytest.mark.parametrize("number", [errno.ESTALE, errno.EBUSY, errno.ENOENT, errno.EIO])
@pytest.mark.parametrize("function", ["open", "replace", "listdir", "utime", "scandir", "unlink"])
def test_a_passing_io_error_is_only_a_miss(cache, monkeypatch, function, number):
    assert doubled() == 42
    home = builtins if function == "open" else os
    real = getattr(home, function)

    def failing(path, *rest, **options):
        if str(cache) in str(path):
            raise OSError(number, os.strerror(number))
        return real(path, *rest, **options)

    with monkeypatch.context() as patch:
        patch.setattr(home, function, failing)
        assert doubled() == 42
        fp.kernel(double)[1, 1](fp.zeros(1, np.int8))
    assert not list(cache.rglob("*.tmp"))


@pytest.mark.parametrize("fault", ["missing", "a file", errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_a_home_that_cannot_be_written_gives_one_warning(tmp_path, monkeypatch, fault):
    monkeypatch.delenv("FENCEPOST_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    if fault == "a file":
        home.touch()
    elif fault != "missing":
        home.mkdir()

        def refuse(path, mode="r", *rest, real=builtins.open, **options):
            if str(home) in str(path) and "r" not in mode:
                raise OSError(fault, os.strerror(fault))
            return real(path, mode, *rest, **options)

        monkeypatch.setattr(builtins, "open", refuse)
    kernel, a = fp.kernel(double), fp.asarray([1])
    with pytest.warns(RuntimeWarning, match="FENCEPOST_CACHE_DIR") as warned, counting() as counts:
        kernel[1, 1](a), kernel[1, 1](a)
        assert (doubled(), a.item()) == (42, 4)
    assert (len(warned), counts, home.exists()) == (1, [2, 0], fault != "missing")


def test_the_default_folder_and_the_modes(tmp_path, monkeypatch):
    monkeypatch.delenv("FENCEPOST_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for mode, expected, kept in [
        ("off", [1, 0], 0),
        ("read-only", [1, 0], 0),
        ("", [1, 0], 1),
        ("read-only", [0, 1], 1),
        ("off", [1, 0], 1),
    ]:
        monkeypatch.setenv("FENCEPOST_CACHE", mode)
        with counting() as counts:
            doubled()
        assert (counts, len(entries(tmp_path / "fencepost"))) == (expected, kept)
    for name in ("FENCEPOST_CACHE", "FENCEPOST_CACHE_SIZE"):
        monkeypatch.setenv(name, "plenty")
        assert name in command("cache").stderr
        monkeypatch.delenv(name)


def test_eviction_keeps_to_the_limit_and_to_what_is_in_use(cache, monkeypatch):
    doubled()
    (favourite,) = entries(cache)
    monkeypatch.setenv("FENCEPOST_CACHE_SIZE", str(limit := 4 * favourite.stat().st_size))
    for dtype in "i1 i2 i4 u1 u2 u4 f4 f8".split():  # noqa: SIM905
        fp.kernel(double)[1, 1](fp.zeros(1, dtype))
        for entry in entries(cache):  # as time passes
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        with counting() as counts:
            doubled()
        assert counts == [0, 1]
        assert sum(entry.stat().st_size for entry in entries(cache)) <= limit
    assert 1 < len(entries(cache)) < 5


def test_what_killed_writers_left_is_swept_up(cache):
    doubled()
    (entry,) = entries(cache)
    machine = files._machine()
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        pass
    names = [f"{machine}.{ended.pid}.a", f"{machine}.{os.getpid()}.b", "other.1.old", "other.1.new"]
    for name in names:
        (entry.parent / f"{name}.tmp").write_bytes(b"half")
    os.utime(entry.parent / "other.1.old.tmp", (0, 0))
    files._room.clear()  # as in the next process
    fp.kernel(double)[1, 1](fp.zeros(1))
    assert {path.stem for path in cache.rglob("*.tmp")} == {names[1], names[3]}


def test_a_process_lists_the_cache_at_its_first_write_and_when_it_has_filled_it(monkeypatch):
    monkeypatch.setenv("FENCEPOST_CACHE_SIZE", "100000")
    monkeypatch.setattr(os, "urandom", lambda size: b"\xff" * size)  # and never by chance
    listings, listed = [], files.Store.files
    monkeypatch.setattr(files.Store, "files", lambda store: listings.append(n) or listed(store))
    for n in range(100):
        files.Store().put("0" * 32, str(n), bytes(1000))
    size = next(listed(files.Store())).size
    assert listings[:2] == [0, 100_000 // size]
    assert sum(file.size for file in listed(files.Store())) <= 100_000


def test_many_processes_with_kills_damage_and_failing_calls():
    hits, killed, damaged = stress(processes=8, rounds=8)
    assert (hits > 0, killed, damaged > 0) == (True, 2, True)


def test_the_cache_command(cache):
    assert "0 entries" in command("cache").stdout
    doubled()
    fp.kernel(double)[1, 1](fp.zeros(1))
    (cache / "notes.txt").write_text("not ours")
    assert "2 entries" in command("cache", "show").stdout.partition("double")[2]
    assert command("cache", "verify").stdout == "2 entries checked, 0 damaged\n"
    flip(bad := entries(cache)[0], -1)
    done = command("cache", "verify")
    assert (done.returncode, f"damaged: {bad}" in done.stdout, bad.exists()) == (1, True, False)
    assert command("cache", "clear").stdout.startswith("removed 1 entry")
    assert [path.name for path in cache.rglob("*") if path.is_file()] == ["notes.txt"]


def test_the_hidden_files_of_a_file_system_are_ignored(cache):
    doubled()
    count, stray = len(entries(cache)), entries(cache)[0].with_name(".nfs000000000a1b2c3d00000001")
    stray.write_bytes(b"an entry that was deleted while another machine had it open")
    done = command("cache", "verify")
    assert (done.returncode, done.stdout.endswith("checked, 0 damaged\n")) == (0, True)
    assert "damaged" not in command("cache").stdout
    assert command("cache", "clear").stdout.startswith(f"removed {count} entr")
    assert stray.exists()


def test_info(device, cache):
    facts = dict(
        line.split(maxsplit=1) for line in run_python("-m", "fencepost", "info").stdout.splitlines()
    )
    assert facts["numpy"] == np.__version__
    assert facts["LLVM"].startswith("22.")
    assert os.path.isfile(facts["libdevice"])
    assert os.path.isfile(facts["nvJitLink"].partition(" at ")[2])
    assert facts["cache"].startswith(str(cache))
    assert set(fp.devices()) <= facts.keys()
    assert facts["driver"].startswith("for CUDA") == (len(fp.devices()) > 1)


ALGORITHMS = """
import dataclasses, sys
import numpy as np
import fencepost as fp

@dataclasses.dataclass
class Pair:
    a: object
    b: object

KIND = getattr(np, sys.argv[1])
pairs = fp.map(lambda x: Pair(x, KIND(x)), fp.asarray([1, 2]))
seconds = fp.map(lambda p: p.b * isinstance(p, Pair), pairs)
total = fp.reduce(lambda a, b: a + b, fp.scan(max, seconds))
print(repr(total.numpy()[()]), "xdsl" in sys.modules)
"""


def test_result_types_come_from_the_cache_too(device, tmp_path):
    (path := tmp_path / "script.py").write_text(ALGORITHMS)
    shown = [run_python(path, kind).stdout.strip() for kind in ("int8", "int8", "float32")]
    assert shown == ["np.int8(3) True", "np.int8(3) False", "np.float32(3.0) True"]


def test_a_launch_over_a_shape_can_be_precompiled(device):
    def number(a):
        a[fp.index()] = 7

    line, table = fp.zeros(3), fp.zeros((2, 2))
    fp.precompile(fp.kernel(number), line)
    fp.precompile(fp.kernel(number).over(line.shape), table)
    with counting() as counts:
        fp.kernel(number).over(3)(line)
        fp.kernel(number).over((1,))(table)
    assert (counts, line.numpy().sum(), table.numpy().tolist()) == ([0, 2], 21, [[7, 7], [0, 0]])
