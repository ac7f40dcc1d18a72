import os

import pytest

from support import write


@pytest.mark.parametrize(("files", "messages"), [
    ({"m.rf": 'val M = make("./a.rf")', "a.rf": 'val M = make("./m.rf")'}, ["m.rf -> a.rf -> m.rf"]),
    ({"m.rf": 'val M = make("./libs.rf")', "lib.rf": ""}, ["m.rf:1:14:", "did you mean `lib.rf`?"]),
    ({"m.rf": 'val M = make("./a.rf")', "a.rf": "\nval A = b"}, ["m.rf:1:14:", "a.rf:2:9:"]),
    ({"m.rf": 'val M = make("./a.py")'}, ["is not a module's path"]),
    ({"m.rf": 'val M = make("./a.reflow")'}, ["not supported"]),
    ({"m.rf": 'val M = make("./d.rf")', "d.rf/x": ""}, ["Is a directory"]),
    ({"m.rf": 'val M = make("$/string")'}, ["did you mean `$/strings`?"]),
    ({"m.rf": 'val M = make("dataspace://no/such")'}, ["m.rf:1:14:", "nothing is published"]),
    ({"m.rf": b" " * (17 << 20)}, ["larger than the 16 MiB"]),
    ({"m.rf": "val Main = 1\n".encode("utf-16")}, ["m.rf:1:1:", "save the file as UTF-8"]),
])  # fmt: skip
def test_what_cannot_be_loaded(cli, files, messages):
    write(files)
    error = cli.fails("check", "m.rf")
    assert [message for message in messages if message not in error] == []


def test_a_path_without_dot_slash_is_relative_to_the_working_directory(cli):
    write({"sub/m.rf": 'val Main = (make("x.rf").X, make("./x.rf").X)'})
    write({"x.rf": "val X = 1", "sub/x.rf": "val X = 2"})
    assert cli.ok("run", "sub/m.rf") == "(1, 2)"


def test_a_cycle_through_a_link_is_refused(cli):
    write({"m.rf": 'val M = make("./again/m.rf")'})
    os.symlink(".", "again")
    assert "import each other" in cli.fails("check", "m.rf")


def test_a_module_that_many_import_is_checked_once(cli):
    for level in range(40):
        write(
            {
                f"{level}.rf": f'func F(n int) = make("./{level + 1}.rf").F(n) + make("{level + 1}.rf").F(n)'
            }
        )
    write({"40.rf": "func F(n int) = n"})
    assert cli("check", "0.rf").status == 0
    write({"40.rf": "func F(n int) = m"})
    assert cli.fails("check", "0.rf").startswith("0.rf:1:")
