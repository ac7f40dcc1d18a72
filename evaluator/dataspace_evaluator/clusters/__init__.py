"""The places where execs run: this machine, Dask and EC2."""
