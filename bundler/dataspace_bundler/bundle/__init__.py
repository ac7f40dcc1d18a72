"""Loading modules, and freezing them into bundles."""
