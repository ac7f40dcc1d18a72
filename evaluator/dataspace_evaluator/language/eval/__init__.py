"""From a checked module to values and flow nodes."""
