"""What every detector is: settings, then `fit`, `score` and, where it has more to show, `explain`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from whyood.archive import read_archive, write_archive
from whyood.detectors.arrays import Array, Arrays, require_all_named, require_finite
from whyood.detectors.numerics.logits import predict_classes
from whyood.detectors.settings import check_types, format_value, list_settings, read_defaults, read_settings
from whyood.errors import NotFittedError, UnsuitedError, UsageError, WhyoodError
from whyood.images.cropping import WHOLE_FRAME, Box
from whyood.io.atomic import StrPath
from whyood.models.network import Network
from whyood.models.runtime.threads import keep_to_quota
from whyood.signals.detections import Detections
from whyood.signals.head import Head
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store
from whyood.specs import require_known, suggest_keywords
from whyood.workers import Workers

_WIDTHS = {"features": "features", "logits": "logits", "maps": "channels"}


@dataclass(frozen=True)
class Context:
    """What a detector may use besides the images' signals.

    Attributes:
        head: The linear head in use.
        network: The model itself.
        classes: Names for class numbers, where they are known.
        vocabulary: Names for the concept numbers in `Signals.objects`.
        ood: Examples of unusual images, during `fit` only, where the user gave some.
        seed: Seeds every random choice.
        keep_images: False if no picture of a normal image may be kept.
        workers: A cluster to share work with, during `fit` only.
        head_is_probe: Whether `head` was fitted on the normal images, and is not the model's.
        zoomed_box: The part of the frame that zoomed taps read: left, top, right and bottom, from 0 to 1.
    """

    head: Head | None = None
    network: Network | None = None
    classes: tuple[str, ...] = ()
    vocabulary: tuple[str, ...] = ()
    ood: Store | None = None
    seed: int = 0
    keep_images: bool = True
    workers: Workers | None = None
    head_is_probe: bool = False
    zoomed_box: Box = WHOLE_FRAME

    def class_name(self, number: int) -> str:
        """Return the name of the class `number`, or the number as text where no names are known."""
        return self.classes[number] if self.classes else str(number)


class Detector:
    """A method that learns from normal images, and gives each new one a score that is higher if it is more unusual.

    To write one, subclass this as a dataclass whose fields are the settings; or give it an `__init__` that keeps each
    argument in an attribute of the same name. Declare `needs`, write `_score` and usually `_fit`, and end the names
    of learned attributes in `_`: those are what is saved.
    """

    name: ClassVar[str] = "detector"
    """What it is called on the command line and in results. By default, the class's name in lower case."""
    evidence: ClassVar[str] = ""
    """What a high score means, in plain words. It is the reason given for an alarm."""
    compares_classes: ClassVar[bool] = False
    """Whether it weighs logits against each other, which takes two or more."""
    wants: ClassVar[Need] = Need.NOTHING
    """What it also reads where there is any, but can do without."""
    left_out_up_to: ClassVar[float] = 0
    """The most features with which it is quick to fit ten times, or has `score_left_out`.

    Up to that, every normal image is both fitted on and calibrates. Otherwise a monitor holds some out.
    """

    context: Context = Context()
    _widths: dict[str, int] | None = None

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    def __new__(cls, *_: Any, **settings: Any) -> Self:
        """Refuse a mistyped setting, and suggest the right one."""
        require_known(settings, list_settings(cls), cls.name, "setting")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        check_types(self, self.name)
        self._check_settings()

    # What a method supplies.

    @property
    def needs(self) -> Need:
        """What `fit` and `explain` read. A class attribute will do where no setting changes it."""
        return Need.FEATURES

    @property
    def scoring_needs(self) -> Need:
        """What `score` reads, for a method that needs less there."""
        return self.needs

    @property
    def taps(self) -> Sequence[Tap]:
        """The inner layers that it reads."""
        return ()

    @property
    def uses_ood(self) -> bool:
        """Whether it learns from `Context.ood`."""
        return False

    @property
    def accepts_ood(self) -> bool:
        """Whether it should be given `Context.ood`, for a method that can do with or without."""
        return self.uses_ood

    def _check_settings(self) -> None:
        """Check ranges with `self._require`. Types have been checked against the annotations."""

    def _fit(self, data: Store) -> None:
        """Learn from normal images. Raise UnsuitedError if the method can't work on this model."""

    def _score(self, signals: Signals) -> Tensor:
        """A score for each image of a batch: higher is more unusual."""
        raise NotImplementedError

    def reasons(self, signals: Signals) -> list[str]:
        """Say what each image's score would mean if it raised the alarm.

        Args:
            signals: The images' signals.

        Returns:
            A short phrase for each image. By default, `evidence`.
        """
        return [self.evidence or f"unusual by the {self.name} score"] * len(signals)

    def reasons_from(self, signals: Signals, regions: Sequence[Any]) -> list[str]:
        """Give `reasons` that agree with some heat maps.

        Args:
            signals: The images' signals.
            regions: What `find_regions` gave for them.

        Returns:
            A short phrase for each image.
        """
        return self.reasons(signals)

    def explain(self, signals: Signals) -> object | None:
        """Show the evidence for one image.

        Args:
            signals: The signals of that image.

        Returns:
            A dataclass, which a report draws with the view for its `kind`; or None if there is nothing to show.
        """
        return None

    def compute_heat(self, signals: Signals, alarm: float) -> Tensor | None:
        """Show how unusual each part of each image is.

        Args:
            signals: The images' signals.
            alarm: The score above which this detector raises the alarm. Only then may a map pass 1.

        Returns:
            Heat maps (images, rows, columns) over the model's input; or None if the method doesn't look at regions.
        """
        return None

    def find_regions(self, signals: Signals, alarm: float | None = None) -> Sequence[Any] | None:
        """Give the heat maps that boxes, masks and explanations are made from.

        Args:
            signals: The images' signals.
            alarm: As in `compute_heat`. By default, about the score that 1 normal image in 20 reaches.

        Returns:
            For each image a `Region`, or None if no part stands out; or None if the method doesn't look at regions.
        """
        return None

    def pick_regions(self, signals: Signals) -> tuple[Tensor, Tensor] | None:
        """Give the most unusual parts of each image, by which it is compared with known unusual examples.

        Args:
            signals: The images' signals.

        Returns:
            int8 vectors (images, parts, layers, values), and the parts' weights (images, parts), which sum to 1; or
            None if the method doesn't look at regions.
        """
        return None

    def score_left_out(self, data: Store) -> Tensor:
        """Score images that it has just been fitted on, each as a fit without its group would.

        Write this where there is a formula for it. A class that doesn't write it itself is fitted again instead.

        Args:
            data: Some of the rows that `fit` was given, with their groups.

        Returns:
            A score for each image.
        """
        raise NotImplementedError

    def add_normal(self, signals: Signals) -> bool:
        """Learn that some flagged images are normal, without the images of the fit. Other scores should hardly move.

        Assign new values to the learned attributes, and don't change the old ones in place.

        Args:
            signals: The signals of those images.

        Returns:
            Whether the method can learn from them.
        """
        return False

    def describe(self) -> object | None:
        """Show what was learned.

        Returns:
            A dataclass, as from `explain`; or None if there is nothing to show.
        """
        return None

    # What users call.

    @suggest_keywords
    def fit(
        self,
        data: Store | Signals | None = None,
        context: Context | None = None,
        *,
        features: Array | None = None,
        logits: Array | None = None,
        maps: Array | None = None,
        pixels: Array | None = None,
        layers: Sequence[Array] | None = None,
        objects: Sequence[Detections] | None = None,
        labels: Array | None = None,
        head: nn.Module | Head | tuple[Array, Array | None] | None = None,
        vocabulary: Sequence[str] | None = None,
        ood: Sequence[Detections] | None = None,
    ) -> Self:
        """Learn from normal images. Give only the arrays that the method needs.

        Args:
            data: The images' signals, in place of the arrays. A `Monitor` passes these.
            context: The model, class names and seed, for the methods that use them.
            features: The values before the model's last layer, as (images, values).
            logits: The model's outputs before softmax, as (images, classes).
            maps: The last feature map, as (images, channels, height, width).
            pixels: The model's inputs, as (images, channels, height, width).
            layers: Inner feature maps, each shaped as `maps` is.
            objects: The objects found in each image.
            labels: Each image's class, as a name or a logit number. By default, the predicted class.
            head: The model's last layer: an `nn.Linear` or a (weight, bias) pair. With it, logits follow from features.
            vocabulary: The names that the concept numbers in `objects` stand for.
            ood: The objects found in examples of unusual images, for a method that learns from those.

        Returns:
            This detector, fitted.

        Raises:
            UnsuitedError: The method needs an array that was not given, or can't work on these values.
            WhyoodError: An array has the wrong shape, or holds NaN or infinity.

        Example:
            >>> from whyood.detectors import KNN
            >>> knn = KNN(k=1).fit(features=[[1.0, 0.0], [0.0, 1.0]])
            >>> knn.score(features=[[1.0, 0.0], [-1.0, 0.0]]).round(2).tolist()
            [0.0, 1.41]
        """
        self._forget()
        self.context = context or Context()
        if head is not None:
            self.context = replace(self.context, head=Head.of(head))
        if vocabulary is not None:
            self.context = replace(self.context, vocabulary=tuple(vocabulary))
        if ood is not None:
            self.context = replace(self.context, ood=Store(Signals(objects=ood)))
        if Need.HEAD in self.needs and self.context.head is None:
            raise UnsuitedError(f"{self.name} needs a linear head: give labels or a classifier, or pass head=")
        arrays = Arrays(features, logits, maps, pixels, layers, objects, labels)
        store = self._read_input(data, arrays, self.needs, fitting=True)
        if not len(store):
            raise WhyoodError(f"{self.name} can't be fitted on no images")
        if Need.LABELS in self.needs:
            store = self._fill_labels(store)
        store = store.only(self.needs | self.wants, self.taps)
        self._check_head(store.signals)
        with self._full_precision():
            self._fit(store)
        self.context = replace(self.context, ood=None, workers=None)
        columns = store.signals.columns()
        self._widths = {name: columns[name].shape[1] for name in _WIDTHS if name in columns}
        return self

    @suggest_keywords
    def score(
        self,
        data: Store | Signals | None = None,
        *,
        features: Array | None = None,
        logits: Array | None = None,
        maps: Array | None = None,
        pixels: Array | None = None,
        layers: Sequence[Array] | None = None,
        objects: Sequence[Detections] | None = None,
        labels: Array | None = None,
    ) -> np.ndarray:
        """Score images, from the same kinds of array that `fit` was given.

        Args:
            data: The images' signals, in place of the arrays. A `Monitor` passes these.
            features: The values before the model's last layer, as (images, values).
            logits: The model's outputs before softmax, as (images, classes).
            maps: The last feature map, as (images, channels, height, width).
            pixels: The model's inputs, as (images, channels, height, width).
            layers: Inner feature maps, each shaped as `maps` is.
            objects: The objects found in each image.
            labels: Not used in scoring. It is accepted so that `fit` and `score` can take the same arrays.

        Returns:
            A float64 score for each image. Higher is more unusual.

        Raises:
            NotFittedError: `fit` has not been called.
            UnsuitedError: The method needs an array that was not given.
            WhyoodError: An array has the wrong shape, or holds NaN or infinity.
        """
        widths, needs = self._require_fitted(), self.scoring_needs
        arrays = Arrays(features, logits, maps, pixels, layers, objects, labels)
        store = self._read_input(data, arrays, needs, fitting=False)
        for name, width in widths.items():
            column = getattr(store.signals, name)
            if column is not None and column.shape[1] != width:
                raise WhyoodError(f"{self.name} was fitted on {width} {_WIDTHS[name]}, not {column.shape[1]}")
        parts = [self.score_batch(batch).numpy(force=True) for batch in self._split_batches(store, needs)]
        return np.concatenate(parts) if parts else np.zeros(0)

    def score_batch(self, signals: Signals) -> Tensor:
        """Score images without checking their signals. An exported monitor is made from this call.

        Args:
            signals: All that the method reads, logits included.

        Returns:
            A float64 score for each image.
        """
        with self._full_precision():
            return torch.as_tensor(self._score(signals)).double()

    def settings(self) -> dict[str, Any]:
        """Return the arguments that make an unfitted copy of this detector."""
        return read_settings(self)

    def copy_unfitted(self) -> Self:
        """Return a new detector with the same settings."""
        settings = self.settings()
        copy = type(self)(**settings)
        for key, value in copy.settings().items():
            if value is not settings[key] and not np.array_equal(value, settings[key]):
                raise UsageError(f"{type(self).__name__} changes its setting {key}: keep it as it is given")
        return copy

    def describe_needs(self) -> str:
        """Say what it reads, in words."""
        return ", ".join([str(need.name).lower() for need in self.needs] + ["inner layers"] * bool(self.taps))

    def copy_fitted(self) -> Self:
        """Return a detector that shares this one's learned values."""
        return self.copy_unfitted().load_state(self.state()).use(self.context.network)

    @property
    def spec(self) -> str:
        """The name and the settings that differ from the defaults, as one would type them."""
        defaults = read_defaults(type(self))
        changed = [f"{k}={format_value(v)}" for k, v in self.settings().items() if v != defaults[k]]
        return self.name + (":" + ",".join(changed) if changed else "")

    def save(self, path: StrPath) -> None:
        """Write the fitted detector to one file, without pickle.

        Args:
            path: The file to write.

        Raises:
            NotFittedError: `fit` has not been called.
            WhyoodError: The file can't be written. An earlier one is left as it was.
        """
        write_archive(path, "detector", self.state())

    @classmethod
    def load(cls, path: StrPath, network: Network | None = None) -> Self:
        """Read a detector that `save` wrote.

        Args:
            path: Its file.
            network: The model, for a method that runs it again.

        Returns:
            The fitted detector.

        Raises:
            WhyoodError: The file is missing or damaged, or holds another class of detector.
        """
        state = read_archive(path, "detector")
        if state["class"] != cls.__name__:
            raise WhyoodError(f"{path} holds a {state['class']}, not a {cls.__name__}")
        return cls(**state["settings"]).load_state(state).use(network)

    def use(self, network: Network | None) -> Self:
        """Give a loaded detector its `network` back, and return it."""
        self.context = replace(self.context, network=network)
        return self

    def state(self) -> dict[str, Any]:
        """Return everything but the network, as a tree that `whyood.archive` can write."""
        context = self.context
        return {
            "name": self.name,
            "class": type(self).__name__,
            "builtin": type(self).__module__.startswith("whyood.detectors."),
            "settings": self.settings(),
            "widths": self._require_fitted(),
            "head": None if context.head is None else context.head.state(),
            "context": {key: getattr(context, key) for key in ("classes", "vocabulary", "seed", "keep_images")},
            "learned": {key: value for key, value in vars(self).items() if _is_learned(key)},
        }

    def load_state(self, state: dict[str, Any]) -> Self:
        """Take over the `state` of a fitted detector that has the same settings."""
        self.context = Context(head=state["head"] and Head(**state["head"]), **state["context"])
        self._widths = state["widths"]
        vars(self).update({key: value for key, value in state["learned"].items() if _is_learned(key)})
        return self

    # Shared by the methods.

    @property
    def head(self) -> Head:
        """The linear head, for a method that declares `Need.HEAD`."""
        assert self.context.head is not None
        return self.context.head

    @property
    def network(self) -> Network:
        """The model itself, for a method that declares `Need.PIXELS`."""
        if self.context.network is None:
            raise UnsuitedError("needs the model itself: use it inside a Monitor, or pass a Context with a network")
        return self.context.network

    def _require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise UsageError(f"{self.name}: {rule}")

    @contextmanager
    def _full_precision(self) -> Iterator[None]:
        """Turn off autocast and gradients inside the block, and put the method's name before any UnsuitedError."""
        network = self.context.network
        try:
            with torch.no_grad(), keep_to_quota(), ExitStack() as modes:
                for device in {"cpu", network.device.type if network else "cpu"}:
                    if torch.is_autocast_enabled(device):
                        modes.enter_context(torch.autocast(device, enabled=False))
                yield
        except UnsuitedError as error:
            raise UnsuitedError(f"{self.name} {error}") from error

    def _check_head(self, signals: Signals) -> None:
        head = self.context.head if Need.HEAD in self.needs else None
        if head is not None and signals.features is not None:
            head(signals.features[:0])  # raises where the widths differ
        classes = len(head) if head is not None else None if signals.logits is None else signals.logits.shape[1]
        if self.compares_classes and classes == 1:
            raise UnsuitedError(f"{self.name} needs at least two classes; give a single sigmoid logit z as -z/2, z/2")

    def _require_fitted(self) -> dict[str, int]:
        if self._widths is None:
            raise NotFittedError(f"{self.name} is not fitted yet: call fit first")
        return self._widths

    def _forget(self) -> None:
        """Go back to the state just after construction, so that nothing learned or cached outlives a new `fit`."""
        self.__dict__ = vars(self.copy_unfitted())

    def _read_input(self, data: Store | Signals | None, arrays: Arrays, needs: Need, *, fitting: bool) -> Store:
        if data is None:
            data = arrays.to_signals(self.taps)
            require_finite(data)
        elif arrays or not isinstance(data, Store | Signals):
            raise UsageError(f"name the arrays that {self.name} is given, as in features=...")
        store = data if isinstance(data, Store) else Store(data)
        signals = store.signals
        unlabelled = fitting and Need.LABELS in needs and signals.labels is None
        if unlabelled or Need.LOGITS in needs | self.wants:
            store = store.with_logits(self.context.head)
        if Need.LABELS in needs and Need.LOGITS in needs | self.wants and store.signals.logits is not None:
            require_all_named(arrays.labels, store.signals.logits.shape[1])
        for name in _list_columns(needs):
            if getattr(store.signals, name) is None:
                hint = "give labels or a classifier, or pass logits=" if name == "logits" else f"pass {name}="
                raise UnsuitedError(f"{self.name} needs {name}: {hint}")
        if any(tap.key not in signals.taps and not tap.zoomed for tap in self.taps):
            raise UnsuitedError(f"{self.name} needs inner feature maps: pass layers=[...]")
        return store

    def _split_batches(self, store: Store, needs: Need) -> Iterable[Signals]:
        """Return batches of only the columns that scoring reads."""
        signals = store.signals
        columns = {name: getattr(signals, name) for name in (*_list_columns(needs | self.wants), "digests")}
        return Store(Signals(**columns, taps=signals.pick_taps(self.taps)), store.rows).batches()

    def _fill_labels(self, store: Store) -> Store:
        """Without labels, use the predicted classes, or one class where there are no logits either."""
        labels, logits = store.signals.labels, store.signals.logits
        if labels is None:
            zeros = torch.zeros(len(store.signals), dtype=torch.int64)
            return store.with_columns(labels=zeros if logits is None else predict_classes(logits))
        if logits is not None and labels.max() >= logits.shape[1]:
            raise WhyoodError(f"there is a label {int(labels.max())}, but only {logits.shape[1]} logits")
        return store


@cache
def _list_columns(needs: Need) -> tuple[str, ...]:
    """The fields of `Signals` that a model must supply for `needs`."""
    return tuple(str(need.name).lower() for need in needs & ~(Need.LABELS | Need.HEAD))


def _is_learned(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
