"""The program behind `make demo`."""

import numpy as np
from support import ROOT, run_python

DEMO = ROOT / "examples" / "histogram.py"


def test_the_default_file_is_counted_and_the_ir_is_shown(device):
    done = run_python(DEMO)
    assert done.returncode == 0, done.stderr
    assert {"cpu": "on the CPU", "cuda": "on the GPU"}[device] in done.stdout
    assert "The counts match np.bincount." in done.stdout
    changed = [line for line in done.stdout.splitlines() if line.startswith("> ")]
    assert "relaxed block" in changed[0]
    assert "relaxed block" not in changed[-1]


def test_a_users_file(tmp_path):
    path = tmp_path / "my données.bin"
    np.array([7] * 5 + [200] * 3, np.uint8).tofile(path)
    assert "Most common: 0x07 (5), 0xc8 (3)\n" in run_python(DEMO, path).stdout


def test_an_empty_file(tmp_path):
    (tmp_path / "empty").touch()
    done = run_python(DEMO, tmp_path / "empty")
    assert (done.returncode, "The file is empty" in done.stdout) == (0, True)


def test_a_missing_file_and_a_folder(tmp_path):
    for path, reason in ((tmp_path / "absent", "No such file"), (tmp_path, "Is a directory")):
        done = run_python(DEMO, path)
        assert done.returncode == 1
        assert done.stderr.startswith(f"Cannot read {path}: {reason}")
