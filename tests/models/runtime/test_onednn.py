"""The oneDNN runtime's traces. These tests look inside it, to notice when a new torch stops it from fusing."""

import json

import pytest
import torch

from tests.models.runtime.networks import RECORDABLE, UNRECORDABLE, Around, error, pixels, wrapped
from whyood.models.loading.dinov2 import load_dinov2
from whyood.models.loading.hub import fetch_model
from whyood.models.runtime import devices
from whyood.models.runtime.devices import relative_error
from whyood.models.runtime.onednn import fuse
from whyood.models.runtime.onednn.trace import UnrecordableError, record_trace
from whyood.signals.signals import Need

CPU = torch.device("cpu")
needs_onednn = pytest.mark.skipif(not fuse.is_available(CPU), reason="this torch has no oneDNN")


def traces(network):
    return network._fast_runners[0]._traces


def steps(network):
    return [op.name for op in network._fast_runners[0].open_trace(1, network.preprocess.size, frozenset()).ops]


@needs_onednn
@pytest.mark.parametrize("name", RECORDABLE)
def test_a_fused_trace_gives_the_models_outputs(name):
    network = wrapped(Around(RECORDABLE[name]))
    assert error(network, pixels(19)) < 1e-5
    assert {images for images, *_ in traces(network)} == {1, 16} and all(traces(network).values())
    assert ("convolve_and_add" in steps(network)) == (name == "block")


@pytest.mark.parametrize("name", UNRECORDABLE)
def test_a_model_that_a_trace_could_get_wrong_runs_its_own_code(name):
    network = wrapped(Around(UNRECORDABLE[name]))
    with pytest.raises(UnrecordableError):
        record_trace(network.module, network.normalise(network.synthetic), frozenset(), "head")
    assert error(network, pixels(19)) < 1e-5


def test_a_wrong_rewrite_is_caught_by_the_check(monkeypatch):
    monkeypatch.setitem(fuse._ACTIVATIONS, "hardswish", "relu")
    network = wrapped(Around(RECORDABLE["hardswish"]))
    assert error(network, pixels(3)) < 1e-5
    assert not any(traces(network).values())


@needs_onednn
def test_a_resnet_is_one_call_a_convolution():
    from torchvision.models import resnet18

    names = steps(wrapped(resnet18()))
    assert (names.count("convolve"), names.count("convolve_and_add")) == (12, 8)
    assert not {"conv2d", "batch_norm", "relu", "add_"} & set(names)


@needs_onednn
@pytest.mark.parametrize("name", ["convnext_atto", "efficientnet_b0", "mobilenetv3_small_050", "test_vit"])
def test_other_families_run_from_a_trace(name):
    import timm

    side = 160 if "vit" in name else 64
    network = wrapped(timm.create_model(name), side)
    assert error(network, pixels(3, side)) < 1e-4
    assert all(traces(network).values())


@pytest.mark.download
def test_our_dinov2_is_that_of_transformers():
    import transformers

    folder, _ = fetch_model("facebook/dinov2-small")
    config = json.loads((folder / "config.json").read_text())
    ours, theirs = load_dinov2(folder, config), transformers.AutoModel.from_pretrained(folder)
    inputs = torch.randn(2, 3, 56, 98)
    with torch.no_grad():
        assert relative_error(ours(inputs), theirs(inputs).pooler_output) < 1e-5
    assert devices.hash_weights(ours) == devices.hash_weights(theirs)
    assert load_dinov2(folder, config | {"hidden_act": "relu"}) is None
    assert load_dinov2(folder, config | {"num_hidden_layers": 11}) is None
    if fuse.is_available(CPU):
        network = wrapped(ours, 56, dtype=torch.bfloat16, headless=True)
        assert steps(network).count("attend") == 12 and "interpolate" not in steps(network)
        assert 1e-3 < error(network, network.synthetic) < 0.06
        # Unless the map is wanted, the last block works on the class token alone.
        assert "narrow" in steps(network)
        whole = network.run(network.synthetic, Need.MAPS)
        assert whole.maps.shape == (2, 384, 4, 4)
        assert relative_error(network.run(network.synthetic).features, whole.features) < 5e-3


def test_weights_are_laid_out_once_for_each_number_of_threads(two_cores):
    counts = []
    packed = fuse._pack_weights(lambda: counts.append(torch.get_num_threads()))
    for count in (2, 2, 1, 2, 1):
        torch.set_num_threads(count)
        packed()
    assert counts == [2, 1]
