"""Decides when and where each exec starts."""
