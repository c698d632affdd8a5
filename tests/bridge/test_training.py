"""The examples. Each asserts that its gradients are those of one framework alone."""

import runpy

import pytest

from support.environment import ROOT


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("jax_loss.py", marks=pytest.mark.needs("torch", "jax")),
        pytest.param("torch_layer.py", marks=pytest.mark.needs("torch", "tensorflow")),
        pytest.param("flax_in_torch.py", marks=pytest.mark.needs("torch", "jax", "ecosystem")),
    ],
)
def test_example(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    equal, accuracy = capsys.readouterr().out.splitlines()
    assert "equal to" in equal
    assert float(accuracy.removeprefix("accuracy: ")) > 0.9


@pytest.mark.needs("torch", "jax", "ecosystem")
def test_fine_tuning_minilm_with_optax(capsys):
    runpy.run_path(str(ROOT / "examples" / "minilm_optax.py"), run_name="__main__")
    equal, loss = capsys.readouterr().out.splitlines()
    first, last = map(float, loss.removeprefix("loss: ").split(" to "))
    assert "equal to" in equal
    assert last < first / 2
