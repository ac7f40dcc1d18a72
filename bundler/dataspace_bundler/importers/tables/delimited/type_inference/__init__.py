"""Infers the type of each column of delimited text."""
