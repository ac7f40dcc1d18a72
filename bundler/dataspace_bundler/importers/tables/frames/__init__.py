"""Converts data frames to Parquet, and Arrow tables back to pandas."""
