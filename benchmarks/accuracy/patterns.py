"""CODE's accuracy, the effects of its settings, whether its regions are true, and its speed."""

import io
import tempfile
import time
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import stats
from sklearn.metrics import roc_auc_score

from tests.support import data
from tests.support.masks import centred, moved, region
from whyood.detectors import CODE, Context, Need, Signals, Store, create_detector
from whyood.ensemble.ensemble import Ensemble
from whyood.ensemble.pipeline import open_pipeline
from whyood.ensemble.probe import fit_probe
from whyood.models.options import ModelOptions

RESNET = "timm/resnet50.a1_in1k"


def auroc(normal, unusual):
    return 100 * roc_auc_score([0] * len(normal) + [1] * len(unusual), np.concatenate([normal, unusual]))


def detection(model: str = RESNET):
    """AUROC on the suite's two Imagenette tasks."""
    train, normal, dogs = data.task("imagenette-dogs")
    pipeline = open_pipeline(["code", "code:top_class=true", "code:start=random"], ModelOptions(model))
    ensemble = Ensemble.fit(pipeline, pipeline.read_for_fitting(train))
    sets = normal, dogs, data.task("imagenette-textures")[2]
    normal, dogs, textures = (ensemble.score(pipeline.read_for_scoring(images).store) for images in sets)
    print(f"{'':28}dogs  textures")
    for name in normal:
        print(f"{name:28}{auroc(normal[name], dogs[name]):.1f}  {auroc(normal[name], textures[name]):.1f}")


def defaults(model: str = RESNET, seeds: int = 2):
    """The settings' effects, on Imagenette's training file alone.

    Five classes are known. 60 other images of each are normal, and 60 of each other class are unusual.
    """
    sizes = 100, 30
    store = open_pipeline("code", ModelOptions(model)).read_for_fitting(data.task("imagenette-dogs")[0]).store
    store = store.only(Need.MAPS | Need.FEATURES)
    rows = [(store.gather("labels") == number).nonzero()[:, 0] for number in range(10)]
    specs = "code", "code:start=random", "code:epochs=30,batch=32,start=random"
    found = np.zeros((len(specs), len(sizes), seeds, 3))
    for size, seed in np.ndindex(len(sizes), seeds):
        halves = np.split(np.random.default_rng(seed).permutation(10), 2)
        train = store.take(torch.cat([rows[number][: sizes[size]] for number in halves[0]]))
        train = replace(train, labels=torch.arange(5).repeat_interleave(sizes[size]))
        normal, unusual = (store.take(torch.cat([rows[number][140:] for number in half])) for half in halves)
        context = Context(head=fit_probe(Store(train), 5), seed=seed)
        for number, spec in enumerate(specs):
            detector = create_detector(spec).fit(train, context)
            shown = [detector.explain(normal[[row]]).findings for row in range(0, len(normal), 5)]
            found[number, size, seed] = (
                auroc(detector.score(normal), detector.score(unusual)),
                100 * np.mean([[not finding.present for finding in findings] for findings in shown]),
                np.mean([len({finding.cell for finding in findings}) for findings in shown]),
            )
    print(f"AUROC, patterns missing in normal images, distinct cells; with {sizes} images a class")
    for spec, means in zip(specs, found.mean(2), strict=True):
        print(f"{spec:38}" + "    ".join("{:.1f} {:.0f}% {:.1f}".format(*figures) for figures in means))


def deletion(model: str = RESNET, count: int = 20):
    """Whether painting a highlighted region in the image's mean colour raises the score more than painting another."""
    train, normal, _ = data.task("imagenette-dogs")
    pipeline = open_pipeline("code", ModelOptions(model))
    ensemble = Ensemble.fit(pipeline, pipeline.read_for_fitting(train))
    detector, random = ensemble.detectors.scoring["code"], np.random.default_rng(0)
    images = ensemble.add_logits(pipeline.read_for_fitting(list(normal)[:count]).store.take(slice(None)))
    before = detector.score(images)
    print("mean rise in score      highlighted  moved  centred   images where it beats moved, centred")
    for name, samples in (("SmoothGrad", 10), ("feature map", 0)):
        detector.samples, rises, overlaps = samples, [], []
        for row, pixels in enumerate(images.pixels):
            findings = detector.explain(images[[row]]).findings
            masks = [region(finding.mask, pixels) for finding in findings if finding.present]
            overlaps += [(a & b).sum() / (a | b).sum() for a, b in combinations(masks, 2)]
            if masks:
                masks = torch.stack([each for mask in masks for each in (mask, moved(mask, random), centred(mask))])
                painted = torch.where(masks[:, None], pixels.float().mean((1, 2), keepdim=True).byte(), pixels)
                after = detector.score(ensemble.add_logits(pipeline.models.network.run(painted, Need.MAPS)))
                rises.append(after.reshape(-1, 3).mean(0) - before[row])
        rises = np.array(rises)
        wins = [
            f"{(rises[:, 0] > other).sum()}/{len(rises)} (p = {stats.wilcoxon(rises[:, 0], other).pvalue:.1g})"
            for other in rises.T[1:]
        ]
        print(f"{name:24}{'      '.join(f'{rise:.3f}' for rise in rises.mean(0))}     {', '.join(wins)}")
        print(f"  two regions of one image share {np.mean(overlaps):.0%} of their union")


def plain_training(maps, labels, classes, steps, batch=32):
    """Seconds for each image shown to a direct reading of the paper: one convolution for all classes, and autograd."""
    layer = torch.nn.Conv2d(maps.shape[1], 4 * classes, 1, bias=False)
    optimiser = torch.optim.RMSprop(layer.parameters(), 5e-4, weight_decay=1e-5)
    for step in range(-1, steps):
        if step == 0:
            start = time.process_time()
        rows = torch.randint(len(maps), (batch,))
        matches = layer(maps[rows].float()).unflatten(1, (classes, 4))[torch.arange(batch), labels[rows]]
        shares = matches.flatten(2).softmax(2).view_as(matches)
        locality = -torch.nn.functional.avg_pool2d(shares, 3, 1, 1, divisor_override=1).amax((2, 3)).mean()
        optimiser.zero_grad()
        (locality + (shares.sum(1).amax((1, 2)) - 1).relu().mean()).backward()
        optimiser.step()
    return (time.process_time() - start) / (steps * batch)


def speed():
    """Training and scoring beside a plain autograd version of the paper, in the processor's time.

    The maps are made up, of ResNet-50's shape in bfloat16, in a store that is on disk. The pictures are real.
    """
    photos = torch.stack(
        [
            torch.from_numpy(np.array(Image.open(io.BytesIO(sample.data)).convert("RGB"))).permute(2, 0, 1)
            for sample in data.images("imagenette/train.parquet", most=100)
        ]
    )
    block = torch.randn(100, 2048, 7, 7).relu().bfloat16()
    for classes, each in ((10, 50), (1000, 3)):
        images = classes * each
        store = Store.collect(Signals(maps=block.roll(n, 1), pixels=photos.roll(n, 3)) for n in range(images // 100))
        store = store.with_columns(labels=torch.arange(images) % classes, logits=torch.randn(images, classes))
        detector, seconds = CODE(), [time.process_time()]
        detector.fit(store)
        seconds.append(time.process_time())
        detector.score(store.take(slice(200)))
        seconds.append(time.process_time())
        fit, score = np.diff(seconds)
        plain = plain_training(store.signals.maps, store.signals.labels, classes, 2) * images * detector.epochs
        with tempfile.TemporaryDirectory() as folder:
            detector.save(Path(folder, "code"))
            size = Path(folder, "code").stat().st_size
        print(
            f"{classes} classes of {each}: fit {fit:.1f} CPU s, {plain / fit:.1f}x the speed of plain training; "
            f"score {200 / score:,.0f} images a CPU s; file {size / 1e6:.1f} MB"
        )


PARTS = [detection, defaults, deletion, speed]
