"""A monitor as one ONNX model. All but the resizing is converted from the code that scores."""

import logging
from dataclasses import replace
from functools import partial
from importlib.metadata import version

import onnx
import onnx_ir as ir
import torch
from torch import Tensor

from whyood.ensemble.detector_set import DetectorSet
from whyood.errors import UnsuitedError, first_line, join_first
from whyood.extraction.plan import ExtractionPlan
from whyood.models.converted.convert import convert_function
from whyood.models.converted.graphs import join_models, repeat_model
from whyood.models.converted.resizing import PIXELS, ZOOMED_PIXELS, convert_resizing
from whyood.models.converted.session import Session
from whyood.models.network import Network
from whyood.models.runtime.fingerprints import make_synthetic_images
from whyood.models.runtime.onnx import INPUTS, run_converted
from whyood.models.zoom import Zoom
from whyood.monitor.fitted import FittedMonitor
from whyood.signals.signals import Need, Signals

log = logging.getLogger(__name__)

_NOT_EXPORTED = {Need.OBJECTS: "needs an object detector", Need.PIXELS: "runs the model again"}
_TILES = "tiles' "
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
    parts = _convert_models(plan, network)
    parts.append(_convert_judging(monitor, plan, network, parts[1:], rate))
    if sum(part.ByteSize() for part in parts) > _LARGEST_FILE:
        raise UnsuitedError("the monitor can't be exported, since an ONNX file holds at most 2 GB: use a smaller model")
    model = join_models(parts, "whyood")
    model.producer_version = version("whyood")
    detectors = ", ".join(detector.spec for detector in monitor.ensemble.detectors.scoring.values())
    facts = {"false_alarm": rate, "threshold": monitor.calibration.threshold(rate), "detectors": detectors}
    facts |= {"preprocess": network.preprocess, "draft_side": 2 * plan.get_side("pixels")}
    if plan.rules.roi:
        facts["roi"] = plan.rules.roi
    onnx.helper.set_model_props(model, {name: str(fact) for name, fact in facts.items()})
    for kind, (black, white) in (plan.rules.rendering.windows or {}).items():
        log.warning(
            "The exported monitor takes 8 bits: scale %s values so that %g is 0 and %g is 255.", kind, black, white
        )
    return model.SerializeToString()


def _convert_models(plan: ExtractionPlan, network: Network) -> list[onnx.ModelProto]:
    """Convert the resizing, the normalising, the backbone, and the backbone for each tile of any zoomed view."""
    zoom = plan.rules.zoom

    def normalise(pixels: Tensor, zoomed: Tensor | None = None) -> dict[str, Tensor]:
        tiles = {_TILES + INPUTS: network.normalise(zoom.split(zoomed))[:, None]} if zoom and zoomed is not None else {}
        return {INPUTS: network.normalise(pixels)} | tiles

    parts = [
        convert_resizing(network.preprocess, plan.get_side("pixels"), plan.rules.roi, zoom),
        ir.to_proto(convert_function(normalise, _make_examples(network, zoom)[0])),
        onnx.load_from_string(network.convert(plan.needs, [tap for tap in plan.taps if not tap.zoomed])),
    ]
    zoomed = [tap for tap in plan.taps if tap.zoomed]
    return [*parts, repeat_model(network.convert_for_tiles(zoom.tile, zoomed), _TILES)] if zoom else parts


def _make_examples(network: Network, zoom: Zoom | None) -> list[dict[str, Tensor]]:
    """Return what the resizing would give for each synthetic image."""
    return [
        {PIXELS: network.preprocess(image)[None]}
        | ({ZOOMED_PIXELS: zoom.adapt(network.preprocess)(image)[None]} if zoom else {})
        for image in make_synthetic_images()
    ]


def _read_outputs(outputs: dict[str, Tensor], plan: ExtractionPlan, network: Network) -> Signals:
    """Turn what the converted models gave for one image into its signals."""
    signals = network.read_converted(outputs[INPUTS], outputs, plan.needs, [t for t in plan.taps if not t.zoomed])
    if not (zoom := plan.rules.zoom):
        return signals
    tiles = {name.removeprefix(_TILES): value[:, 0] for name, value in outputs.items() if name.startswith(_TILES)}
    forward = partial(run_converted, lambda _: tiles)
    zoomed = {t.key: [zoom.join(network.read_tiles(forward, tiles[INPUTS], t))] for t in plan.taps if t.zoomed}
    return replace(signals, taps={**signals.taps, **zoomed})


def _convert_judging(
    monitor: FittedMonitor, plan: ExtractionPlan, network: Network, models: list[onnx.ModelProto], rate: float
) -> onnx.ModelProto:
    """Convert all that follows the `models` on one synthetic image, and check the result on the other."""
    example, other = _make_examples(network, plan.rules.zoom)
    for model in models:
        session = Session(model.SerializeToString())
        for values in (example, other):
            values |= session({value.name: values[value.name] for value in model.graph.input})
    example, other = (
        {k: v for k, v in values.items() if k not in (PIXELS, ZOOMED_PIXELS)} for values in (example, other)
    )
    detectors = monitor.ensemble.detectors.scoring
    suspects = list(detectors)  # those that a failure is laid to

    def judge(*values: Tensor) -> dict[str, Tensor]:
        signals = monitor.ensemble.add_logits(_read_outputs(dict(zip(example, values, strict=True)), plan, network))
        columns = []
        for name, detector in detectors.items():
            suspects[:] = [name]
            columns.append(detector.score_batch(signals))
        suspects[:] = detectors
        scores, p_values = monitor.rank_scores(torch.stack(columns, 1), monitor.compute_rises(signals))
        outputs = {"score": scores[0], "p_value": p_values[0], "is_ood": ~(p_values[0] > rate)}  # NaN is flagged
        return outputs if (heat := monitor.compute_heat(signals, rate)) is None else outputs | {"heat": heat[0]}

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
