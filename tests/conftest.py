import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from dataspace.cli.main import invoke
from dataspace_evaluator.engine import retries
from support import cloud, engine
from support.server import Server, postgres_cluster

_CLOUD_SETTINGS = "DATASPACE_REPOSITORY", "DATASPACE_ASSOC", "DATASPACE_CLUSTER"

_SERVICE_FIXTURES = {
    "browser",
    "docker_engine",
    "minio",
    "moto",
    "mount",
    "new_postgres_database",
    "registry",
    "server",
}
"""A test needs a service if it uses one of these fixtures, directly or through another."""

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "service: needs root, a container engine or a server")
    config.addinivalue_line("markers", "slow: is too slow for `make test-fast`")


def pytest_itemcollected(item):
    if _SERVICE_FIXTURES.intersection(item.fixturenames):
        item.add_marker("service")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip fails in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Each test starts in an empty directory, with a store of its own."""
    directory = tmp_path / "project"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("DATASPACE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in [name for name in os.environ if name.startswith(("AWS_", *_CLOUD_SETTINGS))]:
        monkeypatch.delenv(name)
    for name, value in cloud.NOWHERE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    return directory


@pytest.fixture(autouse=True)
def _services_are_marked(request, monkeypatch):
    """Fail an unmarked test that gets a service in a way that collection cannot see."""
    if request.node.get_closest_marker("service"):
        yield
        return
    complaint = "this test needs a service, so give it the marker `service`"
    monkeypatch.setattr(Server, "start", lambda _: pytest.fail(complaint))
    yield
    assert not _SERVICE_FIXTURES.intersection(request.fixturenames), complaint


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Cli:
    """The command line, run in this process."""

    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *args):
        self._capture.readouterr()
        status = invoke([str(arg) for arg in args])
        out, err = (s.decode(errors="surrogateescape") for s in self._capture.readouterr())
        return Outcome(status, out, err)

    def ok(self, *args):
        """What a command that must succeed prints, less the final newline."""
        outcome = self(*args)
        assert outcome.status == 0, outcome.err
        return outcome.out.removesuffix("\n")

    def fails(self, *args, status=1):
        """The message of a command that must fail."""
        outcome = self(*args)
        assert (outcome.status, outcome.out) == (status, ""), outcome.err
        return outcome.err


@pytest.fixture
def cli(capsysbinary):
    return Cli(capsysbinary)


@pytest.fixture(scope="session")
def docker_engine():
    try:
        subprocess.run(["docker", "version"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs the `docker` command and a running engine")


@pytest.fixture(scope="session")
def image(docker_engine):
    """The name of an image with bash and the usual tools, made of this machine's own."""
    with engine.imported_image() as name:
        yield name


@pytest.fixture(params=["host", pytest.param("docker", marks=pytest.mark.service)])
def any_image(request):
    """For what must hold with and without a container."""
    return "host" if request.param == "host" else request.getfixturevalue("image")


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES_SECONDS", (0.01,) * retries.MAX_RETRIES)


@pytest.fixture
def mount(tmp_path):
    """Mounts a file system for the test, given `mount`'s arguments, and returns its path."""
    path = tmp_path / "mounted"

    def mount(*args):
        path.mkdir()
        if subprocess.run(["mount", *map(str, args), path], capture_output=True).returncode:
            pytest.skip("needs the right to mount file systems")
        return path

    yield mount
    subprocess.run(["umount", "--lazy", path], capture_output=True)


@pytest.fixture(scope="session")
def new_postgres_database():
    with postgres_cluster() as new_database:
        yield new_database


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The command line and the Python client use it, as an admin."""
    with Server(tmp_path / "server") as server:
        monkeypatch.setenv("DATASPACE_URL", server.url)
        monkeypatch.setenv("DATASPACE_TOKEN", server.token())
        yield server


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with cloud.serve_minio(tmp_path_factory.mktemp("minio")) as url:
        yield url


@pytest.fixture(scope="session")
def moto():
    with cloud.serve_moto() as url:
        yield url


@pytest.fixture
def s3(minio, monkeypatch):
    """A new bucket in MinIO, which is where S3 now is."""
    for name, value in (cloud.CREDENTIALS | {"AWS_ENDPOINT_URL_S3": minio}).items():
        monkeypatch.setenv(name, value)
    return cloud.S3(minio)


@pytest.fixture
def shared(s3, monkeypatch):
    """The bucket's `store/` is the repository."""
    monkeypatch.setenv("DATASPACE_REPOSITORY", s3.url("store"))
    return s3


@pytest.fixture
def aws(moto, s3, monkeypatch):
    """Makes a client of one of AWS's own services. They are all moto's, but for S3."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    return partial(cloud.client, url=moto)


@pytest.fixture
def wire(s3, minio, monkeypatch):
    """Stands between this process, or any that it starts from now on, and S3."""
    with cloud.Wire(minio) as wire:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", wire.url)
        yield wire


@pytest.fixture
def dask(shared, tmp_path, monkeypatch):
    """The cluster that is in use, with no worker yet."""
    (directory := tmp_path / "dask").mkdir()
    with ExitStack() as stack:
        cluster = cloud.Dask(directory, stack)
        monkeypatch.setenv("DATASPACE_CLUSTER", cluster.address)
        monkeypatch.setenv("DATASPACE_CLUSTER_KEY", str(cluster.key))
        yield cluster


@pytest.fixture
def another_machine(tmp_path, monkeypatch):
    """Switches to the store and catalog of the machine with this name."""
    return lambda name="other": monkeypatch.setenv("DATASPACE_HOME", str(tmp_path / name))
