"""The examples. Each asserts that its gradients are those of one framework alone."""

import runpy

import pytest

from support.environment import ROOT


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("jax_loss.py", marks=pytest.mark.needs("torch", "jax")),
        pytest.param("torch_layer.py", marks=pytest.mark.needs("torch", "tensorflow")),
    ],
)
def test_example(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    equal, accuracy = capsys.readouterr().out.splitlines()
    assert "equal to" in equal
    assert float(accuracy.removeprefix("accuracy: ")) > 0.9
