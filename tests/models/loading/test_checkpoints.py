"""Users' weights, as their training code saves them."""

import argparse
import collections
import copy
import enum
import functools
import logging
import os
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace
from torch.optim.swa_utils import AveragedModel

from tests import toys
from tests.models.loading.outputs import same_logits
from whyood import WhyoodError
from whyood.models.backbone import open_backbone, restore_backbone
from whyood.models.options import ModelOptions


def open_saved(content, folder, **options):
    torch.save(content, folder / "w.pt", **options)
    return open_file(folder / "w.pt")


def open_file(path):
    return open_backbone("tests.toys:Net", weights=path, preprocess=toys.PREPROCESS)


def other_weights():
    return toys.Net().state_dict()


def prefixed(weights, prefix):
    return {prefix + key: value for key, value in weights.items()}


FORMS = {
    "plain": lambda w: w,
    "data parallel": lambda w: prefixed(w, "module."),
    "compiled": lambda w: {"model": prefixed(w, "module._orig_mod."), "epoch": 3},
    "tutorial": lambda w: {"model_state_dict": w, "optimizer_state_dict": {"state": {}}, "loss": 0.1},
    "lightning": lambda w: {
        "state_dict": prefixed(w, "model.") | {"criterion.weight": torch.ones(3)},
        "hyper_parameters": {"args": argparse.Namespace(rate=0.1)},
        "pytorch-lightning_version": "2.5.0",
    },
    "name beside": lambda w: {"model": "resnet18", "net": w},
    "any key": lambda w: {"epoch": 1, "things": {"best": w}},
    "tuple": lambda w: (w, 3),
    "numbers among": lambda w: w | {"epoch": 3},
    "empty average": lambda w: {"model": w, "model_ema": None},
    "wrapper's buffers": lambda w: prefixed(w, "module.net.") | {"module.mean": torch.ones(3), "step": torch.ones(())},
    "wrapper's loss": lambda w: prefixed(w, "net.") | prefixed(nn.Linear(2, 2).state_dict(), "perceptual_loss."),
    "own loss": lambda w: w | {"loss_fn.weight": torch.ones(3), "class_weights": torch.ones(3)},
    "inner wrapper": lambda w: {key.replace("body.", "body.module._orig_mod."): value for key, value in w.items()},
    "auxiliary head": lambda w: w | prefixed(nn.Linear(12, 3).state_dict(), "aux_head."),
    "profiled": lambda w: w | {"total_ops": torch.ones(1), "body.0.total_params": torch.ones(1)},
    "teacher": lambda w: prefixed(other_weights(), "teacher.") | prefixed(w, "model."),
    "usual key first": lambda w: {"initial": other_weights(), "state_dict": w},
    "equal copies": lambda w: {"last": w, "best": copy.deepcopy(w)},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_checkpoint_loads(form, tmp_path):
    model = toys.classifier()
    assert same_logits(open_saved(FORMS[form](model.state_dict()), tmp_path), model)


WRITERS = {
    "safetensors": lambda model, path: safetensors.torch.save_file(model.state_dict(), path),
    "state dict": lambda model, path: torch.save(model.state_dict(), path),
    "whole model": torch.save,
    "model in a checkpoint": lambda model, path: torch.save({"model": model, "loss": nn.NLLLoss(torch.ones(3))}, path),
    "scripted": lambda model, path: script(model).save(path),
    "traced": lambda model, path: trace(model, torch.zeros(1, 3, 32, 32)).save(path),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", ["w.bin", "w.safetensors"])
@pytest.mark.parametrize("writer", WRITERS)
def test_each_kind_of_file_loads_whatever_its_suffix(writer, name, tmp_path):
    model = toys.classifier()
    WRITERS[writer](model, tmp_path / name)
    assert same_logits(open_file(tmp_path / name), model)


class Settings(dict):
    class Mode(enum.Enum):
        FAST = 1


def test_values_beside_the_weights_are_passed_over(tmp_path):
    model, settings = toys.classifier(), Settings(rate=0.1, inner=Settings(), modes={Settings.Mode.FAST: 1})
    settings.frozen = True
    extras = [
        *(np.mean([0.8, 0.9]), np.arange(6).reshape(2, 3), np.array(["a", None]), np.random.default_rng(0)),
        *(argparse.Namespace(output=Path("runs")), {Path("a"), Path("b")}, range(3), functools.partial(max, 1)),
        *(collections.defaultdict(list, loss=[0.1]), collections.deque([1, 2]), collections.Counter("aab"), settings),
        torch.optim.Adam(model.parameters()),
    ]
    extras.append(extras)
    checkpoint = {"extras": extras, "state_dict": model.state_dict()}
    assert same_logits(open_saved(checkpoint, tmp_path), model)


def test_a_library_that_a_checkpoint_names_is_not_imported(tmp_path, monkeypatch):
    model, library = toys.classifier(), types.ModuleType("config_library")
    library.Config = type("Config", (dict,), {"__module__": library.__name__})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, library.__name__, library)
        torch.save({"config": library.Config(rate=1), "model": model.state_dict()}, tmp_path / "w.pt")
    (tmp_path / "config_library.py").write_text("class Config(dict): pass")
    monkeypatch.syspath_prepend(tmp_path)
    allowed = set(torch.serialization.get_safe_globals())
    assert same_logits(open_file(tmp_path / "w.pt"), model)
    assert library.__name__ not in sys.modules
    assert allowed == set(torch.serialization.get_safe_globals())


def averaged_model(weights, updates=1):
    model = toys.Net()
    model.load_state_dict(weights)
    averager = AveragedModel(model)
    averager.n_averaged += updates
    return averager.state_dict()


AVERAGED = {
    "state_dict_ema": lambda w, plain: {"state_dict": plain, "state_dict_ema": w},
    "model_ema.module": lambda w, plain: {"model": plain, "model_ema": averaged_model(w)},
    "swa_model.module": lambda w, plain: {"model_state_dict": plain, "swa_model": averaged_model(w)},
    "state_dict.ema.module": lambda w, plain: {"state_dict": prefixed(plain, "net.") | prefixed(w, "ema.module.")},
    "ema.ema_model": lambda w, plain: {"ema": prefixed(plain, "online_model.") | prefixed(w, "ema_model.")},
    "ema.shadow": lambda w, plain: {
        "net": w | {"head.weight": plain["head.weight"]},
        "ema": {"shadow": {key: value for key, value in w.items() if key.endswith(("weight", "bias"))}},
    },
}


@pytest.mark.parametrize("source", AVERAGED)
def test_averaged_weights_are_used_and_named(source, tmp_path, caplog):
    model = toys.classifier()
    with caplog.at_level(logging.INFO, "whyood"):
        backbone = open_saved(AVERAGED[source](model.state_dict(), other_weights()), tmp_path)
    assert same_logits(backbone, model)
    assert f"averaged weights under {source}." in caplog.text
    assert same_logits(restore_backbone(backbone.state(), ModelOptions(toys.Net(), tmp_path / "w.pt")), model)


@pytest.mark.parametrize(
    "unused",
    [
        lambda w: {"swa_model": averaged_model(w, updates=0)},
        lambda w: {"ema_state_dict": prefixed(w, "module.") | {"steps": torch.tensor(9)}},
        lambda w: {"schema": w},
    ],
)
def test_a_copy_that_only_seems_averaged_is_passed_over(unused, tmp_path):
    model = toys.classifier()
    assert same_logits(open_saved({"state_dict": model.state_dict(), **unused(other_weights())}, tmp_path), model)


def test_a_monitor_fitted_on_plain_weights_takes_them_again(tmp_path):
    model = toys.classifier()
    state = open_saved(model.state_dict(), tmp_path).state()
    del state["averaged"]
    torch.save({"state_dict": model.state_dict(), "state_dict_ema": other_weights()}, tmp_path / "both.pt")
    assert same_logits(restore_backbone(state, ModelOptions(toys.Net(), tmp_path / "both.pt")), model)


def test_a_path_may_start_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    model = toys.classifier()
    torch.save(model.state_dict(), tmp_path / "w.pt")
    (tmp_path / "net.py").write_text("from tests.toys import Net")
    assert same_logits(open_backbone("~/net.py:Net", weights="~/w.pt", preprocess=toys.PREPROCESS), model)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS pointer"),
        (lambda path: path.write_text("<html>"), "not a safetensors or PyTorch file"),
        (lambda path: torch.save(other_weights(), path, pickle_protocol=4), "without pickle_protocol"),
        (lambda path: torch.save(other_weights(), path, _use_new_zipfile_serialization=False), "before torch 1.6"),
        (lambda path: freeze(script(toys.classifier())).save(path), "TorchScript is frozen"),
    ],
)
def test_a_file_that_cant_be_read_is_refused_for_its_cause(write, message, tmp_path):
    write(tmp_path / "w.pt")
    with pytest.raises(WhyoodError, match=message):
        open_file(tmp_path / "w.pt")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w | {"head.weight": torch.zeros(7, 24)}, r"head.weight is \[7, 24\] where the model's is \[3, 24\]"),
        (lambda w: {k: v for k, v in w.items() if k != "head.bias"}, "they lack head.bias"),
        (lambda w: w | {"extra.weight": torch.zeros(1)}, "the model has no extra.weight"),
        (lambda w: prefixed(w, "net.") | {"top.weight": torch.zeros(2, 3)}, "the model has no top.weight"),
        (lambda w: {"epoch": 1, "things": [1]}, "has no state dict; it has the keys epoch, things"),
        (lambda w: {"student": w, "teacher": other_weights()}, "different weights under student and teacher"),
    ],
)
def test_weights_that_dont_fit_are_named(change, message, tmp_path):
    torch.save(change(toys.Net().state_dict()), tmp_path / "w.pt")
    with pytest.raises(WhyoodError, match=message):
        open_backbone("tests.toys:Net", weights=tmp_path / "w.pt", preprocess=toys.PREPROCESS)


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_pickled_call_is_not_run(tmp_path):
    model, ran = toys.classifier(), tmp_path / "ran"
    calls = [Call(Path.mkdir, ran), Call(exec, f"open({str(ran)!r}, 'w')")]
    assert same_logits(open_saved({"state_dict": model.state_dict(), "calls": calls}, tmp_path), model)
    with pytest.raises(WhyoodError, match=r"mkdir, which .*model\.state_dict\(\)"):
        open_saved({"state_dict": Call(os.mkdir, str(ran))}, tmp_path)
    assert not ran.exists()


def test_other_weights_or_code_are_refused_at_load(tmp_path):
    class Doubling(toys.Net):
        def features(self, inputs):
            return 2 * super().features(inputs)

    state = open_backbone(toys.classifier(), preprocess=toys.PREPROCESS).state()
    torch.save(toys.Net().state_dict(), tmp_path / "other.pt")
    assert same_logits(restore_backbone(state, ModelOptions(toys.Net())), toys.classifier())
    with pytest.raises(WhyoodError, match="not the weights"):
        restore_backbone(state, ModelOptions(toys.Net(), tmp_path / "other.pt"))
    with pytest.raises(WhyoodError, match=r"100\.0% from those it gave"):
        restore_backbone(state, ModelOptions(Doubling()))
    with pytest.raises(WhyoodError, match="never import code"):
        restore_backbone(state, ModelOptions())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("resnet19", "did you mean resnet"),
        ("a/b/c", "neither a folder nor a hub id"),
        ("nowhere:build", "can't import nowhere"),
        ("tests.toys:CLASSES", "must be a plain nn.Module"),
        ("tests.toys:Net", "say how this model's inputs are made"),
        (__file__, "give it as --weights"),
    ],
)
def test_an_unknown_model_is_named(model, message):
    with pytest.raises(WhyoodError, match=message):
        open_backbone(model)
