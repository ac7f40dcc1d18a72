"""With a server, the command line and Python behave as they do without one."""

import difflib
import os
import pickle
import random
import re
import shlex
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import requests

import dataspace
from dataspace.backends.http.connection import Connection
from dataspace.config.settings import current_user
from dataspace_web.gunicorn_settings import REQUESTS_PER_CONNECTION
from support import read_tree, write
from support.engine import as_json, one_exec
from support.server import Server, free_port

FILES = {
    "raw.txt": "a,1\n",
    "newer.txt": "b,2\n",
    "tree/x.txt": "x",
    "tree/deep/y.txt": "y",
    "sum.rf": """
        // Sums things up.
        param word = "hi"
        val raw = make("dataspace://same/raw")
        // The rows, and then the word.
        val Main = exec(image := "host") (out file) {" cat {{raw.Main}} > {{out}}; echo {{word}} >> {{out}} "}
        val Both = exec(image := "host") (out dir) {" cp {{Main}} {{out}}/a; echo b > {{out}}/b "}
        val Stats = {size: len(Main), tags: ["k": [1.5, 2.0]], pick: #Some(word)}
        val Sane = len(Main) > 0
        val Insane = !Sane
        func Twice(n int) = 2 * n""",
    "count.rf": """
        param (
            one file
            many dir
        )
        val Main = exec(image := "host") (out file) {" cat {{one}} {{many}}/deep/* > {{out}} "}
        val Back = many""",
    "mine.rf": 'val sum = make("dataspace://same/sum", word := "hi")\nval Main = (sum.Main, sum.Twice(4))',
    "other.rf": "val Main = 1",
}

SCRIPT = """
publish same/raw raw.txt -m "first rows"
publish same/raw raw.txt
publish same/tree tree
! publish same/sum sum.rf --check Insane
publish same/sum sum.rf --check Sane --dry-run
publish same/sum sum.rf --check Sane --materialize
publish same/count count.rf
bundle sum.rf -word frozen -o sum.dsb
publish same/frozen sum.dsb --no-materialize
! publish same/sum other.rf
get same/raw -o -
get same/tree -o got/tree
get same/tree:Main/deep/y.txt -o -
get same/sum -o -
get same/sum -word yo -o got/yo
get same/sum:Both -word yo -o got/both
get same/sum:Both/b -o -
get same/sum:Stats
get same/sum:Stats --json
get same/sum:Stats/tags/k/1
get same/sum:Twice
get same/frozen -o -
run same/sum@1 -o -
get same/count -one raw.txt -many tree -o -
get same/count:Back -one raw.txt -many tree -o got/back
get same/sum -h
! get same/count
! get same/count -one nowhere -many tree
! get same/sum:Nope
! get same/sum:Stats/nope
! get same/sum@7
! get same/summ
! get same/sum -word unseen --cached-only
run mine.rf
check mine.rf
bundle mine.rf -o mine.dsb
run mine.dsb
plan same/sum
doc same/sum
doc same/sum:Main
doc same/frozen --json
doc same/tree
ls same
ls same --json
search "sums things"
tag same/sum prod
tag same/sum
pin same/sum@prod mine.rf
publish same/raw newer.txt
refresh same/raw --downstream --dry-run
refresh same/raw --downstream --trust
get same/sum -o -
get same/sum@1 -o -
diff same/sum@1.0 same/sum@1.1
diff same/raw@1.0 same/raw@1.1 --json
lineage same/raw@1.0
lineage same/sum@1.1 --json
tag same/sum@1.1 prod
tag same/sum prod --back
deprecate same/raw@1.0 -m "in pounds"
get same/sum@1.0 -o -
! pin --check
deprecate same/raw@1.0 --undo
pin --check
pin --update
! retire same/sum@1.0
tag same/sum prod --delete
pin --remove same/sum@prod
retire same/sum@1.0 -m old
! get same/sum@1.0
publish same/sum other.rf --breaking --drop-check Sane
history same/sum
purge same/raw@1.1 --yes -m consent
! get same/sum@1.1
purge same/tree:Main/secret --yes
! get same/tree
ls same
"""
_PARTICULAR = re.compile(
    r"^(execs:|running |  the stores of|  \d+ (blob|log|cached)|  /).*\n|\d{4}-\d\d-\d\d[ T][\d:.+Z]+",
    re.M,
)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        with server.stores() as stores:
            server.admin = stores.access.create_token("ada", "admin", (), None)
        yield server


@pytest.fixture(autouse=True)
def server(shared, cli, monkeypatch):
    monkeypatch.setenv("DATASPACE_URL", shared.url)
    monkeypatch.setenv("DATASPACE_TOKEN", shared.admin)
    cli.ok("grant", "/", "host")
    return shared


@pytest.fixture
def elsewhere(tmp_path):
    """A client on another machine."""
    return dataspace.Client(home=tmp_path / "elsewhere")


@pytest.fixture
def traffic(monkeypatch):
    """The bytes of blobs that have gone up and down since it was last called."""
    moved, stream = [0, 0], Connection.stream

    def counting(self, method, path, data=None, *args, **query):
        if path.startswith("uploads") and path != "uploads/missing":
            moved[0] += len(data)
        with stream(self, method, path, data, *args, **query) as response:
            if path.startswith("blobs"):
                moved[1] += int(response.headers["Content-Length"])
            yield response

    def in_megabytes():
        found, moved[:] = tuple(size >> 20 for size in moved), [0, 0]
        return found

    monkeypatch.setattr(Connection, "stream", contextmanager(counting))
    return in_megabytes


def megabyte(seed):
    return random.Random(seed).randbytes(1 << 20)


def transcript(cli, directory, monkeypatch):
    directory.mkdir()
    monkeypatch.chdir(directory)
    write(FILES | {"tree/secret": "to be purged"})
    said = []
    for number, line in enumerate(SCRIPT.strip().splitlines()):
        if "DATASPACE_URL" in os.environ:  # Each on a machine that has nothing.
            monkeypatch.setenv("DATASPACE_HOME", f"{directory}-homes/{number}")
        outcome = cli(*shlex.split(line.removeprefix("! ")))
        assert bool(outcome.status) == line.startswith("!"), (line, outcome.err)
        text = f"$ {line}: {outcome.status}\n{outcome.out}{outcome.err}"
        text = re.sub(r"ada \(\w+\)", current_user(), text.replace(str(directory), "/here"))
        said += re.sub(" +", " ", _PARTICULAR.sub("", text)).splitlines()
    return said, read_tree("got")


def test_a_script_of_commands_says_the_same_as_without_a_server(cli, project, monkeypatch):
    remote = transcript(cli, project / "remote", monkeypatch)
    assert "was purged" in cli.fails("publish", "same/again", "newer.txt")
    monkeypatch.delenv("DATASPACE_URL")
    monkeypatch.delenv("DATASPACE_TOKEN")
    local = transcript(cli, project / "local", monkeypatch)
    assert not (differences := "\n".join(difflib.unified_diff(local[0], remote[0]))), differences
    assert remote[1] == local[1]
    assert remote[1]["yo"] == "a,1\nyo\n"


@pytest.mark.parametrize(("type", "value"), [
    ("int", -(10**40)),
    ("float", -0.0),
    ("float", 0.1 + 0.2),
    ("float", float("inf")),
    ("string", "é\n\0'"),
    ("string", "caf\udce9"),
    ("[int:string]", {2: "b", -1: "a"}),
    ("[bool:(int, [float])]", {True: (1, [1e300])}),
    ("{digest string}", {"digest": "sha256:" + "0" * 64}),
    ("#A | #B(int)", dataspace.Variant("B", 1)),
])  # fmt: skip
def test_params_and_values_travel_whole(type, value):
    write({"m.rf": f"param x {type}\nval Main = x"})
    version = dataspace.publish("whole", "m.rf", breaking=True)
    assert repr(dataspace.get(version, x=value)) == repr(
        dataspace.Client(url="").run("m.rf", x=value)
    )


def test_a_client_takes_its_settings_as_arguments(server, tmp_path, monkeypatch):
    monkeypatch.delenv("DATASPACE_URL")
    monkeypatch.delenv("DATASPACE_TOKEN")
    ada, bob = (dataspace.Client(f"{server.url}/", server.admin, tmp_path / h) for h in "ab")
    write(FILES)
    assert ada.publish("python/count", "count.rf") == "python/count@1.0"
    ada.publish("python/tree", "tree")
    tree = ada.get("python/tree")
    for client in (ada, bob):
        assert client.get("python/count", one=tree["x.txt"], many=tree).read_text() == "xy"
    assert bob.run("python/count:Back", one="raw.txt", many=Path("tree")) == tree
    with pytest.raises(dataspace.NotFoundError):
        dataspace.get("python/tree")
    with pytest.raises(dataspace.DeniedError, match="token"):
        dataspace.Client(server.url).get("python/tree")


def test_transfers_skip_what_the_other_side_has(traffic, elsewhere):
    write({f"d/{n}": megabyte(n) for n in range(3)})
    write({"m.rf": "param d dir\nval Main = len(d)"})
    dataspace.publish("moved/dir", "d")
    dataspace.publish("moved/len", "m.rf")
    assert traffic() == (3, 0)
    write({"d/3": megabyte(3)})
    dataspace.publish("moved/dir", "d")
    dataspace.get("moved/dir").save("mine")
    assert traffic() == (1, 0)

    found = elsewhere.get("moved/dir")
    assert (list(found), found.size, traffic()) == (["0", "1", "2", "3"], 4 << 20, (0, 0))
    assert (elsewhere.get("moved/len", d=found), traffic()) == (4, (0, 0))
    assert (found["1"].read_bytes(), traffic()) == (megabyte(1), (0, 1))
    found.save("theirs")
    assert (Path("theirs/3").read_bytes(), traffic()) == (megabyte(3), (0, 3))


def test_what_runs_here_fetches_its_inputs(any_image, elsewhere):
    write({"d/large": megabyte(9), "d/small": "small"})
    dataspace.publish("inputs", "d")
    before = 'val d = make("dataspace://inputs").Main'
    write({"m.rf": one_exec("cat {{d}}/* > {{out}}", image=any_image, before=before)})
    assert elsewhere.run("m.rf").read_bytes() == megabyte(9) + b"small"


def test_many_small_files_go_up_and_down(cli, elsewhere):
    files = {f"{n % 7}/{n}": str(n) for n in range(450)} | {"empty": ""}
    write({f"d/{path}": text for path, text in files.items()})
    cli.ok("publish", "small", "d")
    elsewhere.get("small").save("got")
    assert read_tree("got") == files


def test_a_pickled_file_can_be_read_by_another_process(elsewhere):
    write({"f": "pickled"})
    dataspace.publish("pickled", "f")
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).read_text())"
    data = pickle.dumps(elsewhere.get("pickled"))
    assert subprocess.check_output([sys.executable, "-c", code], input=data) == b"pickled\n"


def test_gc_on_the_server_keeps_what_versions_and_jobs_need(cli, server, elsewhere):
    write(FILES | {"raw.txt": "kept,"})
    cli.ok("publish", "kept/count", "count.rf")
    cli.ok("publish", "kept/tree", "tree")
    job = dataspace.submit("kept/count", one="raw.txt", many="tree")
    job.result()
    on_server = partial(subprocess.run, env=server.environment, check=True, capture_output=True)
    on_server([sys.executable, "-m", "dataspace", "gc", "--results-only"])
    assert elsewhere.job(job.id).result().read_text() == "kept,y"
    on_server([sys.executable, "-m", "dataspace", "gc", "--keep", "0"])
    cached = dataspace.Client(home="third", cached_only=True)
    assert cached.get("kept/count", one="raw.txt", many="tree").read_text() == "kept,y"
    assert cached.get("kept/tree")["deep/y.txt"].read_text() == "y"
    on_server([sys.executable, "-m", "dataspace", "fsck"])
    cli.ok("gc", "--keep", "0")
    assert (cli.ok("get", "kept/tree:Main/x.txt", "-o", "-"), cli("fsck").status) == ("x", 0)


@pytest.mark.service
def test_fetched_pins_work_with_the_server_down(cli, tmp_path, monkeypatch):
    write(FILES)
    with Server(tmp_path / "server") as server:
        monkeypatch.setenv("DATASPACE_URL", server.url)
        monkeypatch.setenv("DATASPACE_TOKEN", server.token())
        for name, path in {"raw": "raw.txt", "tree": "tree", "sum": "sum.rf"}.items():
            cli.ok("publish", f"same/{name}", path)
        monkeypatch.setenv("DATASPACE_HOME", str(tmp_path / "production"))
        monkeypatch.setenv("DATASPACE_TOKEN", server.token("read"))
        cli.ok("pin", "same/sum", "same/tree")
        cli.ok("pin", "--fetch")
    cli.ok("gc", "--keep", "0")
    monkeypatch.setenv("DATASPACE_FROZEN", "1")
    assert cli.ok("get", "same/sum", "-o", "-") == "a,1\nhi"
    assert cli.ok("get", "same/sum", "-word", "new", "--trust", "-o", "-") == "a,1\nnew"
    assert dataspace.run("mine.rf")[0].read_text() == "a,1\nhi\n"
    assert dataspace.get("same/tree")["deep/y.txt"].read_text() == "y"
    assert "Sums things up" in cli.ok("doc", "same/sum")
    assert "is not pinned" in cli.fails("get", "same/raw")


def test_frozen_holds_for_what_the_server_computes(cli, image, monkeypatch):
    write({"open.rf": one_exec("touch {{out}}", image=image)})
    cli.ok("publish", "open", "open.rf", "--runtime", "host")
    cli.ok("pin", "open")
    cli.ok("get", "open")
    monkeypatch.setenv("DATASPACE_FROZEN", "1")
    assert "is an open input" in cli.fails("get", "open")


def test_a_name_can_be_read_and_pinned_without_its_imports(cli, server, monkeypatch):
    write(FILES | {"sum.rf": FILES["sum.rf"].replace("same/", "hidden/")})
    cli.ok("publish", "hidden/raw", "raw.txt")
    cli.ok("publish", "shown/sum", "sum.rf")
    monkeypatch.setenv("DATASPACE_HOME", "reader")
    monkeypatch.setenv("DATASPACE_TOKEN", server.token("read", "shown"))
    cli.ok("pin", "shown/sum")
    assert cli.ok("get", "shown/sum", "-o", "-") == "a,1\nhi"
    assert "has not been computed" in cli.fails("get", "shown/sum", "-word", "new")
    assert "`hidden/raw` is not under" in cli.fails("pin", "--fetch")


def test_a_server_that_is_down_or_is_something_else(cli, monkeypatch):
    monkeypatch.setenv("DATASPACE_URL", url := f"http://127.0.0.1:{free_port()}")
    assert f"cannot reach {url}: Connection refused" in cli.fails("get", "a")
    with pytest.raises(dataspace.UnavailableError):
        dataspace.get("a")
    monkeypatch.setenv("DATASPACE_URL", url.removeprefix("http://"))
    assert "is not the address" in cli.fails("ls", status=2)
    write({"api/v1/names": "<html>", "api/v1/tokens": '{"items": 3}'})
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("DATASPACE_URL", f"http://127.0.0.1:{other.server_port}")
        for command in ("ls", "token list", "get a", "publish a api/v1/names"):
            assert "not as Dataspace does" in cli.fails(*command.split())
        other.shutdown()


def test_tokens_grants_and_the_audit(cli, server, monkeypatch):
    write({"f": "f"})
    token = cli.ok(*"token create --role publish --prefix lab --label bob --expires 1d".split())
    [listed] = [each for each in as_json(cli, "token", "list") if each["label"] == "bob"]
    assert (listed["prefixes"], token in cli.ok("token", "list")) == (["lab"], False)
    assert cli.ok("grant", "lab", "copy", "secret:KEY") == "lab  copy\nlab  secret:KEY"
    assert cli.ok("grant", "lab", "copy", "--revoke") == "lab  secret:KEY"
    assert "is not a grant" in cli.fails("grant", "lab", "root", status=2)
    with monkeypatch.context() as bob:
        bob.setenv("DATASPACE_TOKEN", token)
        cli.ok("publish", "lab/f", "f")
        assert "prefix" in cli.fails("publish", "labs/f", "f")
        for command in ("grant lab host", "audit", "token create --role read"):
            assert "needs the role `admin`" in cli.fails(*command.split())
    cli.ok("token", "revoke", token)
    with pytest.raises(dataspace.DeniedError):
        dataspace.Client(token=token).get("lab/f")
    events = [(each["user"][:3], each["action"]) for each in as_json(cli, "audit", "lab")]
    assert events == [
        *(("ada", "create token"), ("ada", "grant"), ("ada", "grant"), ("ada", "revoke grant")),
        *(("bob", "publish"), ("ada", "revoke token")),
    ]


def test_a_connection_is_kept_and_then_made_anew_so_that_workers_share_the_load(server):
    with requests.Session() as session:
        answers = [session.get(f"{server.url}/healthz") for _ in range(REQUESTS_PER_CONNECTION + 1)]
    closing = [n for n, answer in enumerate(answers, 1) if answer.headers["Connection"] == "close"]
    assert closing == [REQUESTS_PER_CONNECTION]
