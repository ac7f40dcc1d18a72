"""The history of runs: written as they go, and read back to list and explain them."""
