"""The peers for small defects. Each is fitted on some files, and returns a function that scores others."""

import math

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize

_MEAN, _STD = (torch.tensor(values).view(3, 1, 1) for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))


def _read(file, size):
    pixels = np.array(Image.open(file).convert("RGB").resize(size, Image.Resampling.BICUBIC))
    return ((torch.from_numpy(pixels).permute(2, 0, 1) / 255 - _MEAN) / _STD)[None]


def fit_anomaly_dino(files):
    """Damm et al., 2025, without masking and rotations: DINOv2-small in float32 on about 1,024 patches."""
    from transformers import AutoModel

    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    width, height = Image.open(files[0]).size
    size = [14 * round(side * math.sqrt(1024 / (width * height))) for side in (width, height)]

    @torch.inference_mode()
    def embed(file):
        return normalize(model(_read(file, size)).last_hidden_state[0, 1:])

    def score(file):
        patches = embed(file)
        distances = 1 - torch.stack([(patches @ part.T).amax(1) for part in bank]).amax(0)
        return float(distances.topk(len(distances) // 100).values.mean())

    bank = [embed(file) for file in files]
    return lambda others: np.array([score(file) for file in others])


def fit_patchcore(files):
    """anomalib's PatchCore with its defaults: Wide ResNet-50 at 256 pixels, and a coreset of a tenth."""
    from anomalib.models.image.patchcore.torch_model import PatchcoreModel

    torch.manual_seed(0)
    model = PatchcoreModel(layers=["layer2", "layer3"], backbone="wide_resnet50_2").train()
    with torch.no_grad():
        for file in files:
            model(_read(file, (256, 256)))
        model.subsample_embedding(0.1)
    model.eval()
    return torch.no_grad()(lambda others: np.array([float(model(_read(f, (256, 256))).pred_score) for f in others]))
