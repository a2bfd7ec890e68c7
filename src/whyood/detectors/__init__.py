"""Detection methods. Each works alone on arrays, or inside a `Monitor`. Higher scores are more unusual."""

from typing import TYPE_CHECKING

from whyood.detectors.base import Context, Detector
from whyood.detectors.registry import DETECTORS, create_detector, find_detector_class
from whyood.errors import NotFittedError, UnsuitedError
from whyood.signals.detections import Detections
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

_NAMES = {location.partition(":")[2]: name for name, location in DETECTORS.items()}

if TYPE_CHECKING:
    from whyood.detectors.auto import Auto
    from whyood.detectors.baselines.adascale import AdaSCALE
    from whyood.detectors.baselines.ash import ASH
    from whyood.detectors.baselines.centroid import Centroid
    from whyood.detectors.baselines.dice import DICE
    from whyood.detectors.baselines.energy import Energy
    from whyood.detectors.baselines.fdbd import FDBD
    from whyood.detectors.baselines.fnrd import FNRD
    from whyood.detectors.baselines.gen import GEN
    from whyood.detectors.baselines.gradnorm import GradNorm
    from whyood.detectors.baselines.gram import Gram
    from whyood.detectors.baselines.klm import KLM
    from whyood.detectors.baselines.knn import KNN
    from whyood.detectors.baselines.maxlogit import MaxLogit
    from whyood.detectors.baselines.mds import MDS
    from whyood.detectors.baselines.mds_plus import MDSPlusPlus, RMDSPlusPlus
    from whyood.detectors.baselines.msp import MSP
    from whyood.detectors.baselines.nci import NCI
    from whyood.detectors.baselines.nnguide import NNGuide
    from whyood.detectors.baselines.odin import ODIN
    from whyood.detectors.baselines.react import ReAct
    from whyood.detectors.baselines.rmds import RMDS
    from whyood.detectors.baselines.scale import SCALE
    from whyood.detectors.baselines.she import SHE
    from whyood.detectors.baselines.vim import ViM
    from whyood.detectors.code import CODE
    from whyood.detectors.patch import Patch
    from whyood.detectors.vcn import VCN
else:

    def __getattr__(name: str) -> type[Detector]:
        """Import a method when it is first asked for, so that `import KNN` loads no other."""
        if name not in _NAMES:
            raise AttributeError(f"module 'whyood.detectors' has no attribute {name!r}")
        return find_detector_class(_NAMES[name])


__all__ = [
    "ASH",
    "CODE",
    "DETECTORS",
    "DICE",
    "FDBD",
    "FNRD",
    "GEN",
    "KLM",
    "KNN",
    "MDS",
    "MSP",
    "NCI",
    "ODIN",
    "RMDS",
    "SCALE",
    "SHE",
    "VCN",
    "AdaSCALE",
    "Auto",
    "Centroid",
    "Context",
    "Detections",
    "Detector",
    "Energy",
    "GradNorm",
    "Gram",
    "MDSPlusPlus",
    "MaxLogit",
    "NNGuide",
    "Need",
    "NotFittedError",
    "Patch",
    "RMDSPlusPlus",
    "ReAct",
    "Signals",
    "Store",
    "Tap",
    "UnsuitedError",
    "ViM",
    "create_detector",
]


def __dir__() -> list[str]:
    return __all__
