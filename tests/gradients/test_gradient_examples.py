"""The examples of gradients, each of which asserts its own results."""

from xml.etree import ElementTree

import pytest
from support import example

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.compiles_once]


def test_the_wave_is_fitted_and_plotted(tmp_path):
    example("gradients/fit_wave")["main"](path := tmp_path / "loss.svg", rounds=25)
    (curve,) = ElementTree.parse(path).findall("{*}polyline")
    assert len(curve.get("points").split()) == 25


def test_forces_do_the_work_that_the_energy_loses(capsys):
    example("gradients/forces")["main"]()
    assert "the energy drops" in capsys.readouterr().out


def test_the_pytorch_layer_learns(capsys):
    pytest.importorskip("torch", reason="PyTorch is not installed")
    example("gradients/torch_layer")["main"]()
    assert "training took the loss" in capsys.readouterr().out
