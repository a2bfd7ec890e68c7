"""A monitor as one ONNX model. All but the resizing is converted from the code that scores."""

import logging
from importlib.metadata import version

import onnx
import onnx_ir as ir
import torch
from torch import Tensor

from whyood.ensemble.detector_set import DetectorSet
from whyood.errors import UnsuitedError, first_line, join_first
from whyood.extraction.plan import ExtractionPlan
from whyood.models.converted.convert import convert_function
from whyood.models.converted.graphs import join_models
from whyood.models.converted.resizing import PIXELS, convert_resizing
from whyood.models.converted.session import Session
from whyood.models.network import Network
from whyood.models.runtime.onnx import INPUTS
from whyood.monitor.fitted import FittedMonitor
from whyood.signals.signals import Need

log = logging.getLogger(__name__)

_NOT_EXPORTED = {Need.OBJECTS: "needs an object detector", Need.PIXELS: "runs the model again"}
_LARGEST_FILE = 2**31 - 1  # bytes, in ONNX's format
_ROUNDING = 0.01  # the most that a converted score may be off, as a share of it plus the normal scores' spread


def require_exportable(detectors: DetectorSet) -> None:
    """Refuse, by name, the scoring detectors that need more than one pass of the backbone."""
    faults = [
        f"{name} {fault}"
        for name, detector in detectors.scoring.items()
        for need, fault in _NOT_EXPORTED.items()
        if need in detector.scoring_needs
    ]
    if faults:
        raise UnsuitedError(f"the monitor can't be exported, since {join_first(faults)}: fit it with other detectors")


def export_monitor(monitor: FittedMonitor, plan: ExtractionPlan, rate: float) -> bytes:
    """Return the ONNX file of a monitor that flags at `rate`. `plan` is for scoring, with a network on the CPU."""
    network = plan.network
    assert network is not None
    if not monitor.calibration.reaches(rate):
        raise UnsuitedError("the monitor can't be exported, since it has too few normal images to give verdicts")
    if plan.rules.only_preprocessed:
        raise UnsuitedError("the monitor can't be exported, since it doesn't know how to resize: fit with preprocess=")
    backbone = network.convert(plan.needs, plan.taps)
    normalising = convert_function(lambda pixels: {INPUTS: network.normalise(pixels)}, {PIXELS: network.synthetic[:1]})
    parts = [
        convert_resizing(network.preprocess, plan.get_side("pixels")),
        ir.to_proto(normalising),
        onnx.load_from_string(backbone),
        _convert_judging(monitor, plan, network, Session(backbone), rate),
    ]
    if sum(part.ByteSize() for part in parts) > _LARGEST_FILE:
        raise UnsuitedError("the monitor can't be exported, since an ONNX file holds at most 2 GB: use a smaller model")
    model = join_models(parts, "whyood")
    model.producer_version = version("whyood")
    detectors = ", ".join(detector.spec for detector in monitor.ensemble.detectors.scoring.values())
    facts = {"false_alarm": rate, "threshold": monitor.calibration.threshold(rate), "detectors": detectors}
    facts |= {"preprocess": network.preprocess, "draft_side": 2 * plan.get_side("pixels")}
    onnx.helper.set_model_props(model, {name: str(fact) for name, fact in facts.items()})
    for kind, (black, white) in (plan.rules.rendering.windows or {}).items():
        log.warning(
            "The exported monitor takes 8 bits: scale %s values so that %g is 0 and %g is 255.", kind, black, white
        )
    return model.SerializeToString()


def _convert_judging(
    monitor: FittedMonitor, plan: ExtractionPlan, network: Network, backbone: Session, rate: float
) -> onnx.ModelProto:
    """Convert all that follows the backbone on one synthetic image, and check the result on the other."""
    example, other = (
        {INPUTS: inputs} | backbone({INPUTS: inputs}) for inputs in network.normalise(network.synthetic).split(1)
    )
    detectors = monitor.ensemble.detectors.scoring
    suspects = list(detectors)  # those that a failure is laid to

    def judge(*values: Tensor) -> dict[str, Tensor]:
        given = dict(zip(example, values, strict=True))
        signals = monitor.ensemble.add_logits(network.read_converted(given[INPUTS], given, plan.needs, plan.taps))
        columns, heats = [], []
        for name, detector in detectors.items():
            suspects[:] = [name]
            columns.append(detector.score_batch(signals))
            heats.append(detector.compute_heat(signals))
        suspects[:] = detectors
        scores, p_values = monitor.rank_scores(torch.stack(columns, 1), monitor.compute_rises(signals))
        outputs = {"score": scores[0], "p_value": p_values[0], "is_ood": ~(p_values[0] > rate)}  # NaN is flagged
        return outputs | next(({"heat": heat[0]} for heat in heats if heat is not None), {})

    try:
        model = ir.to_proto(convert_function(judge, example))
        with torch.no_grad():
            found, expected = Session(model.SerializeToString())(other)["score"], judge(*other.values())["score"]
        if abs(found - expected) > _ROUNDING * (abs(expected) + monitor.calibration.scores.std()):
            raise ValueError(f"it then scores {found:.4g} in place of {expected:.4g}")
    except Exception as error:  # whatever a detector's own code, torch or ONNX Runtime raises
        names = join_first(suspects)
        raise UnsuitedError(
            f"the monitor can't be exported, since {names} doesn't convert: {first_line(error)}"
        ) from error
    return model
