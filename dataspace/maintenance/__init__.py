"""Garbage collection, integrity checks and purging."""
