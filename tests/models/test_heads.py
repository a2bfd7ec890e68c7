"""The head is found among all that a model returns, and gives the model's own logits."""

from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn.functional import normalize

from tests import toys
from whyood import Monitor, WhyoodError
from whyood.models.backbone import open_backbone
from whyood.models.runtime.fingerprints import relative_error


class Ending(nn.Module):
    """The toy classifier's features, and any function of the model and them."""

    def __init__(self, end):
        super().__init__()
        toy = toys.classifier()
        self.body, self.head, self.end = toy.body, toy.head, end
        self.aux, self.colour, self.neck = nn.Linear(24, 3), nn.Linear(24, 5), nn.Linear(24, 24)

    def features(self, inputs):
        return self.body(inputs).mean((2, 3))

    def forward(self, inputs):
        return self.end(self, self.features(inputs))


@dataclass
class Output:
    features: torch.Tensor
    scores: torch.Tensor


Pair = namedtuple("Pair", "colours logits")


def plain(net, h):
    return net.head(h)


ENDS = {
    "features first": (lambda net, h: (h, net.head(h)), plain),
    "loss first": (lambda net, h: (None, h.sum(), [h, net.head(h)]), plain),
    "dict": (lambda net, h: {"features": h, "class": net.head(h).argmax(1), "out": net.head(h).softmax(1)}, plain),
    "dataclass": (lambda net, h: Output(h, net.head(h)), plain),
    "named logits": (lambda net, h: Pair(net.colour(h), net.head(h)), plain),
    "auxiliary first": (lambda net, h: (net.aux(h), net.head(h)), plain),
    "auxiliary last": (lambda net, h: (net.head(h), net.aux(h)), plain),
    "linear features": (lambda net, h: (net.neck(h), net.head(net.neck(h))), lambda net, h: net.head(net.neck(h))),
    "temperature": (lambda net, h: net.head(h) / 2.5, lambda net, h: net.head(h) / 2.5),
    "scaled softmax": (lambda net, h: (h, (net.head(h) / 2.5).softmax(1)), lambda net, h: net.head(h) / 2.5),
    "scaled log softmax": (lambda net, h: (net.head(h) * 30).log_softmax(1), lambda net, h: net.head(h) * 30),
    "scaled sigmoid": (lambda net, h: (net.head(h) / 4).sigmoid(), lambda net, h: net.head(h) / 4),
    "scaled in place": (lambda net, h: net.head(normalize(h)).mul_(16), lambda net, h: 16 * net.head(normalize(h))),
}


@pytest.mark.parametrize("name", ENDS)
def test_the_head_gives_the_models_logits(name):
    end, logits = ENDS[name]
    model, images = Ending(end), toys.pictures(5)[0]
    network = open_backbone(model, preprocess=toys.PREPROCESS).network
    features = network.run(torch.stack([network.preprocess(image) for image in images])).features
    assert relative_error(network.head(features), logits(model, model.features(toys.inputs(images))).detach()) < 1e-4


def test_a_scaled_head_scores_as_the_model_does_after_saving(tmp_path):
    model, images = Ending(lambda net, h: (h, net.head(h) / 3)), toys.pictures(40)[0]
    Monitor(model, "energy", preprocess=toys.PREPROCESS).fit(images, unseen=True).save(tmp_path / "m.whyood")
    expected = -model(toys.inputs(images))[1].logsumexp(1).detach().numpy()
    assert Monitor.load(tmp_path / "m.whyood", model).score(images).scores == pytest.approx(expected, abs=1e-4)


def test_one_of_several_heads_must_be_named():
    model = Ending(lambda net, h: (net.head(h), net.colour(h)))
    with pytest.raises(WhyoodError, match=r"several heads \(head, colour\).*--head-layer"):
        open_backbone(model, preprocess=toys.PREPROCESS)
    assert len(open_backbone(model, preprocess=toys.PREPROCESS, head_layer="colour").network.head) == 5


@pytest.mark.parametrize(
    "end",
    [lambda net, h: normalize(net.colour(1e-4 * h)), lambda net, h: net.head(h).tanh(), lambda net, h: -net.head(h)],
)
def test_an_output_that_is_no_multiple_of_the_logits_has_no_head_and_says_so(end, caplog):
    assert open_backbone(Ending(end), preprocess=toys.PREPROCESS).network.head is None
    assert "No head was found in Ending" in caplog.text
