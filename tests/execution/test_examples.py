"""The examples run on every device."""

import shutil

import numpy as np
import pytest
from support import ROOT, example, quiet_numpy, run_python

pytestmark = pytest.mark.usefixtures("device")


def test_the_ray_tracer_draws_what_cpython_draws():
    tracer = example("ray_tracer")
    spheres = tracer["SPHERES"]
    with quiet_numpy():
        expected = [[tracer["pixel"](spheres, r, c, 27, 48) for c in range(48)] for r in range(27)]
    difference = abs(tracer["picture"](27, 48).astype(int) - expected)
    # Fused multiply-adds may tip a ray that grazes a sphere.
    assert (difference > 1).mean() < 0.005
    assert len(np.unique(expected)) > 100


def test_the_ray_tracer_writes_a_picture(tmp_path):
    done = run_python(ROOT / "examples" / "ray_tracer.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "spheres.png").read_bytes().startswith(b"\x89PNG")


def test_dual_numbers(capsys):
    example("dual_numbers")["main"]()
    assert "match the exact ones" in capsys.readouterr().out


@pytest.mark.parametrize(
    "name",
    [
        "ticket_lock",
        "work_queue",
        "hash_table",
        "matrix_product",
        "heat",
        "lennard_jones",
        "cell_list",
        "finite_elements",
        "material_points",
        "lattice_boltzmann",
    ],
)
def test_examples_that_check_their_own_results(name, device, capsys):
    example(name)["main"]()
    assert f"on {device}" in capsys.readouterr().out


def test_the_pytorch_op_under_torch_compile(device):
    pytest.importorskip("torch", reason="PyTorch is not installed")
    done = run_python(ROOT / "examples" / "torch_op.py")
    assert f"on {device}" in done.stdout, done.stderr


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
@pytest.mark.parametrize("name", ["matrix_product", "heat"])
def test_the_sanitizer_finds_nothing(name, tool, device):
    """`tests/sanitize_examples.py` does this for every example."""
    if device == "cpu" or not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer needs a GPU and the CUDA toolkit")
    done = run_python(ROOT / "tests" / "sanitize_examples.py", "--tools", tool, "--examples", name)
    assert done.returncode == 0, done.stdout
