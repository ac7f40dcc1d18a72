"""What every blob store, object store and action cache must do. A new kind adds one param."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO

import pytest

from dataspace_evaluator.core.digests import digest_of, unpack_digests
from dataspace_evaluator.core.errors import NotFoundError
from dataspace_evaluator.model.artifacts import ArtifactRef
from dataspace_evaluator.model.execs import CacheEntry
from dataspace_evaluator.storage.action_cache.dynamodb import DynamoActionCache
from dataspace_evaluator.storage.blobs.disk import PACKED_SIZE
from dataspace_evaluator.storage.blobs.shared import SharedBlobStore
from dataspace_evaluator.storage.ranges import PART_SIZE
from dataspace_evaluator.storage.registry import open_object_store
from dataspace_evaluator.storage.wiring import open_storage
from support.cloud import create_table

SIZES = [0, 4, PACKED_SIZE, PACKED_SIZE + 1, 3 << 20, 2 * PART_SIZE + 1]


def on_a_service(kind):
    return pytest.param(kind, marks=pytest.mark.service)


@pytest.fixture(params=["toy", on_a_service("s3")])
def objects(request):
    return open_object_store(request.getfixturevalue(f"{request.param}_url"))


@pytest.fixture(
    params=[
        "disk",
        "shared-toy",
        on_a_service("shared-s3"),
        "tiered",
        "tiered-toy",
        on_a_service("tiered-s3"),
    ]
)
def connect(request, database):
    """Each call gives a new client of one blob store."""
    kind, _, scheme = request.param.partition("-")
    url = request.getfixturevalue(f"{scheme}_url") if scheme else ""
    return {
        "disk": lambda: open_storage(database).blobs.local,
        "shared": lambda: open_storage(database, url).blobs.shared,
        "tiered": lambda: open_storage(database, url).blobs,
    }[kind]


@pytest.fixture
def dynamodb_url(aws, s3):
    create_table(aws("dynamodb"), s3.name)
    return f"dynamodb://{s3.name}"


@pytest.fixture
def dynamodb_action_cache(dynamodb_url, s3_url):
    return DynamoActionCache(dynamodb_url, SharedBlobStore(s3_url))


@pytest.fixture(params=["local", "toy", on_a_service("s3"), on_a_service("dynamodb")])
def action_cache(request, database):
    """The action cache that evaluation holds, with each kind of shared one."""
    schemes = {"local": [], "dynamodb": ["s3", "dynamodb"]}.get(request.param, [request.param])
    urls = [request.getfixturevalue(f"{scheme}_url") for scheme in schemes]
    return open_storage(database, *urls).action_cache


@pytest.fixture
def is_dynamodb(request):
    return request.node.callspec.params["action_cache"] == "dynamodb"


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


@pytest.mark.parametrize("size", [4, PACKED_SIZE + 1])
def test_a_quarantined_blob_is_absent_until_it_is_put_again(connect, size):
    store = connect()
    file = store.put(BytesIO(content(size)))
    assert store.sizes([file.digest, digest_of(b"absent")]) == {file.digest: size}
    assert store.is_intact(file)
    store.quarantine(file.digest)
    assert (store.missing([file.digest]), store.sizes([file.digest])) == ({file.digest}, {})
    with pytest.raises(NotFoundError):
        store.is_intact(file)
    assert store.is_intact(store.put(BytesIO(content(size))))


def test_objects_are_written_read_listed_and_deleted(objects):
    assert (objects.read("d/a"), objects.size("d/a"), list(objects.entries("d/"))) == (
        None,
        None,
        [],
    )
    with pytest.raises(FileNotFoundError):
        objects.read_range("d/a", 0, 1)
    assert [objects.create("d/b/c", data) for data in (b"first", b"second")] == [b"first"] * 2
    for data in (b"old", b"ACGT"):
        objects.write("d/a", data)
    objects.upload("e/a", BytesIO(b"other"), 5)
    assert b"".join(objects.read_range("d/a", 1, 3)) == b"CG"
    assert [(e.name, e.size) for e in objects.entries("d/")] == [("a", 4), ("b/c", 5)]
    assert objects.sizes("e/", ["a", "b"]) == {"a": 5}
    objects.delete(["d/a", "d/absent"])
    objects.erase(["d/b/c", "d/absent"])
    assert (list(objects.entries("d/")), objects.read("e/a")) == ([], b"other")


def test_what_is_held_around_a_look_up_in_dynamodb_is_leased(database, s3_url, dynamodb_url):
    before, after = digest_of(b"before"), digest_of(b"after")
    with closing(open_storage(database, s3_url, dynamodb_url)) as storage:
        storage.blobs.hold([before])
        storage.action_cache.get([digest_of(b"key")])
        storage.blobs.hold([after])
    objects = open_object_store(s3_url)
    leases = (objects.read(f"leases/{entry.name}") for entry in objects.entries("leases/"))
    assert {digest for lease in leases for digest in unpack_digests(lease)} == {before, after}


def test_the_first_record_stays_unless_it_is_replaced(action_cache):
    first, second = record(b"key", b"first"), record(b"key", b"second")
    assert action_cache.get([first.key]) == {}
    assert (action_cache.put([first]), action_cache.put([second])) == ([first], [first])
    assert action_cache.get([first.key]) == {first.key: first}
    action_cache.put([second], replace=True)
    assert action_cache.get([first.key]) == {first.key: second}


def test_records_come_and_go_in_any_number(action_cache, is_dynamodb):
    records = {
        r.key: r for r in (record(b"\xff%d" % n, b"") for n in range(250 if is_dynamodb else 1200))
    }
    action_cache.put([])
    action_cache.put(list(records.values()))
    assert (action_cache.get([*records, digest_of(b"other")]), action_cache.get([])) == (
        records,
        {},
    )
    action_cache.delete([*list(records)[:5], digest_of(b"other")])
    assert dict(action_cache.scan()) == dict(list(records.items())[5:])


def test_of_writers_that_race_one_wins_and_all_learn_which(action_cache, is_dynamodb):
    if is_dynamodb:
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
