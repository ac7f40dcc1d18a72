"""Errors, digests, threads and other small tools that every layer uses."""
