"""Every fast form of a model gives what the model gives, and one that can't is not used."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tests.models.runtime.networks import CONVERTIBLE, UNCONVERTIBLE, Around, error, pixels, wrapped
from whyood.models import network as network_module
from whyood.models.runtime import threads
from whyood.models.runtime.eager import EagerRunner
from whyood.models.runtime.fingerprints import relative_error
from whyood.signals.signals import Need, Tap


def test_a_model_that_drops_the_batch_axis_scores_one_image():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(1))
    model.register_forward_hook(lambda _, __, output: output.squeeze())
    assert wrapped(model).run(pixels(1)).features.shape == (1, 8)


def test_a_tap_before_a_batch_norm_sees_its_own_layer():
    network, images = wrapped(Around(CONVERTIBLE["block"])), pixels(3)
    (found,) = network.run(images, taps=[Tap("inner", lambda maps: maps, ("conv",))]).taps["inner"]
    assert relative_error(found, network.module.conv(network.module.stem(network.normalise(images)))) < 1e-5


@settings(max_examples=10)
@given(st.lists(st.integers(0, 39), min_size=1, max_size=40))
def test_an_images_result_does_not_depend_on_its_batch(rows):
    network, images = wrapped(Around(CONVERTIBLE["block"])), pixels(40)
    expected, found = network.run(images, Need.MAPS)[rows], network.run(images[rows], Need.MAPS)
    torch.testing.assert_close((found.features, found.maps), (expected.features, expected.maps))


@pytest.mark.parametrize("name", ["block", "branch"])
def test_many_threads_share_a_network(name, two_cores):
    network, batches = wrapped(Around((CONVERTIBLE | UNCONVERTIBLE)[name])), pixels(8 * 35).split(35)
    with ThreadPoolExecutor(4) as pool:
        found = torch.cat([signals.features for signals in pool.map(network.run, batches)])
    assert relative_error(network.head(found), network.module(network.normalise(torch.cat(batches)))) < 1e-5


def test_model_threads_have_a_core_each_and_leave_other_threads_as_they_were(two_cores):
    together = threading.Barrier(2, timeout=30)

    def count(_):
        together.wait()
        return torch.get_num_threads()

    assert threads.CorePool().map(count, range(4)) == [1] * 4
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


def test_the_callers_modes_change_nothing():
    network, images = wrapped(Around(CONVERTIBLE["block"])), pixels(3)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        found = network.head(network.run(images).features.double())
    assert relative_error(found.float(), network.module(network.normalise(images))) < 1e-5


def test_a_precision_too_coarse_for_a_model_gives_way_to_float32():
    network = wrapped(Around(lambda net, x: (net.conv(x) + 1000) - 1000), dtype=torch.bfloat16)
    assert error(network, pixels(3)) < 1e-3
    assert network.dtype == torch.float32


class OneAtATime:
    """A runtime written against `Runner` alone. It leaves batches of more than three to the next one."""

    name, is_ready, images_per_call = "mine", True, 3

    def __init__(self, reference):
        self.forward, self.seen = reference.forward, 0

    def prepare(self, multiplications):
        self.expected = multiplications

    def run(self, work, pixels, layer_calls):
        if len(pixels) > 3:
            return None
        self.seen += len(pixels)
        return [work(self.forward, image) for image in pixels.split(1)]


def test_a_new_runtime_needs_only_the_protocol(monkeypatch):
    made = []

    def open_runners(reference, dtype, usual_calls, key, try_int8):
        made.append(OneAtATime(reference))
        return dtype, made, EagerRunner(reference, dtype)

    monkeypatch.setattr(network_module, "open_runners", open_runners)
    network = wrapped(Around(CONVERTIBLE["block"]))
    assert error(network, pixels(3)) < 1e-5 and error(network, pixels(5)) < 1e-5
    assert made[0].seen == network.images_per_call == 3 and network.runtime == "mine"
    network.prepare(10)  # two convolutions onto 8 x 15 x 15, and the head
    assert made[0].expected == 10 * (8 * 15 * 15 * (3 * 9 + 8 * 9) + 8 * 3)


def test_inputs_of_another_size_run_as_in_the_model():
    network = wrapped(Around(CONVERTIBLE["block"]))
    for height, width in ((32, 32), (48, 80), (32, 32)):
        assert error(network, torch.randint(256, (3, 3, height, width), dtype=torch.uint8)) < 1e-5


def test_a_tap_on_a_module_that_ends_in_a_convolution_sees_its_own_layer():
    model = nn.Sequential(nn.Sequential(nn.Conv2d(3, 8, 3)), nn.BatchNorm2d(8), nn.AdaptiveAvgPool2d(1))
    network, images = wrapped(model, map_layer="0"), pixels(3)
    expected = model[0](network.normalise(images))
    assert relative_error(network.run(images, Need.MAPS).maps, expected) < 1e-5
    assert relative_error(network.maps(network.normalise(images)), expected) < 1e-5


@pytest.mark.parametrize("name", CONVERTIBLE | UNCONVERTIBLE)
def test_folding_changes_no_output(name):
    assert error(wrapped(Around((CONVERTIBLE | UNCONVERTIBLE)[name])), pixels(19)) < 1e-5
