"""A float keeps every digit everywhere but in the printed form of a value."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataspace_bundler.bundle import freeze
from dataspace_evaluator.language.numbers import format_exactly, parse_float
from support import write
from support.engine import one_exec

TIME = "1700000000.75"
MODULE = f"param t = {TIME}\nval Time = t\nval Both = {{t, some: #Some(t)}}" + one_exec(
    "echo {{t}} > {{out}}"
)


@given(st.floats(allow_nan=False))
def test_the_exact_form_reads_back(number):
    assert parse_float(format_exactly(number)).hex() == number.hex()


@pytest.mark.parametrize(
    ("flag", "exact", "printed"),
    [
        (None, TIME, "1700000001"),
        ("2.0", "2", "2"),
        ("0.30000000000000004", "0.30000000000000004", "0.3"),
        ("12345678901", "12345678901", "1.23456789e+10"),
        ("1e22", "1e+22", "1e+22"),
        ("-Inf", "-Inf", "-Inf"),
    ],
)
def test_flags_and_defaults_reach_scripts_and_files_whole(cli, flag, exact, printed):
    write({"main.rf": MODULE})
    flags = [f"-t={flag}"] if flag else []
    cli.ok("bundle", "main.rf", *flags, "-o", "main.dsb")
    for module, args in (("main.rf", flags), ("main.dsb", [])):
        assert cli.ok("run", f"{module}:Time", *args) == printed
        assert cli.ok("run", module, *args, "-o", "-") == exact
        assert float(json.loads(cli.ok("run", f"{module}:Time", *args, "--json"))) == float(exact)
        cli.ok("run", f"{module}:Both", *args, "-o", "out")
        assert [Path("out", n).read_text() for n in ("t", "some")] == [
            f"{exact}\n",
            f"#Some({exact})\n",
        ]
    assert f"= {exact}" in cli.ok("doc", "main.dsb")


def test_why_tells_close_floats_apart(cli):
    write({"main.rf": MODULE})
    cli.ok("run", "main.rf")
    cli.ok("run", "main.rf", "-t", "1700000000.76")
    assert f"was `{TIME}`, and is now `1700000000.76`" in cli.ok("why")


def test_a_version_of_the_first_format_gives_what_it_served_until_published_again(cli, monkeypatch):
    write({"main.rf": f"param t = {TIME}\nval Main = t - 1700000000.0"})
    with monkeypatch.context() as first_release:
        first_release.setattr(freeze, "FORMAT", 1)
        cli.ok("publish", "time", "main.rf")
    assert cli.ok("publish", "time", "main.rf") == "time@1.1"
    assert [cli.ok("get", f"time@{version}") for version in ("1.0", "1.1")] == ["1", "0.75"]
