from support.registry import registry, registry_files  # noqa: F401
