"""Settings, and the project directory that they may come from."""
