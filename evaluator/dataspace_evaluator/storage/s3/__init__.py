"""The S3 client that the shared store, sources and outputs have in common."""
