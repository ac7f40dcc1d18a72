"""Running scripts directly on this machine."""
