"""Saves a sample of the stored formats, as this code writes them. It needs Docker and MinIO.

    PYTHONPATH=tests python tests/formats/make_sample.py tests/formats/local-2.tar.xz
    PYTHONPATH=tests python tests/formats/make_sample.py tests/formats/shared-2.tar.xz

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

from msgspec import msgpack

from dataspace.cli.main import invoke
from support import cloud, write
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
SHARED_COMMANDS = """\
publish sample/large large.txt
publish sample/note first.txt
purge sample/note@1.0 -m withdrawn --yes
bundle tail.rf -o tail.dsb
run tail.dsb -lines 3
cluster setup --table records --allow 127.0.0.0/8 --instance-type c5.large --idle 7m
run tail.dsb -lines 4"""


def dataspace(command):
    with redirect_stdout(io.TextIOWrapper(printed := io.BytesIO(), write_through=True)):
        assert invoke(command.split()) == 0, command
        return printed.getvalue()


def without_owner(info):
    return info.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def local():
    for command in COMMANDS.splitlines():
        dataspace(command)
    write({"token": dataspace("token create --role run --prefix sample --label ada")})
    return "home", "tail.dsb", "dataspace.lock", "token"


def shared():
    """The first run's records are in the bucket, and the second's in the table."""
    with cloud.serve_minio(PLACE) as minio, cloud.serve_moto() as moto:
        os.environ.update(cloud.NOWHERE | cloud.CREDENTIALS)
        os.environ.update(AWS_ENDPOINT_URL=moto, AWS_ENDPOINT_URL_S3=minio, DATASPACE_CLUSTER="")
        os.environ["DATASPACE_REPOSITORY"] = (s3 := cloud.S3(minio)).url("store")
        for command in SHARED_COMMANDS.splitlines():
            dataspace(command)
        write({f"bucket/{name}": s3.get(name) for name in s3.names()})
        items = cloud.client("dynamodb", moto).scan(TableName="records")["Items"]
        write({"items": msgpack.encode(items)})
    return "bucket", "items", "tail.dsb"


def main(archive):
    make = {"local": local, "shared": shared}[Path(archive).name.partition("-")[0]]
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
            paths = make()
            with tarfile.open(archive, "w:xz") as tar:
                for path in paths:
                    tar.add(path, filter=without_owner)
    finally:
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))
