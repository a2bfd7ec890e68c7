"""Detectors by name. A new method is one file and one line here."""

from difflib import get_close_matches
from importlib import import_module
from typing import Any

from whyood.detectors.base import Detector
from whyood.detectors.settings import parse, setting_names
from whyood.errors import UsageError, WhyoodError
from whyood.plugins import import_named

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


def detector_class(name: str) -> type[Detector]:
    if name not in DETECTORS:
        close = [_ALSO_CALLED.get(match, match) for match in get_close_matches(name, [*DETECTORS, *_ALSO_CALLED], 1)]
        hint = f"did you mean {close[0]}?" if close else "`whyood list detectors` shows them"
        raise UsageError(f"there is no detector {name!r}; {hint}")
    module, _, attribute = DETECTORS[name].partition(":")
    return getattr(import_module(f"whyood.detectors.{module}"), attribute)


def create(spec: str | Detector) -> Detector:
    """A new, unfitted detector from `name`, `name:k=10,...`, `module:Class`, `module:Class:k=10` or another."""
    if isinstance(spec, Detector):
        return type(spec)(**spec.settings())
    if not isinstance(spec, str):
        raise UsageError(f"a detector is a name or a Detector instance, not {spec!r}")
    name, _, rest = (part.strip() for part in spec.partition(":"))
    attribute, _, settings = rest.partition(":")
    if attribute.isidentifier() and name.lower() not in DETECTORS:
        kind, rest = import_named(name, attribute), settings
        if not (isinstance(kind, type) and issubclass(kind, Detector)):
            raise UsageError(f"{name}:{attribute} is not a subclass of whyood.detectors.Detector")
    else:
        kind = detector_class(name.lower())
    return kind(**parse(kind, rest, kind.name))


def restore(state: dict[str, Any], own: tuple[type[Detector], ...] = ()) -> Detector:
    """Rebuild a fitted detector. A user's class must be among `own`: a saved name is never imported."""
    if state["builtin"]:
        kind = detector_class(state["name"])
    else:
        kinds = [kind for kind in own if kind.__name__ == state["class"]]
        if not kinds:
            raise WhyoodError(
                f"this file uses your own detector {state['class']}, and files never import code: pass it "
                f"again, with --detector module:{state['class']} or detectors=[...]"
            )
        kind = kinds[0]
    settings = {key: state["settings"][key] for key in setting_names(kind) if key in state["settings"]}
    return kind(**settings).load_state(state)
