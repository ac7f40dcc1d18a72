import os
from pathlib import Path

import pytest

from dataspace.config.settings import read_settings
from support import write


def test_the_nearest_file_applies_from_its_own_directory(project, monkeypatch):
    write({"dataspace.toml": '\ufeffhome = "store"\r\nfrozen = true\r\n', "a/b/c": ""})
    monkeypatch.delenv("DATASPACE_HOME")
    monkeypatch.chdir("a/b")
    assert (read_settings().home, read_settings().is_frozen) == (str(project / "store"), True)
    monkeypatch.setenv("DATASPACE_FROZEN", "0")
    assert not read_settings().is_frozen


@pytest.mark.parametrize(
    ("environment", "given", "wanted"),
    [
        ({}, None, ("http://file", "f")),
        ({"TOKEN": "e"}, None, ("http://file", "e")),
        ({"URL": "http://env"}, None, ("http://env", "")),
        ({"URL": "http://env", "TOKEN": "e"}, "http://file/", ("http://file", "f")),
        ({"TOKEN": "e"}, "http://given", ("http://given", "")),
        ({"URL": ""}, None, ("", "")),
    ],
)
def test_a_token_goes_only_to_its_server(monkeypatch, environment, given, wanted):
    write({"dataspace.toml": 'url = "http://file/"\ntoken = "f"'})
    for name, value in environment.items():
        monkeypatch.setenv(f"DATASPACE_{name}", value)
    settings = read_settings(url=given)
    assert (settings.url, settings.token) == wanted


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("uri = 'x'", "unknown field `uri`"),
        ("\nurl = x", "line 2"),
        ("url = 'x'", "not the address"),
        ("home = 'é'".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_named(cli, content, cause):
    write({"dataspace.toml": content})
    message = cli.fails("ls", status=2)
    assert cause in message
    assert "dataspace.toml" in message


@pytest.mark.service
def test_a_strangers_file_is_refused(cli):
    if os.getuid():
        pytest.skip("needs the right to give a file away")
    Path("dataspace.toml").touch()
    os.chown("dataspace.toml", 4242, 4242)
    assert "another user's" in cli.fails("ls", status=2)
