"""A store that several machines share: its cache, its faults, `gc` and `purge`."""

import multiprocessing
import random
import threading
import time
from hashlib import sha256
from io import BytesIO
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

import dataspace
from dataspace_evaluator.core.digests import digest_of
from dataspace_evaluator.storage.blobs.shared import SharedBlobStore
from dataspace_evaluator.storage.gc import shared as collecting
from dataspace_evaluator.storage.gc import shared_leases
from dataspace_evaluator.storage.gc.roots import new_root_name, root_directory, write_root
from support import write
from support.cloud import refusal
from support.engine import as_json, one_exec, run_counted, started, wait_for

LARGE = random.Random(0).randbytes(20 << 20)


def chain(image, first="cat {{f}}"):
    """Two execs, the second of which makes a dir."""
    one = one_exec(first + " > {{out}}", image=image, before='val f = file("in")').replace(
        "Main", "One"
    )
    write(
        {
            "main.rf": one_exec(
                "cp {{One}} {{out}}/copy; echo 2 > {{out}}/two", "out dir", image, before=one
            )
        }
    )


def blob(data):
    return f"store/blobs/{sha256(data).hexdigest()}"


def test_a_machine_with_an_empty_disk_runs_nothing(cli, shared, wire, image, another_machine):
    write({"in": LARGE})
    chain(image, "cat {{f}} {{f}}")
    assert run_counted(cli, "main.rf") == (2, 0, 0)
    assert blob(LARGE) not in shared.names()
    another_machine()
    wire.exchanges.clear()
    assert (run_counted(cli, "main.rf"), wire.moved() < 10_000) == ((0, 2, 0), True)
    cli.ok("run", "main.rf:Main/copy", "-o", "out")
    assert Path("out").read_bytes() == LARGE * 2
    write(
        {
            "copy.rf": f'val Main = make("$/files").Copy(make("./main.rf").One, "{shared.url("out")}")'
        }
    )
    wire.exchanges.clear()
    cli.ok("run", "copy.rf")
    assert (shared.get("out") == LARGE * 2, wire.moved() < 10_000) == (True, True)


def test_a_host_exec_stays_out_of_the_shared_cache(cli, shared, another_machine):
    write({"in": "x"})
    chain("host")
    assert [run_counted(cli, "main.rf") for _ in range(2)] == [(2, 0, 0), (0, 2, 0)]
    assert shared.names("store/records/") == shared.names("store/blobs/") == []


def test_forgetting_holds_on_every_machine(cli, shared, image, another_machine):
    write({"main.rf": one_exec("echo $RANDOM$RANDOM > {{out}}", image=image)})
    before = cli.ok("run", "main.rf")
    another_machine()
    assert cli.ok("run", "main.rf") == before
    another_machine("home")
    cli.ok("forget", "main.Main")
    another_machine()
    after = cli.ok("run", "main.rf")
    another_machine("home")
    assert cli.ok("run", "main.rf") == after != before


def test_of_two_machines_that_run_one_exec_the_loser_adopts_the_winners(
    cli, shared, wire, image, tmp_path
):
    write({"in": ""})
    chain(image, "echo $RANDOM$RANDOM")
    rival = []

    def let_a_rival_in(exchange):
        if exchange.method == "PUT" and "/records/" in exchange.path and not rival:
            rival.append(None)
            rival.append(
                dataspace.Client(home=tmp_path / "rival").run("main.rf")["copy"].read_text()
            )

    wire.spoil = let_a_rival_in
    with started("run", "main.rf:Main/copy", "-o", "-") as process:
        printed, said = process.communicate()
    assert (printed, "was also run elsewhere" in said) == (rival[1], True)


@pytest.mark.parametrize("harm", ["delete", "damage"])
def test_a_blob_that_the_bucket_has_lost_is_rebuilt(cli, shared, image, another_machine, harm):
    write({"in": "text"})
    chain(image)
    cli.ok("run", "main.rf")
    shared.delete(blob(b"text")) if harm == "delete" else shared.put(blob(b"text"), b"test")
    another_machine()
    assert cli.ok("run", "main.rf:One", "-o", "-") == "text"
    assert shared.get(blob(b"text")) == b"text"


FAULTS = {
    "throttling": refusal(503, "SlowDown"),
    "5xx": refusal(500, "InternalError"),
    "no answer": lambda _: "drop",
    "cut answer": lambda exchange: "cut" if exchange.method == "GET" else None,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_that_pass_change_nothing(cli, shared, wire, image, another_machine, fault):
    url, numbers = shared.put("source", LARGE), count()
    chain(image)
    write({"main.rf": Path("main.rf").read_text().replace('"in"', f'"{url}"')})
    wire.spoil = lambda exchange: FAULTS[fault](exchange) if next(numbers) % 4 == 1 else None
    assert run_counted(cli, "main.rf") == (2, 0, 0)
    another_machine()
    assert run_counted(cli, "main.rf", "-o", "out") == (0, 2, 0)
    assert Path("out/copy").read_bytes() == LARGE


def test_bytes_that_are_garbled_on_the_way_are_fetched_again(
    cli, shared, wire, image, another_machine
):
    write({"in": "text"})
    chain(image)
    cli.ok("run", "main.rf")
    another_machine()
    faults = iter(["garble"])
    wire.spoil = lambda e: (
        next(faults, None) if e.method == "GET" and blob(b"text") in e.path else None
    )
    assert run_counted(cli, "main.rf:One", "-o", "out") == (0, 1, 0)
    assert (Path("out").read_text(), list(faults)) == ("text", [])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            refusal(503, "SlowDown", "Please reduce your request rate"),
            "reduce your request rate (SlowDown)",
        ),
        (refusal(500, "InternalError"), "try again later"),
        (refusal(400, "ExpiredToken"), "credentials have expired"),
        (refusal(403, "AccessDenied"), "check which AWS credentials"),
        (lambda _: "drop", "check the network"),
    ],
)
def test_a_fault_that_lasts_gets_a_message(cli, shared, wire, monkeypatch, fault, message):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    write({"in": "text"})
    wire.spoil = fault
    assert message in cli.fails("publish", "a", "in")
    wire.spoil = lambda _: None
    assert "a" not in cli.ok("ls").split()


def test_credentials_that_are_renewed_during_a_run_are_taken_up(cli, shared, wire, monkeypatch):
    def log_in(token):
        write(
            {
                "credentials": f"[default]\naws_access_key_id=testing\naws_secret_access_key=testing123\n{token}"
            }
        )

    def expire(exchange):
        if exchange.headers["X-Amz-Security-Token"]:
            log_in("")
            return refusal(400, "ExpiredToken")(exchange)
        return None

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(Path("credentials").resolve()))
    log_in("aws_session_token=old")
    write({"in": "text"})
    wire.spoil = expire
    cli.ok("publish", "a", "in")
    assert shared.get(blob(b"text")) == b"text"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("DATASPACE_REPOSITORY", "s3://no-such-bucket", "NoSuchBucket"),
        ("DATASPACE_REPOSITORY", "/mnt/store", "write `s3://BUCKET/PREFIX`"),
        ("DATASPACE_REPOSITORY", "s3://bucket/a/../b", "write `s3://BUCKET/PREFIX`"),
        ("DATASPACE_ASSOC", "table", "write `dynamodb://TABLE`"),
        ("DATASPACE_CLUSTER", "EC2", "write `ec2`"),
        ("AWS_PROFILE", "absent", "could not be found"),
        ("AWS_ENDPOINT_URL_S3", "nonsense", "check AWS_ENDPOINT_URL"),
    ],
)
def test_wrong_settings(cli, shared, monkeypatch, name, value, message):
    write({"in": "text"})
    monkeypatch.setenv(name, value)
    assert message in cli("publish", "a", "in").err


def test_a_store_of_a_later_release_is_left_alone(cli, shared):
    write({"in": "text"})
    shared.put("store/store.json", b'{"format": 2}')
    assert "upgrade Dataspace" in cli.fails("publish", "a", "in")
    assert shared.names() == ["store/store.json"]


def test_a_fork_can_use_the_store(shared):
    store = SharedBlobStore(shared.url("store"))
    digest = store.put(BytesIO(b"parent")).digest

    def child():
        own = SharedBlobStore(shared.url("store"))
        assert not own.missing(
            [digest, *(own.put(BytesIO(data)).digest for data in (b"child", LARGE))]
        )
        assert own.open(digest).read() == b"parent"

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert (process.exitcode, shared.get(blob(LARGE)) == LARGE) == (0, True)


def test_gc_keeps_what_any_machine_has_published_or_lately_used(
    cli, shared, image, another_machine
):
    write({"in": "intermediate", "data": "published", "retired": "retired"})
    chain(image)
    cli.ok("run", "main.rf")
    cli.ok("publish", "a", "retired")
    cli.ok("publish", "a", "data")
    cli.ok("retire", "a@1.0")
    another_machine()
    assert as_json(cli, "gc")["shared"]["removed"] == 0
    assert as_json(cli, "gc", "--keep", "0", "--dry-run")["shared"]["removed"] == 2
    cli.ok("gc", "--keep", "0")
    left = shared.names()
    assert [blob(data) in left for data in (b"intermediate", b"published", b"retired")] == [
        False,
        True,
        True,
    ]
    assert run_counted(cli, "main.rf", "-o", "out")[0] == 2
    another_machine("home")
    cli.ok("gc", "--keep", "0")
    assert [blob(data) in shared.names() for data in (b"published", b"retired")] == [True, False]
    assert "checked" in cli.ok("fsck")


def collect(url):
    collection = collecting.SharedCollection(SharedBlobStore(url), 0)
    return collection, [
        digest for digest, _, is_garbage in collection.mark(None, list, []) if is_garbage
    ]


def test_gc_spares_what_comes_into_use_while_it_works(shared, wire):
    url, (early, late) = shared.url("store"), map(digest_of, (b"early", b"late"))
    for data in (b"early", b"late"):
        shared.put(blob(data), data)
    collection, garbage = collect(url)
    assert set(garbage) == {early, late}
    user, told = SharedBlobStore(url), []
    assert user.missing([early]) == set()
    asker = threading.Thread(target=lambda: told.append(user.missing([late])))

    def ask_too_late(exchange):
        if late.encode() in exchange.body:
            asker.start()
            wait_for(
                lambda: (
                    sum("/collecting/" in e.path for e in wire.exchanges if e.method == "GET") > 1
                    or told
                )
            )

    wire.spoil = ask_too_late
    assert collection.sweep(garbage) == {late}
    asker.join()
    assert told == [{late}]


def test_gc_spares_what_is_uploaded_for_a_live_run_until_that_is_done(shared):
    (run := SharedBlobStore(shared.url("store"))).lease.begin()
    shared.put(blob(b"from a worker"), b"from a worker")
    assert collect(run.url)[1] == []
    run.close()
    assert len(collect(run.url)[1]) == 1


def test_a_process_that_slept_past_its_lease_asks_again(shared, monkeypatch):
    sleeper, later = (
        SharedBlobStore(shared.url("store")),
        time.time() + shared_leases.LEASE_TIMEOUT_SECONDS + 60,
    )
    digest = sleeper.put(BytesIO(b"known")).digest
    monkeypatch.setattr(time, "time", lambda: later)
    collection = collecting.SharedCollection(SharedBlobStore(sleeper.url), 0)
    monkeypatch.setattr(collection, "_clock", time.time)
    assert list(collection.mark(None, list, [])) == [(digest, 5, True)]
    collection.sweep([digest])
    assert sleeper.missing([digest]) == {digest}


def test_gc_leaves_what_is_not_the_stores(cli, shared):
    others = ["blobs/photo.jpg", "leases/2020/flat.pdf", "roots/carrot"]
    for name in others:
        shared.put(f"store/{name}", b"mine")
    cli.ok("gc", "--keep", "0")
    assert set(others) < set(shared.names("store/"))


def test_gc_keeps_the_roots_of_a_publish_that_starts_while_it_looks(shared, monkeypatch):
    shared.put(blob(b"new"), b"new")
    publisher = SharedBlobStore(shared.url("store"))
    collection = collecting.SharedCollection(SharedBlobStore(publisher.url), 0)
    sort_leases = collection._sort_leases

    def then_publish():
        since = sort_leases()
        write_root(
            publisher, new_root_name(publisher, root_directory("catalog")), [digest_of(b"new")]
        )
        return since

    monkeypatch.setattr(collection, "_sort_leases", then_publish)
    roots = SimpleNamespace(own=list, add=len, forget=len)
    assert [is_garbage for *_, is_garbage in collection.mark(roots, list, [])] == [False]
    collection.sweep([])
    publisher.close()
    assert collect(publisher.url)[1] == []


@pytest.mark.parametrize("request_has", ["list-type", "?uploads"])
def test_a_listing_and_an_upload_go_on_after_credentials_expire(shared, wire, request_has):
    bucket = SharedBlobStore(shared.url("store")).objects
    old, expired = bucket.aws.session, refusal(400, "ExpiredToken")
    wire.spoil = lambda e: request_has in e.path and bucket.aws.session is old and expired(e)
    bucket.upload("d/large", BytesIO(LARGE), len(LARGE))
    assert [entry.size for entry in bucket.entries("d/")] == [len(LARGE)]


def test_an_upload_whose_last_answer_is_lost(shared, wire):
    faults = ["drop", None, "drop"]  # obstore's, its second try, and botocore's.
    wire.spoil = lambda e: faults.pop() if faults and b"<CompleteMultipart" in e.body else None
    SharedBlobStore(shared.url("store")).put(BytesIO(LARGE))
    assert (shared.get(blob(LARGE)) == LARGE, faults) == (True, [])


def test_purge_leaves_no_version_of_any_object(cli, shared, image, another_machine):
    shared.keep_versions()
    write({"secret": "the donor's genome"})
    cli.ok("publish", "raw", "secret")
    before = 'val raw = make("dataspace://raw").Main'
    write({"m.rf": one_exec("tr a-z A-Z < {{raw}} > {{out}}", image=image, before=before)})
    another_machine()
    write({"own.rf": Path("m.rf").read_text().replace(before, 'val raw = file("secret")')})
    cli.ok("run", "own.rf")
    shared.delete(blob(b"THE DONOR'S GENOME"))
    another_machine("home")
    assert "other machines" in cli.ok("purge", "raw", "-y")
    assert not any(b"genome" in data.lower() or b"tr a-z" in data for data in shared.everything())
    another_machine()
    assert "was purged" in cli.fails("run", "own.rf")
    cli.ok("purge", "--allow", "--file", "secret")
    assert run_counted(cli, "own.rf") == (1, 0, 0)


def test_purge_follows_a_source_to_what_came_of_it(cli, s3):
    cli.ok("publish", "raw", s3.put("secret", b"genome"))
    write(
        {"m.rf": one_exec("rev {{raw}} > {{out}}", before='val raw = make("dataspace://raw").Main')}
    )
    cli.ok("run", "m.rf")
    cli.ok("purge", "raw", "-y")
    stored = b"".join(path.read_bytes() for path in Path("../home").rglob("*") if path.is_file())
    assert (b"genome" in stored, b"emoneg" in stored) == (False, False)
