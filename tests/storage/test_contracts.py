"""What every Repository and Assoc must do. A new back end adds one fixture."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO

import pytest

from dataspace_evaluator.digests import digest_of
from dataspace_evaluator.errors import NotFoundError
from dataspace_evaluator.storage.assoc import LocalAssoc
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.disk import PACKED_SIZE, DiskRepository
from dataspace_evaluator.tasks import Record
from dataspace_evaluator.tokens import Stored

SIZES = [0, 4, PACKED_SIZE, PACKED_SIZE + 1, 3 << 20]


@pytest.fixture
def database(home):
    with closing(Database(str(home))) as database:
        yield database


@pytest.fixture
def disk_repository(database):
    return lambda: DiskRepository(database)


@pytest.fixture
def local_assoc(database):
    return LocalAssoc(database)


@pytest.fixture(params=["disk_repository"])
def connect(request):
    """Each call gives a new client of one repository."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["local_assoc"])
def assoc(request):
    return request.getfixturevalue(request.param)


def content(size):
    return (b"ACGTN" * size)[:size]


def record(ingredients, output):
    outputs = (Stored("file", digest_of(output), len(output)),)
    return Record(digest_of(ingredients), ingredients, outputs, "main.Main", hermetic=True)


@pytest.mark.parametrize("size", SIZES)
def test_a_blob_is_readable_at_once_and_by_others_after_sync(connect, size):
    repository, data = connect(), content(size)
    file = repository.put(BytesIO(data))
    assert (file.digest, file.size) == (digest_of(data), size)
    with repository.open(file.digest) as stream:
        stream.seek(size // 2)
        assert stream.read() == data[size // 2 :]
    repository.sync()
    with connect().open(file.digest) as stream:
        assert stream.read() == data


@pytest.mark.parametrize("size", SIZES)
def test_equal_bytes_are_one_blob(connect, size):
    repository = connect()
    with ThreadPoolExecutor(4) as threads:
        [digest] = {
            f.digest for f in threads.map(repository.put, map(BytesIO, [content(size)] * 8))
        }
    assert repository.missing([digest]) == set()
    for _ in range(2):
        repository.delete(digest)
        assert repository.missing([digest]) == {digest}
    with pytest.raises(NotFoundError):
        repository.open(digest)


def test_missing_takes_any_number_of_digests(connect):
    repository = connect()
    stored = {repository.put(BytesIO(b"%d" % n)).digest for n in range(0, 2400, 2)}
    repository.sync()
    asked = {digest_of(b"%d" % n) for n in range(2400)}
    assert (repository.missing(asked), repository.missing([])) == (asked - stored, set())


def test_a_put_that_fails_stores_nothing(connect, tmp_path):
    class Failing(BytesIO):
        def read(self, size):
            return super().read(size) or open("absent").read()

    data = content(1 << 20)
    with pytest.raises(FileNotFoundError):
        connect().put(Failing(data))
    assert connect().missing([digest_of(data)])
    assert not list(tmp_path.rglob(".dataspace-*"))


def test_the_first_record_stays_unless_it_is_replaced(assoc):
    first, second = record(b"key", b"first"), record(b"key", b"second")
    assert assoc.get([first.key]) == {}
    assoc.put([first])
    assoc.put([second])
    assert assoc.get([first.key]) == {first.key: first}
    assoc.put([second], replace=True)
    assert assoc.get([first.key]) == {first.key: second}


def test_records_come_and_go_in_any_number(assoc):
    records = {r.key: r for r in (record(b"\xff%d" % n, b"") for n in range(1200))}
    assoc.put([])
    assoc.put(list(records.values()))
    assert (assoc.get([*records, digest_of(b"other")]), assoc.get([])) == (records, {})
