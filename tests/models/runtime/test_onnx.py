"""Models in ONNX Runtime: in float32 for a large job, and in int8."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from tests import toys
from tests.models.runtime.networks import CONVERTIBLE, UNCONVERTIBLE, Around, convolutions, error, pixels, wrapped
from whyood import WhyoodError
from whyood.detectors.patch.tap import PATCHES
from whyood.models.backbone import open_backbone
from whyood.models.converted.int8 import round_weights
from whyood.models.loading.dinov2 import load_dinov2
from whyood.models.loading.hub import fetch_model
from whyood.models.network import Network
from whyood.models.runtime import onnx as runtime
from whyood.models.runtime.fingerprints import hash_weights, relative_error
from whyood.signals.signals import Need, Tap

LARGE_JOB = 10**9


class Tokens(nn.Module):
    """Two products over 4 x 4 tokens. Their first channel is scaled up by `outlier`, which the next weights undo."""

    def __init__(self, outlier=1.0, offset=0.0):
        super().__init__()
        self.patches, self.first, self.second = nn.Conv2d(3, 64, 8, 8), nn.Linear(64, 48), nn.Linear(48, 64)
        self.scale, self.offset = nn.Parameter(torch.tensor([outlier] + [1.0] * 63)), offset
        self.first.weight.data /= self.scale.data

    def forward(self, inputs):
        tokens = self.patches(inputs).flatten(2).transpose(1, 2) * self.scale
        shift = self.offset * self.first.weight.sum(1)
        return self.second((self.first(tokens + self.offset) - shift).relu()).mean(1)


@pytest.mark.parametrize("name", [*CONVERTIBLE, *UNCONVERTIBLE])
def test_a_large_job_in_float32_is_converted_if_it_can_be(name, capfd):
    network, images = wrapped(Around((CONVERTIBLE | UNCONVERTIBLE)[name]), 128), pixels(3, 128)
    tap = Tap("inner", lambda maps: maps, ("stem",))
    network.prepare(100)
    assert network.runtime == "PyTorch"
    expected = network.run(images, Need.MAPS, [tap])
    network.prepare(LARGE_JOB)
    assert network.runtime == ("ONNX Runtime" if name in CONVERTIBLE else "PyTorch")
    found = network.run(images, Need.MAPS, [tap])
    torch.testing.assert_close(found.list_model_outputs(), expected.list_model_outputs(), atol=1e-5, rtol=1e-4)
    assert capfd.readouterr() == ("", "")


def test_a_wrong_conversion_is_not_used():
    network = wrapped(Around(lambda net, x: -x if torch.compiler.is_exporting() else x), 128)
    network.prepare(LARGE_JOB)
    assert network.runtime == "PyTorch" and error(network, pixels(3, 128)) < 1e-5


def test_weights_are_rounded_to_what_avx2_can_sum():
    whole, scales = round_weights(np.array([[1.0, -0.5, 0.26], [0, 0, 0], [-8, 8, 0.05]]))
    assert whole.tolist() == [[64, -32, 17], [0, 0, 0], [-64, 64, 0]]
    assert scales.ravel()[[0, 2]].tolist() == [1 / 64, 1 / 8]
    assert 2 * 255 * int(whole.max()) <= np.iinfo(np.int16).max


@pytest.mark.parametrize("make", [Tokens, convolutions])
def test_in_int8_an_image_gets_the_same_features_however_it_is_run(make, two_cores):
    network, images = wrapped(make(), dtype=torch.int8, headless=True), pixels(9)
    images[0] //= 8  # a dark image beside bright ones
    assert (network.dtype, network.runtime) == (torch.int8, "ONNX Runtime")
    assert 1e-4 < error(network, images) < 0.05
    together = network.run(images).features
    with ThreadPoolExecutor(3) as pool:
        alone = torch.cat([signals.features for signals in pool.map(network.run, images.split(1))])
    assert torch.equal(together, alone) and torch.equal(together, network.run(images, Need.MAPS, [PATCHES]).features)


def test_one_large_channel_does_not_take_up_the_scale():
    """Unmixed, the other channels would get 2 or 3 levels each, and the features would move by over 20%."""
    network = wrapped(Tokens(outlier=100), dtype=torch.int8, headless=True)
    assert error(network, pixels(5)) < 0.05


def test_int8_is_not_used_where_it_harms():
    assert wrapped(Tokens(), try_int8=True, headless=True).dtype == torch.int8
    for asked in ({"try_int8": True}, {"dtype": torch.int8}):
        network = wrapped(Tokens(offset=300), headless=True, **asked)
        assert network.dtype == torch.float32 and error(network, pixels(2)) < 1e-3


def test_int8_never_gives_way_to_torch_midway():
    class OneSize(Tokens):
        def forward(self, inputs):
            return super().forward(inputs if inputs.shape[3] == 32 or inputs.std() < 9 else -inputs)

    with pytest.raises(WhyoodError, match="in int8: use --precision float32"):
        wrapped(OneSize(), dtype=torch.int8, headless=True).run(pixels(1, 64))


def test_a_published_model_is_converted_once(converted_folder, monkeypatch):
    model, images, conversions, convert = Tokens(), pixels(2), [], runtime._convert_model
    monkeypatch.setattr(runtime, "_convert_model", lambda *args: conversions.append(1) or convert(*args))

    def run(key):
        return wrapped(model, dtype=torch.int8, headless=True, key=key).run(images).features

    expected = run(None)
    assert not converted_folder.exists()  # the user's own weights are not copied anywhere
    assert torch.equal(run("a"), expected) and torch.equal(run("a"), expected) and len(conversions) == 2
    for file in converted_folder.iterdir():
        damaged = bytearray(file.read_bytes())
        damaged[len(damaged) // 2] ^= 1
        file.write_bytes(damaged)
    assert torch.equal(run("a"), expected) and torch.equal(run("a"), expected) and len(conversions) == 3


def test_a_folder_that_can_not_be_written_only_costs_time(converted_folder, caplog):
    converted_folder.parent.touch()
    assert wrapped(Tokens(), dtype=torch.int8, headless=True, key="a").dtype == torch.int8
    assert "will be converted again next time" in caplog.text


def test_the_cache_command_shows_and_clears_converted_models(converted_folder, whyood):
    wrapped(Tokens(), dtype=torch.int8, headless=True, key="a")
    assert f"{converted_folder}: 2 converted" in whyood("cache").out
    assert f"{converted_folder}: 0 converted" in whyood("cache", "--clear").out


def test_telemetry_is_off_before_onnx_runtime_is_imported():
    program = """
import os, sys, torch
sys.addaudithook(lambda event, args: event == "import" and args[0] == "onnxruntime" and print(os.getenv(NAME)))
NAME = "ORT_DISABLE_TELEMETRY"
from tests.models.runtime.networks import wrapped
wrapped(torch.nn.Sequential(torch.nn.Linear(32, 4), torch.nn.Flatten()), dtype=torch.int8)
"""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "true"}  # off too, but not by whyood's doing
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "1\n"


@pytest.mark.download
def test_our_dinov2_is_that_of_transformers():
    import transformers

    folder, _ = fetch_model("facebook/dinov2-small")
    config = json.loads((folder / "config.json").read_text())
    ours, theirs = load_dinov2(folder, config), transformers.AutoModel.from_pretrained(folder)
    inputs = torch.randn(2, 3, 56, 98)
    with torch.no_grad():
        assert relative_error(ours(inputs), theirs(inputs).pooler_output) < 1e-5
    assert hash_weights(ours) == hash_weights(theirs)
    assert load_dinov2(folder, config | {"hidden_act": "relu"}) is None
    assert load_dinov2(folder, config | {"num_hidden_layers": 11}) is None


@pytest.mark.download
@pytest.mark.parametrize("model", [None, "timm/resnet18.a1_in1k"])
def test_a_real_models_features_do_not_depend_on_the_layers_read_or_the_cores(model, two_cores):
    network = open_backbone(model, device="cpu").network
    images = network.synthetic.flip(3)
    features = network.run(images).features
    assert network.dtype == torch.int8
    assert 0.01 < relative_error(features, network.features(network.normalise(images))) < 0.12
    assert torch.equal(network.run(images, Need.MAPS, [PATCHES]).features, features)
    assert torch.equal(network.run(images[:1], taps=[PATCHES]).features, features[:1])


@pytest.mark.download
def test_dinov2s_last_block_computes_the_class_token_alone_unless_its_map_is_read():
    network = open_backbone(device="cpu").network

    def count_activations(needs):
        return sum(
            node.op_type == "Gelu" for node in onnx.load_from_string(network.convert(needs, [PATCHES])).graph.node
        )

    assert (count_activations(Need.FEATURES), count_activations(Need.MAPS)) == (12, 13)


def test_a_network_is_told_only_of_images_that_the_cache_lacks(toy_monitor, monkeypatch):
    told, images = [], toys.pictures(200, 70_000)[0]
    monkeypatch.setattr(Network, "prepare", lambda _, count: told.append(count))
    toy_monitor.score(images[:128], explain=0)
    toy_monitor.score(images, explain=0)
    toy_monitor.score(images, explain=0)
    assert told == [128, 200 - 128]
