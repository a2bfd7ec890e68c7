"""Measuring detectors: on your own sets, under perturbation, and by published protocols."""

from whyood.evaluation.comparison import Evaluation, evaluate
from whyood.evaluation.consistency import Consistency, perturb
from whyood.evaluation.outcome import Benchmark
from whyood.evaluation.protocols.defects import Defects, defects
from whyood.evaluation.protocols.open_set import open_set
from whyood.evaluation.protocols.openood import openood
from whyood.evaluation.protocols.scene_pairs import ScenePairs, scene_pairs
from whyood.evaluation.protocols.wordnet import wordnet
from whyood.evaluation.training import Recipe, train_classifier

__all__ = [
    "Benchmark",
    "Consistency",
    "Defects",
    "Evaluation",
    "Recipe",
    "ScenePairs",
    "defects",
    "evaluate",
    "open_set",
    "openood",
    "perturb",
    "scene_pairs",
    "train_classifier",
    "wordnet",
]
