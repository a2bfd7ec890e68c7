"""Runs the command line, for `python -m whyood`."""

from whyood.cli import main

main()
