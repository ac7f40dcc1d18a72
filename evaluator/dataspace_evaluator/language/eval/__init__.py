"""The interpreter, which turns a checked module into values and nodes of the flow graph."""
