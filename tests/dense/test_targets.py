"""Choosing the target and the device."""

import importlib

import numpy as np
import pytest

from bridgecore import CopyRequiredError, DeviceError, NoRouteError, convert, explain, framework_of
from support.checks import refused
from support.frameworks import FRAMEWORKS, NAMES, aligned, make, read

every_target = pytest.mark.parametrize("target", NAMES)
WITH_TWO_CPUS = [name for name in NAMES if name not in ("numpy", "torch")]


def cpu_index(x):
    if framework_of(x) == "jax":
        return x.device.id
    return x.context.device_id if framework_of(x) == "mxnet" else int(x.device[-1])


@every_target
def test_name_type_and_like(target):
    model, x = make(target, [1], "uint8"), np.float32([1.5])
    assert framework_of(model) == target
    for result in (
        convert(x, FRAMEWORKS[target].type),
        convert(x, type(model)),
        convert(x, like=model),
    ):
        assert type(result) is type(model)
        assert read(result).tolist() == [1.5]
    assert convert(model) is model
    assert read(convert([1, 2], FRAMEWORKS[target].type)).tolist() == [1, 2]


@every_target
@pytest.mark.parametrize("model", [[1], 2.0, b"", np.float32(1)], ids=repr)
def test_like_a_mere_source_gives_numpy(target, model):
    assert type(convert(make(target, [1], "uint8"), like=model)) is np.ndarray


@every_target
def test_each_plugin_exports_as_and_to(target):
    plugin = importlib.import_module(f"bridgecore_{target}")
    short = "tf" if target == "tensorflow" else target
    x = aligned(np.float32([1, 2]))
    shared, copied = getattr(plugin, f"as_{short}")(x), getattr(plugin, f"to_{short}")(x)
    x[0] = 5
    assert (framework_of(shared), read(shared).tolist()) == (target, [5, 2])
    assert (framework_of(copied), read(copied).tolist()) == (target, [1, 2])


@pytest.mark.parametrize(
    ("to", "options", "match"),
    [
        ("nunpy", {}, "Did you mean 'numpy'"),
        ("NumPy", {}, "Did you mean 'numpy'"),
        (dict, {}, "No plugin makes a dict"),
        (np.memmap, {}, "Convert to 'numpy'"),
        (np.ones(2), {}, "like="),
        ("numpy", {"like": np.ones(2)}, "only one"),
        ("numpy", {"copy": "yes"}, "True or False"),
        ("numpy", {"layout": "csr"}, "no csr layout"),
        ("numpy", {"layout": "tiled"}, "not a layout"),
        ("numpy", {"fill": [1]}, "one number"),
    ],
)
def test_bad_arguments(to, options, match):
    refused(NoRouteError, match, np.ones(2), to, **options)


def test_unknown_option():
    with pytest.raises(NoRouteError, match="no option dtpye="):
        convert(np.ones(2), "numpy", dtpye="int8")


@every_target
@pytest.mark.parametrize("device", ["cuda:63", "cpu:99", "tpu:63", "no such thing", 0])
def test_a_missing_device_is_an_error(target, device):
    refused(DeviceError, "device", np.float32([1]), target, device=device)
    refused(DeviceError, "device", make(target, [1], "float32"), device=device)


@every_target
@pytest.mark.parametrize("device", ["cpu", "cpu:0", "/CPU:0", "cpu(0)"])
def test_the_device_that_it_is_on(target, device):
    x = make(target, [1], "float32")
    assert convert(x, device=device) is x


@pytest.mark.parametrize("target", WITH_TWO_CPUS)
@pytest.mark.parametrize("source", NAMES)
def test_a_second_device(source, target):
    x = make(source, [1, 2], "float32")
    y = convert(x, target, device="cpu:1")
    plan = explain(x, target, device="cpu:1")
    assert plan.bytes_copied == 8
    assert "moves from cpu to cpu:1" in str(plan)
    assert cpu_index(convert(x, like=y)) == 1
    refused(CopyRequiredError, "moves from", x, target, device="cpu:1", copy=False)
    FRAMEWORKS[source].overwrite(x)
    assert (cpu_index(y), read(y).tolist()) == (1, [1, 2])

    assert convert(y, target) is y
    assert cpu_index(convert(y, dtype="int32")) == cpu_index(convert(y, copy=True)) == 1
    assert cpu_index(convert(y, device="cpu")) == 0
    back = convert(y, source)
    assert read(back).tolist() == [1, 2]
    assert source not in WITH_TWO_CPUS or cpu_index(back) == 1


def test_native_device_objects():
    seconds = []
    if "tensorflow" in NAMES:
        tf = FRAMEWORKS["tensorflow"].tf
        seconds += [tf.config.list_logical_devices("CPU")[1], tf.DeviceSpec.from_string("/cpu:1")]
    if "jax" in NAMES:
        seconds.append(FRAMEWORKS["jax"].jax.devices("cpu")[1])
    if "mxnet" in NAMES:
        seconds.append(FRAMEWORKS["mxnet"].mx.cpu(1))
    if "torch" in NAMES:
        seconds.append(FRAMEWORKS["torch"].torch.device("cpu", 1))
    for target in WITH_TWO_CPUS:
        assert {cpu_index(convert([1.0], target, device=device)) for device in seconds} == {1}
    refused(DeviceError, "no device 'cpu:1'", [1.0], "numpy", device="cpu:1")
