"""Looking inside stored files, to check their types and read their rows."""
