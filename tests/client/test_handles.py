"""`open` gives a module as a Python object."""

import pickle
import pydoc

import pytest

import dataspace
from support import write

MODULE = """// Greets <people>.

// Whom.
param name = "world"

// A greeting.
val Main = "hello " + name
val Broken = exec(image := "host") (out file) {" exit 1 # {{out}} "}
val Strings = make("$/strings")
// Says it louder.
func Shout(text string, from int) = exec(image := "host") (out file) {" echo {{text}}! {{from}} > {{out}} "}
func Count(table file(csv{n int})) = len(make("$/tables").Rows(table))
"""


@pytest.fixture(params=["embedded", pytest.param("server", marks=pytest.mark.service)])
def handle(request):
    if request.param == "server":
        request.getfixturevalue("server")
    write({"m.rf": MODULE})
    dataspace.publish("greet", "m.rf", materialize=False)
    return dataspace.Client(trust=True).open("greet", name="you")


def test_exports_are_attributes_and_functions_can_be_called(handle):
    assert handle.Main == "hello you"
    assert handle.Shout("a; b", from_=2).read_text() == "a; b! 2\n"
    assert handle.Strings.Join(["a", "b"], "-") == "a-b"
    write({"good": "n\n1\n2\n", "bad": "n\nx\n"})
    assert handle.Count("good") == 2
    with pytest.raises(dataspace.ContentError):
        handle.Count("bad")
    with pytest.raises(dataspace.UsageError, match="missing a required argument"):
        handle.Shout("a")
    with pytest.raises(dataspace.ExecError):
        _ = handle.Broken


def test_looking_at_it_computes_nothing(handle, cli):
    assert {"Main", "Broken", "Shout", "version"} <= set(dir(handle))
    text = pydoc.render_doc(handle, renderer=pydoc.plaintext)
    assert all(
        part in text for part in ("Greets <people>.", "A greeting.", "Shout(text, from_)", "Whom.")
    )
    assert "Greets &lt;people&gt;." in handle._repr_html_()
    assert not hasattr(handle, "Mian")
    with pytest.raises(dataspace.NotFoundError, match="did you mean `Main`"):
        _ = handle.Mian
    assert "greet" not in cli.ok("runs")


def test_it_stays_at_its_version_until_that_is_gone(handle, cli):
    write({"m.rf": MODULE.replace("hello", "bye")})
    dataspace.publish("greet", "m.rf", materialize=False)
    assert (handle.version, pickle.loads(pickle.dumps(handle)).Main) == ("greet@1.0", "hello you")
    cli.ok("retire", "greet@1.0")
    with pytest.raises(dataspace.NotFoundError, match="retired"):
        _ = handle.Main


def test_a_file_opens_too():
    write({"m.rf": MODULE})
    assert dataspace.open("m.rf").Main == "hello world"
    with pytest.raises(dataspace.UsageError, match="no param `nme`"):
        dataspace.open("m.rf", nme="x")
