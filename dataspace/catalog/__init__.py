"""Names, and the versions that they stand for."""
