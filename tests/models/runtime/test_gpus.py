"""What goes wrong on GPUs, simulated on the processor. Only the last test needs a real one."""

import threading

import pytest
import torch

from tests.models.runtime.networks import CONVERTIBLE, Around, error, pixels, wrapped
from whyood import UsageError, WhyoodError
from whyood.detectors import DETECTORS, ODIN, Context, create_detector
from whyood.detectors.arrays import Arrays
from whyood.extraction.extractor import Extractor
from whyood.images import prefetch
from whyood.models.network import Network
from whyood.models.preprocess import Preprocess
from whyood.models.runtime import devices, precision, threads
from whyood.models.runtime.fingerprints import relative_error
from whyood.signals.signals import Signals

FAILURES = [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")]


def with_room_for(room, failure, sizes):
    """A network that fails on more than `room[0]` images, and notes in `sizes` each batch that it is given."""

    def join(net, x):
        sizes.append(len(x))
        if len(x) > room[0]:
            raise failure
        return net.conv(x)

    return wrapped(Around(join))


def test_a_gpu_that_torch_has_no_code_for_gives_way_to_the_cpu_with_one_line(monkeypatch, caplog):
    ones = torch.ones

    def fail_on_gpu(*shape, device):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for ...")
        return ones(*shape, device=device)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", fail_on_gpu)
    devices._find_working_gpu.cache_clear()
    try:
        assert devices.pick_device() == devices.pick_device() == torch.device("cpu")
        with pytest.raises(UsageError, match="can't use the device 'cuda': CUDA error: no kernel image"):
            devices.pick_device("cuda")
    finally:
        devices._find_working_gpu.cache_clear()
    (line,) = caplog.text.splitlines()
    assert "no kernel image" in line and "run on the CPU" in line


@pytest.mark.parametrize("failure", FAILURES, ids=["cuda", "mps"])
def test_running_out_of_memory_halves_the_batch_for_good(failure):
    room, sizes, images = [5], [], pixels(20)
    network = with_room_for(room, failure, sizes)
    sizes.clear()
    found = network.run(images).features
    assert [size for size in sizes if size > 1] == [20, 10, 5, 5, 5, 5]
    sizes.clear()
    assert torch.equal(network.run(images).features, found) and sizes == [5] * 4
    room[0] = 20
    assert error(network, images) < 1e-5
    room[0] = 0
    with pytest.raises(WhyoodError, match="too little free memory for one image"):
        network.run(images)


@pytest.mark.parametrize("failure", FAILURES, ids=["cuda", "mps"])
def test_running_out_of_memory_in_a_backward_pass_halves_the_batch(failure, monkeypatch):
    network, signals = wrapped(Around(CONVERTIBLE["block"])), Signals(pixels=pixels(12))
    odin = ODIN().fit(signals, Context(network.head, network))
    expected, grad = odin.score(signals), torch.autograd.grad

    def grad_with_little_room(output, inputs):
        if len(inputs) > 3:
            raise failure
        return grad(output, inputs)

    monkeypatch.setattr(torch.autograd, "grad", grad_with_little_room)
    assert odin.score(signals) == pytest.approx(expected)


def test_another_error_is_not_taken_for_lack_of_memory():
    network = with_room_for([2], RuntimeError("shapes don't match"), [])
    with pytest.raises(RuntimeError, match="shapes don't match"):
        network.run(pixels(3))


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_float32_on_cuda_is_not_tf32_and_the_setting_is_put_back():
    convolutions = torch.backends.cudnn.conv
    with precision.use_precision(torch.device("cuda"), torch.float32):
        assert convolutions.fp32_precision == "ieee"
    assert convolutions.fp32_precision == "tf32" and torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(("device", "is_shared"), [("cpu", True), ("mps", False)])
def test_only_one_thread_uses_mps(device, is_shared):
    class Plan:
        network = type("OnDevice", (), {"device": torch.device(device)})

        def compute(self, records):
            records.append(threading.current_thread())

    used = {records[0] for records in Extractor(Plan(), None)._compute([[], [], []])}
    assert (used != {threading.current_thread()}) == is_shared


def test_pixels_from_another_device_are_brought_to_the_cpu():
    class OnGpu(torch.Tensor):
        def cpu(self):
            return self.as_subclass(torch.Tensor)

    assert type(Arrays(pixels=pixels(1).as_subclass(OnGpu)).to_signals().pixels) is torch.Tensor


def test_every_tap_keeps_to_the_models_device():
    """The meta device computes nothing, but refuses a tensor from any other."""
    taps = [tap for name in DETECTORS for tap in create_detector(name).taps]
    assert len(taps) >= 4
    for tap in taps:
        maps = torch.empty(2, 500, 19, 21, device="meta")
        assert tap.reduce([maps, maps[:, :64, :9]] if tap.zoomed else maps).is_meta


def test_a_containers_quota_limits_the_cores(monkeypatch, two_cores):
    for module in (threads, prefetch):
        monkeypatch.setattr(module, "count_cores", lambda: 1)
    seen = set()
    network = wrapped(Around(lambda net, x: seen.add(torch.get_num_threads()) or x))
    seen.clear()
    network.run(pixels(3))
    assert seen == {1} and torch.get_num_threads() == 2
    (decoders,) = prefetch.prefetch(range(64), lambda _: threading.current_thread(), 64)
    assert len(set(decoders)) == 1


@pytest.mark.parametrize(("generation", "expected"), [(6, torch.float32), (7, torch.float16), (9, torch.bfloat16)])
def test_a_gpu_gets_the_half_precision_that_it_has(monkeypatch, generation, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (generation, 0))
    assert precision.pick_dtype("auto", torch.device("cuda")) == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_processors_features():
    model, images = Around(CONVERTIBLE["block"]), pixels(1000)
    expected = wrapped(model).run(images).features
    device = devices.pick_device("cuda")
    network = Network(
        model, Preprocess(32, mean=0.5, std=0.25), device=device, dtype=precision.pick_dtype("auto", device)
    )
    assert relative_error(network.run(images).features, expected) < 0.02
