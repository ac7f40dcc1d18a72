"""The `.rf` language. Nothing in this package does I/O."""
