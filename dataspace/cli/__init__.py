"""The `dataspace` command."""
