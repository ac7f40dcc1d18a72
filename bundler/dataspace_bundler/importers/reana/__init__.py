"""Parses REANA's serial workflows, and translates each into the text of a module."""
