"""`dataspace --verbose` explains a command on stderr, and never shows a secret."""

import logging
import re

import pytest

from dataspace.util.log_output import logging_to_stderr
from support import write
from support.engine import one_exec
from support.server import Server, free_port

LOG_LINE = re.compile(r"^\d{4}-\d\d-\d\d [\d:,]+ DEBUG dataspace[\w.]*: ", re.MULTILINE)
TOKEN = f"ds_0123abcd_{'5e' * 24}"
SECRET = "correct-horse-battery"
USES_SECRET = one_exec("echo ${#KEY} > {{out}}", image="host", options='secrets := ["KEY"]')


def secret_part(token):
    return token.rpartition("_")[2]


@pytest.mark.parametrize("flag", ["-v", "--verbose"])
def test_it_logs_to_stderr_and_leaves_stdout_unchanged(cli, flag):
    write({"a.txt": "hello"})
    cli.ok("publish", "a", "a.txt")
    verbose, quiet = cli(flag, "get", "a", "-o", "-"), cli("get", "a", "-o", "-")
    assert (verbose.status, verbose.out) == (quiet.status, quiet.out) == (0, "hello")
    assert LOG_LINE.search(verbose.err)
    assert "using this machine's catalog" in verbose.err
    assert quiet.err == ""  # The earlier command has removed its handler.


def test_it_shows_the_system_error_behind_a_message(cli, monkeypatch):
    monkeypatch.setenv("DATASPACE_URL", f"http://127.0.0.1:{free_port()}")
    quiet, verbose = cli.fails("ls"), cli.fails("-v", "ls")
    assert "Traceback" not in quiet
    assert "ConnectionRefusedError" in verbose
    assert verbose.endswith(quiet)


def test_it_shows_where_a_command_failed(cli):
    quiet, verbose = cli.fails("get", "absent"), cli.fails("-v", "get", "absent")
    assert "the command failed\nTraceback" in verbose
    assert verbose.endswith(quiet)


def test_it_shows_the_cause_of_a_catalog_error_without_the_password(cli, monkeypatch):
    url = f"postgresql://ada:{SECRET}@127.0.0.1:{free_port()}/lab?sslpassword={SECRET}"
    monkeypatch.setenv("DATASPACE_DATABASE", url)
    shown = cli.fails("-v", "ls")
    assert "OperationalError" in shown
    assert SECRET not in shown


def test_it_does_not_show_a_secret_that_an_exec_uses(cli, monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    write({"m.rf": USES_SECRET})
    outcome = cli("-v", "run", "m.rf", "-o", "-")
    assert outcome.out == f"{len(SECRET)}\n"
    assert LOG_LINE.search(outcome.err)
    assert SECRET not in outcome.err


@pytest.mark.service
def test_a_client_a_server_and_a_worker_log_without_tokens_or_secrets(cli, tmp_path, monkeypatch):
    server = Server(tmp_path / "server", "--no-login", is_verbose=True)
    server.environment["KEY"] = SECRET
    write({"m.rf": USES_SECRET, "bad.rf": "param i int\nval Main = [1][i]"})
    server.start()
    try:
        admin = server.token()
        monkeypatch.setenv("DATASPACE_URL", server.url)
        monkeypatch.setenv("DATASPACE_TOKEN", admin)
        created = cli("-v", "token", "create", "--role", "read")
        other = created.out.strip()
        commands = [
            "grant lab host secret:KEY",
            "publish lab/m m.rf --no-materialize",
            "publish lab/bad bad.rf",
            "run lab/m",
            f"token revoke {other}",
        ]
        outcomes = [created, *(cli("-v", *command.split()) for command in commands)]
        assert [outcome.status for outcome in outcomes] == [0] * len(outcomes)
        failed = cli.fails("-v", "get", "lab/bad", "-i", "5")
        monkeypatch.setenv("DATASPACE_TOKEN", other)
        refused = cli.fails("-v", "ls")
    finally:
        server.stop()

    client_log = "".join([*(outcome.err for outcome in outcomes), failed, refused])
    server_log = server.log.read_text()
    assert f"GET {server.url}/api/v1/names: status 401" in client_log
    assert re.search(r"INFO dataspace\.worker\.supervisor: job \w+ of lab/m", server_log)
    assert re.search(r"DEBUG dataspace\.worker\.runner: job \w+ failed\nTraceback", server_log)
    for secret in (secret_part(admin), secret_part(other), SECRET):
        assert secret not in client_log + server_log
    assert "_<hidden>" not in client_log + server_log  # No token even reached the formatter.


@pytest.mark.parametrize(("text", "shown"), [
    (f"Bearer {TOKEN}", "Bearer ds_0123abcd_<hidden>"),
    ("postgresql://ada:p@ss@db/lab", "postgresql://ada:<hidden>@db/lab"),
    ("url: /b/k?X-Amz-Signature=abc&x=1 (refused)", "url: /b/k?<hidden> (refused)"),
    ("http://127.0.0.1:80/names/a@1.0", "http://127.0.0.1:80/names/a@1.0"),
    ("did you mean `a`?", "did you mean `a`?"),
    ("\x1b[2J", "\ufffd[2J"),
])  # fmt: skip
def test_a_logged_exception_shows_no_secret_or_control_character(capsys, text, shown):
    with logging_to_stderr(logging.DEBUG):
        logging.getLogger("dataspace.test").debug("failed", exc_info=ValueError(text))
    assert capsys.readouterr().err.endswith(f"ValueError: {shown}\n")


def test_the_logs_of_libraries_stay_off(capsys):
    with logging_to_stderr(logging.DEBUG):
        logging.getLogger("botocore.auth").debug("Signature: abc")
        logging.getLogger("dataspace_evaluator.engine").debug("ours")
    assert [line.rpartition(" ")[2] for line in capsys.readouterr().err.splitlines()] == ["ours"]
