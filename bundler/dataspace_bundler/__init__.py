"""Loading modules, and freezing them with their inputs into bundles."""
