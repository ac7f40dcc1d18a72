"""Serial workflows run as REANA would run them, and each command is cached."""

import os
from pathlib import Path

import pytest
import yaml

import dataspace
from dataspace_evaluator.storage.blobs.disk import DiskBlobStore
from reana.workflows import run, workflow
from support import engine, read_tree, write


@pytest.fixture(params=[pytest.param("docker", marks=pytest.mark.service), "host"])
def runtime(request):
    """An image, and the options to run it with."""
    is_docker = request.param == "docker"
    return request.getfixturevalue("image") if is_docker else "127.0.0.1:1/acme/tools:1", [
        "--runtime",
        request.param,
    ]


def test_todays_form(cli, runtime):
    write(
        {"p/tool.sh": "#!/bin/bash\necho $1", "p/data/a": "A", "p/data/gone": "", "p/unlisted": ""}
    )
    os.chmod("p/tool.sh", 0o755)
    workflow(
        "mkdir -p out empty; rm data/gone; export LOST=1; cd data; false | cat",
        'false; for f in data/*; do ./tool.sh "$$f:${n}:$x:$flag:$$LOST"; done > ${table}',
        "test -d empty -a ! -e unlisted -a $$REANA_WORKSPACE = $$PWD && echo more >> data/a",
        image=runtime[0],
        path="p/reana.yaml",
        inputs={
            "files": ["tool.sh"],
            "directories": ["./data/"],
            "parameters": {"n": 3, "x": 1e-5, "flag": True, "table": "out/t"},
        },
        outputs={"files": ["out/t"], "directories": ["data"]},
    )
    expected = {"out/t": "data/a:3:1e-05:True:\n", "data/a": "Amore\n"}
    assert run(cli, *runtime[1], target="p/reana.yaml") == (expected, 3)
    assert (
        run(cli, *runtime[1], "-n", "4", "-flag=false", "-x", "2", target="p/reana.yaml")[0][
            "out/t"
        ]
        == "data/a:4:2.0:False:\n"
    )
    assert run(cli, *runtime[1], target="p/reana.yaml:Steps/s1") == (
        {"tool.sh": "#!/bin/bash\necho $1", "data/a": "A"},
        0,
    )
    assert read_tree("p/data") == {"a": "A", "gone": ""}


EARLY = {"code/clean.sh": 'tr a-z A-Z < "$1"', "inputs/raw.txt": "a b\n"}
CLEAN = "bash /code/clean.sh /inputs/raw.txt > /outputs/clean.txt"


def test_the_early_form_with_one_image(cli, runtime):
    commands = [CLEAN, "n=$(wc -w < /outputs/clean.txt); echo $n a/code > words.txt"]
    spec = {
        "environments": [{"type": "docker", "image": runtime[0]}],
        "workflow": {"type": "serial", "commands": commands},
    }
    write(EARLY | {"reana.yaml": yaml.safe_dump(spec)})
    assert run(cli, *runtime[1]) == ({"clean.txt": "A B\n", "words.txt": "2 a/code\n"}, 2)
    write(
        {
            "reana.yaml": yaml.safe_dump(
                spec | {"outputs": {"files": ["outputs/clean.txt", "/outputs/words.txt"]}}
            )
        }
    )
    assert run(cli, *runtime[1]) == ({"outputs/clean.txt": "A B\n", "words.txt": "2 a/code\n"}, 0)


def test_the_early_form_with_two_images(cli, runtime, docker_engine):
    with engine.imported_image(
        {"which": "second"}, f"127.0.0.1:1/acme/charts:{os.getpid()}"
    ) as second:
        names = [short_name(runtime[0]), "charts"]
        steps = [
            {"environment": n, "commands": [c]}
            for n, c in zip(names, [CLEAN, "echo $(cat /which) >> /outputs/clean.txt"], strict=True)
        ]
        images = [{"type": "docker", "image": image} for image in (runtime[0], second)]
        write(
            EARLY
            | {
                "reana.yaml": yaml.safe_dump(
                    {"environments": images, "workflow": {"type": "serial", "steps": steps}}
                )
            }
        )
        assert run(cli, *runtime[1]) == (
            {"clean.txt": "A B\n" + "second" * (runtime[1][1] == "docker") + "\n"},
            2,
        )


def short_name(image):
    return image.rpartition("/")[2].partition(":")[0]


def test_a_file_of_2018_has_both_steps_and_roots(cli, runtime):
    write(EARLY)
    top = {
        "metadata": {"title": "t"},
        "code": {"files": ["code/clean.sh"]},
        "outputs": {"files": ["outputs/clean.txt"]},
    }
    workflow(
        CLEAN,
        "cat inputs/raw.txt >> outputs/clean.txt",
        image=runtime[0],
        inputs={"files": ["inputs/raw.txt"]},
        **top,
    )
    assert run(cli, *runtime[1])[0] == {"outputs/clean.txt": "A B\na b\n"}


def test_a_change_reruns_only_from_where_it_counts(cli):
    commands = ["echo $a > a", "echo b > b", "echo $c > c"]
    workflow(*commands, inputs={"parameters": {"a": 1, "c": "x"}})
    assert [run(cli, *flags)[1] for flags in ([], [], ["-c", "y"], ["-a", "2"])] == [3, 0, 1, 3]
    workflow(commands[0], "echo b  > b", commands[2], inputs={"parameters": {"a": 1, "c": "x"}})
    assert "1 cached, 1 would run" in (plan := cli("plan", "reana.yaml")).out + plan.err
    assert run(cli)[1] == 1
    cli.ok("shell", "reana.s2", "-c", "test -f a -a ! -f b")
    cli.ok("gc", "--keep", "0")
    assert run(cli, "-c", "$(z) z")[0] == {"a": "1\n", "b": "b\n", "c": "$(z) z\n"}


@pytest.mark.slow
@pytest.mark.parametrize("size", [1000, 20 << 20])
def test_only_what_a_command_changes_is_stored(cli, any_image, size, monkeypatch, home):
    write({f"d/{name}": name.encode() * size for name in "abcde"})
    commands = [
        "true",
        "touch -r d/a t; printf x | dd of=d/a conv=notrunc; touch -r t d/a",
        "rm d/b; mv d/c d/moved",
    ]
    workflow(
        *commands,
        "head -c2 d/* > heads",
        image=any_image,
        inputs={"directories": ["d"]},
        outputs={"files": ["heads"]},
    )
    cli.ok("run", "reana.yaml:Steps/s1")
    stored, put = [], DiskBlobStore.put
    monkeypatch.setattr(
        DiskBlobStore, "put", lambda *args: stored.append(file := put(*args)) or file
    )
    heads = run(cli)[0]["heads"].split()
    assert heads[1::4] + heads[3::4] == ["d/a", "d/d", "d/e", "d/moved", "xa", "dd", "ee", "cc"]
    assert sum(file.size == size for file in stored) == 2
    cli.ok("fsck")


def test_a_damaged_blob_is_not_linked_in(cli, home):
    workflow("for n in 1 2 3 4; do yes $$n | head -c 17000000 > $$n; done", "head -qc1 ? > heads")
    cli.ok("run", "reana.yaml:Steps/s1")
    for blob in home.glob("blobs/*/*"):
        blob.chmod(0o644)
        blob.write_bytes(b"x" + blob.read_bytes()[1:])
    assert cli.ok("run", "reana.yaml:Main/heads", "-o", "-") == "1234"


@pytest.mark.parametrize("is_resumed", [False, True])
def test_links_carry_over(cli, any_image, is_resumed):
    first = "mkdir r; echo 1 > r/n; ln -s r latest; ln -s $$PWD/r/n abs; ln -s /bin/bash sh; ln -s later dangling"
    workflow(
        first,
        "echo 2 >> latest/n; echo 3 >> abs; ./sh -c 'echo 4 > dangling'",
        image=any_image,
        outputs={"files": ["r/n", "abs", "later"], "directories": ["latest"]},
    )
    if is_resumed:
        cli.ok("run", "reana.yaml:Steps/s1")
    assert run(cli)[0] == dict.fromkeys(["r/n", "abs", "latest/n"], "1\n2\n3\n") | {"later": "4\n"}


def test_a_list_of_links_cannot_lead_a_mount_or_a_write_out_of_the_workspace(cli, image, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    links = f"code\0{outside}\0up\0{outside}\0up/planted\0x\0"
    script = 'exec(image := "%s", workspace := dir("w"), roots := ["code"]) (workspace dir) {" touch /code/x "}'
    write({"w/.dataspace-links": links, "w/up/file": "", "m.rf": "val Main = " + script % image})
    assert "code/x" in cli.ok("run", "m.rf")
    assert not list(outside.iterdir())


def test_ignore_files_filter_directories_and_nothing_ignored_is_frozen(cli, another_machine):
    write(
        {
            ".gitignore": "\ufeff*.log\r\n!keep.log\r\n",
            ".reanaignore": "d/private/\n",
            "listed.log": "",
            "d/a": "",
            "d/b.log": "",
            "d/keep.log": "",
            "d/private/key": "swordfish",
        }
    )
    os.symlink("nowhere", "d/link")
    os.mkdir("d/empty")
    workflow(
        "find . -mindepth 1 | sort | xargs > found",
        inputs={"files": ["listed.log"], "directories": ["d"]},
        outputs={"files": ["found"]},
    )
    cli.ok("bundle", "reana.yaml", "-o", "w.dsb")
    assert b"swordfish" not in Path("w.dsb").read_bytes()
    os.unlink("d/a")
    another_machine()
    assert (
        run(cli, target="w.dsb")[0]["found"].replace("./found ", "")
        == "./d ./d/a ./d/keep.log ./listed.log\n"
    )


@pytest.mark.parametrize(
    ("output", "found"),
    [
        ("r/*.png", "r/a.png"),
        ("**/*.png", "c.png r/a.png r/s/b.png"),
        ("r/s*", "r/s/b.png"),
        ("[c].png", "c.png"),
        ("[x]", "[x]"),
    ],
)
def test_an_output_may_be_a_pattern(cli, output, found):
    workflow("mkdir -p r/s; touch r/a.png r/s/b.png c.png x '[x]'", outputs={"files": [output]})
    assert sorted(run(cli)[0]) == found.split()


@pytest.mark.parametrize("output", ["*.pdf", "[z-a]", "a\\"])
def test_a_pattern_that_matches_nothing_is_an_error(cli, output):
    workflow("touch a", outputs={"files": [output]})
    assert f"the output `{output}` was never made" in cli.fails("run", "reana.yaml")


def test_a_parameter_is_the_same_text_in_any_quotes(cli, runtime):
    command = """echo 'f("${v}")' "$$(echo "${v}")" > o; echo $v >> o"""
    workflow(command, image=runtime[0], inputs={"parameters": {"v": "a  b"}})
    assert run(cli, *runtime[1])[0]["o"] == 'f("a  b") a  b\na b\n'
    assert run(cli, *runtime[1], "-v", "it's  *")[0]["o"] == "f(\"it's  *\") it's  *\nit's *\n"


def test_target_and_from(cli):
    commands, outputs = ["touch a", "touch b", "touch c"], {"files": ["a", "c"]}
    workflow(*commands, inputs={"options": {"TARGET": "S2", "CACHE": False}}, outputs=outputs)
    assert run(cli) == ({"a": ""}, 2)
    workflow(*commands, inputs={"options": {"FROM": "s3"}}, outputs=outputs)
    assert run(cli) == ({"a": "", "c": ""}, 1)


def test_limits_are_the_execs(cli):
    limits = {
        "kubernetes_job_timeout": 1,
        "kubernetes_memory_limit": "1.5Gi",
        "kubernetes_memory_request": "1M",
        "kubernetes_cpu_request": "500m",
    }
    workflow(steps=[{"commands": ["sleep 60"]} | limits])
    assert "mem := 1536 * MiB, cpu := 0.5, timeout := 1" in cli.ok("convert")
    assert "timeout" in cli.fails("run", "reana.yaml")


def test_errors_point_at_the_yaml(cli):
    text = "inputs:\n  files: [a]\nworkflow:\n  type: serial\n  specification:\n    steps:\n    - environment: host\n      commands:\n      - touch made\n      - CMD\noutputs:\n  files:\n  - maid\n"
    write({"reana.yaml": text.replace("CMD", "echo oops; exit 3")})
    assert cli.fails("run", "reana.yaml").startswith(
        "reana.yaml:2:11: error: there is no input `a`"
    )
    write({"a": ""})
    assert all(
        part in cli.fails("run", "reana.yaml")
        for part in ("reana.yaml:10:9: error: ", "status 3", "oops")
    )
    write({"reana.yaml": text.replace("CMD", "true")})
    assert "reana.yaml:13:5: error: the output `maid` was never made" in cli.fails(
        "run", "reana.yaml"
    )


def test_convert_gives_a_module_with_the_same_keys(cli):
    commands = [
        """echo a | awk '{print "x"}' > a; echo {{1,2},$type} $${PWD:0:0}{$n} > b""",
        "cat > c <<EOF\n  $Main \r\nEOF\n",
    ]
    workflow(
        *commands,
        inputs={
            "parameters": {"type": "t u", "n": [1, "a"], "Main": 0.12345678901234, "not-used": None}
        },
    )
    found, executed = run(cli)
    assert (found["a"], found["c"], executed) == ("x\n", "  0.12345678901234 \n", 2)
    write({"m.rf": cli.ok("convert", "reana.yaml")})
    assert run(cli, target="m.rf") == (found, 0)
    assert run(cli, "-type", "3")[0]["b"] == "1 2 3 {[1, a]}\n"


def test_it_is_a_module_like_any_other(cli):
    workflow("echo $n > n", inputs={"parameters": {"n": 1}}, path="w/flow.yml")
    write(
        {
            "m.rf": 'val Main = make("./w/flow.yml", n := 5).Steps["s1"]',
            "settings.yaml": "workflow: none",
        }
    )
    assert "val n int = 1" in cli.ok("doc", "w/flow.yml")
    cli.ok("check", "-w", "w/flow.yml", "m.rf")
    for name, path in {"flow": "w/flow.yml", "user": "m.rf", "settings": "settings.yaml"}.items():
        dataspace.publish(name, path)
    assert dataspace.get("flow", n=2)["n"].read_text() == "2\n"
    assert dataspace.get("user:Main/n").read_text() == "5\n"
    assert dataspace.get("settings").read_text() == "workflow: none"
