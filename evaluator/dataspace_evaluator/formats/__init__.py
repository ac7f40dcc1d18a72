"""Checks and reads the file formats that a type can name.

A `ContentError` that is raised here calls the file "it". The caller knows the file's name, and adds
it.
"""
