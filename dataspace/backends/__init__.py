"""The backends, which resolve and evaluate names: on this machine, or on a server."""
