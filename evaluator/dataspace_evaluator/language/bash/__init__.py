"""A scanner and a parser for the bash scripts that execs run."""
