"""Loads a module of any kind, from a file, a bundle or the catalog."""
