"""Detectors by name. A new method is one file and one line here."""

from difflib import get_close_matches
from importlib import import_module
from typing import Any

from whyood.detectors.base import Detector
from whyood.detectors.settings import list_settings, parse_detector_settings
from whyood.errors import UsageError, WhyoodError
from whyood.specs import import_user_code

DETECTORS = {
    "code": "code:CODE",
    "auto": "auto:Auto",
    "vcn": "vcn:VCN",
    "msp": "baselines.msp:MSP",
    "maxlogit": "baselines.maxlogit:MaxLogit",
    "energy": "baselines.energy:Energy",
    "odin": "baselines.odin:ODIN",
    "mds": "baselines.mds:MDS",
    "gram": "baselines.gram:Gram",
    "gradnorm": "baselines.gradnorm:GradNorm",
    "react": "baselines.react:ReAct",
    "klm": "baselines.klm:KLM",
    "vim": "baselines.vim:ViM",
    "knn": "baselines.knn:KNN",
    "dice": "baselines.dice:DICE",
    "fnrd": "baselines.fnrd:FNRD",
    "rmds": "baselines.rmds:RMDS",
    "mds++": "baselines.mds_plus:MDSPlusPlus",
    "rmds++": "baselines.mds_plus:RMDSPlusPlus",
    "gen": "baselines.gen:GEN",
    "ash": "baselines.ash:ASH",
    "scale": "baselines.scale:SCALE",
    "adascale": "baselines.adascale:AdaSCALE",
    "she": "baselines.she:SHE",
    "nnguide": "baselines.nnguide:NNGuide",
    "fdbd": "baselines.fdbd:FDBD",
    "nci": "baselines.nci:NCI",
    "centroid": "baselines.centroid:Centroid",
    "patch": "patch:Patch",
}

# What papers and other libraries call them.
_ALSO_CALLED = {
    "mahalanobis": "mds",
    "mahalanobis++": "mds++",
    "maxsoftmax": "msp",
    "ebo": "energy",
    "mls": "maxlogit",
    "klmatching": "klm",
    "default": "auto",
}


def find_detector_class(name: str) -> type[Detector]:
    """Import the class of a built-in detector. An unknown name gets a UsageError that suggests another."""
    if name not in DETECTORS:
        close = [_ALSO_CALLED.get(match, match) for match in get_close_matches(name, [*DETECTORS, *_ALSO_CALLED], 1)]
        hint = f"did you mean {close[0]}?" if close else "`whyood list detectors` shows them"
        raise UsageError(f"there is no detector {name!r}; {hint}")
    module, _, attribute = DETECTORS[name].partition(":")
    return getattr(import_module(f"whyood.detectors.{module}"), attribute)


def create_detector(spec: str | Detector) -> Detector:
    """Make an unfitted detector from `name`, `name:k=10,...`, `module:Class` or `module:Class:k=10`, or copy one."""
    if isinstance(spec, Detector):
        return spec.copy_unfitted()
    if not isinstance(spec, str):
        raise UsageError(f"a detector is a name or a Detector instance, not {spec!r}")
    name, _, rest = (part.strip() for part in spec.partition(":"))
    attribute, _, settings = rest.partition(":")
    if attribute.isidentifier() and name.lower() not in DETECTORS:
        with import_user_code(name, attribute) as kind:
            if not (isinstance(kind, type) and issubclass(kind, Detector)):
                raise UsageError(f"{name}:{attribute} is not a subclass of whyood.detectors.Detector")
            return kind(**parse_detector_settings(kind, settings, kind.name))
    kind = find_detector_class(name.lower())
    return kind(**parse_detector_settings(kind, rest, kind.name))


def restore_detector(state: dict[str, Any], user_classes: tuple[type[Detector], ...] = ()) -> Detector:
    """Rebuild a fitted detector. A user's class must be among `user_classes`: a saved name is never imported."""
    if state["builtin"]:
        kind = find_detector_class(state["name"])
    else:
        kinds = [kind for kind in user_classes if kind.__name__ == state["class"]]
        if not kinds:
            raise WhyoodError(
                f"this file uses your own detector {state['class']}, and files never import code: pass it "
                f"again, with --detector module:{state['class']} or detectors=[...]"
            )
        kind = kinds[0]
    settings = {key: state["settings"][key] for key in list_settings(kind) if key in state["settings"]}
    return kind(**settings).load_state(state)
