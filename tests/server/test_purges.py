"""On a server, one team's purge neither touches nor reveals another's names."""

import pytest

from support import write
from support.engine import one_exec

GENOME = "ACGTACGTACGT\n"


@pytest.fixture
def as_admin_of(server, monkeypatch, another_machine):
    tokens = {"": server.token()} | {team: server.token("admin", team) for team in "ab"}

    def switch(team):
        another_machine(f"machine-{team}")
        monkeypatch.setenv("DATASPACE_TOKEN", tokens[team])

    switch("")
    write({"genome": GENOME, "d/genome": GENOME, "private": "private"})
    return switch


def test_a_ban_holds_only_under_the_prefix_whatever_others_have(cli, as_admin_of):
    cli.ok("grant", "/", "host")
    write({"make.rf": one_exec(f"echo {GENOME.strip()} > {{{{out}}}}")})
    as_admin_of("b")
    cli.ok("publish", "b/x", "genome")
    alone = cli.ok("purge", "b/x", "--dry-run")
    as_admin_of("a")
    cli.ok("publish", "a/x", "genome")
    as_admin_of("b")
    assert cli.ok("purge", "b/x", "--yes") == alone
    assert "was purged" in cli.fails("publish", "b/again", "d")
    cli.ok("publish", "b/make", "make.rf", "--no-materialize")
    assert "was purged" in cli.fails("get", "b/make")
    as_admin_of("")
    assert "was purged" in cli.fails("publish", "b/again", "genome")
    as_admin_of("a")
    cli.ok("purge", "--allow", "--file", "genome")
    assert cli.ok("get", "a/x", "-o", "-") == GENOME.strip()
    cli.ok("publish", "a/d", "d")
    as_admin_of("b")
    assert "was purged" in cli.fails("publish", "b/again", "genome")
    cli.ok("purge", "--allow", "--file", "genome")
    cli.ok("publish", "b/again", "genome")


def test_another_teams_param_stays_and_the_rest_goes(cli, as_admin_of, tmp_path):
    cli.ok("grant", "/", "host")
    write({"tool.rf": one_exec("rev {{f}} > {{out}}", before="param f file")})
    write({"d/private": "SECRET"})
    as_admin_of("a")
    cli.ok("publish", "a/tool", "tool.rf")
    cli.ok("get", "a/tool", "-f", "genome")
    as_admin_of("b")
    cli.ok("publish", "b/d", "d")
    cli.ok("purge", "b/d", "--yes")
    as_admin_of("a")
    assert cli.ok("get", "a/tool", "-f", "genome", "--cached-only", "-o", "-") == "TGCATGCATGCA"
    files = (path for path in (tmp_path / "server").rglob("*") if path.is_file())
    assert not any(b"SECRET" in path.read_bytes() for path in files)


def test_checks_persist_through_a_server(cli, server):
    for number, flags in (6, ["--check", "Ok"]), (7, []):
        write({"m.rf": f"val Main = {number}\nval Ok = Main > 5"})
        cli.ok("publish", "m", "m.rf", *flags)
    write({"m.rf": "val Main = 1\nval Ok = Main > 5"})
    assert "`Ok` is false" in cli.fails("publish", "m", "m.rf")
    assert cli.ok("publish", "m", "m.rf", "--drop-check", "Ok") == "m@1.2"
    assert "dropped a check: Ok" in cli.ok("history", "m")
