"""`python -m dataspace`."""

from .cli.main import main

main()
