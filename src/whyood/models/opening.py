"""Opening the models that a run needs: from a user's options, or from a saved monitor."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from whyood.cluster import join_cluster
from whyood.models.backbone import Backbone, load_backbone, restore_backbone
from whyood.models.network import Network
from whyood.models.objects import load_finder, restore_finder
from whyood.models.objects.finder import ObjectFinder
from whyood.models.options import ModelOptions
from whyood.workers import Workers


@dataclass(frozen=True)
class Models:
    """The open models of a run, the options that they were opened with, and the cluster to run them on."""

    options: ModelOptions
    backbone: Backbone | None = None
    finder: ObjectFinder | None = None
    workers: Workers | None = None

    @property
    def network(self) -> Network | None:
        """The backbone's network."""
        return self.backbone.network if self.backbone else None

    @property
    def is_int8(self) -> bool:
        """Whether the backbone runs in int8."""
        return self.network is not None and self.network.dtype == torch.int8

    def without_crop(self) -> Models:
        """Return the models with a backbone that is given the whole frame, at the same input size."""
        if self.network is None or self.network.preprocess.resize is None:
            return self
        whole_frame = replace(self.network.preprocess, resize=None)
        options = replace(self.options, preprocess=whole_frame)
        return replace(self, backbone=load_backbone(options, allow_int8=_runs_on_cpus(self.workers)))

    def on_cpu(self) -> Models:
        """Return the models with the backbone on the CPU, which opens it again if it is elsewhere."""
        if self.backbone is None or self.backbone.network.device.type == "cpu":
            return self
        code = self.options.model if self.backbone.origin.kind == "code" else None
        options = ModelOptions(model=code, device="cpu", precision="float32")
        return replace(self, backbone=restore_backbone(self.backbone.state(), options))

    def state(self) -> dict[str, Any]:
        """Return what `SavedModels` needs to open the same models again."""
        return {"backbone": self.backbone and self.backbone.state(), "finder": self.finder and self.finder.state()}


def open_models(options: ModelOptions, *, with_backbone: bool, with_finder: bool) -> Models:
    """Open the image model, the object finder, or both, downloading what isn't cached."""
    workers = _join_workers(options)
    backbone = load_backbone(options, allow_int8=_runs_on_cpus(workers)) if with_backbone else None
    finder = load_finder(options, allow_int8=_runs_on_cpus(workers)) if with_finder else None
    return Models(options, backbone, finder, workers)


class SavedModels:
    """The models that a saved monitor describes. Each is opened once, when `open` first asks for it.

    A guard scores features without its model, and a finder that only gives context is needed only for alarms.
    """

    def __init__(self, state: dict[str, Any], options: ModelOptions) -> None:
        self._state, self._options = state, options
        self._opened: Models | None = None

    @property
    def lacks_user_code(self) -> bool:
        """Whether the backbone is the user's own code, and they have not given it again."""
        backbone = self._state["backbone"]
        return bool(backbone) and backbone["origin"]["kind"] == "code" and self._options.model is None

    @property
    def is_int8(self) -> bool:
        """Whether the backbone was in int8 when the monitor was fitted."""
        return bool(self._state["backbone"]) and self._state["backbone"]["precision"] == "int8"

    def state(self) -> dict[str, Any]:
        """Return the state that the models were saved with."""
        return self._state

    def open(self, *, with_finder: bool) -> Models:
        """Open the backbone and, if asked, the finder, checking each against its saved outputs."""
        options, backbone, finder = self._options, self._state["backbone"], self._state["finder"]
        if self._opened is None:
            workers = _join_workers(options)
            self._opened = Models(options, backbone and restore_backbone(backbone, options), None, workers)
        if with_finder and finder and self._opened.finder is None:
            precision = None if options.precision == "auto" else options.precision
            restored = restore_finder(finder, detections=options.detections, device=options.device, precision=precision)
            self._opened = replace(self._opened, finder=restored)
        return self._opened


def _runs_on_cpus(workers: Workers | None) -> bool:
    """Tell whether there are no workers with GPUs, which int8 would leave idle."""
    return workers is None or workers.device == "cpu"


def _join_workers(options: ModelOptions) -> Workers | None:
    return join_cluster(options.ray, options.device) if options.ray else None
