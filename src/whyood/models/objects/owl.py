"""OWL-ViT and OWLv2 (Minderer et al., 2022 and 2023), which find whatever they are given a name for."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoTokenizer

from whyood.errors import UsageError, WhyoodError
from whyood.models.loading.hub import TOKENIZER_FILES, fetch_part
from whyood.models.network import Network
from whyood.models.objects.base import FinderInput, FinderOrigin, ModelFinder
from whyood.models.preprocess import Preprocess
from whyood.signals.detections import Detections

_PROMPT = "a photo of a {}"


class OwlFinder(ModelFinder):
    """Finds objects with OWL-ViT or OWLv2. The names are encoded once, and not again for each image."""

    def __init__(
        self,
        model: Any,
        processor: Any,
        origin: FinderOrigin,
        device: torch.device,
        dtype: torch.dtype,
        names: tuple[str, ...],
        side: int | None = None,
        threshold: float | None = None,
        queries: Tensor | None = None,
        try_int8: bool = False,
    ) -> None:
        super().__init__(origin, device, dtype)
        vision, towers = model.config.vision_config, getattr(model, model.config.model_type)
        self._pads = model.config.model_type == "owlv2"
        self.vocabulary = names
        # docs/concepts.md measures these for owlvit-base-patch32. Other models run at their own size.
        self.side = side or (512 if (vision.image_size, vision.patch_size) == (768, 32) else vision.image_size)
        self.threshold = threshold or (0.2 if self._pads else 0.1)
        if self.side % vision.patch_size:
            raise UsageError(f"side must be a multiple of {vision.patch_size} for {origin.name}, not {self.side}")

        self._queries = (_encode_names(towers.to(device), origin, names) if queries is None else queries).to(device)
        # A repeated name would find each object twice.
        first = {name.casefold(): place for place, name in reversed(list(enumerate(names)))}
        self._distinct = torch.tensor([first[name.casefold()] == n for n, name in enumerate(names)], device=device)
        del towers.text_model
        _fuse_activations(towers.vision_model)
        self._class_head, self._box_head = model.class_head.to(device), model.box_head.to(device)
        self._network = Network(
            _ImageTower(model),
            Preprocess((self.side, self.side), mean=processor.image_mean, std=processor.image_std),
            device=device,
            dtype=dtype,
            try_int8=try_int8,
            key=f"{origin.digest} {origin.revision} {vision.to_json_string()}",
            headless=True,
        )
        self.dtype = self._network.dtype
        self._box_bias = _compute_box_bias(self.side // vision.patch_size, vision.image_size // vision.patch_size).to(
            device
        )
        self._resample = Image.Resampling(int(processor.resample))

    def prepare(self, image: Image.Image, size: tuple[int, int], path: str) -> FinderInput:
        """Make an image square: OWL-ViT stretches it, and OWLv2 pads it with black, below or to the right."""
        span = (max(size), max(size)) if self._pads else size
        width, height = (max(1, round(self.side * own / whole)) for own, whole in zip(size, span, strict=True))
        square = np.zeros((self.side, self.side, 3), np.uint8)
        square[:height, :width] = np.asarray(image.resize((width, height), self._resample))
        return FinderInput(torch.from_numpy(square).permute(2, 0, 1), size, span)

    def find_together(self, others: Sequence[OwlFinder], prepared: Sequence[FinderInput]) -> list[list[Detections]]:
        """What this finder and then each of `others` finds, in one pass. They may differ only in vocabulary."""
        finders = [self, *others]
        if len({(f.origin.digest, f.side, f.threshold, f.dtype, f.device) for f in finders}) > 1:
            raise UsageError("finders that share a pass may differ only in their vocabularies")
        joint = copy.copy(self)
        joint._queries = torch.cat([finder._queries for finder in finders])
        joint._distinct = torch.cat([finder._distinct for finder in finders])
        return joint._find(prepared, [len(finder.vocabulary) for finder in finders])

    @property
    def runtime(self) -> str:
        """The name of what runs the model."""
        return self._network.runtime

    @property
    def _batch_size(self) -> int:
        return self._network.images_per_call if self.device.type == "cpu" else super()._batch_size

    def _forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        # The heads stay in float32: bfloat16 would round a box to whole pixels and a score to two digits.
        tokens = self._network.run(pixels).require("features").to(self.device)
        tokens = tokens.unflatten(1, (len(self._box_bias), -1))
        logits = self._class_head(tokens, self._queries, None)[0]
        boxes = (self._box_head(tokens) + self._box_bias).sigmoid()
        return boxes, logits.sigmoid() * self._distinct

    def _learned(self) -> dict[str, Any]:
        return {"queries": self._queries.cpu()}


class _ImageTower(nn.Module):
    """The part of the model that gives a token for each cell of an image, which is nearly all of its work."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> Tensor:
        return self.model.image_embedder(inputs, interpolate_pos_encoding=True)[0]


def _compute_box_bias(cells: int, trained: int) -> Tensor:
    """The logits of each token's prior box, for a grid of `cells` a side in a model trained on `trained`.

    In training the prior is a cell-sized box on the cell's lower right corner, and the head has learned to take
    half a training cell off. So on another grid the prior goes that far from the cell's centre, where
    transformers would keep the corner and shift every box. The head follows the cell's size only in part.
    """
    centres = (torch.arange(cells) + 0.5) / cells + 0.5 / trained
    x, y = (axis.flatten() for axis in torch.meshgrid(centres, centres, indexing="xy"))
    size = torch.full_like(x, cells**-0.75 * trained**-0.25)
    prior = torch.stack([x, y, size, size], 1).clamp(max=1)
    return (prior + 1e-4).log() - (1e-4 - prior).log1p()


def _load_tokenizer(origin: FinderOrigin) -> Any:
    """Load the model's tokenizer. Without its files, transformers would make one that knows no word."""
    if not fetch_part(origin.name, origin.folder, TOKENIZER_FILES):
        raise WhyoodError(
            f"the model {origin.name} lacks its tokenizer, and can't read names: add tokenizer.json, or vocab.json "
            "and merges.txt, from the model that it was made from"
        )
    tokenizer = AutoTokenizer.from_pretrained(origin.folder, trust_remote_code=False)
    if tokenizer.unk_token_id in tokenizer(_PROMPT.format("cat"), add_special_tokens=False)["input_ids"]:
        raise WhyoodError(
            f"the tokenizer of {origin.name} is empty, and can't read names: replace its files with those of the "
            "model that it was made from"
        )
    return tokenizer


@torch.no_grad()
def _encode_names(towers: Any, origin: FinderOrigin, names: Sequence[str]) -> Tensor:
    """A text embedding for each name. Each is a query of its own, so a long list loses none."""
    tokenizer = _load_tokenizer(origin)
    tokens = tokenizer([_PROMPT.format(name.lower()) for name in names], verbose=False)["input_ids"]
    limit = towers.config.text_config.max_position_embeddings
    by_length: dict[int, list[int]] = {}
    for place, ids in enumerate(tokens):
        if len(ids) > limit:
            raise WhyoodError(f"name {place + 1} of the vocabulary is too long for the model: {names[place]!r:.80}")
        by_length.setdefault(len(ids), []).append(place)
    queries = torch.empty(len(names), towers.config.projection_dim, device=towers.device)
    for places in by_length.values():
        for start in range(0, len(places), 256):
            batch = places[start : start + 256]
            ids = torch.tensor([tokens[place] for place in batch], device=towers.device)
            queries[batch] = towers.text_projection(towers.text_model(input_ids=ids).pooler_output)
    return queries


@torch.no_grad()
def _fuse_activations(vision: Any) -> None:
    """Replace quick GELU, x·sigmoid(1.702x), by SiLU between rescaled layers: one pass over memory, not three."""
    if vision.config.hidden_act == "quick_gelu":
        for layer in vision.encoder.layers:
            layer.mlp.fc1.weight *= 1.702
            layer.mlp.fc1.bias *= 1.702
            layer.mlp.fc2.weight /= 1.702
            layer.mlp.activation_fn = nn.SiLU(inplace=True)
