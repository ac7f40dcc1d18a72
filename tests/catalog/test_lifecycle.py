"""Tags, checks, deprecating and retiring, finding and comparing, and publishers that race or die."""

import random
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import dataspace
from support import read_tree, write
from support.engine import as_json, one_exec, started


def publish(cli, name, source, *options):
    write({"m.rf": source})
    return cli.ok("publish", name, "m.rf", *options)


@pytest.fixture
def versions(cli):
    for minor in range(3):
        publish(cli, "t", f"val Main = {minor}")
    publish(cli, "t", "val Main = 20", "--breaking")


@pytest.mark.usefixtures("versions")
def test_a_tag_moves_and_goes_back_step_by_step(cli):
    for command, now in [
        ("t@1.0 Prod", "0"),
        ("t@1.1 prod", "1"),
        ("t@1.1 prod", "1"),
        ("t@1 prod", "2"),
        ("t prod --back", "1"),
        ("t prod --breaking", "20"),
        ("t prod --delete", None),
        ("t@prod --back", "20"),
        ("t prod --back --breaking", "1"),
        ("t prod --back", "0"),
    ]:
        cli.ok("tag", *command.split())
        assert cli("get", "t@prod").out.strip() == (now or "")
    assert "has been nowhere before" in cli.fails("tag", "t", "prod", "--back")
    assert "another major version" in cli.fails("tag", "t@2", "prod")
    assert cli.ok("tag", "t") == "prod  t@1.0"
    assert cli.ok("history", "t@prod").count("`prod`") == 10


@pytest.mark.usefixtures("versions")
@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("tag t 1.5", 2, "cannot be a tag"),
        ("tag t x.rf", 2, "cannot be a tag"),
        ("tag t none --back", 1, "has no tag `none`"),
        ("tag t none --delete", 1, "has no tag `none`"),
        ("tag t --back", 2, "give a tag"),
        ("get t@latest", 1, "has no tag `latest`"),
        ("publish t@prod m.rf", 2, "assigns version numbers"),
        ("publish t m.rf --check Main", 2, "is int"),
        ("publish t m.rf --check Mian", 1, "did you mean `Main`"),
        ("retire t", 2, "`t` means t@2.0"),
        ("refresh t@1.0", 2, "never changes"),
        ("refresh t --only u", 2, "imports `u`"),
        ("history tt", 1, "did you mean `t`"),
        ("history t@never", 1, "has no tag `never`"),
        ("history t@9", 1, "no version t@9"),
        ("purge t@9 --yes", 1, "no version t@9"),
        ("purge sha256:abc --yes", 2, "not a whole digest"),
        ("pin --update", 1, "no dataspace.lock"),
        ("pin t@1 --to 2.0", 2, "cannot mean t@2.0"),
        ("pin t --update --check", 2, "do not go together"),
    ],
)
def test_mistakes(cli, command, status, message):
    assert message in cli.fails(*command.split(), status=status)
    assert not Path("dataspace.lock").exists()


def test_a_false_check_publishes_nothing(cli):
    write({"m.rf": one_exec("touch {{out}}") + "\nval Full = len(Main) > 0; val Empty = !Full"})
    assert "the check `Full` is false" in cli.fails(
        "publish", "t", "m.rf", "--check", "Empty", "--check", "Full"
    )
    with pytest.raises(dataspace.RefusedError):
        dataspace.publish("t", "m.rf", check="Full")
    assert dataspace.publish("t", "m.rf", check=["Empty"]) == "t@1.0"


@pytest.mark.usefixtures("versions")
def test_readers_of_a_deprecated_version_and_of_its_importers_are_warned(cli):
    publish(cli, "user", 'val Main = make("dataspace://t").Main')
    publish(cli, "far", 'val Main = make("dataspace://user").Main')
    assert (cli("get", "far").err, dataspace.get("far")) == ("", 20)
    cli.ok("deprecate", "t@2.0", "-m", "wrong")
    for command in ("get t", "get far", "run m.rf"):
        outcome = cli(*command.split())
        assert (outcome.out, outcome.err.count("warning: t@2.0 is deprecated: wrong")) == (
            "20\n",
            1,
        )
    with pytest.warns(dataspace.DeprecatedVersionWarning, match="far@1.0 is built on it"):
        dataspace.get("far")
    assert (cli("get", "t@1").err, "(deprecated)" in cli.ok("ls", "t")) == ("", True)


def test_history_is_of_the_versions_that_are_named(cli):
    for number in range(2):
        publish(cli, "t", f"val Main = {number}")
    cli.ok("pin", "t", "t@1")
    assert [len(cli.ok("history", ref).splitlines()) for ref in ("t", "t@1.0")] == [3, 1]
    assert [each["version"] for each in as_json(cli, "history", "t@1.1")] == ["1.1"]
    assert len(as_json(cli, "history", "t")[1]["pins"]) == 1


def test_retiring_releases_bytes_and_never_a_number(cli):
    for text in ("old", "bad"):
        publish(cli, "t", one_exec(f"echo {text} > {{{{out}}}}"), "--materialize")
    publish(cli, "user", 'val Main = make("dataspace://t").Main')
    cli.ok("tag", "t", "prod")
    refusal = cli.fails("retire", "t@1.1")
    assert ("imported by: user@1.0" in refusal, "tagged: prod" in refusal) == (True, True)
    assert as_json(cli, "gc", "--keep", "0")["removed"] == 0
    for command in ("retire user@1.0", "tag t prod --delete", "retire t@1.1"):
        cli.ok(*command.split())
    assert as_json(cli, "gc", "--keep", "0")["removed"] == 1  # What t@1.1 served.
    assert (cli.ok("get", "t", "-o", "-"), cli.ok("ls").split()[0]) == ("old", "t@1.0")
    assert "t@1.1 was retired" in cli.fails("get", "t@1.1")
    assert "every version of user was retired" in cli.fails("get", "user")
    assert [publish(cli, name, one_exec(": {{out}}")) for name in ("t", "user")] == [
        "t@1.2",
        "user@2.0",
    ]
    cli.ok("fsck")


def test_search(cli):
    publish(cli, "zoo/birds", "// Counts of PENGUINS.\n\nval Main = {body_mass: 1}")
    publish(
        cli,
        "penguin/eggs",
        "param (\n// 100% of them.\nclutch = 1\n)\nval Main = clutch",
        "-m",
        "Größe",
    )
    found = {"pengu": "penguin/eggs zoo/birds", "oo/b": "zoo/birds", "penguin MASS": "zoo/birds", "%": "penguin/eggs", "GRÖSSE": "penguin/eggs", "c_utch": ""}  # fmt: skip
    assert {
        text: " ".join(v["name"] for v in as_json(cli, "search", text)) for text in found
    } == found


def test_diff(cli):
    write({"d/same": "", "d/edited": "1", "d/gone": "", "f": "1"})
    publish(cli, "base", "val Main = 1")
    old = """param n = 1
        val base = make("dataspace://base").Main
        // Old words.
        val Main = {x: n, gone: base}
        val Data = (dir("d"), file("f"))
    """
    publish(cli, "t", old)
    write({"d/edited": "2", "f": "22"})
    Path("d/gone").unlink()
    publish(cli, "base", "val Main = 2")
    write(
        {
            "m.rf": old.replace("Old", "New")
            .replace("gone", "more")
            .replace("n = 1", "n = 2; param m = 0")
        }
    )
    found = as_json(cli, "diff", "t", "m.rf")
    assert "-        // Old words." in found.pop("source")
    assert found == {
        "breaking": ["Main.gone: was int, now removed"],
        "interface": [
            "Main.more: added (int)",
            "param m: added (int = 0)",
            "the default of `n` was 1, and is now 2",
        ],
        "docs": ["Main:", "  -Old words.", "  +New words."],
        "imports": ["base: was base@1.0, now base@1.1"],
        "images": [],
        "inputs": [
            "f: was 6b86b273, 1 B, now 785f3ec7, 2 B",
            "d/edited changed",
            "d/gone was removed",
        ],
        "open inputs": [],
    }
    assert cli("diff", "t", "t@1.0").err == "they are the same\n"


def test_lineage(cli):
    publish(cli, "a", "val Main = 1")
    for name, imports in {"b": "a", "c": "ab", "d": "c", "other": "a"}.items():
        publish(
            cli, name, "val Main = " + " + ".join(f'make("dataspace://{i}").Main' for i in imports)
        )
    assert (
        cli.ok("lineage", "c")
        == "c@1.0\nimports:\n  a@1.0\n  b@1.0\n    a@1.0\nimported by:\n  d@1.0"
    )
    assert {link["importer"] for link in as_json(cli, "lineage", "b")["downstream"]} == {
        "c@1.0",
        "d@1.0",
    }


def test_a_digest_leads_back_to_the_execs_that_made_it(cli):
    first = one_exec('rev {{file("f")}} > {{out}}').replace("Main", "first")
    write({"main.rf": first + one_exec("cat {{first}} {{first}} > {{out}}"), "f": "ab"})
    lines = cli.ok("lineage", f"sha256:{cli.ok('run', 'main.rf')}").splitlines()
    assert lines[:3] == ["main.Main", "  main.first", "    f (fb8e20fc)"]


@pytest.mark.slow
def test_racing_processes_each_get_a_version(cli):
    write({f"f{n}": str(n) for n in range(5)})
    with ExitStack() as stack:
        racers = [stack.enter_context(started("publish", "t", f"f{n}")) for n in range(5)]
        versions = [racer.communicate()[0].strip() for racer in racers]
    assert [cli.ok("get", version, "-o", "-") for version in versions] == list("01234")


@pytest.mark.slow
def test_a_killed_publish_leaves_the_whole_version_or_none(cli, home):
    chance, outcomes = random.Random(0), set()
    for attempt in range(16):
        data = {f"{n}": f"{attempt:0{n * 2000 + 1}}" for n in range(50)}
        write({f"data/{name}": text for name, text in data.items()})
        with started("publish", "t", "data") as publisher:
            # From its first write to the store, or to the catalog, so that kills land on any machine.
            watched = ["leases/*", "catalog.db-journal"][attempt % 2]
            seen = set(home.glob(watched))
            while set(home.glob(watched)) <= seen and publisher.poll() is None:
                pass
            time.sleep(chance.random() * [0.1, 0.004][attempt % 2])
        cli.ok("fsck")
        is_there = (
            cli("get", "t", "-o", f"got{attempt}").status == 0
            and read_tree(f"got{attempt}") == data
        )
        outcomes.add(is_there)
        assert ("unchanged" in cli("publish", "t", "data").err) is is_there
        assert len(as_json(cli, "history", "t")) == attempt + 1
    assert False in outcomes
