"""Where names are resolved and evaluated: on this machine, or on a server."""
