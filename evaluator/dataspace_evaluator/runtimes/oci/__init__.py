"""Image references and registries, which need no container engine."""
