"""The code and the libraries that a rented machine is given are all that it can need."""

import ast
import io
import sys
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import dataspace_evaluator
from dataspace_evaluator.clusters import software

PACKAGE = Path(dataspace_evaluator.__file__).parent


def test_the_archive_holds_every_file_of_the_package():
    paths = (p for p in PACKAGE.rglob("*") if p.is_file() and p.suffix not in (".pyc", ".typed"))
    wanted = {path.relative_to(PACKAGE.parent).as_posix() for path in paths}
    assert set(zipfile.ZipFile(io.BytesIO(software.archive())).namelist()) == wanted


def test_the_requirements_hold_every_library_that_the_package_imports():
    imported = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    providers = packages_distributions()
    wanted = {providers[name][0] for name in imported - sys.stdlib_module_names}
    assert "xxhash" in wanted
    assert wanted <= {pin.partition("==")[0] for pin in software.requirements()}
