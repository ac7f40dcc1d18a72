"""The agent that runs execs on a worker machine, and the client that drives it.

The two exchange requests and replies as bytes, over whatever transport a cluster supplies.
"""
