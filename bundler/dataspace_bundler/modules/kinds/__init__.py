"""The kinds of module file, which `modules.registry` imports on demand."""
