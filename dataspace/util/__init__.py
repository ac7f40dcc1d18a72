"""Small tools that the command line, the Python client and the server share."""
