"""JAX's shardings. JAX fixes its devices when it starts, so the checks have a process."""

from pathlib import Path

import pytest

from support.environment import ASKED


@pytest.mark.needs("jax")
def test_on_four_devices(python):
    code = Path(__file__).with_name("four_devices.py").read_text()
    done = python(code, JAX_NUM_CPU_DEVICES="4", FRAMEWORKS=" ".join(ASKED))
    assert len(done.split()) == code.count("\ndef check_")
