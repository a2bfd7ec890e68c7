"""The bare model under other runtimes, with the time that each takes to get ready. OpenVINO is optional."""

import importlib.util
import sys
import tempfile
import time
from unittest import mock

import torch

from benchmarks.common import inputs
from benchmarks.common.tables import print_table
from benchmarks.common.timing import seconds
from benchmarks.speed.peer_jobs import RESNET
from whyood.images import decode
from whyood.models.backbone import open_backbone


def ours(network):
    return lambda pixels: network.run(pixels)


def autocast(network, model=None):
    model = network.module.to(memory_format=torch.channels_last) if model is None else model

    def run(pixels):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            return [model(network.normalise(part).to(memory_format=torch.channels_last)) for part in pixels.split(8)]

    return run


def compiled(network):
    model = network.module.to(memory_format=torch.channels_last)
    return autocast(network, torch.compile(model, options={"freezing": True, "compile_threads": 1}))


def openvino(network):
    # Without this package, OpenVINO falls back to a stub that sends nothing.
    sys.modules["openvino_telemetry"] = None
    import openvino as ov

    example = network.normalise(network.synthetic[:1])
    model = ov.convert_model(network.module, example_input=example, input=[example.shape])
    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "bf16"}
    queue = ov.AsyncInferQueue(
        ov.Core().compile_model(model, "CPU", settings | {"NUM_STREAMS": torch.get_num_threads()})
    )

    def run(pixels):
        for one in pixels.split(1):
            queue.start_async(network.normalise(one).numpy())
        queue.wait_all()

    return run


def runtimes():
    kinds = {"whyood": ours, "torch, autocast": autocast}
    if importlib.util.find_spec("openvino"):
        kinds["OpenVINO"] = openvino
    kinds["torch.compile"] = compiled
    paths, rows = sorted(inputs.photos("train", 200).rglob("*.jpg"))[:64], []
    for name, kind in kinds.items():
        for model in (None,) if kind is compiled else (None, RESNET):
            with tempfile.TemporaryDirectory() as cold, mock.patch.dict("os.environ", TORCHINDUCTOR_CACHE_DIR=cold):
                backbone = open_backbone(model, precision="bfloat16", device="cpu")
                pixels = torch.stack([backbone.network.preprocess(decode(path).image) for path in paths])
                start = time.perf_counter()
                run = kind(backbone.network)
                run(pixels[:8])
                ready = time.perf_counter() - start
                rate = len(paths) / seconds(lambda run=run, pixels=pixels: run(pixels))
            rows.append([backbone.origin.name, name, f"{ready:.1f} s", f"{rate:.0f}"])
            print(rows[-1], flush=True)
    print_table("Model|Runtime, in bfloat16|Until the first 8 images|Images/s", rows)


PARTS = [runtimes]
