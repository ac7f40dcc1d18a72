"""Dataspace as users install it: outside the checkout, beside files of their own."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from support import ROOT, write


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """An sdist, and a wheel that was built from it."""
    directory = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, ROOT)
    return directory


@pytest.fixture
def wheel(dist):
    return next(dist.glob("*.whl"))


@pytest.fixture
def git_url(dist, tmp_path):
    if not shutil.which("git"):
        pytest.skip("needs git")
    (tmp_path / "source").mkdir()
    run("tar", "-xf", next(dist.glob("*.tar.gz")), "-C", tmp_path / "source", "--no-same-owner")
    [source] = (tmp_path / "source").iterdir()
    for args in ("init", "add .", "-c user.name=t -c user.email=t@example.org commit -m t"):
        run("git", *args.split(), cwd=source)
    return f"git+file://{source}"


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_it_publishes_and_fetches(origin, request, tmp_path):
    prefix = tmp_path / "venv"
    venv.create(prefix)
    python, command = prefix / "bin/python", prefix / "bin/dataspace"
    # The dependencies are borrowed, to keep the network out. Their `.pth` files are not read, so
    # this does not lead back to the checkout.
    [packages] = prefix.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    run(python, "-m", "pip", "install", *offline, request.getfixturevalue(origin))

    shutil.copytree(ROOT / "examples/penguins", ".", dirs_exist_ok=True)
    own = ("evaluator.py", "bundler.py", "web/__init__.py", "migrations/env.py")
    write(dict.fromkeys(own, "raise SystemExit('imported a file of the user')"))
    assert run(command, "publish", "penguins/raw", "penguins.csv") == "penguins/raw@1.0\n"
    script = """
import dataspace, dataspace_bundler, dataspace_evaluator, os
dataspace.publish("penguins/summary", "summary.rf")
print(dataspace.get("penguins/summary").read_text().split()[-1])
print(os.path.commonpath(m.__file__ for m in (dataspace, dataspace_bundler, dataspace_evaluator)))
"""
    assert run(python, "-c", script).split() == ["Gentoo,123,5076.0", os.fspath(packages)]
    assert "Gentoo,123,5076.0" in run(command, "get", "penguins/summary", "-o", "-")
