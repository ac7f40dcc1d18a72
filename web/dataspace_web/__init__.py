"""The server's pages and HTTP API. gunicorn loads this package, and no other one imports it."""
