"""Large inputs arrive without a copy, and otherwise look and behave like any other."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from dataspace_evaluator.sandbox import zero_copy
from dataspace_evaluator.storage.blobs.disk import LARGE_SIZE
from support import write
from support.engine import as_json, one_exec

INPUTS = 'val f = file("data/sub/a")\nval d = dir("data")'

pytestmark = pytest.mark.service  # An overlay needs a container, or root.


@pytest.fixture
def prepare(any_image):
    if any_image == "host" and os.geteuid():
        pytest.skip("needs root, to mount an overlay on the host")
    write({"data/sub/a": b"a" * LARGE_SIZE, "data/sub/b": b"b" * LARGE_SIZE, "data/small": "s"})

    def prepare(script, outputs="out file", options=""):
        write({"main.rf": one_exec(script, outputs, any_image, options, INPUTS)})

    return prepare


def disk_used(cli):
    return as_json(cli, "runs", as_json(cli, "runs")[0]["id"])["execs"][-1]["used"]["disk"]


def sizes(root):
    return {
        str(p.relative_to(root)): p.stat().st_size for p in Path(root).rglob("*") if p.is_file()
    }


def test_they_are_regular_files_and_are_not_copied(cli, prepare, home):
    prepare(
        "cd {{d}}; for p in $(find . -type f | sort); do stat -c '%n %a %s' $p; tail -c 1 $p; done > {{out}}"
    )
    listing = f"./small 644 1\ns./sub/a 644 {LARGE_SIZE}\na./sub/b 644 {LARGE_SIZE}\nb"
    assert cli.ok("run", "main.rf", "-o", "-") == listing
    assert disk_used(cli) < LARGE_SIZE
    assert (os.listdir(home / "tmp"), str(home) in Path("/proc/mounts").read_text()) == ([], False)


@pytest.mark.parametrize(
    "script",
    [
        "echo x >> {{f}}",
        ": > {{f}}",
        "chmod 777 {{f}}; echo x 1<> {{f}}",
        "mv {{f}} $tmp/f; echo x >> $tmp/f",
    ],
)
def test_no_write_reaches_the_blob_or_the_users_file(cli, prepare, script):
    prepare(script + "; touch {{out}}")
    before = os.stat("data/sub/a")
    cli.ok("run", "main.rf")
    cli.ok("fsck")
    assert os.stat("data/sub/a").st_ctime_ns == before.st_ctime_ns


@pytest.mark.parametrize(
    ("script", "left"),
    [
        (":", {"sub/a": 0, "sub/b": 0}),
        ("echo >> sub/a; chmod +x sub/b", {"sub/a": 1, "sub/b": 0}),
        ("mv sub/a c; rm sub/b", {"c": 0}),
        ("mv sub moved", {"moved/a": 0, "moved/b": 0}),
        ("rm -r sub; mkdir sub", {}),
    ],
)
@pytest.mark.parametrize("how", ["ln -s", "mv"])
def test_an_output_holds_an_input_as_the_script_left_it(cli, prepare, script, left, how):
    prepare(f"d={{{{d}}}}; cd $d; {script}; {how} $d {{{{out}}}}/d", "out dir")
    cli.ok("run", "main.rf", "-o", "got")
    assert sizes("got/d") == {"small": 1} | {path: LARGE_SIZE + more for path, more in left.items()}
    assert not any(b"\0" in Path("got/d", path).read_bytes() for path in left)


def test_a_mount_is_not_copied_either(cli, prepare, image):
    write(
        {
            "main.rf": one_exec(
                "tail -c 1 /ref/sub/b > {{out}}", "out file", image, 'mounts := ["/ref": d]', INPUTS
            )
        }
    )
    assert cli.ok("run", "main.rf", "-o", "-") == "b"
    assert disk_used(cli) < LARGE_SIZE


def test_they_are_copied_where_an_overlay_cannot_be_mounted(cli, prepare, monkeypatch):
    options = zero_copy.Overlay.mount_options
    monkeypatch.setattr(
        zero_copy.Overlay, "mount_options", lambda *a: options(*a) and options(*a) + ",no-such"
    )
    prepare("tail -c 1 {{f}} > {{out}}")
    assert cli.ok("run", "main.rf", "-o", "-") == "a"
    assert disk_used(cli) >= LARGE_SIZE


def test_a_reflink_needs_no_overlay(cli, prepare, mount, tmp_path, monkeypatch):
    if not shutil.which("mkfs.xfs"):
        pytest.skip("needs `mkfs.xfs`")
    write({tmp_path / "disk": ""})
    os.truncate(tmp_path / "disk", 320 << 20)
    subprocess.run(["mkfs.xfs", "-q", "-m", "reflink=1", tmp_path / "disk"], check=True)
    root = mount("-o", "loop", tmp_path / "disk")
    prepare("cat {{f}} {{d}}/sub/b > {{out}}; echo x >> {{f}}")
    made = one_exec("tail -c 1 {{both}} > {{out}}; echo x >> {{both}}")
    write({"main.rf": Path("main.rf").read_text().replace("Main", "both") + made})
    monkeypatch.chdir(shutil.copytree(".", root / "project"))
    monkeypatch.setenv("DATASPACE_HOME", str(root / "home"))
    monkeypatch.delattr(zero_copy.Overlay, "add")
    assert cli.ok("run", "main.rf", "-o", "-") == "b"
    assert (disk_used(cli) < LARGE_SIZE, os.path.getsize("data/sub/a")) == (True, LARGE_SIZE)
    cli.ok("fsck")
