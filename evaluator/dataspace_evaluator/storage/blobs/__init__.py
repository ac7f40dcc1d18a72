"""Blob stores, which hold bytes by digest: on disk, in S3, and in tiers."""
