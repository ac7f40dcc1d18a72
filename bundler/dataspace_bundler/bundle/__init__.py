"""Freezes a loaded module into a bundle, and reads and writes manifests and archives."""
