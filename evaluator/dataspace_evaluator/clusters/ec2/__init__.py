"""A Dask cluster of machines rented from EC2, each of which terminates itself when it is idle."""
