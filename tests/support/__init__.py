"""Helpers that tests import."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def write(files):
    """Write text or bytes at each path."""
    for name, content in files.items():
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def read_tree(root):
    paths = (path for path in Path(root).rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_text() for path in paths}
