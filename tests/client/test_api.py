import hashlib
import multiprocessing
import os
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import dataspace
from dataspace import Variant
from support import read_tree, write

VALUES = [
    ("int", 1 << 70),
    ("float", 0.1234567890123),
    ("float", float("-inf")),
    ("bool", False),
    ("string", "é \udcff"),
    ("[(int, string)]", [(1, "a")]),
    ("[string:[int]]", {"a": [], "b": [1]}),
    ("[int:bool]", {1: True}),
    ("{id string, n int}", {"id": "x", "n": 0}),
    ("[#None | #Some(int)]", [Variant("None"), Variant("Some", 0)]),
]


@pytest.mark.parametrize(("type", "value"), VALUES)
def test_a_value_comes_back_as_it_went_in_also_through_a_bundle(type, value):
    write({"m.rf": f"param p {type}\nval Main = p"})
    assert dataspace.publish("m", "m.rf", params={"p": value}) == "m@1.0"
    assert repr(dataspace.run(Path("m.rf"), p=value)) == repr(dataspace.get("m")) == repr(value)


@pytest.mark.parametrize(("params", "message"), [
    ({"n": True}, "`n` must be int, not True"),
    ({"n": 1.0}, "`n` must be int, not 1.0"),
    ({"n": 1, "rows": [{"id": 2}]}, r"`rows\[0\]\['id'\]` must be string"),
    ({"n": 1, "rows": [{"ID": "a"}]}, "lacks the field `id`"),
    ({"n": 1, "rows": "ab"}, "`rows` must be"),
    ({"n": 1, "row": []}, "did you mean `rows`"),
    ({"n": 1, "rows": [{"id": "\ud800"}]}, "must be string"),
    ({"n": 1, "keyed": {"m.rf": 1}}, "must be `File`s, not paths"),
    ({}, "needs a value for `n`"),
])  # fmt: skip
def test_params_are_checked(params, message):
    write(
        {
            "m.rf": "param n int\nparam rows [{id string}] = []\nparam keyed [file:int] = [:]\nval Main = n"
        }
    )
    with pytest.raises(dataspace.UsageError, match=message):
        dataspace.run("m.rf", **params)


def test_params_may_have_any_name_and_their_strings_stay_text():
    script = 'exec(image := "host") (o file) {" printf [%s] {{ref}} {{target}} > {{o}} "}'
    write({"m.rf": f"param ref string\nparam target [string]\nval Main = {script}"})
    result = dataspace.run("m.rf", ref="$(echo ran)", target=["a b", ""])
    assert result.read_text() == "[$(echo ran)][a b][]"


@pytest.mark.parametrize("size", [10, 200_000, 25_000_000])
def test_a_file(size):
    data = os.urandom(size)
    write({"f": data})
    dataspace.publish("f", Path("f"))
    file = dataspace.get("f")
    assert (file.digest, file.size) == (f"sha256:{hashlib.sha256(data).hexdigest()}", size)
    with file.open() as stream:
        stream.seek(-4, os.SEEK_END)
        assert stream.read() == data[-4:]
    file.save("deep/copy")
    Path(file).write_bytes(b"scribbled")
    assert Path("deep/copy").read_bytes() == Path(file).read_bytes() == file.read_bytes() == data
    assert os.fspath(file) == os.fspath(dataspace.get("f"))


def test_a_dir():
    write({"d/b": "1", "d/a/é": "2"})
    dataspace.publish("d", "d")
    tree = dataspace.get("d")
    assert (list(tree), tree["a/é"].read_text(), "c" in tree) == (["a/é", "b"], "2", False)
    assert tree["b"] == dataspace.get("d:Main/b") != tree["a/é"]
    Path(tree, "extra").touch()
    tree.save("copy")
    assert read_tree("copy") == read_tree(Path(tree)) == read_tree("d")


def test_files_are_passed_as_paths_or_as_results():
    write({"m.rf": "param f file\nparam d dir\nval Main = (f, len(d))", "d/f": "one"})
    file, count = dataspace.run("m.rf", f=Path("d/f"), d="d")
    write({"d/f": "changed"})
    file.save("saved")
    assert (pickle.loads(pickle.dumps(file)).read_text(), Path("saved").read_text(), count) == (
        "one",
        "one",
        1,
    )
    assert dataspace.run("m.rf", f=file, d="d")[0] == file
    with pytest.raises(dataspace.UsageError, match="`d` must be dir"):
        dataspace.run("m.rf", f=file, d=file)


def test_a_result_can_be_published():
    write({"m.rf": 'val Main = make("$/files").Create("made")'})
    assert dataspace.publish("made", dataspace.run("m.rf")) == "made@1.0"
    assert dataspace.get("made").read_text() == "made"


def test_errors_are_typed_and_survive_pickling():
    write(
        {"bad.rf": "val Main = x", "m.rf": 'val Main = exec(image := "host") (o dir) {" exit 3 "}'}
    )
    limit = sys.getrecursionlimit()
    for call, kind, message in [
        (lambda: dataspace.run("bad.rf"), dataspace.CheckError, "bad.rf:1:12: error"),
        (lambda: dataspace.run("m.rf"), dataspace.ExecError, "status 3"),
        (lambda: dataspace.get("none"), dataspace.NotFoundError, "nothing is published"),
        (lambda: dataspace.get("m.rf"), dataspace.UsageError, "use `run`"),
        (lambda: dataspace.publish("a", "none"), dataspace.NotFoundError, "no file `none`"),
        (lambda: dataspace.publish("a", [1]), dataspace.UsageError, "takes a path"),
    ]:
        with pytest.raises(kind, match=message) as raised:
            call()
        assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    assert sys.getrecursionlimit() == limit


def test_a_process_sees_what_another_publishes(cli):
    for text in ("one", "two"):
        write({"f": text})
        cli.ok("publish", "f", "f")
        assert [dataspace.get("f").read_text() for _ in range(2)] == [text, text]


def test_a_store_that_was_deleted_starts_afresh(cli, home):
    for text in ("one", "two"):
        shutil.rmtree(home, ignore_errors=True)
        write({"f": text})
        assert dataspace.publish("f", "f") == "f@1.0"
        assert cli.ok("get", "f", "-o", "-") == dataspace.get("f").read_text() == text


@pytest.mark.slow
@pytest.mark.parametrize("pool", [ThreadPoolExecutor, multiprocessing.get_context("fork").Pool])
def test_threads_and_forks(pool, monkeypatch):
    write(
        {"m.rf": 'param n int\nval Main = exec(image := "host") (o file) {" echo {{n}} > {{o}} "}'}
    )
    write(
        {"fetch.py": "import dataspace\ndef fetch(n): return dataspace.get('m', n=n).read_text()"}
    )
    monkeypatch.syspath_prepend(os.getcwd())
    dataspace.publish("m", "m.rf")
    with pool(4) as workers:
        texts = list(workers.map(__import__("fetch").fetch, range(12)))
    assert texts == [f"{n}\n" for n in range(12)]


def test_a_newcomers_mistakes_say_what_to_write():
    write({"t.csv": "a\n1\n", "m.rf": 'param version = "a"\nval Main = version'})
    dataspace.publish("t", "t.csv")
    with pytest.raises(AttributeError, match=r"no attribute `head`.*`to_pandas\(\)`"):
        dataspace.get("t").head()
    with pytest.raises(dataspace.UsageError, match="takes a name first, not a DataFrame"):
        dataspace.publish(dataspace.get("t").to_pandas(), "u")
    with pytest.raises(dataspace.UsageError, match=r"dataspace\.Client\(trust="):
        dataspace.get("t", trust=True)
    with pytest.raises(dataspace.UsageError, match=r"NAME@1\.0"):
        dataspace.get("t", version="1.0")
    assert dataspace.run("m.rf", version="b") == "b"
