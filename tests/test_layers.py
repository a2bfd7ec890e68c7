"""Imports flow one way, and the command line's help imports nothing heavy."""

import ast
import subprocess
import sys
from pathlib import Path

import whyood

ROOT = Path(whyood.__file__).parent
LAYERS = [
    *("io", "cluster", "signals", "images", "models", "extraction", "graphs", "detectors", "ensemble", "results"),
    *("monitor", "evaluation", "report", "serve", "cli"),
]
# Results and explanations draw themselves, by an import inside the method.
LAZY = {("results", "report"), ("evaluation", "report")}


def imported(source):
    """Each whyood package that `source` imports, and whether it does so inside a function."""
    tree = ast.parse(source)
    lazy = {id(n) for f in ast.walk(tree) if isinstance(f, ast.FunctionDef) for n in ast.walk(f)}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for parts in (name.split(".") for name in names):
            if parts[0] == "whyood" and len(parts) > 1:
                yield {"Monitor": "monitor", "Results": "monitor"}.get(parts[1], parts[1]), id(node) in lazy


def faults(layer, source):
    """A module at the top, whose layer is None, imports no layer but `io`."""
    allowed = LAYERS[: LAYERS.index(layer) + 1] if layer else ["io"]
    if layer == "graphs":
        allowed = ["graphs"]
    return [
        other
        for other, lazy in imported(source)
        if other in LAYERS and other not in allowed and not (lazy and (layer, other) in LAZY)
    ]


def test_the_check_finds_an_upward_import():
    assert faults("models", "from whyood.monitor import Monitor") == ["monitor"]
    assert faults("images", "def f():\n    import whyood.report.html") == ["report"]
    assert faults("monitor", "from whyood import report") == ["report"]
    assert faults("results", "def f():\n    from whyood.report import page") == []


def test_every_package_is_a_layer():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} <= set(LAYERS)


def test_each_layer_imports_only_those_above_it():
    found = {}
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py", ROOT / "__main__.py"}:
        layer, *rest = path.relative_to(ROOT).parts
        if wrong := faults(layer if rest else None, path.read_text()):
            found[str(path.relative_to(ROOT))] = wrong
    assert found == {}


def test_help_imports_nothing_heavy():
    code = "import sys, whyood.cli; print(sorted({'torch', 'numpy', 'PIL', 'pyarrow', 'fastapi'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
