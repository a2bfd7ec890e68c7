"""The Visual Concept Networks detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.numerics.neighbours import sample_rows
from whyood.detectors.vcn.bank import Bank
from whyood.detectors.vcn.embedding import Embedding, GraphRule
from whyood.detectors.vcn.evidence import ConceptEvidence, ConceptSummary, Scene
from whyood.detectors.vcn.findings import find_changes
from whyood.detectors.vcn.scorers import SCORERS, Scorer
from whyood.detectors.vcn.wording import write_sentence
from whyood.errors import UnsuitedError, UsageError
from whyood.graphs import ConceptGraph, make_embedder
from whyood.signals.detections import Detections
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store


@dataclass
class VCN(Detector):
    """How unusual the objects in an image are, and the way they lie to each other.

    The objects make a graph, an embedder makes that a row of numbers, and a scorer judges the row. Ganguly, Gupta and
    Chaudhary, "Visual Concept Networks", 2024.

    Args:
        embedder: A name from `whyood.graphs.EMBEDDERS`.
        scorer: The model on the rows. "auto" is "logistic" with examples of unusual images, and else "prototypes".
        weighted: Whether edges are weighted by the objects' distance and overlap.
        merge: How the weights of several objects of the same two concepts become one.
        threshold: The score from which a box makes a node. By default, the object model's own.
        one_name: Whether an object that is found under several names is a node under the surest only.
        bank: The most normal graphs to keep for explanations.

    Example:
        >>> vcn = VCN().fit(objects=normal, vocabulary=words)
        >>> vcn.explain(new[0]).sentence
    """

    embedder: str = "relations"
    scorer: Literal["auto", "prototypes", "mahalanobis", "ocsvm", "logistic", "boosting", "forest"] = "auto"
    weighted: bool = True
    merge: Literal["max", "mean", "sum"] = "max"
    threshold: float | None = None
    one_name: bool = True
    bank: int = 1000

    needs = Need.OBJECTS
    wants = Need.LABELS
    evidence = "its objects are unlike those of normal images"

    @property
    def accepts_ood(self) -> bool:
        """Whether its scorer can learn from unusual examples."""
        return self.scorer == "auto" or self.uses_ood

    @property
    def uses_ood(self) -> bool:
        """Whether its scorer is a supervised one."""
        name = self.scorer_["name"] if hasattr(self, "scorer_") else self.scorer
        return name != "auto" and SCORERS[name].supervised

    def _check_settings(self) -> None:
        make_embedder(self.embedder)
        self._require(self.threshold is None or 0 < self.threshold <= 1, "threshold must be above 0 and at most 1")
        self._require(self.bank >= 1, "bank must be at least 1")

    def _fit(self, data: Store) -> None:
        context = self.context
        if not context.vocabulary:
            raise UsageError("vcn needs the names that the objects' concepts index: pass vocabulary=")
        examples = self._make_graphs(context.ood) if context.ood and self.accepts_ood else []
        name = self.scorer if self.scorer != "auto" else "logistic" if examples else "prototypes"
        if SCORERS[name].supervised and not examples:
            raise UnsuitedError(f"with scorer={name} learns from examples of unusual images: give some with --ood")
        data = data.sort_by_digest()
        graphs = self._make_graphs(data)
        embedding, rows = Embedding.fit(self.embedder, graphs + examples, context.seed)
        labels = None if data.signals.labels is None else data.gather("labels").numpy()
        if examples:
            labels = np.repeat([0, 1], [len(graphs), len(examples)])
        self.embedding_ = embedding.state()
        self.scorer_ = SCORERS[name](context.seed).fit(rows, labels).state()
        kept = sample_rows(data, self.bank, context.seed).take(slice(None))
        self.bank_ = Bank.pack(kept, self._rule, context.keep_images)

    def _score(self, signals: Signals) -> Tensor:
        return torch.from_numpy(self._score_graphs(self._make_graphs(Store(signals))))

    def decide(self, objects: Sequence[Detections]) -> np.ndarray:
        """Tell which images the scorer itself calls unusual, as in the paper. A monitor calibrates instead.

        Args:
            objects: The objects found in each image.

        Returns:
            True for each unusual image.

        Raises:
            NotFittedError: `fit` has not been called.
        """
        return self.score(objects=objects) > self._scorer.cut_

    def reasons(self, signals: Signals) -> list[str]:
        """Name the concepts and relations that raise each image's score."""
        return [self.explain(signals[row : row + 1]).sentence for row in range(len(signals))]

    def explain(self, signals: Signals | Detections) -> ConceptEvidence:
        """Show the nearest normal graph, and the concepts and relations that raise one image's score.

        Args:
            signals: The objects of one image, or its signals.

        Returns:
            The findings, a sentence, and the two graphs.

        Raises:
            NotFittedError: `fit` has not been called.
        """
        self._require_fitted()
        found = signals if isinstance(signals, Detections) else _require_objects(signals)[0]
        bank, (graph,) = self._bank, self._rule([found])
        rows = self._embedding([graph])
        nearest = bank.find_nearest(graph, rows[0])
        findings = find_changes(
            graph,
            found.size,
            bank.graphs[nearest],
            bank.find_norms(rows[0]),
            bank.names,
            self._rule,
            self._score_graphs,
        )
        text = write_sentence(findings, empty=not len(found))
        scene = Scene.of(graph, bank.names, found.size)
        return ConceptEvidence(float(self._scorer.score(rows)[0]), text, findings, scene, bank.make_scene(nearest))

    def describe(self) -> ConceptSummary:
        """The usual concepts of each class, and its most typical image."""
        self._require_fitted()
        return self._bank.summarise()

    def _make_graphs(self, data: Store) -> list[ConceptGraph]:
        data = Store(Signals(objects=_require_objects(data.signals)), data.rows)
        return self._rule(_require_objects(data.take(slice(None))))

    def _score_graphs(self, graphs: Sequence[ConceptGraph]) -> np.ndarray:
        return self._scorer.score(self._embedding(graphs))

    @property
    def _rule(self) -> GraphRule:
        return GraphRule(len(self.context.vocabulary), self.weighted, self.merge, self.threshold, self.one_name)

    @cached_property
    def _embedding(self) -> Embedding:
        return Embedding.restore(self.embedding_)

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer.restore(self.scorer_)

    @cached_property
    def _bank(self) -> Bank:
        return Bank(self.bank_, self._rule, self._embedding, self.context)


def _require_objects(signals: Signals) -> Sequence[Detections]:
    if signals.objects is None:
        raise UnsuitedError("needs objects: pass objects=")
    return signals.objects
