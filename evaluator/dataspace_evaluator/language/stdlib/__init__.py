"""The system modules, such as `$/files` and `$/tables`."""
