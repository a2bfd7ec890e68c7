import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.evaluation.layouts import picture
from whyood.errors import WhyoodError
from whyood.evaluation import training
from whyood.evaluation.classifiers import LeNet, SmallResNet18
from whyood.evaluation.resume import Checkpoints
from whyood.evaluation.training import Recipe, train_classifier

IMAGES = [(picture(label, number), label) for label in (2, 10, 1) for number in range(12)]


def test_the_networks_have_openoods_keys_and_sizes():
    layers = ("block1.0", "block2.0", "block3.0", "classifier1", "fc")
    assert list(LeNet().state_dict()) == [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]
    network = SmallResNet18()
    blocks = [f"layer{stage}.{block}" for stage in range(1, 5) for block in (0, 1)]
    expected = {"conv1", "bn1", "fc"} | {f"{b}.{part}" for b in blocks for part in ("conv1", "bn1", "conv2", "bn2")}
    expected |= {f"layer{stage}.0.shortcut.{part}" for stage in (2, 3, 4) for part in (0, 1)}
    assert {key.rpartition(".")[0] for key in network.state_dict()} == expected
    assert sum(parameter.numel() for parameter in network.parameters()) == 11_173_962


def test_the_trainer_learns_and_leaves_the_global_seed_alone():
    before = torch.get_rng_state()
    trained = train_classifier(IMAGES, "cifar10", Recipe(50, 8), precision="float32")
    assert torch.equal(before, torch.get_rng_state())
    assert trained.classes == ["1", "2", "10"]
    pixels = torch.stack([trained.preprocess(picture(label, 99)) for label in (1, 2, 10)])
    assert trained.model(trained.preprocess.normalise(pixels)).argmax(1).tolist() == [0, 1, 2]


def test_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    whole = train_classifier(IMAGES, "cifar10", Recipe(4, 2)).model.state_dict()
    starts, epoch = [], training._Trainer.epoch

    def interrupted(self, pixels, labels, start, *rest):
        starts.append(start)
        if len(starts) == 3:
            raise KeyboardInterrupt
        epoch(self, pixels, labels, start, *rest)

    monkeypatch.setattr(training._Trainer, "epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train_classifier(IMAGES, "cifar10", Recipe(4, 2), resume=tmp_path)
    resumed = train_classifier(IMAGES, "cifar10", Recipe(4, 2), resume=tmp_path).model.state_dict()
    assert starts == [0, 0.25, 0.5, 0.5, 0.75]
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_training_needs_labels():
    with pytest.raises(WhyoodError, match="a label on every image"):
        train_classifier([image for image, _ in IMAGES], "mnist")


def test_a_step_is_done_again_when_its_inputs_change_or_it_is_damaged(tmp_path):
    file, model, runs = tmp_path / "input.txt", LeNet(), iter(range(1, 9))
    file.write_text("a")

    def run(*settings):
        return Checkpoints(tmp_path / "steps", file, model, *settings).load_or_compute("step", lambda: next(runs))

    assert [run("knn"), run("knn"), run("knn:k=2")] == [1, 1, 2]
    file.write_text("ab")
    assert run("knn") == 3
    torch.nn.init.zeros_(model.fc.bias)
    assert run("knn") == 4
    for step in (tmp_path / "steps").iterdir():
        step.write_bytes(step.read_bytes()[:-1])
    assert [run("knn"), run("knn")] == [5, 5]


def test_training_survives_a_processor_without_avx512():
    code = (
        "from tests.evaluation.test_training import *;"
        "print(train_classifier(IMAGES, 'cifar10', Recipe(25, 4), precision='float32').classes)"
    )
    environment, root = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, Path(__file__).parents[2]
    ran = subprocess.run([sys.executable, "-c", code], env=environment, cwd=root, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "['1', '2', '10']\n")
