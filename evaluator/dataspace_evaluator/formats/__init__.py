"""Checking and reading the formats that a type can name. Each reader is given a path."""
