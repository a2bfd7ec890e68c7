"""Printing figures as Markdown tables."""

from statistics import fmean


def print_table(headings, rows):
    """Print a table, each row as soon as it comes. `headings` are a list, or one text with bars between them."""
    headings = headings.split("|") if isinstance(headings, str) else headings
    print()
    for part in ([headings, ["---"] * len(headings)], rows):
        for row in part:
            cells = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row)
            print(f"| {' | '.join(cells)} |", flush=True)
    print()


def print_by_task(results):
    """Print {task: {method: figure}}, with a row for each method that ends in its mean."""
    rows = {method: [found[method] for found in results.values()] for method in next(iter(results.values()))}
    print_table(["", *results, "mean"], [[method, *row, fmean(row)] for method, row in rows.items()])
