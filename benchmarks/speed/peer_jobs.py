"""The peers' own pipelines, from folders to scores, each run as a process: PEER PRECISION BATCH NORMAL NEW.

With the batch `best`, it times several batch sizes and prints the fastest.
"""

import sys
from pathlib import Path

import torch
from PIL import Image

from benchmarks.common.timing import seconds

RESNET = "timm/resnet50.a1_in1k"
_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_BATCHES = (32, 64, 128) if _DEVICE == "cuda" else (1, 2, 4, 8, 16, 32)


class Half(torch.nn.Module):
    """A model in bfloat16, with channels last."""

    def __init__(self, model):
        super().__init__()
        self.model = model.to(torch.bfloat16, memory_format=torch.channels_last)

    def forward(self, pixel_values):
        output = self.model(pixel_values.to(torch.bfloat16, memory_format=torch.channels_last))
        if isinstance(output, torch.Tensor):
            return output.float()
        return type(output)(last_hidden_state=output.last_hidden_state.float())


def pyod(half):
    from pyod.models.embedding import EmbeddingOD
    from pyod.utils.encoders import resolve_encoder

    encoder = resolve_encoder(EmbeddingOD.for_image("fast").encoder)
    encoder._load_model()
    encoder.model_ = Half(encoder.model_) if half else encoder.model_

    def opened(paths):
        return [Image.open(path).convert("RGB") for path in paths]

    def run(batch, normal, new):
        detector = EmbeddingOD.for_image("fast", encoder=encoder, batch_size=batch).fit(opened(normal))
        # It takes decoded images, which at 12 megapixels would not all fit in memory.
        step = max(32, batch)
        return [detector.decision_function(opened(new[start : start + step])) for start in range(0, len(new), step)]

    return run


def pytorch_ood(half):
    """Its cheapest detector, which needs no fitting, on the images of both folders."""
    import timm
    from pytorch_ood.detector import EnergyBased
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder

    model = timm.create_model(f"hf-hub:{RESNET}", pretrained=True).eval().to(_DEVICE)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model.pretrained_cfg))
    detector = EnergyBased(Half(model) if half else model)

    def run(batch, normal, new):
        images = ImageFolder(normal[0].parent.parent, transform)
        images.samples = [(path, 0) for path in (*normal, *new)]
        # Loading in other processes pays only for large files, or beside a GPU.
        loaders = torch.get_num_threads() if normal[0].stat().st_size > 1e6 or _DEVICE == "cuda" else 0
        with torch.no_grad():
            return [detector(inputs.to(_DEVICE)).cpu() for inputs, _ in DataLoader(images, batch, num_workers=loaders)]

    return run


def main(peer, precision, batch, *folders):
    run = {"pyod": pyod, "pytorch-ood": pytorch_ood}[peer](precision == "bfloat16")
    normal, new = (sorted(Path(folder).rglob("*.jpg")) for folder in folders)
    if batch != "best":
        run(int(batch), normal, new)
        return
    run(8, normal[:8], [])
    print(min(_BATCHES, key=lambda size: seconds(lambda: run(size, normal[: max(16, size)], [])) / max(16, size)))


if __name__ == "__main__":
    main(*sys.argv[1:])
