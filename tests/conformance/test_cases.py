"""The language's conformance cases. Each file's header says how a case is read."""

import json
import tomllib
from pathlib import Path

import pytest

from support import write

CASES = [
    pytest.param(case, id=f"{path.stem}-{case['name']}")
    for path in sorted(Path(__file__).parent.glob("cases/*.toml"))
    for case in tomllib.loads(path.read_text())["case"]
]
WITH_EXECS = [case for case in CASES if case.values[0].get("execs")]
PRINTING = [case for case in CASES if "prints" in case.values[0]]


def verify(cli, case, options, image="ubuntu"):
    write({"main.rf": case["source"].replace('"ubuntu"', f'"{image}"'), **case.get("files", {})})
    checked, ran = cli("check", "main.rf"), cli("run", *options, "main.rf", *case.get("args", []))
    if "rejected_at" in case:
        for outcome in (checked, ran):
            assert outcome.status == 1
            assert outcome.err.startswith(f"main.rf:{case['rejected_at']}:")
        return
    assert checked.status == 0, checked.err
    if case.get("fails"):
        assert (ran.status > 0, ran.out) == (True, "")
        assert "error: " in ran.err
    else:
        assert (ran.status, ran.out) == (0, case["prints"] + "\n"), ran.err
        documented = json.loads(cli.ok("doc", "--json", "main.rf"))
        assert documented["exports"]["Main"]["type"] == case["main_type"]


def test_every_case_is_found():
    assert len(CASES) == 369


@pytest.mark.parametrize("case", CASES)
def test_on_the_host(cli, case):
    verify(cli, case, ["--runtime", "host"])


@pytest.mark.parametrize("case", WITH_EXECS)
def test_in_docker(cli, case, image):
    verify(cli, case, [], image)


@pytest.mark.parametrize("case", PRINTING)
def test_a_bundle_gives_the_same_value_without_its_sources(cli, case, tmp_path, monkeypatch):
    write({"main.rf": case["source"], **case.get("files", {})})
    bundle = tmp_path / "elsewhere" / "main.dsb"
    bundle.parent.mkdir()
    cli.ok("bundle", "--runtime", "host", "-o", bundle, "main.rf", *case.get("args", []))
    monkeypatch.chdir(bundle.parent)
    monkeypatch.setenv("DATASPACE_HOME", str(tmp_path / "another-home"))
    assert cli.ok("run", "--runtime", "host", "main.dsb") == case["prints"]
