"""Visual Concept Networks: an image is judged by the graph of the objects in it."""

from whyood.detectors.vcn.classifier import ConceptClassifier
from whyood.detectors.vcn.detector import VCN
from whyood.detectors.vcn.embedding import Embedding, GraphRule
from whyood.detectors.vcn.scorers import SCORERS, Scorer

__all__ = ["SCORERS", "VCN", "ConceptClassifier", "Embedding", "GraphRule", "Scorer"]
