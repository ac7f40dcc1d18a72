"""Saves a sample of every stored format, as this code writes them. It needs Docker.

    PYTHONPATH=tests python tests/formats/make_sample.py tests/formats/2.tar.xz

Add a sample when a format changes. One whose formats have been released is never replaced.
"""

import io
import os
import shutil
import sys
import tarfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest import mock

from dataspace.cli.main import invoke
from support import write
from support.engine import imported_image

# The formats record who did what and where, and a sample is to say nothing of its maker.
PLACE = Path("/var/tmp/dataspace-sample")
SETTINGS = {"LOGNAME": "ada", "DATASPACE_HOME": f"{PLACE}/home", "PATH": os.environ["PATH"]}
MACHINE = os.uname_result(("Linux", "example", "", "", os.uname().machine))

SOURCES = {
    "large.txt": "".join(f"{n}\n" for n in range(20_000)),
    "tree/a.txt": "a\n",
    "tree/deep/b.txt": "b\n",
    "table.csv": "id;mass\n1;2,5\n",
    "first.txt": "first\n",
    "second.txt": "second\n",
}
# In a container, since a host exec's key holds for one machine only.
MODULE = """// The last lines of a large file.
param lines = 2
val large = make("dataspace://sample/large")
val Parts = exec(image := "IMAGE") (out dir) {"
    tail -n {{lines}} {{large.Main}} > {{out}}/tail; cp {{large.Main}} {{out}}/all
"}
val Main = exec(image := "IMAGE") (out file) {" cat {{Parts}}/tail > {{out}} "}
"""
COMMANDS = """\
publish sample/large large.txt
publish sample/tree tree
publish sample/table table.csv
publish sample/note first.txt -m first
tag sample/note@1.0 stable
pin sample/note
publish sample/note second.txt
deprecate sample/note@1.1 -m mistaken
publish sample/tail tail.rf
get sample/tail
bundle tail.rf -o tail.dsb
run tail.dsb -lines 3
grant sample network"""


def dataspace(command):
    with redirect_stdout(io.TextIOWrapper(printed := io.BytesIO(), write_through=True)):
        assert invoke(command.split()) == 0, command
        return printed.getvalue()


def without_owner(info):
    return info.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(archive):
    PLACE.mkdir()
    try:
        with (
            imported_image() as image,
            chdir(PLACE),
            mock.patch.dict(os.environ, SETTINGS, clear=True),
            mock.patch("os.uname", return_value=MACHINE),
        ):
            write(SOURCES | {"tail.rf": MODULE.replace("IMAGE", image)})
            os.mkdir("tree/empty")
            for command in COMMANDS.splitlines():
                dataspace(command)
            write({"token": dataspace("token create --role run --prefix sample --label ada")})
            with tarfile.open(archive, "w:xz") as tar:
                for path in ("home", "tail.dsb", "dataspace.lock", "token"):
                    tar.add(path, filter=without_owner)
    finally:
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))
