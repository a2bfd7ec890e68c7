"""The MDSPlusPlus and RMDSPlusPlus detectors."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.baselines.mds import MDS
from whyood.detectors.baselines.rmds import RMDS
from whyood.signals.signals import Signals


@dataclass
class MDSPlusPlus(MDS):
    """Mahalanobis distance between features of unit length.

    `MDS` on h/‖h‖₂, in both fitting and scoring.
    Müller and Hein, "Mahalanobis++: Improving OOD Detection via Feature Normalization", 2025.

    Args:
        shrinkage: How far the covariance is moved towards a multiple of the identity, from 0 to 1. By default it is
            estimated.
    """

    name = "mds++"

    def _prepare_rows(self, signals: Signals) -> Tensor:
        return normalize(signals.require("features"))


@dataclass
class RMDSPlusPlus(MDSPlusPlus, RMDS):
    """Relative Mahalanobis distance between features of unit length.

    `RMDS` on h/‖h‖₂, in both fitting and scoring.
    Müller and Hein, "Mahalanobis++: Improving OOD Detection via Feature Normalization", 2025.

    Args:
        shrinkage: How far the covariance is moved towards a multiple of the identity, from 0 to 1. By default it is
            estimated.
    """

    name = "rmds++"
    evidence = RMDS.evidence
