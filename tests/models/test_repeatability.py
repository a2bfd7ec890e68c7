"""A model whose answer for an image is not fixed is refused, with the cause."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests import toys
from tests.models.loading.outputs import same_logits
from whyood import WhyoodError
from whyood.models.backbone import open_backbone


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


def with_layer(layer):
    torch.manual_seed(0)
    model = toys.classifier()
    model.body.append(layer)
    return model


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Step(functional.dropout), r"two answers for one image, from its layer body.6 \(Step\)"),
        (Step(lambda x: x * (1 + (torch.rand(()) < 0.25))), "two answers for one image"),
        (nn.BatchNorm2d(24, track_running_stats=False), r"others in its batch, from its layer body.6 \(BatchNorm2d\)"),
        (nn.Softmax(0), r"others in its batch, from its layer body.6 \(Softmax\)"),
        (Step(torch.squeeze), "fails on a single image"),
        (Step(lambda x: x / 0), "not finite"),
    ],
)
def test_a_model_without_one_answer_is_refused(layer, message):
    with pytest.raises(WhyoodError, match=message):
        open_backbone(with_layer(layer), preprocess=toys.PREPROCESS)


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.InstanceNorm2d(24), Step(lambda x: x[:, :, torch.randperm(8)])])
def test_randomness_that_doesnt_reach_the_answer_is_accepted(layer):
    model = with_layer(nn.Sequential(layer, nn.ReLU())).train()
    assert same_logits(open_backbone(model, preprocess=toys.PREPROCESS), model)
