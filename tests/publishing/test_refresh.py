"""`refresh`, and the promise that a minor never breaks an importer."""

import os
import shutil

import pytest

from support import write
from support.engine import as_json, imported_image, one_exec


def publish(cli, name, source, *options):
    write({"src/m.rf": source})
    version = cli.ok("publish", name, "src/m.rf", *options)
    shutil.rmtree("src")
    return version


def adding(*names):
    return "val Main = 1 + " + " + ".join(f'make("dataspace://{name}").Main' for name in names)


@pytest.fixture
def diamond(cli):
    publish(cli, "base", "val Main = 0")
    publish(cli, "other", "val Main = 0")
    for name, imports in {
        "z": ["base"],
        "left": ["z", "other"],
        "fixed": ["base@1.0"],
        "a": ["left", "base"],
    }.items():
        publish(cli, name, adding(*imports))
    publish(cli, "base", "val Main = 100")
    publish(cli, "other", "val Main = 1000")


@pytest.mark.slow
@pytest.mark.usefixtures("diamond")
@pytest.mark.parametrize(
    ("args", "published", "value"),
    [
        ("base --downstream", "z@1.1 left@1.1 a@1.1", 1203),
        ("base --downstream --only base", "z@1.1 left@1.1 a@1.1", 203),
        ("a", "a@1.1", 103),
        ("base", "", 3),
    ],
)
def test_names_follow_in_dependency_order_once_each(cli, args, published, value):
    assert cli.ok("refresh", *args.split(), "--dry-run").split() == published.split()
    assert cli.ok("get", "a") == "3"
    assert cli.ok("refresh", *args.split()).split() == published.split()
    assert (cli.ok("get", "a"), cli.ok("get", "a@1.0"), cli.ok("refresh", *args.split())) == (
        str(value),
        "3",
        "",
    )


def test_it_is_the_bundle_that_the_sources_would_give_and_reuses_what_it_can(cli):
    source = "param n = 1\n" + one_exec('cat {{file("own")}} > {{out}}').replace("Main", "own")
    source += one_exec('cat {{own}} {{make("dataspace://data").Main}} - <<< {{n}} > {{out}}')
    write({"own": "own ", "f": "1 "})
    cli.ok("publish", "data", "f")
    publish(cli, "user", source, "-n", 7)
    cli.ok("get", "user")
    write({"f": "2 "})
    cli.ok("publish", "data", "f")
    os.rename("own", "moved")
    assert "execs: 1 cached, 1 would run" in cli("refresh", "user", "--dry-run").err
    cli.ok("refresh", "user")
    outcome = cli("get", "user", "-o", "-")
    assert (outcome.out, "1 executed, 1 cached" in outcome.err) == ("own 2 7\n", True)
    os.rename("moved", "own")
    assert publish(cli, "user", source, "-n", 7) == "user@1.1"


def test_an_import_is_seen_at_the_interface_that_it_was_written_against(cli):
    source = 'val Main = make("dataspace://base").Main == {x: 1}'
    publish(cli, "base", "val Main = {x: 1}")
    publish(cli, "user", source)
    for extra in ("y: 2", "y: 2, z: 3"):
        publish(cli, "base", f"val Main = {{x: 1, {extra}}}")
        assert cli.ok("get", cli.ok("refresh", "user")) == "true"
    write({"m.rf": source})
    cli.fails("check", "m.rf")


def test_a_failed_check_holds_back_only_its_own_name(cli):
    publish(cli, "base", "val Main = 0")
    publish(cli, "careful", adding("base") + "\nval Small = Main < 10", "--check", "Small")
    publish(cli, "carefree", adding("base"))
    for value, status in [(1, 0), (100, 1)]:
        publish(cli, "base", f"val Main = {value}")
        outcome = cli("refresh", "base", "--downstream")
        assert outcome.status == status
    assert (outcome.out, "the check `Small` is false" in outcome.err) == ("carefree@1.2\n", True)
    assert cli.ok("get", "careful") == "2"


def test_a_new_major_is_taken_up_only_through_a_tag_and_only_if_it_fits(cli):
    publish(cli, "base", "val Main = 0")
    cli.ok("tag", "base", "prod")
    publish(cli, "bare", adding("base"))
    publish(cli, "tagged", adding("base@prod"))
    publish(cli, "base", "val Main = 5")
    publish(cli, "base", 'val Main = "x"', "--breaking")
    cli.ok("tag", "base", "prod", "--breaking")
    assert "base@2.0 is a new major version" in cli("refresh", "bare").err
    assert cli.ok("get", "bare") == "6"
    assert "Main: was int, now string" in cli.fails("refresh", "tagged")


def test_a_pinned_import_stays(cli):
    publish(cli, "base", "val Main = 0")
    publish(cli, "user", adding("base"))
    cli.ok("pin", "base")
    publish(cli, "base", "val Main = 1")
    outcome = cli("refresh", "user")
    assert (outcome.out, "`base` is pinned to base@1.0" in outcome.err) == ("", True)


def test_an_image_moves_only_with_pull(cli, docker_engine):
    with imported_image({"version": "1"}) as name:
        publish(cli, "m", one_exec("cp /version {{out}}", image=name))
        with imported_image({"version": "2"}, name):
            assert [cli.ok("refresh", "m", *flags) for flags in ([], ["--pull"], ["--pull"])] == [
                "",
                "m@1.1",
                "",
            ]
            assert [cli.ok("get", ref, "-o", "-") for ref in ("m@1.0", "m")] == ["1", "2"]
            assert as_json(cli, "diff", "m@1.0", "m")["images"][0].startswith(
                f"{name}: was sha256:"
            )


def test_downstream_follows_a_name_that_was_imported_before_it_depended_on_the_first(cli):
    publish(cli, "base", "val Main = 0")
    publish(cli, "z", "val Main = 0")
    publish(cli, "both", adding("base", "z"))
    publish(cli, "only", adding("z"))
    publish(cli, "z", adding("base"))
    publish(cli, "base", "val Main = 100")
    assert cli.ok("refresh", "base", "--downstream").split() == ["z@1.2", "both@1.1", "only@1.1"]
    assert (cli.ok("get", "both"), cli.ok("get", "only")) == ("202", "102")
