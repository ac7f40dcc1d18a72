"""The results of published versions, which never change once they have been served.

A *part* is a piece of a version's exports whose value is pending. Whoever reads a version, with
`get` or by importing it, sees each part through `ResultReader`. A part that has a recorded result
is read from the catalog, and its execs are not even looked up. Any other part is evaluated, and
`ResultRecorder` records it if the run succeeds.

The result of a collection has holes for its pending members, which are parts of their own, so
nothing is computed that was not asked for. `executions.py` makes sure that parts which are computed
at different times agree with each other.
"""
