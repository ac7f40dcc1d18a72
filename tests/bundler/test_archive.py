import hashlib
import json
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import write


@pytest.fixture
def members(cli):
    write({"m.rf": 'param n = 1\nval Main = (n, dir("d"))', "d/x": "payload"})
    cli.ok("bundle", "m.rf", "-n", "2", "-o", "m.dsb")
    with zipfile.ZipFile("m.dsb") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repack(members):
    with zipfile.ZipFile("m.dsb", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            if data is not None:
                archive.writestr(name, data)


def edited(members, **fields):
    """A manifest with other fields, and a checksum to match."""
    text = json.dumps(json.loads(members["manifest.json"]) | fields).encode()
    return {"manifest.json": text, "manifest.sha256": hashlib.sha256(text).hexdigest()}


def with_params(members, **values):
    [module] = json.loads(members["manifest.json"])["modules"]
    params = {name: {"value": value} for name, value in values.items()}
    return edited(members, modules=[module | {"params": params}])


PAYLOAD = "blobs/" + hashlib.sha256(b"payload").hexdigest()
DAMAGE = {
    "altered-blob": (lambda m: {PAYLOAD: b"tampered"}, "has been altered"),
    "missing-blob": (lambda m: {PAYLOAD: None}, "is missing"),
    "altered-manifest": (lambda m: {"manifest.json": m["manifest.json"] + b" "}, "has been altered"),
    "no-manifest": (lambda m: {"manifest.json": None}, "has no manifest.json"),
    "escaping-member": (lambda m: {"../outside": b"x"}, "stray member"),
    "bomb": (lambda m: {PAYLOAD: bytes(20 << 20)}, "times its size"),
    "no-modules": (lambda m: edited(m, modules=[]), "manifest is not valid"),
    "mistyped-param": (lambda m: with_params(m, n="x"), "does not fit"),
    "unknown-param": (lambda m: with_params(m, z=1), "does not fit"),
    "newer-format": (lambda m: edited(m, format=3), "format 3"),
}  # fmt: skip


@pytest.mark.parametrize("fresh_store", [False, True])
@pytest.mark.parametrize(("damage", "message"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_bundle_is_refused(cli, members, damage, message, fresh_store, monkeypatch):
    repack(members | damage(members))
    if fresh_store:
        monkeypatch.setenv("DATASPACE_HOME", "fresh")
    for command in (["run"], ["doc"], ["publish", "name"]):
        assert message in cli.fails(*command, "m.dsb")
    assert cli.ok("ls") == ""


def test_a_missing_source_is_called_damage(cli, members, monkeypatch):
    source = "blobs/" + hashlib.sha256(Path("m.rf").read_bytes()).hexdigest()
    repack(members | {source: None})
    monkeypatch.setenv("DATASPACE_HOME", "fresh")
    assert "the bundle m.dsb is damaged" in cli.fails("run", "m.dsb")


def test_a_repacked_bundle_is_the_same_bundle(cli, members):
    digest = cli.ok("bundle", "m.dsb", "-o", "copy.dsb")
    repack(members)
    assert cli.ok("bundle", "m.dsb", "-o", "copy.dsb") == digest
    assert digest == "sha256:" + hashlib.sha256(members["manifest.json"]).hexdigest()


def test_any_cut_or_changed_byte_is_refused_or_harmless(cli, members):
    whole, expected = Path("m.dsb").read_bytes(), cli.ok("run", "m.dsb")

    @settings(max_examples=400)
    @given(st.integers(0, len(whole) - 1), st.none() | st.integers(0, 255))
    def check(position, byte):
        rest = b"" if byte is None else bytes([byte]) + whole[position + 1 :]
        write({"m.dsb": whole[:position] + rest})
        outcome = cli("run", "m.dsb")
        assert outcome.out == f"{expected}\n" or "m.dsb is damaged" in outcome.err

    check()


def test_a_bundle_replaces_a_file_as_any_output_does(cli, members):
    write({"private.dsb": "old"})
    Path("private.dsb").chmod(0o600)
    Path("link.dsb").symlink_to("private.dsb")
    cli.ok("bundle", "m.dsb", "-o", "link.dsb")
    assert Path("private.dsb").read_bytes() == Path("m.dsb").read_bytes()
    assert Path("link.dsb").is_symlink()
    assert Path("link.dsb").stat().st_mode & 0o777 == 0o600
