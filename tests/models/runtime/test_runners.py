"""Every fast form of a model gives what the model gives, and one that can't is not used."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from whyood.models.loading.dinov2 import load_dinov2
from whyood.models.loading.hub import fetch
from whyood.models.network import Network, relative_error
from whyood.models.preprocess import Preprocess
from whyood.models.runtime import devices, threads
from whyood.models.runtime.onednn import fuse
from whyood.models.runtime.onednn.trace import UnrecordableError, record
from whyood.signals.signals import Need, Tap

CPU = torch.device("cpu")
needs_onednn = pytest.mark.skipif(not fuse.available(CPU), reason="this torch has no oneDNN")


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture
def two_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def pixels(count, side=32):
    return torch.randint(256, (count, 3, side, side), dtype=torch.uint8)


def wrapped(model, side=32, **options):
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d) and module.running_mean is not None:
            module.running_mean.normal_(0, 0.2), module.running_var.uniform_(0.5, 2), module.bias.data.normal_(0, 0.2)
    return Network(model, Preprocess(side, mean=0.5, std=0.25), **options)


def error(network, images):
    features = network.run(images).features
    found = network.head(features) if network.head else features
    return relative_error(found, network.module(network.inputs(images)))


def steps(network):
    network.run(network.synthetic)
    return [step.name for step in network._tape(1, frozenset()).steps]


class Around(nn.Module):
    """Two convolutions and a batch norm, joined by any function, under a head."""

    def __init__(self, join):
        super().__init__()
        self.stem, self.conv, self.norm = nn.Conv2d(3, 8, 3, 2), nn.Conv2d(8, 8, 3, 1, 1), nn.BatchNorm2d(8)
        self.head, self.join = nn.Linear(8, 3), join
        self.joined, self.pool = nn.Identity(), nn.AvgPool2d(2)  # so that `conv` is not a stage, and can be fused

    def forward(self, inputs):
        return self.head(self.pool(self.joined(self.join(self, self.stem(inputs)))).mean((2, 3)))


def read_twice(net, x):
    y = net.conv(x)
    return net.norm(y).relu() + 0.002 * y


def shortcut_changed_in_place(net, x):
    view = x[:, :1]
    x += net.conv(x)
    return x.relu_() + view


def summed_into_zeros(net, x):
    total = torch.zeros(x.shape)
    total += net.conv(x)
    return total


def assigned(net, x):
    y = net.conv(x)
    y[:, :4] = x[:, 4:]
    return y


RECORDABLE = {
    "block": lambda net, x: functional.relu(net.norm(net.conv(x)) + x, inplace=True),
    "scaled shortcut": lambda net, x: torch.add(net.conv(x), x, alpha=3).relu(),
    "broadcast shortcut": lambda net, x: (net.conv(x) + x.mean((2, 3), keepdim=True)).relu(),
    "doubled": lambda net, x: (lambda y: y + y)(net.conv(x)).relu(),
    "shared convolution": lambda net, x: net.conv(functional.silu(net.norm(net.conv(x)))),
    "tanh gelu": lambda net, x: functional.gelu(4 * net.conv(x), approximate="tanh"),
    "hardswish": lambda net, x: functional.hardswish(net.conv(x)),
    "same padding": lambda net, x: functional.conv2d(x, net.conv.weight, padding="same"),
    "view": lambda net, x: net.conv(x).view(len(x), -1).view(x.shape),
    "split": lambda net, x: torch.cat(net.conv(x).chunk(2, 1)[::-1], 1),
    "read twice": read_twice,
    "shortcut changed in place": shortcut_changed_in_place,
    "assigned": assigned,
}
UNRECORDABLE = {
    "branch": lambda net, x: net.conv(x) if x.std() < 100 else x,
    "number": lambda net, x: x + 1e-9 * x.max().item(),
    "mask": lambda net, x: x + 1e-9 * len(x[x > 0]),
    "numpy": lambda net, x: torch.from_numpy(x.numpy().clip(0)),
    "summed into zeros": summed_into_zeros,
}


@needs_onednn
@pytest.mark.parametrize("name", RECORDABLE)
def test_a_fused_tape_gives_the_models_outputs(name):
    network = wrapped(Around(RECORDABLE[name]))
    assert error(network, pixels(19)) < 1e-5
    assert {size for size, *_ in network._tapes} == {1, 16} and all(network._tapes.values()) and not network._copies
    assert ("convolve_and_add" in steps(network)) == (name == "block")


@pytest.mark.parametrize("name", UNRECORDABLE)
def test_a_model_that_a_tape_could_get_wrong_runs_its_own_code(name):
    network = wrapped(Around(UNRECORDABLE[name]))
    with pytest.raises(UnrecordableError):
        record(network.module, network.inputs(network.synthetic), frozenset(), "head")
    assert error(network, pixels(19)) < 1e-5


def test_a_wrong_rewrite_is_caught_by_the_check(monkeypatch):
    monkeypatch.setitem(fuse._ACTIVATIONS, "hardswish", "relu")
    network = wrapped(Around(RECORDABLE["hardswish"]))
    assert error(network, pixels(3)) < 1e-5
    assert not any(network._tapes.values())


def test_a_model_that_drops_the_batch_axis_scores_one_image():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(1))
    model.register_forward_hook(lambda _, __, output: output.squeeze())
    assert wrapped(model).run(pixels(1)).features.shape == (1, 8)


@needs_onednn
def test_a_resnet_is_one_call_a_convolution():
    from torchvision.models import resnet18

    names = steps(wrapped(resnet18()))
    assert (names.count("convolve"), names.count("convolve_and_add")) == (12, 8)
    assert not {"conv2d", "batch_norm", "relu", "add_"} & set(names)


@needs_onednn
@pytest.mark.parametrize("name", ["convnext_atto", "efficientnet_b0", "mobilenetv3_small_050", "test_vit"])
def test_other_families_run_from_a_tape(name):
    import timm

    side = 160 if "vit" in name else 64
    network = wrapped(timm.create_model(name), side)
    assert error(network, pixels(3, side)) < 1e-4
    assert all(network._tapes.values())


def test_a_tap_between_fusable_layers_sees_its_own_layer():
    network, images = wrapped(Around(RECORDABLE["block"])), pixels(3)
    (found,) = network.run(images, taps=[Tap("inner", lambda maps: maps, ("conv",))]).taps["inner"]
    assert relative_error(found, network.module.conv(network.module.stem(network.inputs(images)))) < 1e-5


@settings(max_examples=10)
@given(st.lists(st.integers(0, 39), min_size=1, max_size=40))
def test_an_images_result_does_not_depend_on_its_batch(rows):
    network, images = wrapped(Around(RECORDABLE["block"])), pixels(40)
    expected, found = network.run(images, Need.MAPS)[rows], network.run(images[rows], Need.MAPS)
    torch.testing.assert_close((found.features, found.maps), (expected.features, expected.maps))


@pytest.mark.parametrize("name", ["block", "branch"])
def test_many_threads_share_a_network(name, two_cores):
    network, batches = wrapped(Around((RECORDABLE | UNRECORDABLE)[name])), pixels(8 * 35).split(35)
    with ThreadPoolExecutor(4) as pool:
        found = torch.cat([signals.features for signals in pool.map(network.run, batches)])
    assert relative_error(network.head(found), network.module(network.inputs(torch.cat(batches)))) < 1e-5


def test_lanes_have_a_core_each_and_leave_other_threads_as_they_were(two_cores):
    together = threading.Barrier(2, timeout=30)

    def count(_):
        together.wait()
        return torch.get_num_threads()

    assert threads.side_by_side(count, range(4)) == [1] * 4
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


def test_the_callers_modes_change_nothing():
    network, images = wrapped(Around(RECORDABLE["block"])), pixels(3)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        found = network.head(network.run(images).features.double())
    assert relative_error(found.float(), network.module(network.inputs(images))) < 1e-5


def test_a_precision_too_coarse_for_a_model_gives_way_to_float32():
    network = wrapped(Around(lambda net, x: (net.conv(x) + 1000) - 1000), dtype=torch.bfloat16)
    assert error(network, pixels(3)) < 1e-3
    assert network.dtype == torch.float32


@pytest.mark.parametrize(("generation", "expected"), [(6, torch.float32), (7, torch.float16), (9, torch.bfloat16)])
def test_a_gpu_gets_the_half_precision_that_it_has(monkeypatch, generation, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (generation, 0))
    assert devices.pick_dtype("auto", torch.device("cuda")) == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_processors_features():
    model, images = Around(RECORDABLE["block"]), pixels(1000)
    expected = wrapped(model).run(images).features
    device = devices.pick_device("cuda")
    network = Network(
        model, Preprocess(32, mean=0.5, std=0.25), device=device, dtype=devices.pick_dtype("auto", device)
    )
    assert relative_error(network.run(images).features, expected) < 0.02


def test_our_dinov2_is_that_of_transformers():
    import transformers

    folder, _ = fetch("facebook/dinov2-small")
    config = json.loads((folder / "config.json").read_text())
    ours, theirs = load_dinov2(folder, config), transformers.AutoModel.from_pretrained(folder)
    inputs = torch.randn(2, 3, 56, 98)
    with torch.no_grad():
        assert relative_error(ours(inputs), theirs(inputs).pooler_output) < 1e-5
    assert devices.weights_digest(ours) == devices.weights_digest(theirs)
    assert load_dinov2(folder, config | {"hidden_act": "relu"}) is None
    assert load_dinov2(folder, config | {"num_hidden_layers": 11}) is None
    if fuse.available(CPU):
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
    packed = fuse._packed(lambda: counts.append(torch.get_num_threads()))
    for count in (2, 2, 1, 2, 1):
        torch.set_num_threads(count)
        packed()
    assert counts == [2, 1]
