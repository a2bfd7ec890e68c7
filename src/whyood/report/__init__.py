"""Draws explanations, results and evaluations, as HTML and PNG."""
