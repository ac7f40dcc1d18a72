"""Renting machines from EC2, as a Dask cluster that ends itself."""
