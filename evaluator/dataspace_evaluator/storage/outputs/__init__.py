"""Writing results to users' own paths and buckets."""
