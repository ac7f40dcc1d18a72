"""Evaluates a module or a published name, and records what a version has served."""
