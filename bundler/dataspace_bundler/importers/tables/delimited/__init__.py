"""Reads CSV, TSV and other delimited text, and writes it as canonical CSV."""
