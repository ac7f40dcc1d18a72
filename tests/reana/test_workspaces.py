"""A workspace is what its command left, whether it was kept, linked in or laid out anew."""

import os
import stat
import sys

import pytest

from dataspace_evaluator.sandbox import layout
from dataspace_evaluator.sandbox.file_attributes import Attributes, before_now
from reana.workflows import run, workflow
from support import write
from support.engine import run_counted
from support.store import rot

LARGE = "x" * 70_000
READ_THEN_WRITE = "import mmap; f = open('a', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] = m[0] + 1"


@pytest.fixture
def large_inputs(monkeypatch):
    """Return inputs that are linked in, as if the workspace were large."""
    if os.geteuid():
        pytest.skip("needs root, to mount an overlay on the host")
    monkeypatch.setattr(layout, "LARGE_SIZE", 1 << 15)
    write({f"d/{name}": name + LARGE for name in ("a", "b", "e/c")})
    return {"directories": ["d"]}


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_result_does_not_depend_on_whether_the_last_command_was_cached(cli, is_resumed):
    workflow("echo 1 > a; ln a b; ln -s $$PWD here", "echo 2 >> here/a; rm here")
    if is_resumed:
        cli.ok("run", "reana.yaml:Steps/s1")
    assert run(cli)[0] == {"a": "1\n2\n", "b": "1\n2\n"}


@pytest.mark.service
@pytest.mark.parametrize("cached", [None, "s1", "s2", "s3"])
def test_a_file_is_newer_than_those_that_earlier_commands_wrote(
    cli, any_image, large_inputs, cached
):
    make = "for f in d/a d/b prog z; do [ $$f -nt prog ] && echo $$f; done > newer; true"
    steps = "echo > z; cp d/a prog", "echo edit >> d/a", "echo > other", make
    workflow(*steps, image=any_image, inputs=large_inputs)
    if cached:
        cli.ok("run", f"reana.yaml:Steps/{cached}")
    assert run(cli)[0]["newer"] == "d/a\n"


@pytest.mark.service
@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize(
    ("change", "look", "seen"),
    [
        ("echo > out; sleep .05; touch d/a", "[ d/a -nt out ] && echo stale", "stale"),
        ("touch d/a; sleep .05; echo > out", "[ out -nt d/a ] && echo fresh", "fresh"),
        ("touch -d @1234567890.5 d/a", "stat -c %.1Y d/a", "1234567890.5"),
        ("touch -d @1600000000 old", "[ d/b -nt old ] && echo older", "older"),
        ("touch -d @4000000000 d/e", "stat -c %Y d/e", "4000000000"),
        ("stat -c %y d/a d/e > t", "stat -c %y d/a d/e | cmp - t && echo same", "same"),
        ("echo > new", "find new d/a -mmin -30", "new d/a"),
        ("echo > key; chmod 600 key; chmod 444 d/a", "stat -c %a key d/a d/b", "600 444 644"),
        ("chmod 555 d/e; mkdir -m 2770 g", "stat -c %a d/e g", "555 2770"),
        ("echo > x; chmod 0 x; mkdir -m 0 y", "stat -c %a x y", "0 0"),
        ("ln d/a d/e/same", "echo -n more >> d/a; tail -c 4 d/e/same", "more"),
        ("mkfifo -m 640 d/pipe", "stat -c %F:%a d/pipe", "fifo:640"),
    ],
)
def test_times_and_modes_carry_over(cli, large_inputs, change, look, seen, is_resumed):
    workflow(change, "true", f"s=$$({look}); echo $$s > seen", inputs=large_inputs)
    if is_resumed:
        cli.ok("run", "reana.yaml:Steps/s2")
    assert run(cli)[0]["seen"] == f"{seen}\n"


@pytest.mark.parametrize(
    ("first", "second", "reruns"),
    [
        ("echo > a", "echo > a # at a later time", False),
        ("echo > a; chmod 600 a", "echo > a; chmod 640 a", True),
        ("touch -d @1000 a", "touch -d @2000 a", True),
        ("echo > a; cp a b", "echo > a; ln a b", True),
        ("touch a; sleep .1; touch b", "touch b; sleep .1; touch a", True),
    ],
)
def test_which_attributes_make_the_next_command_run_again(cli, first, second, reruns):
    for command in (first, second):
        workflow(command, "echo > next")
        executed, _, _ = run_counted(cli, "reana.yaml")
    assert executed == (2 if reruns else 1)


def test_times_from_a_clock_that_is_ahead_are_moved_into_the_past():
    file = stat.S_IFREG | 0o644
    given = {
        b"a": Attributes(file, 150, 0),
        b"b": Attributes(file, 170, 1),
        b"set": Attributes(file, 900, None),
    }
    assert [each.mtime for each in before_now(given, 100).values()] == [80, 100, 900]


@pytest.mark.service
def test_every_command_links_its_large_files(cli, large_inputs):
    count = "stat -c %h d/a made >> links"
    workflow("cp d/a made; echo >> made", "true", count, count, inputs=large_inputs)
    cli.ok("run", "reana.yaml:Steps/s2")
    assert run(cli)[0]["links"].split() == ["2"] * 4


@pytest.mark.service
def test_a_damaged_blob_is_not_linked_in(cli, home, large_inputs):
    for version in (1, 2):
        workflow("tr x y < d/a > made", f"tr -d y < made > rest # {version}", inputs=large_inputs)
        assert run(cli)[0]["rest"] == "a"
        [blob] = (p for p in home.glob("blobs/*/*") if p.read_bytes().startswith(b"ay"))
        rot(blob, 1000)


def test_the_same_files_written_in_another_order_are_another_workspace(cli):
    newest = "ls -t | head -n 1 > ../newest; mv ../newest ."
    for first, second in ("ab", "ba"):
        workflow(f"echo > {first}", f"echo > {second}", newest)
        assert run(cli)[0]["newest"] == f"{second}\n"
    assert "written in another order" in cli.ok("why")


def test_a_write_through_a_memory_map_is_seen(cli, mount, monkeypatch):
    monkeypatch.setenv("DATASPACE_HOME", str(mount("-t", "tmpfs", "-o", "size=9m", "x") / "home"))
    workflow("echo 1 > a", f'{sys.executable} -Sc "{READ_THEN_WRITE}"')
    assert run(cli)[0] == {"a": "2\n"}


@pytest.mark.service
@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("mv d moved", "moved/a:a moved/b:b moved/e/c:e"),
        ("rm d/a; mv d/e d/a", "d/a/c:e d/b:b"),
        ("mv d/a t; mv d/b d/a; mv t d/b", "d/a:b d/b:a d/e/c:e"),
        ("rm -r d; mkdir -p d/e; echo n > d/b", "d/b:n"),
        ("rm -r d/e; echo n > d/e", "d/a:a d/b:b d/e:n"),
        ("ln d/a l; chmod +x d/b; chmod 555 d/e", "d/a:a d/b:b d/e/c:e l:a"),
        ("mkdir -p n/e; echo n > n/e/n; rm -r d/e; mv n/e d/e", "d/a:a d/b:b d/e/n:n"),
    ],
)
def test_what_a_command_does_to_linked_files_carries_over(
    cli, any_image, large_inputs, command, left
):
    show = "s=$$(for f in $$(find * ! -type d | sort); do echo $$f:$$(head -c1 $$f); done)"
    workflow(command, "true", f"{show}; echo $$s > seen", image=any_image, inputs=large_inputs)
    files = run(cli)[0]
    assert files.pop("seen") == f"{left}\n"
    assert " ".join(f"{path}:{text[0]}" for path, text in sorted(files.items())) == left


@pytest.mark.service
def test_a_link_in_place_of_linked_files_is_not_followed(cli, any_image, large_inputs, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    os.mknod(outside / "a", stat.S_IFCHR, 0)
    workflow(f"rm -r d; ln -s {outside} d", image=any_image, inputs=large_inputs)
    cli.ok("run", "reana.yaml")
    assert os.listdir(outside) == ["a"]


@pytest.mark.service
def test_a_linked_file_that_cannot_be_put_back_is_not_left_out(cli, large_inputs, monkeypatch):
    def link(*paths, dst_dir_fd=None, link=os.link):
        if dst_dir_fd:
            raise OSError(31, "Too many links")
        link(*paths)

    monkeypatch.setattr(os, "link", link)
    workflow("true", inputs=large_inputs)
    assert "Too many links" in cli.fails("run", "reana.yaml")


@pytest.mark.service
def test_a_retry_starts_from_the_workspace_as_it_was(cli, large_inputs, no_pauses, tmp_path):
    once = f"test -e {tmp_path}/tried || {{ touch {tmp_path}/tried; rm d/b; exit 75; }}"
    workflow("echo 1 > n", f"echo 2 >> n; echo >> d/a; {once}", inputs=large_inputs)
    files = run(cli)[0]
    assert (files["n"], files["d/a"], files["d/b"]) == ("1\n2\n", f"a{LARGE}\n", f"b{LARGE}")


def test_odd_names_carry_over(cli, any_image):
    names = r"$$'a\nb' $$'\xff' ' ' -- 'c\d' .wh.x"
    workflow(f'for n in {names}; do echo 1 > ./"$$n"; done; mkfifo p', "true", image=any_image)
    assert sorted(run(cli)[0]) == sorted(["a\nb", "\udcff", " ", "--", "c\\d", ".wh.x"])
