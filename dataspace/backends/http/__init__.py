"""The client of a server's HTTP API."""
