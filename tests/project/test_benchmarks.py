"""The benchmarks' own kernels, checks and tables. Nothing here depends on a timing."""

import importlib
import inspect
import json
import runpy
import shutil
import xml.etree.ElementTree

import numpy as np
import pytest
from support import ROOT, run_python

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks")
    run, checking, contenders, cuda_cpp, problem, results, suite = map(
        importlib.import_module,
        (
            *("run", "harness.checking", "harness.contenders", "harness.cuda_cpp"),
            *("harness.problem", "harness.results", "harness.suite"),
        ),
    )

each_benchmark = pytest.mark.parametrize(
    "benchmark", suite.BENCHMARKS.values(), ids=suite.BENCHMARKS
)
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the path")


@each_benchmark
def test_each_kernel_passes_its_check_and_doing_nothing_fails_it(benchmark, device):
    data = checking.OnDevice(benchmark.problem("small"))
    for contender in (contenders.Fencepost(), contenders.Unchecked()):
        assert data.is_right(contender.launcher(benchmark, data))
    assert not data.is_right(lambda: None)


@each_benchmark
def test_each_language_takes_the_arguments_that_the_problem_gives(benchmark):
    small, kernel = benchmark.problem("small"), contenders.Fencepost().kernel
    assert [*inspect.signature(kernel(benchmark.field, benchmark.name)).parameters] == [
        *small.arguments
    ]
    source = contenders.CudaCpp.path(benchmark.field)
    cuda_cpp.check_parameters(source, benchmark.name, small.arguments | small.sizes)
    head = f"def {benchmark.name}({', '.join(small.arguments)}):"
    for kind in (contenders.Numba, *[contenders.NumbaOnCpu] * ("cpu" in benchmark.sizes)):
        assert head in (contenders.KERNELS / kind.folder / f"{benchmark.field}.py").read_text()


def test_cpp_arguments_in_another_order_or_of_another_type_are_refused():
    source, x = contenders.CudaCpp.path("basics"), np.zeros(1, np.float32)
    for arguments in (
        {"a": x[0], "y": x, "x": x, "n": 1},
        {"a": 2.5, "x": x, "y": x, "n": 1},
        {"a": x, "x": x, "y": x, "n": 1},
        {"a": x[0], "x": x, "y": x},
    ):
        with pytest.raises(TypeError, match=r"saxpy in basics\.cu takes"):
            cuda_cpp.check_parameters(source, "saxpy", arguments)


@needs_nvcc
@pytest.mark.parametrize("field", suite.FIELDS)
def test_the_cpp_compiles(field):
    cubin = cuda_cpp.cubin(contenders.CudaCpp.path(field), "sm_90")
    for each in suite.BENCHMARKS.values():
        assert each.field != field or f"\0{each.name}\0".encode() in cubin


@needs_nvcc
@pytest.mark.parametrize("field", suite.FIELDS)
def test_the_cpp_passes_its_checks(field, gpu):
    cpp = contenders.CudaCpp()
    for each in (each for each in suite.BENCHMARKS.values() if each.field == field):
        data = checking.OnDevice(each.problem("small"))
        assert data.is_right(cpp.launcher(each, data)), each.name


@pytest.mark.parametrize("name", ["saxpy", "bias_relu"])
def test_a_kernel_compiles_for_a_gpu_from_its_small_problem(name):
    assert ".target sm_90" in contenders.Unchecked().compile(suite.BENCHMARKS[name]).asm


@pytest.mark.parametrize(("value", "right"), [(7.001, True), (7.1, False), (np.nan, False)])
def test_one_value_of_a_sample_decides_the_check(value, right, device):
    values = np.arange(12, dtype=np.float32).reshape(3, 4)
    expected = {"out": problem.Sample((np.array([1, 2]),), values[1:])}
    data = checking.OnDevice(problem.Problem(1, 1, {"out": values}, {}, expected, 1e-3))
    assert data.is_right(lambda: data.arguments[0].__setitem__((1, 3), value)) == right


def test_a_run_goes_on_after_a_failure_and_then_exits_with_it(monkeypatch, tmp_path, capsys):
    launcher = contenders.Fencepost.launcher
    faults = {"k_means": lambda: None, "triangle_count": lambda: 1 / 0}
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    monkeypatch.setattr(run.cpu, "ROUNDS", 1)
    monkeypatch.setattr(
        contenders.Fencepost,
        "launcher",
        lambda self, benchmark, data: faults.get(benchmark.name) or launcher(self, benchmark, data),
    )
    options = "--parts cpu --small --contenders fencepost --fields data_mining graphs sparse"
    with pytest.raises(SystemExit) as stopped:
        run.main([*options.split(), "--out", str(tmp_path)])
    assert stopped.value.code.splitlines() == [
        "cpu: k_means, in fencepost: wrong result",
        "cpu: triangle_count, in fencepost: failed",
    ]
    assert "ZeroDivisionError" in capsys.readouterr().out
    found = json.loads((tmp_path / "results.json").read_text())
    assert found["cpu"]["sparse_dense_product"]["fencepost"] > 0


FOUND = {
    "hardware": {"gpu": "A <GPU>"},
    "versions": {"CUDA C++": "13", "fencepost": "1", "numba-cuda": "2", "Triton": "3"},
    "kernels": {
        "one": {"CUDA C++": 8e-6, "fencepost": 1e-6, "Triton": 8e-6},
        "two": {"CUDA C++": 1e-6, "fencepost": 2e-6},
    },
    "compiles": {
        "one": {"fencepost": 0.4, "numba-cuda": 0.1},
        "two": {"fencepost": 0.1, "numba-cuda": 0.1},
    },
    "failures": {"kernels": {"two": {"numba-cuda": "wrong result"}}},
}


def test_a_table_leads_with_the_mean_and_the_worst_kernel():
    text = results.markdown(FOUND)
    speeds = [
        "| kernel | CUDA C++ | fencepost | numba-cuda | Triton |",
        "| --- | --- | --- | --- | --- |",
        "| geometric mean |  | **2.000** |  | **1.000** of 1 |",
        "| worst kernel |  | **0.50** two |  | **1.00** one |",
        "| one | 8 | 1 (8.00) | - | 8 (1.00) |",
        "| two | 1 | 2 (0.50) | wrong result | - |",
    ]
    assert "\n".join(speeds) in text
    assert "| geometric mean | **2.000** |  |  |\n| worst kernel | **4.00** one |  |  |" in text


def test_a_peers_wrong_result_does_not_fail_the_run():
    assert results.essential_failures(FOUND) == []


def test_the_chart_has_a_bar_for_each_ratio():
    chart = xml.etree.ElementTree.fromstring(results.chart(FOUND))
    assert {"8.00", "0.50", "Speed against CUDA C++ on an A <GPU>"} <= set(chart.itertext())


@pytest.mark.compiles_once
def test_the_checkers_benchmark_finds_its_kernels():
    script = runpy.run_path(str(ROOT / "benchmarks" / "checker.py"))
    kernels = script["kernels_in"]("in_fencepost")
    with kernels["fp"].check() as check:
        script["problem"]("histogram", kernels, 256)()
    assert check.launches == 1


def test_a_compiles_memory_is_measured_though_a_larger_process_starts_it():
    np.ones(1 << 30, np.uint8)  # as the other parts of a run do, this raises our own peak
    done = run_python(ROOT / "benchmarks" / "scaling.py", "statements", 200)
    assert json.loads(done.stdout)["bytes"] > 0
