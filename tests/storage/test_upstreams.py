"""What the tiered store must do with every upstream: a shared store of any kind, or a server."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from dataspace.backends.wiring import open_backend
from dataspace.catalog.refs import Ref
from dataspace.config.settings import read_settings
from dataspace_evaluator.core.digests import digest_of
from dataspace_evaluator.core.errors import DamagedError, NotFoundError, RefusedError
from dataspace_evaluator.model.artifacts import File
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.disk import PACKED_SIZE
from dataspace_evaluator.storage.ranges import PART_SIZE
from dataspace_evaluator.storage.registry import open_object_store
from support import write
from support.in_process import App

SMALL, MEDIUM, LARGE = 40, PACKED_SIZE + 1, 2 * PART_SIZE + 1


def content(size):
    return random.Random(size).randbytes(size)


def file_of(size):
    return File(size, digest_of(content(size)))


class Upstream:
    """Publishes on one machine, and gives the storage of another."""

    def __init__(self, cli, another_machine, stack, server_home):
        self._cli, self._another_machine, self._stack = cli, another_machine, stack
        self._server_home = server_home

    def holding(self, *sizes):
        write({f"in/{size}": content(size) for size in sizes})
        self._cli.ok("publish", "d", "in")
        self._another_machine()
        backend = self._stack.enter_context(closing(open_backend(read_settings(), print, print)))
        if self._server_home:  # A server gives only the blobs of the versions that are resolved.
            transfer.load(backend.stores.blobs, backend.resolve(Ref("d")).content)
        return backend.stores.storage

    def overwrite(self, digest, data):
        if self._server_home:
            path = Path(self._server_home, "blobs", digest[:2], digest)
            path.unlink()
            path.write_bytes(data)
        else:
            open_object_store(read_settings().repository).write(f"blobs/{digest}", data)


@pytest.fixture(params=["toy", pytest.param("s3", marks=pytest.mark.service), "http"])
def upstream(request, cli, another_machine, tmp_path, monkeypatch):
    with ExitStack() as stack:
        server_home = None
        if request.param == "http":
            app = stack.enter_context(App(tmp_path / "server"))
            monkeypatch.setenv("DATASPACE_URL", stack.enter_context(app.listening()))
            monkeypatch.setenv("DATASPACE_TOKEN", app.token())
            server_home = app.operator.settings.home
        else:
            url = request.getfixturevalue(f"{request.param}_url")
            monkeypatch.setenv("DATASPACE_REPOSITORY", url)
        yield Upstream(cli, another_machine, stack, server_home)


def test_a_blob_comes_down_when_it_is_read_by_any_number_of_threads(upstream):
    store = upstream.holding(SMALL, MEDIUM, LARGE).blobs
    for size in (SMALL, MEDIUM, LARGE):
        digest = file_of(size).digest
        assert (store.missing([digest]), store.local.missing([digest])) == (set(), {digest})
        with ThreadPoolExecutor(4) as threads:
            read = set(threads.map(transfer.read_blob, [store] * 4, [digest] * 4))
        assert (read, store.local.missing([digest])) == ({content(size)}, set())


def test_a_prefetch_brings_what_there_is_and_a_read_reports_the_rest(upstream):
    sizes = [*range(20, 30), MEDIUM, LARGE]
    store = upstream.holding(*sizes).blobs
    absent = file_of(SMALL)
    files = [*map(file_of, sizes), absent]
    store.prefetch(files)
    digests = [file.digest for file in files]
    assert store.local.missing(digests) == store.missing(digests) == {absent.digest}
    with pytest.raises(NotFoundError):
        store.open(absent.digest)


def test_a_range_of_a_large_blob_is_read_in_place(upstream):
    store, file = upstream.holding(LARGE).blobs, file_of(LARGE)
    with store.open_ranged(file) as stream:
        stream.seek(PART_SIZE - 5)
        assert stream.read(10) == content(LARGE)[PART_SIZE - 5 : PART_SIZE + 5]
    assert store.local.missing([file.digest])


@pytest.mark.parametrize("size", [MEDIUM, LARGE])
def test_a_damaged_blob_is_neither_given_nor_kept(upstream, size):
    store, file = upstream.holding(size).blobs, file_of(size)
    upstream.overwrite(file.digest, content(size)[:-4] + b"????")
    with pytest.raises(DamagedError):
        transfer.fetch(store, [file])
    assert store.local.missing([file.digest])


def test_purged_bytes_do_not_come_back_down(upstream):
    storage = upstream.holding(SMALL, MEDIUM)
    digests = {file_of(SMALL).digest, file_of(MEDIUM).digest}
    storage.tombstones.add(digests)
    for digest in digests:
        with pytest.raises(RefusedError, match="purged"):
            storage.blobs.open(digest)
    assert storage.blobs.local.missing(digests) == digests


def test_one_line_in_the_registry_adds_a_shared_store(cli, toy_url, another_machine, monkeypatch):
    monkeypatch.setenv("DATASPACE_REPOSITORY", "other://store")
    assert "or `toy://PATH`" in cli("ls").err
    monkeypatch.setenv("DATASPACE_REPOSITORY", toy_url)
    write({"a": "kept", "b": "retired", "c": "purged"})
    for name in "abc":
        cli.ok("publish", name, name)
    objects = open_object_store(toy_url)

    def stored():
        texts = "kept", "retired", "purged"
        return [text for text in texts if objects.read(f"blobs/{digest_of(text.encode())}")]

    assert stored() == ["kept", "retired", "purged"]
    cli.ok("purge", "c", "--yes")
    cli.ok("retire", "b@1.0")
    cli.ok("gc", "--keep", "0")
    assert stored() == ["kept"]
    another_machine()
    assert "purged" in cli("publish", "c", "c").err
