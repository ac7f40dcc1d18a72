"""The ways to run a script, one in each subpackage."""
