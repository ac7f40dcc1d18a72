"""Dask's workers as executors.

Dask only finds the workers, and carries messages to the agent on each. Execs are not Dask tasks,
for three reasons: the engine places them, Dask would rerun a lost task without telling the engine,
and a task can neither be killed nor show its log.
"""
