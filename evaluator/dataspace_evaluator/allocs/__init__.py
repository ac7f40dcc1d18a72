"""Places where execs run."""
