"""`secrets`, `timeout`, `mounts` and `effect`."""

import base64
import html
import json
import os
import shlex
import subprocess
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataspace_evaluator.sandbox import logs
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.wiring import open_storage
from support import write
from support.engine import as_json, module, one_exec, run_counted


def test_a_secret_reaches_the_script_and_nothing_else(cli, any_image, home, monkeypatch):
    script = 'echo "token=$TOKEN."; echo ${#TOKEN} > {{out}}; test -z {{fail}}'
    write(
        {
            "main.rf": one_exec(
                script, "out file", any_image, 'secrets := ["TOKEN"]', 'param fail = ""'
            )
        }
    )
    assert "needs the secret `TOKEN`, which is not set" in cli.fails("run", "main.rf")
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    assert cli.ok("run", "main.rf", "-o", "-") == "15"
    assert cli.ok("logs") == "token=***."
    assert "token=***." in cli.fails("run", "main.rf", "-fail", "yes")
    cli.ok("bundle", "main.rf", "-o", "main.dsb")
    stored = [path for path in (*home.rglob("*"), Path("main.dsb")) if path.is_file()]
    assert not any(b"hunter2" in path.read_bytes() for path in stored)
    assert run_counted(cli, "main.rf") == (0, 1, 0)


def test_a_secrets_value_is_in_the_key_as_a_keyed_hash(cli, tmp_path, monkeypatch):
    write({"main.rf": one_exec("echo ${DB%:*} > {{out}}", options='secrets := ["DB"]')})
    for name in ("staging", "prod"):
        monkeypatch.setenv("DB", f"{name}:hunter2")
        assert cli.ok("run", "main.rf", "-o", "-") == name
    reason = cli.ok("why")
    assert "the secret DB changed" in reason
    assert "hunter2" not in reason
    monkeypatch.setenv("DB", "staging:hunter2")
    assert run_counted(cli, "main.rf") == (0, 1, 0)
    # Whoever has the store but not the hash's key cannot confirm a guess.
    assert (tmp_path / "state/dataspace/hash-key").stat().st_mode & 0o777 == 0o600
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other"))
    assert run_counted(cli, "main.rf") == (1, 0, 0)
    monkeypatch.setenv("XDG_STATE_HOME", "/dev/null/unwritable")
    assert [run_counted(cli, "main.rf") for _ in range(2)] == [(1, 0, 0)] * 2
    monkeypatch.delenv("DB")
    assert "needs the secret `DB`" in cli.fails("run", "main.rf")


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
@pytest.mark.parametrize(
    "secret",
    [
        "QZ$QZ'QZ\"QZ`QZ\\QZ",
        "QZ/QZ+QZ=&<QZ",
        "QZ  QZ$ QZ\tQZ",
        "QZ\nQZ's\r\nQZ\n",
        "QZé😀\x1bQZ",
        "\n".join(["QZ/+" * 16] * 50),
    ],
    ids=["quotes", "url", "spaces", "lines", "unicode", "pem"],
)
def test_logs_hide_a_secrets_escaped_forms(tmp_path, secret, locale):
    script = """set -x; : "$S" $S "x$S"; T=$S; export -p; declare -p S; set; printf '%q\\n' "$S"
        echo $S "${S@Q}" """
    env = {"S": secret, "LC_ALL": locale}
    printed = subprocess.check_output(
        ["/bin/bash", "-c", script], env=env, stderr=subprocess.STDOUT
    )
    forms = [json.dumps, repr, quote, quote_plus, shlex.quote, html.escape]
    forms += [lambda s: json.dumps(json.dumps(s, ensure_ascii=False).replace("/", "\\/"))]
    printed += "\n".join(form(secret) for form in forms).encode()
    basic = base64.b64encode(f"user:{secret}".encode())
    log = logs.ScriptLog(os.fsencode(tmp_path / "spool"), [secret.encode()])
    for start in range(0, len(printed), 97):
        log.write(printed[start : start + 97])
    log.write(basic)
    log.close()
    spooled = (tmp_path / "spool").read_bytes()
    assert b"declare -x S=" in spooled
    assert b"QZ" not in spooled
    assert basic[8:-4] not in spooled


def test_a_live_log_shows_each_whole_line_at_once(tmp_path):
    log = logs.ScriptLog(os.fsencode(tmp_path / "spool"), [b"a long secret value"])
    log.write(b"one\na long sec")
    assert (tmp_path / "spool").read_bytes() == b"one\n"


@given(
    st.lists(st.text("ab", max_size=6).map(str.encode), max_size=8),
    st.sets(st.sampled_from([b"ab", b"abab", b"bba"]), min_size=1),
)
def test_masking_does_not_depend_on_how_the_log_arrives(tmp_path, chunks, secrets):
    def masked(chunks):
        log = logs.ScriptLog(os.fsencode(tmp_path / "spool"), secrets)
        for chunk in chunks:
            log.write(chunk)
        log.close()
        return log.tail

    assert masked(chunks) == masked([b"".join(chunks)])
    assert not any(secret in masked(chunks) for secret in secrets)


@pytest.mark.parametrize(
    ("lines", "is_whole"), [(10, True), (9000, True), (14000, True), (40000, False)]
)
def test_a_log_past_the_limit_keeps_its_start_and_end(home, tmp_path, monkeypatch, lines, is_whole):
    monkeypatch.setattr(logs, "MAX_LOG_BYTES", 64 << 10)
    log, store = (
        logs.ScriptLog(os.fsencode(tmp_path / "spool"), []),
        open_storage(Database(str(home))).blobs,
    )
    written = [b"%05d\n" % number for number in range(lines)]
    for line in written:
        log.write(line)
    kept = transfer.read_blob(store, log.store(store))
    assert (kept == b"".join(written), b"bytes left out" in kept) == (is_whole, not is_whole)
    assert (kept[:6], kept[-6:], (tmp_path / "spool").exists()) == (written[0], written[-1], False)


def test_a_timeout_ends_the_script_and_is_no_part_of_the_key(cli, any_image):
    def with_timeout(script, seconds):
        write({"main.rf": one_exec(script, image=any_image, options=f"timeout := {seconds}")})

    with_timeout("touch {{out}}; echo begun; exec >&- 2>&-; sleep 100", 0.5)
    message = cli.fails("run", "main.rf")
    assert "ran past its timeout of 0.5s" in message
    assert ("begun" in message, "retry" in message) == (True, False)
    for seconds, counts in [(60, (1, 0, 0)), (90, (0, 1, 0))]:
        with_timeout("touch {{out}}", seconds)
        assert run_counted(cli, "main.rf") == counts


def test_mounts(cli, image):
    options = 'mounts := ["/data//ref/": dir("a"), "/opt/x y,é": dir("b")]'
    script = "cat /data/ref/f '/opt/x y,é/f' > {{out}}; echo bad > /data/ref/f"
    write({"main.rf": one_exec(script, image=image, options=options), "a/f": "a", "b/f": "b"})
    assert cli.ok("run", "main.rf", "-o", "-") == "ab"
    write({"b/f": "c"})
    assert cli.ok("run", "main.rf", "-o", "-") == "ac"
    assert "b/f changed" in cli.ok("why")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ('mounts := ["data": d]', "give an absolute path"),
        ('mounts := ["/": d]', "give an absolute path"),
        ('mounts := ["/a/../tmp": d]', "give an absolute path"),
        ('mounts := ["/return/0": d]', "every container has its own"),
        ('mounts := ["/a": d, "/a-b": d, "/a/b": d]', "`/a` and `/a/b` overlap"),
        ('mounts := ["/a": d, "/a/": d]', "overlap"),
        ('mounts := ["/a": d]', "only a container can mount"),
        ('secrets := ["A B"]', "cannot name a variable"),
        ('secrets := ["A"], env := ["A": ""]', "in both `env` and `secrets`"),
        ('env := ["A": make("$/strings").Join(["x" | _ <- range(0, 99999)], " ")]', "too large"),
        ("timeout := 0", "more than 0 seconds"),
        ('timeout := "1h"', "`timeout` must be"),
    ],
)
def test_bad_options(cli, options, message):
    write(
        {
            "main.rf": one_exec("touch {{out}}", options=options, before='val d = dir("d")'),
            "d/f": "",
        }
    )
    reported = cli.fails("run", "main.rf")
    assert message in reported
    assert "main.rf:2:" in reported


def test_an_effect_is_treated_as_a_copy(cli):
    module('sh("echo >> loaded")', "effect := true")
    assert [run_counted(cli, "main.rf") for _ in range(2)] == [(1, 0, 0)] * 2
    assert as_json(cli, "plan", "main.rf")["execs"][0]["reasons"] == [
        "it is an effect, which is never cached"
    ]
    assert as_json(cli, "verify", "main.rf")["verified"] == 0
    cli.ok("publish", "load", "main.rf")
    assert "`get` never runs an exec that is an `effect`" in cli.fails("get", "load")
    assert Path("loaded").read_text() == "\n\n"


@pytest.mark.parametrize("secret", ["BEGIN\nhunter2-hunter2\nEND\n", "hunter2's", "hunter2  x"])
def test_a_secret_is_masked_as_bash_prints_it(cli, monkeypatch, secret):
    monkeypatch.setenv("KEY", secret)
    script = 'echo $KEY; echo "$KEY" | cat -n; set -x; : "$KEY" > {{out}}'
    write({"main.rf": one_exec(script, options='secrets := ["KEY"]')})
    cli.ok("run", "main.rf")
    assert (cli.ok("logs").count("***"), "hunter2" in cli.ok("logs")) == (3, False)
