"""OWL-ViT from images to boxes, beside transformers' own call with the same names."""

import time

import torch
import transformers

from tests.support import data
from tests.support.boxes import annotated, detect
from whyood.models.loading.hub import fetch_model
from whyood.models.objects import DEFAULT_MODEL, open_finder, read_vocabulary


def main():
    root, folder = data.require_root(), fetch_model(DEFAULT_MODEL)[0]
    truths = list(annotated(root, 24))
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder)

    @torch.inference_mode()
    def stock(image, names):
        prompts = [[f"a photo of a {name}" for name in names]]
        output = model(**processor(text=prompts, images=image, truncation=True, return_tensors="pt"))
        return processor.post_process_grounded_object_detection(output, 0.1, [image.size[::-1]])

    stock(truths[0][0], ["cat"])
    for file, count in (("coco_80.txt", 4), ("lvis_v1_1203.txt", 1)):
        names = read_vocabulary(root / "vocab" / file).names
        start = time.perf_counter()
        for image, _, _ in truths[:count]:
            stock(image, names)
        theirs = count / (time.perf_counter() - start)
        print(f"{len(names)} names: transformers {theirs:.2f} images/s")
        for spec, some in ((DEFAULT_MODEL, truths), (DEFAULT_MODEL + ":side=768", truths[:8])):
            start = time.perf_counter()
            finder = open_finder(spec, names)
            opening = time.perf_counter() - start
            detect(finder, some[:4])
            start = time.perf_counter()
            detect(finder, some)
            ours = len(some) / (time.perf_counter() - start)
            print(
                f"  side {finder.side}: {ours:.1f} images/s, {ours / theirs:.1f}x; {opening:.1f} s to open", flush=True
            )


PARTS = [main]
