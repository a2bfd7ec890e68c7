"""Which of several distributions an image came from, by the objects in it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from whyood.archive import read_archive, write_archive
from whyood.detectors.vcn.embedding import Embedding, GraphRule
from whyood.detectors.vcn.scorers import SCORERS, Scorer, SupervisedScorer
from whyood.errors import NotFittedError, UsageError, WhyoodError
from whyood.io.atomic import StrPath
from whyood.signals.detections import Detections


@dataclass
class ConceptClassifier:
    """Tells which of several classes an image is from, by the objects in it.

    Args:
        embedder: A name from `whyood.graphs.EMBEDDERS`.
        scorer: "logistic", "boosting" or "forest".
        weighted: Whether edges are weighted by the objects' distance and overlap.
        seed: Seeds every random choice.

    Example:
        >>> ConceptClassifier().fit(objects, labels, vocabulary).predict(new)
    """

    embedder: str = "relations"
    scorer: str = "logistic"
    weighted: bool = True
    seed: int = 0

    def fit(self, objects: Sequence[Detections], labels: Sequence[Any], vocabulary: Sequence[str]) -> Self:
        """Learn the classes. `classes_` then lists them in sorted order.

        Args:
            objects: The objects found in each image.
            labels: A name or number for each image.
            vocabulary: The names that the objects' concept numbers stand for.

        Returns:
            This classifier, fitted.

        Raises:
            UsageError: The embedder or the scorer is unknown.
            WhyoodError: The labels don't match the images, or are all the same.
        """
        supervised = [name for name, kind in SCORERS.items() if kind.supervised]
        if self.scorer not in supervised:
            raise UsageError(f"the scorer must be {' or '.join(supervised)}, not {self.scorer!r}")
        classes, numbers = np.unique(labels, return_inverse=True)
        if len(labels) != len(objects) or len(classes) < 2:
            raise WhyoodError(f"give one label for each of the {len(objects)} images, of at least two classes")
        self._rule = GraphRule(len(vocabulary), self.weighted)
        self._embedding, rows = Embedding.fit(self.embedder, self._rule(objects), self.seed)
        self._model = SCORERS[self.scorer](self.seed).fit(rows, numbers)
        self.classes_ = classes
        return self

    def predict_proba(self, objects: Sequence[Detections]) -> np.ndarray:
        """Estimate each class's probability, taking all as equally likely beforehand.

        Args:
            objects: The objects found in each image.

        Returns:
            An array (images, classes), in the order of `classes_`.

        Raises:
            NotFittedError: `fit` has not been called.
        """
        self._check_fitted()
        assert isinstance(self._model, SupervisedScorer)
        return self._model.probabilities(self._embedding(self._rule(objects)))

    def predict(self, objects: Sequence[Detections]) -> np.ndarray:
        """Choose the likeliest class of each image.

        Args:
            objects: The objects found in each image.

        Returns:
            A label for each image.

        Raises:
            NotFittedError: `fit` has not been called.
        """
        best = self.predict_proba(objects).argmax(axis=1)
        return self.classes_[best]

    def save(self, path: StrPath) -> None:
        """Write the fitted classifier to one file, without pickle.

        Args:
            path: The file to write.

        Raises:
            NotFittedError: `fit` has not been called.
            WhyoodError: The file can't be written. An earlier one is left as it was.
        """
        self._check_fitted()
        parts = {"rule": asdict(self._rule), "embedding": self._embedding.state(), "model": self._model.state()}
        write_archive(path, "classifier", {"settings": asdict(self), "classes": self.classes_.tolist(), **parts})

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a classifier that `save` wrote.

        Args:
            path: Its file.

        Returns:
            The fitted classifier.

        Raises:
            WhyoodError: The file is missing or damaged, or holds something else.
        """
        state = read_archive(path, "classifier")
        loaded = cls(**state["settings"])
        loaded._rule, loaded._embedding = GraphRule(**state["rule"]), Embedding.restore(state["embedding"])
        loaded._model, loaded.classes_ = Scorer.restore(state["model"]), np.array(state["classes"])
        return loaded

    def _check_fitted(self) -> None:
        if not hasattr(self, "classes_"):
            raise NotFittedError("the classifier is not fitted yet: call fit first")
