"""Reading users' own data: local paths, S3 objects and web URLs."""
