"""A name's checks apply to every later publish, until one drops them."""

import pytest

import dataspace
from support import write


def module(number, ok="Main > 5"):
    write({"m.rf": f"val Main = {number}\n" + (f"val Ok = {ok}\n" if ok else "")})


@pytest.fixture(autouse=True)
def checked(cli):
    module(6)
    cli.ok("publish", "m", "m.rf", "--check", "Ok")


@pytest.mark.parametrize(
    "before",
    [
        [],
        ["publish m m.rf"],
        ["publish m m.rf --breaking"],
        ["publish m m.rf", "retire m@1.1", "retire m@1.0"],
        ["purge m --yes"],
    ],
    ids=str,
)
@pytest.mark.parametrize("flags", [[], ["--breaking"], ["--dry-run"]], ids=str)
def test_a_later_publish_is_checked(cli, before, flags):
    module(7)
    for command in before:
        cli.ok(*command.split())
    module(1)
    assert "the check `Ok` is false" in cli.fails("publish", "m", "m.rf", *flags)


def test_python_is_checked_and_can_drop_the_check():
    module(1)
    with pytest.raises(dataspace.RefusedError, match="`Ok` is false"):
        dataspace.publish("m", "m.rf")
    assert dataspace.publish("m", "m.rf", drop_check="Ok") == "m@1.1"


def test_an_older_major_takes_the_checks_that_it_can_run(cli):
    write({"m.rf": "val Main = 9\nval Ok = true\nval Big = Main > 8\nval New = true\n"})
    cli.ok("publish", "m", "m.rf", "--breaking", "--check", "Big", "--check", "New")
    write({"m.rf": "val Main = 7\nval Ok = true\nval Big = Main > 8\n"})
    assert "`Big` is false" in cli.fails("publish", "m@1", "m.rf")
    module(7)
    assert cli.ok("publish", "m@1", "m.rf") == "m@1.1"


@pytest.mark.parametrize(("ok", "path"), [("", "m.rf"), ("1", "m.rf"), ("", "data")])
def test_the_export_cannot_go_unless_the_check_is_dropped(cli, ok, path):
    module(7, ok)
    write({"data": "plain"})
    assert "--drop-check Ok" in cli.fails("publish", "m", path, "--breaking")
    assert cli.ok("publish", "m", path, "--breaking", "--drop-check", "Ok") == "m@2.0"


@pytest.mark.parametrize("number", [6, 1], ids=["unchanged", "changed"])
def test_a_dropped_check_is_in_the_history_and_stays_dropped(cli, number):
    module(number)
    cli.ok("publish", "m", "m.rf", "--drop-check", "Ok")
    assert "dropped a check: Ok" in cli.ok("history", "m")
    module(2)
    cli.ok("publish", "m", "m.rf")
    assert "has no check `Ok`" in cli.fails("publish", "m", "m.rf", "--drop-check", "Ok", status=2)


def test_adding_a_check_to_an_unchanged_version_keeps_the_others(cli):
    source = "val Main = {}\nval Ok = Main > 5\nval Small = Main < 9\n"
    write({"m.rf": source.format(7)})
    cli.ok("publish", "m", "m.rf")
    cli.ok("publish", "m", "m.rf", "--check", "Small")
    for number, check in (1, "Ok"), (10, "Small"):
        write({"m.rf": source.format(number)})
        assert f"`{check}` is false" in cli.fails("publish", "m", "m.rf")
