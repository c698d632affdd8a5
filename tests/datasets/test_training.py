"""The examples in which one Parquet file feeds three frameworks."""

import re

import pytest

from support.environment import ROOT


@pytest.mark.needs("jax", "tensorflow", "torch")
def test_the_three_agree_and_learn(python):
    path = ROOT / "examples" / "train_from_parquet.py"
    output = python(f"import runpy; runpy.run_path({str(path)!r})")
    scores = {name: int(score) for name, score in re.findall(r"(\w+): (\d+)%", output)}
    assert scores.pop("untrained") < 25
    assert [*scores] == ["torch", "Keras", "JAX"]
    assert min(scores.values()) > 75
    assert output.endswith("The three models have the same weights.")


@pytest.mark.needs("ecosystem", "jax", "tensorflow", "torch")
def test_token_ids_reach_three_frameworks(python):
    path = ROOT / "examples" / "token_ids.py"
    output = python(f"import runpy; runpy.run_path({str(path)!r})")
    assert 1 < int(re.search(r"JAX compiled (\d+) times for 64 batches", output)[1]) <= 4
    assert output.endswith("The three frameworks agree on all 1,024 means.")


@pytest.mark.needs("arrow", "jax", "torch")
def test_a_killed_run_ends_with_the_same_weights(python):
    path = ROOT / "examples" / "resume_training.py"
    output = python(f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')")
    assert output.splitlines() == [
        "The first run ended by SIGKILL at step 67.",
        "Resumed at step 60, in epoch 2.",
        "Its weights are identical to those of an unbroken run.",
    ]
