"""What every Repository and Assoc must do. A new back end adds one fixture."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO

import pytest

from dataspace_evaluator.core.digests import digest_of
from dataspace_evaluator.core.errors import NotFoundError
from dataspace_evaluator.model.artifacts import ArtifactRef
from dataspace_evaluator.model.execs import CacheEntry
from dataspace_evaluator.storage.action_cache.dynamodb import DynamoActionCache
from dataspace_evaluator.storage.action_cache.shared import SharedActionCache
from dataspace_evaluator.storage.action_cache.sqlite import SqliteActionCache
from dataspace_evaluator.storage.blobs.disk import PACKED_SIZE, DiskBlobStore
from dataspace_evaluator.storage.blobs.shared import SharedBlobStore
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.gc.tombstones import Tombstones
from dataspace_evaluator.storage.ranges import PART_SIZE
from support.cloud import create_table

SIZES = [0, 4, PACKED_SIZE, PACKED_SIZE + 1, 3 << 20, 2 * PART_SIZE + 1]


@pytest.fixture
def database(home):
    with closing(Database(str(home))) as database:
        yield database


@pytest.fixture
def disk_repository(database):
    return lambda: DiskBlobStore(database, Tombstones(database))


@pytest.fixture
def local_action_cache(database):
    return SqliteActionCache(database)


@pytest.fixture
def s3_repository(s3):
    return lambda: SharedBlobStore(s3.url("store"))


@pytest.fixture
def s3_action_cache(s3_repository):
    return SharedActionCache(s3_repository())


@pytest.fixture
def dynamodb_action_cache(aws, s3, s3_repository):
    create_table(aws("dynamodb"), s3.name)
    return DynamoActionCache(f"dynamodb://{s3.name}", s3_repository())


@pytest.fixture(
    params=["disk_repository", pytest.param("s3_repository", marks=pytest.mark.service)]
)
def connect(request):
    """Each call gives a new client of one repository."""
    return request.getfixturevalue(request.param)


@pytest.fixture(
    params=[
        "local_action_cache",
        pytest.param("s3_action_cache", marks=pytest.mark.service),
        pytest.param("dynamodb_action_cache", marks=pytest.mark.service),
    ]
)
def action_cache(request):
    return request.getfixturevalue(request.param)


def content(size):
    return (b"ACGTN" * size)[:size]


def record(key_inputs, output):
    outputs = (ArtifactRef("file", digest_of(output), len(output)),)
    return CacheEntry(digest_of(key_inputs), key_inputs, outputs, "main.Main", hermetic=True)


@pytest.mark.parametrize("size", SIZES)
def test_a_blob_is_readable_at_once_and_by_others_after_sync(connect, size):
    store, data = connect(), content(size)
    file = store.put(BytesIO(data))
    assert (file.digest, file.size) == (digest_of(data), size)
    with store.open(file.digest) as stream:
        stream.seek(size // 2)
        assert stream.read() == data[size // 2 :]
    store.sync()
    with connect().open(file.digest) as stream:
        assert stream.read() == data


@pytest.mark.parametrize("size", SIZES)
def test_equal_bytes_are_one_blob(connect, size):
    store = connect()
    with ThreadPoolExecutor(4) as threads:
        [digest] = {f.digest for f in threads.map(store.put, map(BytesIO, [content(size)] * 8))}
    assert store.missing([digest]) == set()
    for _ in range(2):
        store.delete([digest])
        assert store.missing([digest]) == {digest}
    with pytest.raises(NotFoundError):
        store.open(digest)


def test_missing_takes_any_number_of_digests(connect):
    store = connect()
    with ThreadPoolExecutor(8) as threads:
        files = threads.map(store.put, (BytesIO(b"%d" % n) for n in range(0, 2400, 2)))
    stored = {file.digest for file in files}
    store.sync()
    asked = {digest_of(b"%d" % n) for n in range(2400)}
    assert (connect().missing(asked), store.missing([])) == (asked - stored, set())


def test_a_put_that_fails_stores_nothing(connect, tmp_path):
    class Failing(BytesIO):
        def read(self, size):
            return super().read(size) or open("absent").read()

    data = content(1 << 20)
    with pytest.raises(FileNotFoundError):
        connect().put(Failing(data))
    assert connect().missing([digest_of(data)])
    assert not list(tmp_path.rglob(".dataspace-*"))


def test_the_first_record_stays_unless_it_is_replaced(action_cache):
    first, second = record(b"key", b"first"), record(b"key", b"second")
    assert action_cache.get([first.key]) == {}
    assert (action_cache.put([first]), action_cache.put([second])) == ([first], [first])
    assert action_cache.get([first.key]) == {first.key: first}
    action_cache.put([second], replace=True)
    assert action_cache.get([first.key]) == {first.key: second}


def test_records_come_and_go_in_any_number(action_cache):
    records = {
        r.key: r
        for r in (
            record(b"\xff%d" % n, b"")
            for n in range(250 if isinstance(action_cache, DynamoActionCache) else 1200)
        )
    }
    action_cache.put([])
    action_cache.put(list(records.values()))
    assert (action_cache.get([*records, digest_of(b"other")]), action_cache.get([])) == (
        records,
        {},
    )
    action_cache.delete([*list(records)[:5], digest_of(b"other")])
    assert dict(action_cache.scan()) == dict(list(records.items())[5:])


def test_of_writers_that_race_one_wins_and_all_learn_which(action_cache):
    if isinstance(action_cache, DynamoActionCache):
        action_cache.put([record(b"key", b"0")])  # moto's conditions are not atomic.
    with ThreadPoolExecutor(8) as threads:
        told = list(threads.map(lambda n: action_cache.put([record(b"key", b"%d" % n)]), range(8)))
    assert told == [list(action_cache.get([digest_of(b"key")]).values())] * 8


def test_a_record_may_have_any_size(action_cache):
    large = record(random.Random(1).randbytes(600_000), b"")
    assert (action_cache.put([large]), action_cache.get([large.key])) == (
        [large],
        {large.key: large},
    )
    action_cache.delete([large.key])
    assert list(action_cache.scan()) == []


def test_dynamodb_may_answer_with_a_few_records_at_a_time(dynamodb_action_cache, monkeypatch):
    def one_at_a_time(action, what, RequestItems):
        [(table, asked)] = RequestItems.items()
        first, *rest = asked["Keys"]
        answer = call(action, what, RequestItems={table: {"Keys": [first]}})
        return answer | {"UnprocessedKeys": {table: {"Keys": rest}} if rest else {}}

    records = {
        r.key: r for r in dynamodb_action_cache.put([record(b"%d" % n, b"") for n in range(7)])
    }
    call = dynamodb_action_cache._aws.call
    monkeypatch.setattr(dynamodb_action_cache._aws, "call", one_at_a_time)
    assert dynamodb_action_cache.get(records) == records
