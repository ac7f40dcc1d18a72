"""What an earlier release stored in a bucket and a table serves a machine with an empty disk."""

import subprocess
import sys
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest
from msgspec import msgpack

from dataspace_evaluator.clusters.ec2.deployment import read_deployment
from dataspace_evaluator.engine.keys import decode_key_inputs
from dataspace_evaluator.storage.blobs.transfer import read_blob
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.s3.bucket import Bucket
from dataspace_evaluator.storage.wiring import open_storage
from support import write
from support.cloud import create_table
from support.engine import as_json

SAMPLES = sorted(Path(__file__).parent.glob("shared-*.tar.xz"))
LARGE = "".join(f"{n}\n" for n in range(20_000))


@pytest.fixture(autouse=True, params=SAMPLES, ids=lambda path: path.name)
def sample(request, shared, aws, home, monkeypatch):
    subprocess.run([sys.executable, "-m", "tarfile", "-e", request.param], check=True)
    for path in filter(Path.is_file, Path("bucket").rglob("*")):
        shared.put(str(path.relative_to("bucket")), path.read_bytes())
    create_table(aws("dynamodb"), "records")
    for item in msgpack.decode(Path("items").read_bytes()):
        aws("dynamodb").put_item(TableName="records", Item=item)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{home}/no-engine")
    yield
    aws("dynamodb").delete_table(TableName="records")


@pytest.mark.parametrize(("table", "lines"), [("", 3), ("dynamodb://records", 4)])
def test_records_and_their_results_are_readable(shared, home, table, lines):
    with closing(open_storage(Database(str(home)), shared.url("store"), table)) as storage:
        results = [
            read_blob(storage.blobs, record.outputs[0].digest).decode().split()
            for _, record in storage.action_cache.scan()
            if record.label == "tail.Main" and decode_key_inputs(record.key_inputs).script
        ]
    assert LARGE.split()[-lines:] in results


def test_collection_keeps_what_another_machine_published(cli, shared, monkeypatch):
    monkeypatch.setenv("DATASPACE_ASSOC", "dynamodb://records")
    assert as_json(cli, "gc", "--keep", "0")["shared"]["removed"] > 0
    assert shared.get(f"store/blobs/{sha256(LARGE.encode()).hexdigest()}").decode() == LARGE


def test_what_was_purged_stays_out(cli):
    write({"note": "first\n"})
    assert "purged" in cli.fails("publish", "note", "note")


def test_the_cluster_has_its_settings(shared):
    found = read_deployment(Bucket(shared.url("store")))
    assert (found.allow, found.instance_types) == (["127.0.0.0/8"], ["c5.large"])
    assert (found.idle_seconds, found.security_group[:3]) == (420, "sg-")
