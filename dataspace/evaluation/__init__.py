"""Evaluating a module or a name, and recording what a version has served."""
