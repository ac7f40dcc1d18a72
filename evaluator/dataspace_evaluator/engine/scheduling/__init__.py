"""Deciding when and where each exec starts."""
