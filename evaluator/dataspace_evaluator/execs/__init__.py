"""Running one script, on the host or in a container."""
