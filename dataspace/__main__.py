"""Runs the command line for `python -m dataspace`."""

from .cli.main import main

main()
