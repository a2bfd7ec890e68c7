"""Every name in the manual has explicit, typed and documented parameters, and the exports have their types."""

import inspect
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name

import pytest

import whyood
from whyood import Monitor, UsageError, detectors, evaluation
from whyood.detectors.contract import CHECKS
from whyood.models.options import ModelOptions

NAMES = {
    "whyood": "Monitor Preprocess Explanation Description Summary RegionBox Detections progress.shown",
    "whyood:Monitor": "fit score check recalibrate explain heat_maps save load",
    "whyood:Results": "rates to_pandas to_arrow save load concat report copy_flagged most_unusual "
    "mask save_boxes save_masks",
    "whyood:Explanation": "save to_dict",
    "whyood.detectors": "Tap Context CODE.explain VCN.explain VCN.decide Store.batches",
    "whyood.detectors:Detector": "fit score explain describe reasons save load",
    "whyood.detectors.statistics": " ".join(
        f"{kind}.{method}"
        for kind in ("Means", "Moments", "Ranges", "Percentile")
        for method in ("update", "merge", "compute")
    ),
    "whyood.detectors.contract": "check_detector " + " ".join(check.__name__ for check in CHECKS),
    "whyood.detectors.vcn": "ConceptClassifier",
    "whyood.detectors.vcn:ConceptClassifier": "fit predict predict_proba save load",
    "whyood.graphs": "ConceptGraph NetLSD NetLSD.fit NetLSD.transform",
    "whyood.graphs:ConceptGraph": "from_boxes from_networkx to_networkx",
    "whyood.models.backbone": "open_backbone",
    "whyood.models.network": "Network Network.run",
    "whyood.models.objects": "open_finder finder.ObjectFinder.prepare",
    "whyood.evaluation": "evaluate perturb defects openood open_set scene_pairs wordnet train_classifier Recipe",
    "whyood.evaluation:Evaluation": "of save report",
    "whyood.evaluation.metrics": "auroc aupr_in aupr_out average_precision fpr95_ood_accepted fpr95_id_rejected "
    "verdict_metrics interval one_vs_rest",
    "whyood.serve": "create_app Limits",
    "whyood.archive": "read_archive",
}
PUBLIC = [f"{owner}{'.' if ':' in owner else ':'}{name}" for owner, names in NAMES.items() for name in names.split()]
PUBLIC += [f"whyood.detectors:{location.partition(':')[2]}" for location in detectors.DETECTORS.values()]


def read_section(text, titles):
    found = re.search(rf"^(?:{titles}):\n((?:    .*\n?)+)", text, re.MULTILINE)
    return found[1] if found else ""


@pytest.mark.parametrize("name", PUBLIC)
def test_each_parameter_and_the_result_are_typed_and_documented(name):
    found = resolve_name(name)
    signature, text = inspect.signature(found), inspect.getdoc(found)
    parameters = [parameter for key, parameter in signature.parameters.items() if key != "self"]
    documented = re.findall(r"^    (\w+): ", read_section(text, "Args|Attributes"), re.MULTILINE)
    assert documented == [parameter.name for parameter in parameters]
    assert all(p.annotation is not p.empty and p.kind is not p.VAR_KEYWORD for p in parameters)
    if not inspect.isclass(found) and signature.return_annotation is not None and "shown" not in name:
        assert read_section(text, "Returns|Yields")


@pytest.mark.parametrize("function", [Monitor, evaluation.evaluate, evaluation.openood, evaluation.open_set])
def test_front_calls_take_every_model_option_with_its_default(function):
    parameters = inspect.signature(function).parameters
    assert all(parameters[option.name].default == option.default for option in fields(ModelOptions))


@pytest.mark.parametrize(
    ("call", "right"),
    [
        (lambda: Monitor(false_alarms=0.1), "false_alarm"),
        (lambda: Monitor().fit("normal", label="none"), "labels"),
        (lambda: Monitor.load("file", devise="cpu"), "device"),
        (lambda: evaluation.evaluate("a", "b", "c", detector="knn"), "detectors"),
        (lambda: detectors.KNN(metrik="cosine"), "metric"),
        (lambda: detectors.KNN().score(feature=[[1]]), "features"),
    ],
)
def test_a_mistyped_keyword_suggests_the_right_one(call, right):
    with pytest.raises(UsageError, match=f"did you mean {right}"):
        call()


@pytest.mark.parametrize("package", [whyood, detectors])
def test_each_export_is_there(package):
    assert all(getattr(package, name) for name in package.__all__)


def test_a_type_checker_knows_the_exports_and_their_results(tmp_path):
    revealed = {
        "KNN": r"def \(k: .*KNN",
        "KNN().fit(features=[[1.0]])": r"[\w.]*\.KNN",
        "CODE().explain()": r"[\w.]*\.PatternEvidence",
        "Monitor().fit('normal').explain('new.jpg')": r"[\w.]*\.Explanation",
        "Monitor.load('file').explain()": r"[\w.]*\.Description",
        "Monitor().score('new')[:3]": r"[\w.]*\.Results",
    }
    program = "from whyood import Monitor\nfrom whyood.detectors import CODE, KNN\n"
    program += "".join(f"reveal_type({expression})\n" for expression in revealed) + "Monitor(false_alarm='low')\n"
    (tmp_path / "program.py").write_text(program)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    printed = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    found = re.findall(r'Revealed type is "(.*)"', printed)
    assert all(re.fullmatch(*pair) for pair in zip(revealed.values(), found, strict=True)), printed
    assert 'Argument "false_alarm" to "Monitor" has incompatible type' in printed
