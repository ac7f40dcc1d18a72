"""Dask's workers as executors.

Dask finds the workers and carries our messages to them. Execs are not its tasks: we place them, a
lost one must not be rerun behind our back, and a task can neither be killed nor show its log.
"""
