"""What the default's benchmarks share: reading a task once, and printing Markdown tables."""

import numpy as np

from whyood.evaluation.metrics import auroc


def read(panel, task):
    train, normal, unusual = task
    return panel.read(train, fitting=True), panel.read(normal), panel.read(unusual)


def panel_aurocs(panel, readings):
    """In percent, for each detector of a fresh panel fitted on all the training images."""
    train, normal, unusual = readings
    fitted = panel.unfitted().fit(train)
    low, high = fitted.score(normal.store), fitted.score(unusual.store)
    return {name: 100 * auroc(low[name], high[name]) for name in low}


def print_rows(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print(flush=True)


def print_by_task(results):
    """`results` is {task: {method: figure}}. It prints a row for each method, with its mean."""
    methods = next(iter(results.values()))
    rows = [[found[method] for found in results.values()] for method in methods]
    print_rows(["", *results, "mean"], [[m, *row, float(np.mean(row))] for m, row in zip(methods, rows, strict=True)])
