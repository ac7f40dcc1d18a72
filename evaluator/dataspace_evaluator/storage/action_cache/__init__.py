"""The action cache, which maps an exec's key to its outputs."""
