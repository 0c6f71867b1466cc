"""The code that tiles become for each target, and how it is launched, saved and checked."""

import collections
import itertools
import re

import numpy as np
import pytest
from random_tiles import run_seed
from support import (
    assemble,
    assert_round_trips,
    counting,
    example,
    instructions,
    quickly,
    thinned,
    use_cache,
)

import fencepost as fp
from fencepost.dialects.tiles.layouts import InRegisters, InShared, bits_of_shape
from fencepost.passes.tiles.coalescing import coalesced
from fencepost.passes.tiles.expand.conversion import conflict_free_offsets
from fencepost.passes.tiles.expand.threads import all_images
from fencepost.passes.tiles.products import LANES
from fencepost.runtime.devices import get_device

RNG = np.random.default_rng(0)


def product(a, b, c):
    i = 64 * fp.block_idx.x
    total = fp.tile.zeros((64, 32), c.dtype)
    for k in range(0, len(b), 64):
        total += fp.tile.load(a, (i, k), (64, 64)) @ fp.tile.load(b, (k, 0), (64, 32))
    fp.tile.store(c, (i, 0), total)


def operands(dtype=np.float16, rows=128, depth=320):
    a, b = (RNG.integers(-2, 3, (n, depth)).astype(dtype) for n in (rows, 32))
    return a, b.T, np.zeros((rows, 32), np.int32 if dtype is np.int8 else np.float32)


def code_for(target, *arrays):
    return fp.kernel(product).compile_launch(2, 128, *(arrays or operands()), target=target)


def assert_multiplies(launch, a, b, c):
    launch(fp.asarray(a), fp.asarray(b.T).T, out := fp.asarray(c.copy()))
    assert np.array_equal(out.numpy(), np.float32(a) @ np.float32(b))


GROUPS, WARPS = {"wgmma", "cp.async.bulk.tensor", "mbarrier"}, {"mma.sync", "ldmatrix"}
PATHS = [
    ("sm_90a", fp.bfloat16, GROUPS),
    ("sm_90a", fp.float8_e4m3fn, GROUPS),
    ("sm_90a", np.int8, GROUPS),
    ("sm_90", np.float16, WARPS | GROUPS - {"wgmma"}),
    ("sm_120f", np.float16, WARPS | GROUPS - {"wgmma"}),
    ("sm_89", fp.float8_e5m2, WARPS | {"cp.async.cg"}),
    ("sm_80", np.int8, WARPS | {"cp.async.cg"}),
    ("sm_80", fp.float8_e5m2, {"cp.async.cg"}),
    ("sm_90a", np.float32, {"cp.async.cg"}),
    ("sm_70", np.float16, set()),
]


@pytest.mark.compiles_once
@pytest.mark.parametrize("path", quickly(PATHS, [PATHS[1], PATHS[6]]))
def test_each_target_uses_its_instructions(path):
    target, dtype, expected = path
    arrays = operands(dtype)
    code = code_for(target, *arrays)
    assert {x for x in GROUPS | WARPS | {"cp.async.cg"} if x in code.asm} == expected
    is_plain = target != "sm_70" and not expected & {"wgmma", "mma.sync"}
    assert [remark.code for remark in code.remarks] == ["R0112"] * is_plain
    assemble(code.asm)
    for stage in code.stages[-15:-10]:
        assert_round_trips(stage.ir)
    if len(fp.devices()) > 1 and get_device("cuda").can_run(code._artifact.target):
        assert_multiplies(code[2, 128], *arrays)


@pytest.mark.compiles_once
def test_the_assembler_lets_a_product_run_on_into_the_next_iteration():
    """It waits for each `wgmma` at once if another instruction might write the sums meanwhile."""
    code = code_for("sm_90a", *operands(depth=4096))
    assert "wgmma.wait_group.sync.aligned 1" in code.asm
    assert "serialized" not in code._artifact.assembler_log


@pytest.mark.compiles_once
def test_rows_that_are_not_aligned_are_copied_by_threads():
    code = code_for("sm_90a", *operands(depth=322))
    assert "wgmma" in code.asm and "cp.async.ca" in code.asm and "cp.async.bulk" not in code.asm
    assert [x.message for x in code.remarks] == [
        "the threads make this load, and not the copy engine"
    ]


SLOW_LOOP = """
def slow(a, b, starts, c):
    total = fp.tile.zeros((16, 16), np.float32)
    right = fp.tile.load(b, (0, 0), ({depth}, 16))
    for k in range(len(starts)):
        {statement}
        total += fp.tile.load(a, ({start}, 0), (16, {depth})) @ right
    fp.tile.store(c, (0, 0), total)
"""


@pytest.mark.compiles_once
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, None),
        ({"depth": 8}, "the shapes (16, 8) and (8, 16)"),
        ({"threads": 48}, "end in a partial warp"),
        ({"start": "starts[k]"}, "its place depends on memory"),
        ({"statement": "if starts[k] < 0: break"}, "the loop may end early"),
        ({"statement": "assert starts[k] >= 0"}, "the loop may raise"),
        ({"statement": "a[0, 0] = 1"}, "may write the same memory"),
        ({"dtype": np.int8}, "the threads convert"),
    ],
)
def test_a_remark_gives_the_reason_for_slow_code(change, reason):
    parts = {"depth": 16, "threads": 32, "start": "16 * k", "statement": "pass"} | change
    slow = fp.define(SLOW_LOOP.format(**parts), {"fp": fp, "np": np})["slow"]
    a, starts = np.zeros((64, 16), np.float16), np.zeros(99, np.int32)
    arguments = a.astype(parts.get("dtype", a.dtype)), a, starts, np.float32(a)
    remarks = (
        fp.kernel(slow).compile_launch(1, parts["threads"], *arguments, target="sm_90").remarks
    )
    assert [(x.span.line, reason in x.notes[0]) for x in remarks] == [(7, True)] * bool(reason)


@pytest.mark.compiles_once
@pytest.mark.parametrize("case", quickly([(64, 16, 128), (256, 256, 1024)], [(64, 16, 128)]))
def test_a_product_compiles_with_few_registers(case):
    rows, columns, threads = case

    def multiply(a, c):
        left, right = (fp.tile.load(a, (0, 0), shape) for shape in ((rows, 16), (16, columns)))
        fp.tile.store(c, (0, 0), left @ right)

    a = np.zeros((256, 256), np.float16)
    code = fp.kernel(multiply).compile_launch(1, threads, a, np.float32(a), target="sm_90a")
    assert code.resources.registers * threads <= 65536
    assert code.resources.shared_bytes >= 2 * 16 * (rows + columns)


@pytest.mark.compiles_once
def test_tensor_maps_are_in_the_layout_and_the_header():
    code = code_for("sm_90a")
    maps = [slot for slot in code.layout if "tensor_map" in slot.name]
    assert [slot.name for slot in maps] == [
        "tensor_map(a: axes 1 0, box 64 64, swizzle 128)",
        "tensor_map(b: axes 0 1, box 64 32, swizzle 128)",
    ]
    assert all(f"/* at {slot.offset}, a CUtensorMap" in code.header for slot in maps)
    assert not any(slot.offset % 64 for slot in maps)
    assert len(re.findall(r"\.param \.align 64 \.b8 \w+\[128\]", code.asm)) == 2


@pytest.mark.compiles_once
def test_a_row_takes_16_byte_accesses_and_shuffles():
    softmax, x = example("tiles/normalise")["softmax"], np.zeros((4, 2048), fp.bfloat16)
    asm = softmax.compile_launch(4, 128, x, x.copy(), 2048, target="sm_90").asm
    accesses = instructions(asm, r"(ld|st)\.(global|local)")
    assert len(accesses) == 4
    assert all(re.search(r"v4\.b32|v2\.b64|b128", each) for each in accesses)
    assert (len(instructions(asm, "shfl")), len(instructions(asm, "bar"))) == (14, 2)


def worst_conflict(lanes, offsets, width):
    """The most addresses that one bank has to serve in one pass, for accesses of `width` bytes."""
    together = all_images(lanes[: (128 // max(4, width)).bit_length() - 1], offsets)
    words = {(at + byte) // 4 for at in together for byte in range(width)}
    return max(collections.Counter(word % 32 for word in words).values())


@pytest.mark.parametrize("size", [1, 2, 4, 8])
def test_shared_memory_has_no_bank_conflicts(size):
    shape = 64, 64
    layouts = [coalesced(shape, axis, n, 128) for axis in (0, 1) for n in (1, 4, 8)]
    for old, new in itertools.product([*layouts, InRegisters(LANES)], repeat=2):
        common = [bit for bit in old.registers(shape) if bit not in new.threads]
        for count in range(min(len(common) + 1, (16 // size).bit_length())):
            offsets = conflict_free_offsets(bits_of_shape(shape), common[:count], size, old, new)
            assert len({*all_images(bits_of_shape(shape), offsets)}) == 64 * 64
            assert [worst_conflict(x.threads, offsets, size << count) for x in (old, new)] == [1, 1]
    for width in 32, 64, 128, 512:  # tensor cores read 16 bytes of each of eight rows
        offsets = InShared(1).offsets((64, width // size), size)
        assert worst_conflict(LANES[2:], offsets, 16) == 1


def test_each_launch_gets_the_maps_of_its_own_arrays(device, each_path):
    launch = fp.kernel(product)[2, 128]
    for rows, depth in [(128, 320)] * 3 + [(100, 320), (128, 192), (128, 320)] * 2:
        assert_multiplies(launch, *operands(rows=rows, depth=depth))


def test_a_launch_with_tensor_maps_stays_on_the_native_path(gpu, monkeypatch):
    kernel, arrays = fp.kernel(product), [operands() for _ in range(3)]
    for each in arrays:
        assert_multiplies(kernel[2, 128], *each)
    monkeypatch.setattr("fencepost.runtime.launch.launcher.Launcher.launch_slowly", None)
    for each in arrays:
        assert_multiplies(kernel[2, 128], *each)


def test_a_graph_keeps_the_maps_that_it_recorded(gpu):
    kernel, sets = fp.kernel(product), [[*map(fp.asarray, operands())] for _ in range(2)]
    kernel[2, 128](*sets[0])
    with fp.Graph() as graph:
        for each in sets:
            kernel[2, 128](*each)
    sets[0][2][...] = 0
    graph.launch()
    for a, b, c in sets:
        assert np.array_equal(c.numpy(), np.float32(a.numpy()) @ np.float32(b.numpy()))


def total_of(a, out):
    out[fp.thread_idx.x] = fp.tile.load(a, 0, 300).sum()


def test_each_size_of_a_block_has_its_own_code(device, each_path, tmp_path, monkeypatch):
    use_cache(monkeypatch, tmp_path)
    for expected in [2, 0], [0, 2]:
        kernel = fp.kernel(total_of)
        with counting() as counts:
            for threads in 64, 64, 64, 96, 96, 96, 64:
                kernel[1, threads](fp.asarray(np.arange(300)), out := fp.zeros(96, int))
                assert out.numpy().tolist() == [44850] * threads + [0] * (96 - threads)
        assert counts[:2] == expected


def test_compiled_code_refuses_another_size_of_a_block(device):
    a, out = fp.zeros(300), fp.zeros(256)
    with pytest.raises(fp.LaunchError, match="blocks of 256 threads, and this one has 64"):
        fp.kernel(total_of).compile(a, out)[1, 64](a, out)


@pytest.mark.compiles_once
@pytest.mark.parametrize(
    "name", quickly(["capture", "assign-layouts", "expand-tiles"], ["assign-layouts"])
)
def test_saved_ir_runs(name, device):
    arrays = operands()
    given = fp.asarray(arrays[0]), fp.asarray(arrays[1].T).T, fp.asarray(arrays[2])
    stages = fp.kernel(product).options(max_threads=128).compile(*given).stages
    assert_multiplies(fp.load_ir(next(x.ir for x in stages if x.name == name))[2, 128], *arrays)


PIPELINES = {
    "two stages": lambda x: x.replace("pipeline-tiles", "pipeline-tiles{stages=2}"),
    "no ring": lambda x: x.without("pipeline-tiles").without("fuse-tiles"),
    "no tile passes": lambda x: x.without("assign-layouts").without("expand-tiles"),
}


@pytest.mark.parametrize("name", quickly(PIPELINES, ["no tile passes"]))
def test_the_passes_can_be_changed_or_left_out(name, device):
    kernel = fp.kernel(product, pipeline=PIPELINES[name](fp.Pipeline.default()))
    assert_multiplies(kernel[2, 128], *operands())


@pytest.mark.parametrize("name", quickly(["normalise", "attention", "linear_layer"], ["normalise"]))
def test_the_race_checker_finds_nothing_in_the_examples(name, device):
    with fp.check():
        example(f"tiles/{name}")["main"]()


@pytest.mark.parametrize("seed", thinned(range(100, 124), 12))
def test_the_race_checker_finds_nothing_in_random_programs(seed, monkeypatch):
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    run_seed(seed, races=True)


def test_the_race_checker_reports_two_blocks_that_store_one_tile(device):
    kernel = fp.kernel(lambda a: fp.tile.store(a, fp.block_idx.x, fp.tile.arange(8)))
    with pytest.raises(fp.RaceError, match=r"tile\.store"), fp.check():
        kernel[2, 32](fp.zeros(16, int))


def test_assembly_may_use_the_instructions_of_one_gpu(gpu):
    @fp.kernel
    def fence(out):
        fp.asm("wgmma.fence.sync.aligned;", None)
        out[fp.thread_idx.x] = 1

    if get_device().target.name != "sm_90":
        pytest.skip("only sm_90a has this instruction")
    fence[1, 128](out := fp.zeros(128))
    assert out.numpy().all()
