"""Turning a table as people save it into a typed one that scripts can rely on."""
