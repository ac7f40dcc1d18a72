"""Publishing, refreshing and comparing versions."""
