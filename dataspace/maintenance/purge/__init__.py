"""Removing data that must go, with all that was derived from it."""
