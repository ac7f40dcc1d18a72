"""What a script sees, and what becomes of what it leaves."""

import os
from pathlib import Path

import pytest

from support import read_tree, write
from support.engine import one_exec, run_counted

LARGE = "printf %100000s"
DATA = 'val f = file("data/f")\nval d = dir("data")'


@pytest.fixture
def prepare(any_image):
    def prepare(script, outputs="out file", options=""):
        write({"main.rf": one_exec(script, outputs, any_image, options, DATA), "data/f": "in"})

    return prepare


def test_the_environment(cli, prepare, any_image, monkeypatch):
    monkeypatch.setenv("CALLERS_OWN", "secret")
    script = """exec > {{out}}; env; echo "user=$(id -u):$(id -g)"; echo "stdin=$(cat)"
        echo "in_tmp=$(ls -A $tmp)"; echo paths={{f}} {{[d, d]}} {{out}}"""
    prepare(script, options='env := ["MODE": "a b"]')
    seen = dict(line.split("=", 1) for line in cli.ok("run", "main.rf", "-o", "-").splitlines())
    root = seen["HOME"].removesuffix("/tmp")
    expected = dict.fromkeys(("HOME", "TMPDIR", "tmp"), f"{root}/tmp") | {
        "MODE": "a b",
        "user": f"{os.geteuid()}:{os.getegid()}",
        "stdin": "",
        "in_tmp": "",
        "paths": f"{root}/arg/1/0 {root}/arg/2/0 {root}/arg/2/1 {root}/return/0",
        "CALLERS_OWN": None,
        "FROM_PROFILE": None if any_image == "host" else "yes",
        "PWD": f"{root}/work" if any_image == "host" else "/",
    }
    assert {name: seen.get(name) for name in expected} == expected
    assert (root == "") is (any_image != "host")


def test_links_and_odd_names_in_a_dir(cli, prepare):
    prepare(rf"""cd {{{{out}}}}; {LARGE} > large; ln large hard; {LARGE} x > moved
        ln -s {{{{f}}}} to-file; ln -s {{{{d}}}} to-dir; ln -s moved relative; ln -s relative chain
        printf t > $tmp/t; ln -s $tmp/t to-tmp; printf odd > $'-a "b\'\n\xff*'
        mkdir -p empty/nested; printf : > run; chmod +x run
        mkdir locked; {LARGE} y > locked/large; chmod -R a-w locked""", "out dir")  # fmt: skip
    cli.ok("run", "main.rf", "-o", "got")
    assert {name: text.strip() for name, text in read_tree("got").items()} == {
        "large": "",
        "hard": "",
        "moved": "x",
        "relative": "x",
        "chain": "x",
        "run": ":",
        "to-file": "in",
        "to-dir/f": "in",
        "to-tmp": "t",
        "locked/large": "y",
        os.fsdecode(b"-a \"b'\n\xff*"): "odd",
    }
    assert [p.name for p in Path("got").iterdir() if p.is_file() and os.access(p, os.X_OK)] == [
        "run"
    ]
    assert (Path("got/empty/nested").is_dir(), Path("got/large").stat().st_size) == (True, 100000)
    assert not any(path.is_symlink() for path in Path("got").rglob("*"))


def test_inputs_are_regular_files_with_their_bits_and_empty_dirs(cli, prepare):
    prepare("cd {{d}}; find . -type f -perm -u+x -o -type d -empty -o -type l | sort > {{out}}")
    write({"data/run": ""})
    os.chmod("data/run", 0o755)
    os.mkdir("data/empty")
    os.symlink("f", "data/link")
    assert cli.ok("run", "main.rf", "-o", "-") == "./empty\n./run"


def test_outputs_that_are_deleted_replaced_or_linked(cli, prepare):
    script = "rm -r {{a}} {{b}}; printf b > {{b}}; ln -s {{b}} {{c}}; ln -s {{f}} {{e}}"
    prepare(script, "a dir, b dir, c file, e file")
    cli.ok("run", "main.rf", "-o", "got")
    assert sorted(read_tree("got").values()) == ["b", "b", "in"]


@pytest.mark.parametrize(
    ("script", "kind", "message"),
    [
        (": {{out}}", "file", "did not write its output `out`"),
        ("mkdir {{out}}", "file", "declare it as `out dir`"),
        ("ln -s nowhere {{out}}", "file", "`out` is a link to `nowhere`"),
        ("ln -s loop {{out}}/loop", "dir", "`out/loop` is a link to `loop`"),
        ("ln -s . {{out}}/self", "dir", "`out/self` links to a directory that holds it"),
        ("mkfifo {{out}}/pipe", "dir", "`out/pipe` is a pipe"),
        ("false | cat > {{out}}", "file", "status 1\n"),
        ("no-such-tool > {{out}}", "file", "a command was not found"),
    ],
)
def test_a_bad_result_is_a_failure(cli, prepare, home, script, kind, message):
    prepare(script, f"out {kind}")
    reported = cli.fails("run", "main.rf")
    assert message in reported
    assert "main.rf:3:" in reported
    assert not os.listdir(home / "tmp")


def test_a_failure_shows_the_end_of_the_log(cli, prepare):
    prepare(r"printf 'line %s\n' {1..500} $'\xff' last >&2; touch {{out}}; exit 3")
    message = cli.fails("run", "main.rf")
    assert all(part in message for part in ("status 3", "line 500", "line last"))
    assert "line 400" not in message


def test_an_unreadable_output_fails_only_its_own_exec(cli):
    write({"main.rf": one_exec("touch {{out}}; chmod 0 {{out}}")})
    outcome = cli("run", "main.rf")
    assert outcome.status == (os.geteuid() != 0)
    assert ("left `/return/0` unreadable" in outcome.err) is (os.geteuid() != 0)


def test_a_link_into_the_image_never_picks_up_a_host_file(cli, image):
    write({"main.rf": one_exec("ln -s /etc/profile {{out}}", image=image)})
    assert "it is in the image" in cli.fails("run", "main.rf")


def test_writing_to_an_input_reaches_neither_the_store_nor_the_user(cli, any_image):
    script = "for p in {{f}} {{d}}/f {{made.Main}}; do echo bad > $p; done; touch {{out}}"
    before = DATA + '\nval made = make("./made.rf")'
    write({
        "made.rf": one_exec(LARGE + " > {{out}}"),
        "main.rf": one_exec(script, image=any_image, before=before),
        "data/f": "in",
    })  # fmt: skip
    cli.ok("run", "main.rf")
    assert run_counted(cli, "made.rf", "-o", "data/made") == (0, 1, 0)
    assert read_tree("data") == {"f": "in", "made": " " * 100000}


def test_a_users_file_that_an_output_links_to_stays_theirs(cli, project):
    script = f"ln {project}/a {{{{out}}}}/a; ln -s {project}/b {{{{out}}}}/b"
    write({"main.rf": one_exec(script, "out dir"), "a": "a" * 100000, "b": "b" * 100000})
    cli.ok("run", "main.rf")
    for name in "ab":
        with open(name, "r+") as file:
            file.write("edited")
    assert run_counted(cli, "main.rf", "-o", "got") == (0, 1, 0)
    assert read_tree("got") == {"a": "a" * 100000, "b": "b" * 100000}


@pytest.mark.parametrize(
    "litter",
    [
        "mkdir -p $tmp/a/b x; touch $tmp/a/b/c .d {{f}}.idx ../e {{out}}.t; chmod -R a-w $tmp/a x",
        "chmod 500 $tmp; : {{f}} {{out}}",
        "rmdir $tmp; ln -s PROJECT $tmp; : {{f}} {{out}}",
    ],
)
def test_a_reused_sandbox_shows_nothing_of_the_last_exec(cli, project, home, litter):
    script = f"""seen=$(cd ..; find . -printf '%p %y %m\\n' | sort)
        echo "$seen" > {{{{out}}}}; echo exec {{{{n}}}}
        {litter.replace("PROJECT", str(project))}"""
    function = one_exec(script, before=DATA).replace("val Main", "func look(n int)")
    write({"main.rf": function + "\nval Main = look(1) == look(2)", "data/f": "in"})
    assert cli.ok("run", "main.rf", "-j", 1) == "true"
    assert (read_tree("data"), os.listdir(home / "tmp")) == ({"f": "in"}, [])


def test_a_home_whose_path_needs_quoting(cli, prepare, tmp_path, monkeypatch):
    monkeypatch.setenv("DATASPACE_HOME", str(tmp_path / "Jo's home, é"))
    prepare(LARGE + " | cat {{f}} - > {{out}}")
    assert cli.ok("run", "main.rf", "-o", "-") == "in" + " " * 100000


def test_aws_credentials_need_leave_and_count_by_owner(cli, any_image, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    write({"main.rf": one_exec("echo $AWS_ACCESS_KEY_ID > {{out}}", image=any_image + "$aws")})
    assert "--allow-aws" in cli.fails("run", "main.rf")
    assert "there are none" in cli.fails("run", "main.rf", "--allow-aws")
    for owner in ("one", "two"):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", owner)
        assert cli.ok("run", "main.rf", "--allow-aws", "-o", "-") == owner


@pytest.mark.parametrize(
    ("variable", "values"),
    [
        ("AWS_REGION", ["eu-west-1", "us-east-2"]),
        ("AWS_ENDPOINT_URL", ["http://127.0.0.1:1", "http://127.0.0.1:2"]),
    ],
)
def test_aws_credentials_count_by_where_they_are_used(cli, monkeypatch, variable, values):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "one")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    write({"main.rf": one_exec(f"echo ${variable} > {{{{out}}}}", image="host$aws")})
    for value in values:
        monkeypatch.setenv(variable, value)
        assert cli.ok("run", "main.rf", "--allow-aws", "-o", "-") == value
    assert "the AWS region or endpoint changed" in cli.ok("why")


def test_the_docker_socket_is_refused(cli):
    write({"main.rf": one_exec("touch {{out}}", image="host$docker")})
    assert "`$docker` in an image name is refused" in cli.fails("run", "main.rf")


@pytest.mark.slow
def test_a_dir_of_many_files_goes_out_of_one_exec_and_into_another(cli, any_image):
    fill = one_exec("cd {{out}}; for i in {1..3000}; do echo $i > $i; done", "out dir", any_image)
    count = one_exec("cat {{many}}/* | sort -u | wc -l > {{out}}", image=any_image)
    write({"main.rf": fill.replace("Main", "many") + count})
    assert cli.ok("run", "main.rf", "-o", "-") == "3000"


def test_too_many_arguments_get_advice(cli, any_image):
    long = f'val long = ["{"x" * 1000}" | _ <- range(0, 8000)]'
    write({"main.rf": one_exec("cat {{long}} > {{out}}", image=any_image, before=long)})
    assert "pass the files as one dir" in cli.fails("run", "main.rf")


def test_writing_to_dev_stderr_keeps_the_log_whole(cli, prepare):
    prepare("echo one; echo two > /dev/stderr; echo three > /dev/stdout; touch {{out}}")
    cli.ok("run", "main.rf")
    assert cli.ok("logs") == "one\ntwo\nthree"
