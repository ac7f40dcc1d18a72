"""A file's digest is remembered only where its stamp can be trusted."""

import os
import shutil
import subprocess

import pytest

from dataspace_evaluator.storage.sources import filesystems, stat_cache
from support import write


@pytest.fixture
def reads(monkeypatch):
    reads, hashed = [], stat_cache.hashed
    monkeypatch.setattr(stat_cache, "SETTLING_TIME_NS", -(10**9))
    monkeypatch.setattr(stat_cache, "hashed", lambda s: reads.append(s.name) or hashed(s))
    return reads


@pytest.mark.service
@pytest.mark.parametrize(
    "make",
    [
        "mksquashfs tree image -quiet -no-progress -noappend",
        "rm -f image; mkfs.ext4 -q -d tree image 4M; debugfs -w -R 'sif data ctime @1' image",
    ],
)
def test_another_image_at_the_same_place_is_read_again(cli, reads, make):
    if os.geteuid() or not (shutil.which("mksquashfs") and shutil.which("debugfs")):
        pytest.skip("needs root, and `apt-get install squashfs-tools e2fsprogs`")
    write({"main.rf": 'val Main = file("disk/data")', "disk/.keep": ""})
    printed = set()
    for text in ("one", "two"):
        write({"tree/data": text})
        os.utime("tree/data", (1, 1))
        subprocess.run(f"{make} && mount -o loop,ro image disk", shell=True, check=True)
        try:
            printed |= {cli.ok("run", "main.rf") for _ in range(2)}
        finally:
            subprocess.run(["umount", "disk"], check=True)
    assert (len(printed), len(reads)) == (2, 2)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("xfs", 1), ("nfs4", 1), ("lustre", 1)]
    + [(kind, 2) for kind in ("fuse.sshfs", "fuseblk", "cifs", "9p", "vfat", "exfat", "")],
)
def test_where_a_digest_is_remembered(cli, reads, monkeypatch, kind, expected):
    monkeypatch.setattr(filesystems, "type_of", lambda *_: kind)
    write({"main.rf": 'val Main = file("data")', "data": "a"})
    assert cli.ok("run", "main.rf") == cli.ok("run", "main.rf")
    assert len(reads) == expected
