"""Another person's module never acts as the server, or as you."""

import os
import socket
from itertools import count
from pathlib import Path

import pytest

import dataspace
from support import write
from support.engine import one_exec
from support.server import Server

_teams = count()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    aws = {"AWS_ACCESS_KEY_ID": "key-id", "AWS_SECRET_ACCESS_KEY": "not-a-real-key"}
    server.environment |= aws | {"KEY": "the server's", "AWS_EC2_METADATA_DISABLED": "true"}
    with server:
        server.admin = server.token()
        yield server


@pytest.fixture(autouse=True)
def server(shared, monkeypatch):
    monkeypatch.setenv("DATASPACE_URL", shared.url)
    monkeypatch.setenv("DATASPACE_TOKEN", shared.admin)
    return shared


@pytest.fixture
def team():
    """A prefix that has no grants yet."""
    return f"team{next(_teams)}"


@pytest.fixture
def publish(cli):
    def publish(name, source):
        write({"m.rf": source})
        cli.ok("publish", name, "m.rf", "--no-materialize")
        return name

    return publish


@pytest.fixture
def listener():
    """A script that says whether it can reach a port of this machine."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        dial = f"(: </dev/tcp/127.0.0.1/{listening.getsockname()[1]})"
        yield f"if {dial}; then echo online; else echo offline; fi > {{{{out}}}}"


def lacks(name, grant):
    return f"{name} lacks the grant `{grant}`"


@pytest.mark.parametrize(("grant", "script", "suffix", "options", "printed"), [
    ("host", "echo ran", None, "", "ran"),
    ("secret:KEY", "echo ${#KEY}", "", 'secrets := ["KEY"]', "12"),
    ("copy", "echo ran", "", "effect := true", "ran"),
    ("aws", "echo $AWS_ACCESS_KEY_ID", "$aws", "", "key-id"),
])  # fmt: skip
def test_a_module_is_told_which_grant_it_lacks(
    cli, publish, team, image, grant, script, suffix, options, printed
):
    image = "host" if suffix is None else image + suffix
    name = publish(f"{team}/m", one_exec(f"{script} > {{{{out}}}}", image=image, options=options))
    cli.ok("grant", team, "secret:OTHER")
    message = cli.fails("run", name)
    assert message.startswith(f"{name}@1.0/m.rf:2:12: error: {lacks(name, grant)}")
    assert f"`dataspace grant {name} {grant}`" in message
    cli.ok("grant", team, grant)
    assert cli.ok("run", name, "-o", "-") == printed
    # The cache now has this very exec.
    other = publish(f"not{team}/m", Path("m.rf").read_text())
    assert lacks(other, grant) in cli.fails("run", other)


def test_copy(cli, publish, team, project):
    source = f'val files = make("$/files")\nval Main = files.Copy(files.Create("x"), "localfile://{project}/c")'
    name = publish(team, source)
    for where in ((), ("--here",)):
        assert lacks(name, "copy") in cli.fails("run", name, *where)
    assert not os.path.exists("c")
    cli.ok("grant", team, "copy")
    assert "never performs" in cli.fails("get", name)
    for _ in range(2):
        cli.ok("run", name)
        os.remove("c")


def test_a_container_has_no_network_until_it_is_granted(cli, publish, team, image, listener):
    script = f"{listener}; [ $(cat {{{{out}}}}) = online -o {{{{must}}}} = false ]"
    name = publish(team, one_exec(script, image=image, before="param must = false"))
    assert cli.ok("get", name, "--here", "-o", "-") == "online"
    assert cli.ok("get", name, "-o", "-") == "offline"
    assert "lacks the grant `network`" in cli.fails("get", name, "-must")
    cli.ok("grant", team, "network")
    assert cli.ok("get", name, "-must", "-o", "-") == "online"


def test_an_importer_with_no_network_does_not_decide_what_its_import_serves(
    cli, publish, team, image, listener
):
    cli.ok("grant", library := publish(f"{team}/lib", one_exec(listener, image=image)), "network")
    user = publish(f"{team}/user", f'val Main = make("dataspace://{library}").Main')
    assert cli.ok("get", user, "-o", "-") == "offline"
    assert cli.ok("get", library, "-o", "-") == "online"


def test_grants_go_by_whole_segments_and_can_be_revoked(cli, publish, team):
    source = one_exec("echo {{n}} > {{out}}", before="param n = 0")
    names = [publish(f"{team}/{rest}", source) for rest in ("a", "a/b", "ab", "b/a")]
    cli.ok("grant", f"{team}/a", "host")
    assert [cli("get", name).status for name in names] == [0, 0, 1, 1]
    assert "was not given" in cli.fails("grant", f"{team}/a/b", "host", "--revoke")
    cli.ok("grant", f"{team}/a", "host", "--revoke")
    assert lacks(names[0], "host") in cli.fails("get", names[0], "-n", "1")
    assert cli.ok("get", names[0], "-o", "-") == "0"


LIBRARY = """
param script = "echo lib"
func Run(s string) = exec(image := "host") (out file) {" {{s}} > {{out}} "}
func Apply(f func(s string) file) = f("true")
val Main = Run(script)"""


@pytest.mark.parametrize("use", [
    'make(LIB, script := "echo mine").Main',
    'make(LIB).Run("echo mine")',
    "make(LIB).Apply(make(LIB).Run)",
    'make(LIB).Apply(func(s string) => exec(image := "host") (out file) {" {{s}} > {{out}} "})',
])  # fmt: skip
def test_an_importer_cannot_borrow_grants(cli, publish, team, use):
    cli.ok("grant", library := publish(f"{team}/lib", LIBRARY), "host")
    user = publish(f"{team}/user", "val Main = " + use.replace("LIB", f'"dataspace://{library}"'))
    assert lacks(user, "host") in cli.fails("get", user)
    cli.ok("grant", user, "host")
    cli.ok("get", user)


@pytest.mark.parametrize("use", ["lib.Main", 'lib.Run("echo mine")', "lib.Apply(lib.Run)"])
def test_an_importer_cannot_lend_grants(cli, publish, team, use):
    library = publish(f"{team}/lib", LIBRARY)
    user = publish(f"{team}/user", f'val lib = make("dataspace://{library}")\nval Main = {use}')
    cli.ok("grant", user, "host")
    assert lacks(library, "host") in cli.fails("get", user)
    assert lacks(library, "host") in cli.fails("run", "m.rf")
    cli.ok("run", "m.rf", "--trust")


def test_what_an_import_has_served_needs_no_grant(cli, publish, team):
    write({"lib.rf": LIBRARY})
    cli.ok("publish", f"{team}/lib", "lib.rf")
    user = publish(f"{team}/user", f'val Main = make("dataspace://{team}/lib").Main')
    assert cli.ok("get", user, "-o", "-") == cli.ok("run", "m.rf", "-o", "-") == "lib"


def test_a_servers_module_needs_trust_on_your_machine(cli, publish, team, project):
    name = publish(team, one_exec(f"touch {project}/ran {{{{out}}}}"))
    cli.ok("grant", team, "host")
    write({"mine.rf": f'val Main = make("dataspace://{name}").Main'})
    cli.ok("bundle", "mine.rf", "-o", "mine.dsb")
    cli.ok("publish", f"{team}/user", "mine.rf", "--no-materialize")
    for command in (
        f"get {name} --here",
        f"verify {name}",
        "run mine.rf",
        "run mine.dsb",
        "publish ungranted/other mine.rf --materialize",
    ):
        assert "pass `--trust`" in cli.fails(*command.split()), command
    with pytest.raises(dataspace.DeniedError):
        dataspace.Client(here=True).get(name)
    assert not os.path.exists("ran")
    dataspace.Client(trust=True).get(name)
    assert os.path.exists("ran")


def test_a_callers_text_enters_a_script_only_if_it_is_plain(cli, publish, team):
    source = """
        param text string
        val strings = make("$/strings")
        func echo(s string) = exec(image := "host") (out file) {" printf %s {{s}} > {{out}} "}
        val Main = echo(text)
        val Joined = echo(strings.Join([text, "x"], "-"))
        val Code = echo(strings.Shell(text))
        val Env = exec(image := "host", env := ["T": text]) (out file) {" printf %s "$T" > {{out}} "}"""
    cli.ok("grant", name := publish(team, source), "host")
    for text in ("S17", "a-b c/d.e", ""):
        assert dataspace.get(name, text=text).read_text() == text
    odd = [("Main", text) for text in ("$(id)", "it's", "-n", "a\nb", "é")]
    for member, text in (*odd, ("Joined", "a;b"), ("Code", "a;b"), ("Code", "-n")):
        with pytest.raises(dataspace.DeniedError, match="remote caller's text"):
            dataspace.get(f"{name}:{member}", text=text)
    assert dataspace.get(f"{name}:Env", text="-n; $(id)").read_text() == "-n; $(id)"


def test_a_caller_may_give_a_param_its_default(cli, publish, team):
    source = one_exec("printf '[%s]' {{args}} > {{out}}", before='param args = "-k 15"')
    cli.ok("grant", name := publish(team, source), "host")
    assert dataspace.get(name, args="-k 15").read_text() == "[-k][15]"
    assert dataspace.get(name, args="a b").read_text() == "[a][b]"


def test_the_paths_in_a_callers_dir_are_text_too(cli, publish, team):
    source = """
        param d dir
        val Main = [exec(image := "host") (out file) {" echo {{p}} > {{out}} "} | (p, _) <- map(d)]"""
    cli.ok("grant", name := publish(team, source), "host")
    write({"plain/a": "", "odd/a;b": ""})
    assert dataspace.get(name, d="plain")[0].read_text() == "a\n"
    assert "remote caller's text" in cli.fails("get", name, "-d", "odd")


@pytest.mark.parametrize("kind", ["file", "dir"])
def test_a_module_cannot_read_the_disk_it_runs_beside(cli, publish, team, project, kind):
    write({"private/f": "private"})
    name = publish(team, f"param path string\nval Main = {kind}(path)")
    path = project / ("private/f" if kind == "file" else "private")
    for text in (path, f"localfile://{path}", "log", "store"):
        for where in ((), ("--here",)):
            assert "is not in this bundle" in cli.fails("get", name, "-path", text, *where)


def test_neither_a_refresh_nor_an_import_opens_your_disk(cli, publish, team):
    write({"public": "public", "private": "private"})
    path = publish(f"{team}/path", 'val Main = "public"')
    name = publish(f"{team}/m", f'val Main = file(make("dataspace://{path}").Main)')
    publish(path, 'val Main = "private"')
    assert "is not in this bundle" in cli.fails("refresh", name)
    opener = publish(f"{team}/opener", "param path string\nval Main = file(path)")
    write({"mine.rf": f'val Main = make("dataspace://{opener}", path := "private").Main'})
    assert "is not in this bundle" in cli.fails("run", "mine.rf")
