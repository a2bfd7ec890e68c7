"""What every detector is: settings, then `fit`, `score` and, where it has more to show, `explain`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import MISSING, dataclass, fields, is_dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from whyood.archive import read_archive, write_archive
from whyood.detectors.arrays import as_signals, is_finite, require_all_named, require_finite
from whyood.detectors.numerics.logits import logits_of, predicted
from whyood.detectors.settings import check_types, format_value, setting_names
from whyood.errors import NotFittedError, UnsuitedError, UsageError, WhyoodError
from whyood.io.atomic import StrPath
from whyood.models.network import Network
from whyood.signals.head import Head
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store
from whyood.workers import Workers

_WIDTHS = {"features": "features", "logits": "logits", "maps": "channels"}
_VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Context:
    """What a detector may use besides signals."""

    head: Head | None = None
    network: Network | None = None
    classes: tuple[str, ...] = ()
    """Names for class numbers, where they are known."""
    vocabulary: tuple[str, ...] = ()
    """Names for the concept numbers in `Signals.objects`."""
    ood: Store | None = None
    """Examples of unusual images, during `fit` only, where the user gave some."""
    seed: int = 0
    keep_images: bool = True
    """False if no picture of a normal image may be kept."""
    workers: Workers | None = None
    """A cluster to share work with, during `fit` only."""

    def class_name(self, number: int) -> str:
        return self.classes[number] if self.classes else str(number)


class Detector:
    """Subclass this as a dataclass whose fields are the settings.

    Declare `needs`, write `_score` and usually `_fit`, and end the names of learned attributes in `_`:
    those are what is saved. docs/detectors.md has an example.
    """

    name: ClassVar[str]
    evidence: ClassVar[str] = ""
    """What a high score means, in plain words. It is the reason given for an alarm."""
    compares_classes: ClassVar[bool] = False
    """Whether it weighs logits against each other, which takes two or more."""
    spreads_nan: ClassVar[bool] = False
    """Whether NaN or infinity in a row always reaches its score and stops `_fit`, which saves a search for them."""
    wants: ClassVar[Need] = Need.NOTHING
    """What it also reads where there is any, but can do without."""

    context: Context = Context()
    _widths: dict[str, int] | None = None

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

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
        """For each image, what its score would mean if it raised the alarm."""
        return [self.evidence or f"unusual by the {self.name} score"] * len(signals)

    def explain(self, signals: Signals) -> Any:
        """A dataclass that shows the evidence for one image, or None. `report/views` draws it."""
        return None

    def describe(self) -> Any:
        """A dataclass that shows what was learned, or None."""
        return None

    # What users call.

    def fit(
        self,
        data: Store | Signals | None = None,
        context: Context | None = None,
        *,
        head: Any = None,
        **arrays: Any,
    ) -> Self:
        """Learn from `features=`, `logits=`, `maps=`, `layers=`, `objects=`, `labels=` and `head=`, as needed.

        `head` is an `nn.Linear` or a (weight, bias) pair. With it, logits follow from features.
        """
        self._forget()
        self.context = context or Context()
        if head is not None:
            self.context = replace(self.context, head=Head.of(head))
        if Need.HEAD in self.needs and self.context.head is None:
            raise UnsuitedError(f"{self.name} needs a linear head: give labels or a classifier, or pass head=")
        store = self._read(data, arrays, self.needs, fitting=True)
        if not len(store):
            raise WhyoodError(f"{self.name} can't be fitted on no images")
        if Need.LABELS in self.needs:
            store = self._with_labels(store)
        store = store.only(self.needs | self.wants, self.taps)
        self._check_head(store.signals)
        with self._working():
            self._fit(store)
        self.context = replace(self.context, ood=None, workers=None)
        columns = store.signals.columns()
        self._widths = {name: columns[name].shape[1] for name in _WIDTHS if name in columns}
        return self

    def score(self, data: Store | Signals | None = None, **arrays: Any) -> np.ndarray:
        """A float64 score for each image, from the same kinds of array as `fit`. Higher is more unusual."""
        widths, needs = self._fitted(), self.scoring_needs
        store = self._read(data, arrays, needs, fitting=False)
        for name, width in widths.items():
            column = getattr(store.signals, name)
            if column is not None and column.shape[1] != width:
                raise WhyoodError(f"{self.name} was fitted on {width} {_WIDTHS[name]}, not {column.shape[1]}")
        parts = []
        with self._working():
            for batch in self._batches(store, needs):
                # A batch at a time, since scoring then finds it in the processor's cache.
                if data is None and not self.spreads_nan and not is_finite(batch):
                    require_finite(store.signals)
                parts.append(torch.as_tensor(self._score(batch)).numpy(force=True))
        scores = np.concatenate(parts, dtype=np.float64) if parts else np.zeros(0)
        if self.spreads_nan and not np.isfinite(scores).all():
            require_finite(store.signals)
        return scores

    def settings(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in setting_names(type(self))}

    @property
    def spec(self) -> str:
        """The name and the settings that differ from the defaults, as one would type them."""
        defaults: dict[str, Any] = {item.name: item.default for item in fields(self)} if is_dataclass(self) else {}
        changed = [f"{k}={format_value(v)}" for k, v in self.settings().items() if v != defaults.get(k, MISSING)]
        return self.name + (":" + ",".join(changed) if changed else "")

    def save(self, path: StrPath) -> None:
        """Write the fitted detector to one file, without pickle."""
        write_archive(path, "detector", self.state())

    @classmethod
    def load(cls, path: StrPath, network: Network | None = None) -> Self:
        """Read what `save` wrote. A method that goes back to the model needs its `network` again."""
        state = read_archive(path, "detector")
        if state["class"] != cls.__name__:
            raise WhyoodError(f"{path} holds a {state['class']}, not a {cls.__name__}")
        return cls(**state["settings"]).load_state(state).use(network)

    def use(self, network: Network | None) -> Self:
        """Give a loaded detector its model back."""
        self.context = replace(self.context, network=network)
        return self

    def state(self) -> dict[str, Any]:
        """Everything but the network, as a tree that `whyood.archive` can write."""
        context = self.context
        return {
            "name": self.name,
            "class": type(self).__name__,
            "builtin": type(self).__module__.startswith("whyood.detectors."),
            "settings": self.settings(),
            "widths": self._fitted(),
            "head": None if context.head is None else context.head.state(),
            "context": {key: getattr(context, key) for key in ("classes", "vocabulary", "seed", "keep_images")},
            "learned": {key: value for key, value in vars(self).items() if _is_learned(key)},
        }

    def load_state(self, state: dict[str, Any]) -> Self:
        self.context = Context(head=state["head"] and Head(**state["head"]), **state["context"])
        self._widths = state["widths"]
        vars(self).update({key: value for key, value in state["learned"].items() if _is_learned(key)})
        return self

    # Shared by the methods.

    @property
    def head(self) -> Head:
        """For a method that declares `Need.HEAD`."""
        assert self.context.head is not None
        return self.context.head

    @property
    def network(self) -> Network:
        """For a method that declares `Need.PIXELS`."""
        if self.context.network is None:
            raise UnsuitedError("needs the model itself: use it inside a Monitor, or pass a Context with a network")
        return self.context.network

    def _require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise UsageError(f"{self.name}: {rule}")

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Full precision and no gradients, whatever the caller has on; and refusals that name the method."""
        network = self.context.network
        try:
            with torch.no_grad(), ExitStack() as modes:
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

    def _fitted(self) -> dict[str, int]:
        if self._widths is None:
            raise NotFittedError(f"{self.name} is not fitted yet: call fit first")
        return self._widths

    def _forget(self) -> None:
        """Drop all but the settings, so that nothing learned or cached outlives a new `fit`."""
        if is_dataclass(self):
            self.__dict__ = self.settings()
        self._widths = None

    def _read(self, data: Store | Signals | None, arrays: dict[str, Any], needs: Need, *, fitting: bool) -> Store:
        if data is None:
            data = as_signals(self.taps, **arrays)
            if fitting and not self.spreads_nan:
                require_finite(data)
        elif arrays or not isinstance(data, Store | Signals):
            raise UsageError(f"name the arrays that {self.name} is given, as in features=...")
        store = data if isinstance(data, Store) else Store(data)
        signals, head = store.signals, self.context.head
        unlabelled = fitting and Need.LABELS in needs and signals.labels is None
        wants_logits = unlabelled or Need.LOGITS in needs | self.wants
        if wants_logits and signals.logits is None and signals.features is not None and head is not None:
            store = store.with_columns(logits=logits_of(head, signals.features))
        if Need.LABELS in needs and Need.LOGITS in needs | self.wants and store.signals.logits is not None:
            require_all_named(arrays.get("labels"), store.signals.logits.shape[1])
        for name in _columns(needs):
            if getattr(store.signals, name) is None:
                hint = "give labels or a classifier, or pass logits=" if name == "logits" else f"pass {name}="
                raise UnsuitedError(f"{self.name} needs {name}: {hint}")
        if any(tap.key not in signals.taps for tap in self.taps):
            raise UnsuitedError(f"{self.name} needs inner feature maps: pass layers=[...]")
        return store

    def _batches(self, store: Store, needs: Need) -> Iterable[Signals]:
        """Only what scoring reads. Copying names and pictures for each batch would cost more than scoring."""
        signals, taps = store.signals, self.taps
        present = [name for name in _columns(needs | self.wants) if getattr(signals, name) is not None]
        columns = {name: getattr(signals, name) for name in (*present, "digests")}
        lean = Store(Signals(**columns, taps={tap.key: signals.taps[tap.key] for tap in taps}), store.rows)
        if taps or not present or not set(present) <= {"features", "logits"}:
            return lean.batches()
        # Enough values to fill the processor's cache, or enough wide rows for an efficient matrix product.
        width = sum(columns[name].shape[1] for name in present)
        size = max(_VALUES_AT_ONCE // width, min(2048, 4 * _VALUES_AT_ONCE // width), 1)
        return [lean.signals] if store.rows is None and 0 < len(columns[present[0]]) <= size else lean.batches(size)

    def _with_labels(self, store: Store) -> Store:
        """Without labels, use the predicted classes, or one class where there are no logits either."""
        labels, logits = store.signals.labels, store.signals.logits
        if labels is None:
            zeros = torch.zeros(len(store.signals), dtype=torch.int64)
            return store.with_columns(labels=zeros if logits is None else predicted(logits))
        if logits is not None and labels.max() >= logits.shape[1]:
            raise WhyoodError(f"there is a label {int(labels.max())}, but only {logits.shape[1]} logits")
        return store


@cache
def _columns(needs: Need) -> tuple[str, ...]:
    """The fields of `Signals` that a model must supply for `needs`."""
    return tuple(str(need.name).lower() for need in needs & ~(Need.LABELS | Need.HEAD))


def _is_learned(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
