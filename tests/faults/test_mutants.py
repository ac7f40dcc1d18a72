"""A valid input with a few seeded changes is read, or refused with a message. Nothing else."""

import hashlib
import json
import os
import random
import re
import zipfile
from contextlib import suppress
from copy import deepcopy

import pytest

import dataspace
from dataspace.config.settings import read_settings
from dataspace.evaluation.targets import parse_target
from dataspace.pins.lockfile import find_lock, render
from dataspace.util.error_boundary import guarded
from dataspace_bundler.importers.reana.parse import read_workflow
from dataspace_bundler.importers.reana.translate import write_module
from dataspace_evaluator.core.errors import DamagedError, DataspaceError
from dataspace_evaluator.language.stdlib.registry import load_system_module
from dataspace_evaluator.language.syntax.lexer import decode_source, encode_text
from dataspace_evaluator.language.syntax.refinements import parse_schema
from dataspace_evaluator.language.types.checker import check
from support import write

ODD_TEXT = [
    *"\0\udcff\ufeff\r\n\t²\u2028\"'[{(?:@$~/",
    *r"\u0000 \ud800 \U00110000 .. *a &a !!int 1e999".split(),
    "9" * 5000,
    "0x" + "f" * 5000,
]
ODD_VALUES = [None, True, -1, 10**30, 1.5, "", "\0", "\ud800", "../x", "dir", "-n", [], {}, [[]]]


def text_mutants(text, count):
    chance, pieces = random.Random(0), re.findall(r"\w+|\s+|.", text)
    for _ in range(count):
        mutant = list(pieces)
        for _ in range(chance.randint(1, 2)):
            at, inserted = chance.randrange(len(mutant)), chance.choice([pieces, ODD_TEXT, [""]])
            mutant[at : at + chance.randint(0, 1)] = [chance.choice(inserted)]
        yield "".join(mutant)


def places_in(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def json_mutants(value, count):
    chance = random.Random(0)
    for _ in range(count):
        places = list(places_in(mutant := deepcopy(value)))
        (holder, key), (other, other_key) = chance.choices(places, k=2)
        holder[key] = chance.choice([chance.choice(ODD_VALUES), deepcopy(other[other_key])])
        yield mutant


def read_schema(text):
    assert parse_schema(str(schema := parse_schema(text))) == schema


def read_target(text):
    if (target := parse_target(text)).is_published:
        assert parse_target(str(target.ref())).ref() == target.ref()


def read_lock(text):
    write({"dataspace.lock": encode_text(text)})
    write({"dataspace.lock": render(pins := find_lock().pins)})
    assert find_lock().pins == pins


def read_project_settings(text):
    write({"dataspace.toml": encode_text(text)})
    assert os.path.isabs(os.path.realpath(read_settings().home))


def read_yaml(text):
    workflow = read_workflow(decode_source("reana.yaml", encode_text(text)))
    try:
        check(write_module(workflow, "reana.yaml"), load_system_module)
    except DataspaceError as error:
        raise AssertionError(f"it was read, and made a bad module: {error}") from None


LOCK = f'format = 1\n[pins."a/b@1"]\nversion = "1.2"\nbundle = "sha256:{"a" * 64}"\n'
WORKFLOW = """inputs: {files: [a], parameters: {n: 1, s: "x"}, options: {TARGET: b}}
workflow:
  type: serial
  specification:
    steps:
    - &a {name: b, environment: "i:1", kubernetes_cpu_limit: 1, commands: ["a ${n} $$ $s"]}
outputs: {files: [c]}
"""


@pytest.mark.parametrize(
    ("read", "text", "count"),
    [
        (read_schema, 'file(csv{a, b int?, "c d" date})', 1000),
        (read_target, "dataspace://a/b@1.2:Main/0", 1000),
        (read_lock, LOCK, 400),
        (read_project_settings, 'home = "~/h"\nfrozen = true\nrepository = "s3://b/p"\n', 600),
        (read_yaml, WORKFLOW, 400),
    ],
    ids=["schema", "target", "lock", "settings", "workflow"],
)
def test_text(read, text, count, monkeypatch):
    monkeypatch.delenv("DATASPACE_HOME")
    accepted = 0
    for mutant in text_mutants(text, count):
        with suppress(DataspaceError), guarded:
            read(mutant)
            accepted += 1
    assert 0 < accepted < count


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("dataspace.toml", r'database = "sqlite:///a\u0000"', "cannot hold a NUL"),
        ("dataspace.toml", "a." * 30_000 + "a = 1", "nested too deeply"),
        ("dataspace.lock", "a." * 200_000 + "a = 1", "nested too deeply"),
    ],
    ids=["nul", "settings", "lock"],
)
def test_toml_that_nothing_could_use(cli, name, text, message):
    write({name: text})
    assert message in cli("get", "a").err


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.fixture
def manifest(cli):
    text = 'param n = 1\nparam g file\nval Main = (n, len(g), make("./i.dsb").X.a, len(dir("d")))'
    write({"m.rf": text, "i.rf": "val X = {a: 1, f: func(x int) => [x: #A(1.5)]}", "d/a": "a"})
    cli.ok("bundle", "i.rf", "-o", "i.dsb")
    cli.ok("bundle", "m.rf", "-o", "m.dsb", "-n", "2", "-g", "d/a")
    return json.loads(zipfile.Path("m.dsb", "manifest.json").read_text())


def repack(manifest):
    with zipfile.ZipFile("m.dsb") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    text = json.dumps(manifest)
    write_zip("x.dsb", members | {"manifest.json": text, "manifest.sha256": sha256(text)})
    return "x.dsb"


def test_a_manifest(cli, manifest):
    assert {cli("run", repack(mutant)).status for mutant in json_mutants(manifest, 150)} >= {0, 1}


def test_half_a_character_in_a_manifest(cli, manifest):
    manifest["data"][0]["url"] = "\ud800"
    assert "its manifest is not valid" in cli("run", repack(manifest)).err


def test_a_wrong_size_in_a_manifest_does_not_cost_a_sound_blob(cli):
    write({"f": "sound", "m.rf": 'val Main = file("f")'})
    cli.ok("publish", "good", "f")
    cli.ok("bundle", "m.rf", "-o", "m.dsb")
    manifest = json.loads(zipfile.Path("m.dsb", "manifest.json").read_text())
    manifest["data"][0]["content"]["size"] += 1
    cli.ok("publish", "bad", repack(manifest))
    with pytest.raises(DamagedError) as caught:
        dataspace.get("bad").open().read()
    assert dataspace.get("good").read_text() == "sound"
    assert "has 5 bytes, and is cited as having 6" in str(caught.value)


def test_the_manifest_of_an_rfx(cli):
    entry, other = 'param n = 1\nval Main = make("./a.rf").V + n', "val V = 2"
    members = {f"sha256:{sha256(text)}": text for text in (entry, other)}
    files = dict(zip(["w/m.rf", "w/a.rf"], members, strict=True))
    valid = {"Entrypoint": files["w/m.rf"], "EntrypointPath": "w", "Args": ["-n=2"], "Files": files}
    printed = set()
    for mutant in json_mutants(valid, 100):
        write_zip("x.rfx", members | {"manifest": json.dumps(mutant)})
        printed.add(cli("run", "x.rfx").out)
    assert {"", "4\n"} <= printed <= {"", "3\n", "4\n"}
