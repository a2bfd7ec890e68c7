"""DETR (Carion et al., 2020) and its relatives, which find the classes that they were trained on."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor

from whyood.errors import UsageError, join_first
from whyood.models.objects.base import FinderInput, FinderOrigin, ModelFinder
from whyood.models.runtime.precision import use_precision

_MOST_ASPECT = 4


class DetrFinder(ModelFinder):
    """Any transformers detector that gives a box and class logits for each of a fixed set of queries."""

    def __init__(
        self,
        model: Any,
        processor: Any,
        origin: FinderOrigin,
        device: torch.device,
        dtype: torch.dtype,
        names: tuple[str, ...] | None,
        side: int | None = None,
        threshold: float | None = None,
    ) -> None:
        super().__init__(origin, device, dtype)
        labels = {number: name for number, name in sorted(model.config.id2label.items()) if name != "N/A"}
        numbers = list(labels)
        if names is not None:
            known = {name.replace("_", " ").casefold(): number for number, name in labels.items()}
            if unknown := [name for name in names if name.casefold() not in known]:
                raise UsageError(
                    f"{origin.name} finds only its own classes, which lack {join_first(unknown)}: "
                    "use an open-vocabulary model such as the default"
                )
            numbers = [known[name.casefold()] for name in names]
        self.vocabulary = names or tuple(labels.values())
        self._labels = torch.tensor(numbers, device=device)

        # docs/concepts.md measures these for detr-resnet-50. Other models run at their own size.
        is_detr = model.config.model_type == "detr"
        shortest = processor.size.get("shortest_edge")
        self.side = side or (512 if is_detr and shortest == 800 else shortest or processor.size.get("height", 640))
        self.threshold = threshold or (0.8 if is_detr else 0.5)
        self._size = None
        if shortest:
            self._size = {"shortest_edge": self.side, "longest_edge": self.side * 5 // 3}
        elif side and side != processor.size.get("height", 640):
            raise UsageError(f"{origin.name} has a fixed input size, so its side can't be set")
        self._model, self._processor = model.to(device, memory_format=torch.channels_last), processor

    def prepare(self, image: Image.Image, size: tuple[int, int], path: str) -> FinderInput:
        """Turn one image into the model's input. A thin strip is first squashed, or its short side would vanish."""
        least = max(32, max(image.size) // _MOST_ASPECT)
        if min(image.size) < least:
            image = image.resize((max(image.width, least), max(image.height, least)))
        sizing = {"size": self._size} if self._size else {}
        pixels = self._processor(images=image, do_pad=False, return_tensors="pt", **sizing)["pixel_values"]
        return FinderInput(pixels[0], size, size)

    def _forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        with use_precision(self.device, self.dtype):
            output = self._model(pixel_values=pixels.contiguous(memory_format=torch.channels_last))
        logits = output.logits.float()
        # DETR and YOLOS have a last class for "no object"; their successors score each class alone.
        scores = logits.softmax(2) if logits.shape[2] > self._model.config.num_labels else logits.sigmoid()
        return output.pred_boxes.float(), scores[:, :, self._labels]
