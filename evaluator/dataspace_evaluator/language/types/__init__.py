"""Types, subtyping and the checker."""
