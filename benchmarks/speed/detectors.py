"""Each detector's speed beside pytorch-ood 0.4's, on the same arrays in the same run.

The sizes small and large are for the methods that read features or logits; model is Gram and ODIN with a ResNet-18.
The peer gets the faster of one call and batches of 256. Where it is too slow for all rows, it gets fewer.
"""

from functools import partial
from typing import Annotated, Literal

import torch
from torch import nn
from typer import Argument

from benchmarks.common.tables import print_table
from benchmarks.common.timing import best_seconds
from tests.support.peer_detectors import Rows, fit_peer, fit_peer_gram, linear
from whyood.detectors import ODIN, Context, Gram, Need, Store, create_detector
from whyood.models.network import Network
from whyood.models.preprocess import IMAGENET

# Classes, features and rows to score.
SIZES = {"small": (10, 512, 50_000), "large": (1000, 2048, 10_000)}
TRAINING_ROWS = 50_000
NAMES = "msp maxlogit energy gen klm gradnorm react dice ash scale she fdbd nci vim mds rmds knn nnguide"
# For the slowest: how many rows the peer scores, and how many at once. Its DICE takes 8 MB a row at the large size.
PEER_ROWS = {
    "small": dict.fromkeys(["gradnorm", "mds", "rmds", "dice"], (10_000, 10_000, 256))
    | {"knn": (2000, 2000), "nnguide": (2048, 256)},
    "large": {"mds": (64, 64), "rmds": (64, 64), "dice": (64, 2), "gradnorm": (64, 2), "knn": (1000, 1000)}
    | {"nnguide": (1024, 256)},
}


def made_up(classes, width, new):
    """Training rows, new rows and a head. Features are correlated and not negative, and classes overlap.

    Half of the new rows are of the known classes, and half of none.
    """
    random = torch.Generator().manual_seed(0)
    noise = partial(torch.randn, generator=random)
    means, mixing = noise(classes, width) / 2, noise(64, width) / torch.arange(2, 66)[:, None].sqrt() / 2
    head = linear(means * 64 / width, noise(classes) / 10)

    def rows(count, known):
        labels = torch.arange(count) % classes
        features = noise(count, width).div_(2).addmm_(noise(count, 64), mixing)
        features[:known] += means[labels[:known]]
        return Rows(features.relu_(), head(features), labels)[torch.randperm(count, generator=random)]

    return rows(TRAINING_ROWS, TRAINING_ROWS), rows(new, new // 2), head


def arrays(rows, needs):
    """Only what the method reads, as the peer gets."""
    kinds = {"features": Need.FEATURES, "logits": Need.LOGITS, "labels": Need.LABELS}
    return {name: getattr(rows, name) for name, need in kinds.items() if need in needs}


def peer_rate(score, rows, batch):
    parts = [rows[start : start + batch] for start in range(0, len(rows), batch)]
    return len(rows) / best_seconds(lambda: [score(part) for part in parts])[0]


def on_arrays(size, names):
    train, new, head = made_up(*SIZES[size])
    fit_peer("msp", train, head)  # imports the peer
    for name in names:
        ours = create_detector(name)
        fit, _ = best_seconds(partial(ours.fit, head=head, **arrays(train, ours.needs)))
        ours.score(**arrays(new[:64], ours.scoring_needs))
        rows = new[:10_000] if name in ("knn", "nnguide") else new
        rate = len(rows) / best_seconds(partial(ours.score, **arrays(rows, ours.scoring_needs)))[0]
        peer_fit, score = best_seconds(partial(fit_peer, name, train, head))
        count, *batches = PEER_ROWS[size].get(name, (len(new), len(new), 256))
        learns = any(key.endswith("_") for key in vars(ours))
        yield make_row(
            name, (fit, peer_fit) if learns else None, rate, max(peer_rate(score, new[:count], n) for n in batches)
        )


def on_model():
    """From pixels to scores, so the model's time counts. The weights are random, which doesn't change the work."""
    import torchvision
    from pytorch_ood.detector import ODIN as PeerODIN

    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=10).eval()
    network = Network(model, IMAGENET)
    context = Context(network.head, network)
    pixels, labels = torch.randint(256, (100, 3, 224, 224), dtype=torch.uint8), torch.arange(100) % 10
    new, inputs = pixels[:32], network.normalise(pixels)

    def read(detector, images):
        signals = network.run(images, detector.needs, detector.taps)
        return Store(signals).with_columns(logits=network.head(signals.features), labels=labels[: len(images)])

    def rate(score):
        return len(new) / best_seconds(score, 3)[0]

    def peer_best(detector):
        return max(rate(lambda n=n: [detector.predict(part) for part in inputs[: len(new)].split(n)]) for n in (8, 32))

    gram, odin = Gram(layers=("layer1", "layer2", "layer3", "layer4")), ODIN()
    read(gram, new)
    fit, _ = best_seconds(lambda: gram.fit(read(gram, pixels), context))
    stages = [nn.Sequential(*list(model.children())[:5]), model.layer2, model.layer3, model.layer4]
    top = nn.Sequential(model.avgpool, nn.Flatten(), model.fc)
    peer_fit, peer = best_seconds(lambda: fit_peer_gram(stages, top, inputs, labels, 10))
    yield make_row("gram", (fit, peer_fit), rate(lambda: gram.score(read(gram, new))), peer_best(peer))
    odin.fit(read(odin, new), context)
    yield make_row(
        "odin", None, rate(lambda: odin.score(pixels=new)), peer_best(PeerODIN(model, norm_std=list(IMAGENET.std)))
    )


def make_row(name, fits, rate, peer):
    fit = [f"{fits[0]:.3f}", f"{fits[1]:.3f}", f"{fits[1] / fits[0]:.1f}x"] if fits else [""] * 3
    return [name, *fit, f"{rate:,.0f}", f"{peer:,.0f}", f"{rate / peer:,.2f}x"]


def main(size: Literal["small", "large", "model"], names: Annotated[list[str] | None, Argument()] = None):
    rows = on_model() if size == "model" else on_arrays(size, names or NAMES.split())
    print_table("Method|Fit, s|Peer's|Faster by|Rows/s|Peer's|Faster by", rows)


PARTS = [main]
