"""A file's suffix or whole name reaches a script by every route, and is in the key."""

import gzip
import os
import re
import shutil
from pathlib import Path

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from msgspec import convert
from msgspec.structs import replace

import dataspace
from dataspace.evaluation.results import recorder, scopes
from dataspace_bundler.bundle import freeze
from dataspace_evaluator.model.filenames import Suffix, suffix_of, suffix_of_url
from dataspace_evaluator.storage.blobs.disk import LARGE_SIZE
from dataspace_evaluator.storage.sources import stat_cache
from support import write
from support.engine import one_exec, run_counted, wait_for

LIBRARY = "".join(f'val {m} = make("$/{m}")\n' for m in ("files", "dirs", "tables", "refs"))
READS = b"@r\nACGT\n+\nIIII\n"
FILES = {
    "S1.L001.fastq.gz": gzip.compress(READS, mtime=0),
    "packed": gzip.compress(READS, mtime=0),
    "plain.txt": READS,
    "r.fq": READS,
    "table.txt": "n\n1\n",
    "d/x.tar.gz": "same",
    "d/y.vcf": "same",
}
NAME_OF_PARAM = "param f file\n" + one_exec("basename {{f}} > {{out}}")


def names_of(expression, image="host", before=""):
    """A module whose `Main` lists the last part of each path that the expression gives a script."""
    script = "for p in {{" + expression + '}}; do test -f "$p"; echo "${p##*/}"; done > {{out}}'
    return one_exec(script, image=image, before=LIBRARY + before)


def made(outputs, script="cp {{file(`table.txt`)}} {{out}}", options=""):
    return f'exec(image := "host", {options}) ({outputs}) {{" {script} "}}'


@pytest.mark.parametrize(
    ("url", "suffix"),
    [
        ("reads.fastq.gz", ".fastq.gz"),
        ("S1.L001.fastq.gz", ".fastq.gz"),
        ("calls.vcf.gz.tbi", ".vcf.gz.tbi"),
        ("tool-1.2.tar.gz", ".tar.gz"),
        ("S1.sorted.bam.bai", ".bam.bai"),
        ("cells.ome.tif", ".ome.tif"),
        ("log.1.gz", ".gz"),
        ("IMG.JPG", ".JPG"),
        ("a.7z", ".7z"),
        ("v1.2", ""),
        ("dir.d/.bashrc", ""),
        (".hidden.json", ".json"),
        ("dir.d/README", ""),
        ("a.$(id)", ""),
        ("a.csv\n", ""),
        ("https://example.org", ""),
        ("https://example.org/a%2Ecsv.gz?as=b.zip#c.txt", ".csv.gz"),
        ("s3://bucket.name/what?.tsv", ".tsv"),
    ],
)
def test_the_suffix_of_a_path(url, suffix):
    assert suffix_of_url(url.encode()) == suffix


@given(st.lists(st.sampled_from([b".", b".gz", b".g", b".a", b"1", b"/", b" ", b"\xff", b"\n"])))
def test_any_suffix_is_plain_and_can_be_stored(pieces):
    suffix = suffix_of(path := b"".join(pieces))
    assert path.endswith(suffix.encode())
    assert re.fullmatch(r"[.\w]*", convert(suffix, Suffix))
    assert suffix_of(b"0" + suffix.encode()) == suffix


ROUTES = {
    'file("S1.L001.fastq.gz")': "0.fastq.gz",
    '[file("d/x.tar.gz"), file("d/y.vcf")]': "0.tar.gz 1.vcf",
    'dirs.Files(dir("d"))': "0.tar.gz 1.vcf",
    '[f | (_, f) <- dirs.Make(["a.bed": file("r.fq"), "b": file("r.fq")])]': "0.bed 1",
    '{ val (f, _) = dirs.Pick(dir("d"), "y*"); f }': "0.vcf",
    '[files.Named(file("r.fq"), "ref.fa"), file("r.fq")]': "ref.fa 0.fq",
    '[files.Named(file("d/y.vcf"), n) | n <- ["a", "a", "b"]]': "a a b",
    '{ val t file(csv{n int}) = file("table.txt"); t }': "0.csv",
    '{ val r file(fastq) = file("packed"); r }': "0.fastq.gz",
    '{ val r file(fastq) = file("plain.txt"); r }': "0.fastq",
    '{ val r file(fastq) = file("r.fq"); r }': "0.fq",
    "tables.FromRows([{n: 1}])": "0.csv",
    "tables.Concat([tables.FromRows([{n: 1}]), tables.FromRows([{n: 2}])])": "0.csv",
    made("out file"): "0",
    made("out file(csv{n int})", "[[ {{out}} = *.csv ]]; echo n > {{out}}"): "0.csv",
    made("out file(fastq)", "cp {{file(`packed`)}} {{out}}"): "0.fastq.gz",
    made("out file", options='names := ["out": "thumb.png"]'): "thumb.png",
    f"dirs.Files({made('out dir', 'touch {{out}}/a.bam')})": "0.bam",
}


@pytest.mark.slow
@pytest.mark.parametrize(("expression", "expected"), ROUTES.items())
def test_a_script_gets_the_same_path_first_cached_bundled_and_served(cli, expression, expected):
    def names(target):
        return cli.ok("run", target, "-o", "-").split()

    source = f"{LIBRARY}val Given = {expression}\n"
    write(FILES | {"lib.rf": source})
    for number, module in enumerate(["./lib.rf", "./lib.rf", *["dataspace://lib"] * 2]):
        if number == 2:
            cli.ok("publish", "lib", "lib.rf")
        main = names_of(f'make("{module}").Given').replace("for p", f": {number}; for p")
        write({"main.rf": main})
        assert names("main.rf") == expected.split()


def test_the_suffix_and_the_name_are_in_the_key_and_the_rest_of_a_path_is_not(cli):
    write({"main.rf": NAME_OF_PARAM, "a.csv": "x", "b.csv": "x", "a.tsv": "x"})
    executed = [run_counted(cli, "main.rf", "-f", path)[0] for path in ("a.csv", "b.csv", "a.tsv")]
    assert executed == [1, 0, 1]
    assert "the suffix of a.tsv was `.csv`, and is now `.tsv`" in cli.ok("why")
    for name in ("a.png", "a.jpg"):
        options = f'names := ["out": "{name}"]'
        write({"main.rf": one_exec("basename {{out}} > {{out}}", options=options)})
        assert cli.ok("run", "main.rf", "-o", "-") == name
    assert "the name of an output changed" in cli.ok("why")


@pytest.mark.parametrize("name", ["my ref.fa", "$(exit 1)'\\\";.fa", "-é*"])
def test_a_whole_name_stays_text(cli, any_image, name):
    script = """
        cat {{f}} "{{f}}" '{{f}}' > {{out}}; touch {{logs}}/a
        f={{f}} out='{{out}}'; echo "${f##*/}" >> "{{out}}"; echo "${out##*/}" >> {{out}}
    """
    before = f'param name string\n{LIBRARY}val f = files.Named(files.Create("x"), name)'
    options = 'names := ["out": name, "logs": name]'
    write({"main.rf": one_exec(script, "out file, logs dir", any_image, options, before)})
    assert cli.ok("run", "main.rf:Main/0", f"-name={name}", "-o", "-") == f"xxx{name}\n{name}"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ('files.Named(files.Create(""), "../a")', "cannot be the name of a file"),
        ('files.Named(files.Create(""), "")', "cannot be the name of a file"),
        (f'files.Named(files.Create(""), "{"a" * 256}")', "longer than 255 bytes"),
        (made("out file", options='names := ["out": ".."]'), "cannot be the name of a file"),
        (made("out file", options='names := ["otu": "a"]'), "did you mean `out`"),
        (
            made(
                "out file", "d=$(dirname {{out}}); rmdir $d; ln -s .. $d", 'names := ["out": "a"]'
            ),
            "replaced the directory of its outputs with a link",
        ),
    ],
)
def test_a_bad_name_gets_a_message(cli, value, message):
    write(FILES | {"main.rf": f"{LIBRARY}val Main = {value}"})
    assert message in cli.fails("run", "main.rf")


def test_a_large_file_is_read_once_under_any_number_of_names(cli, any_image, monkeypatch):
    reads, hashed = [], stat_cache.hashed
    monkeypatch.setattr(stat_cache, "hashed", lambda s: reads.append(s.name) or hashed(s))
    names = '[f, ...[files.Named(f, n) | n <- ["a.fa", "b.fa"]]]'
    main = names_of(names, any_image, 'val f = file("big.fasta")')
    write({"main.rf": main, "big.fasta": b"a" * LARGE_SIZE})
    assert cli.ok("run", "main.rf", "-o", "-").split() == ["0.fasta", "a.fa", "b.fa"]
    assert sum(name.endswith(b"big.fasta") for name in reads) == 1


def test_a_renamed_output_is_rebuilt_when_it_is_gone(cli):
    write(FILES | {"lib.rf": f"val Main = {made('out file')}"})
    cli.ok("run", "lib.rf")
    cli.ok("gc", "--keep", "0")
    write({"main.rf": names_of('files.Named(make("./lib.rf").Main, "a.txt")')})
    assert run_counted(cli, "main.rf") == (2, 0, 0)


def test_a_shell_has_the_paths_that_the_script_had(cli, project):
    names = '[file("d/x.tar.gz"), file("d/y.vcf"), files.Named(file("d/y.vcf"), "a b")]'
    write(FILES | {"main.rf": names_of(names)})
    first = cli.ok("run", "main.rf", "-o", "-")
    cli.ok(
        "shell", "main.Main", "-c", f"bash -e $script; cp ${{script%/*}}/return/0 {project}/again"
    )
    assert Path("again").read_text().strip() == first == "0.tar.gz\n0.vcf\na b"


def test_a_worker_gets_suffixes_and_names(cli, dask, shared, image):
    dask.add_worker()
    shared.put("in/a.bed.gz", b"a")
    output = f'exec(image := "{image}", names := ["o": "o.txt"]) (o file) {{" touch {{{{o}}}} "}}'
    names = f'[file("d/x.tar.gz"), file("d/y.vcf"), file("{shared.url("in/a.bed.gz")}"), made]'
    write(FILES | {"main.rf": names_of(names, image, f"val made = {output}")})
    assert cli.ok("run", "main.rf", "-o", "-").split() == ["0.tar.gz", "0.vcf", "0.bed.gz", "o.txt"]


def test_a_frozen_param_keeps_its_suffix(cli):
    write(FILES | {"main.rf": NAME_OF_PARAM})
    cli.ok("bundle", "main.rf", "-f", "d/x.tar.gz", "-o", "main.dsb")
    shutil.rmtree("d")
    assert cli.ok("run", "main.dsb", "-o", "-") == "0.tar.gz"


def test_a_version_tells_params_with_equal_bytes_apart(cli):
    write(FILES | {"main.rf": NAME_OF_PARAM, "bare": "same"})
    cli.ok("publish", "tool", "main.rf", "-f", "d/y.vcf")
    for _ in range(2):
        found = [cli.ok("get", "tool", "-f", f, "-o", "-") for f in ("bare", "d/x.tar.gz")]
        assert [*found, cli.ok("get", "tool", "-o", "-")] == ["0", "0.tar.gz", "0.vcf"]


def test_an_output_keeps_its_name_for_a_versions_later_members(cli):
    typed = made("out file(fastq)", "cp {{file(`packed`)}} {{out}}")
    named = made("out file", options='names := ["out": "thumb.png"]')
    before = f"val Typed = {typed}\nval Named = {named}\nval Size = len(Typed) + len(Named)\n"
    write(FILES | {"main.rf": names_of("[Typed, Named]", before=before)})
    cli.ok("publish", "tool", "main.rf")
    cli.ok("get", "tool:Size")
    assert cli.ok("get", "tool", "-o", "-").split() == ["0.fastq.gz", "thumb.png"]
    assert dataspace.get("tool:Typed").suffix == ".fastq.gz"


def test_only_a_result_that_was_served_for_bytes_alone_ignores_the_suffix(cli, monkeypatch):
    later = f"val Later = {made('out file', ': later; basename {{f}} > {{out}}')}"
    write(FILES | {"main.rf": f"{NAME_OF_PARAM}\n{later}", "bare": "same", "other.csv": "other"})
    with monkeypatch.context() as first_release:
        first_release.setattr(freeze, "FORMAT", 1)
        param_key = scopes._param_key
        first_release.setattr(scopes, "_param_key", lambda v, t, _: param_key(v, t, False))
        first_release.setattr(
            recorder, "_with_executions", lambda rs, _: [replace(r, executions=None) for r in rs]
        )
        cli.ok("publish", "tool", "main.rf")
        assert cli.ok("get", "tool", "-f", "bare", "-o", "-") == "0"
    assert cli.ok("get", "tool", "-f", "d/y.vcf", "-o", "-") == "0"
    assert cli.ok("get", "tool", "-f", "other.csv", "-o", "-") == "0.csv"
    found = [cli.ok("get", "tool:Later", "-f", f, "-o", "-") for f in ("d/x.tar.gz", "d/y.vcf")]
    assert found == ["0.tar.gz", "0.vcf"]


@pytest.mark.parametrize(
    ("path", "options", "member", "suffix"),
    [
        ("S1.L001.fastq.gz", {}, "Main", ".fastq.gz"),
        ("packed", {"schema": "fastq"}, "Main", ".fastq.gz"),
        ("table.txt", {"delimiter": ","}, "Main", ".csv"),
        ("table.txt", {"delimiter": ","}, "Raw", ".txt"),
        ("d", {}, "Main/y.vcf", ".vcf"),
    ],
)
def test_published_data_has_one_suffix_everywhere(cli, path, options, member, suffix):
    write(FILES)
    dataspace.publish("data", path, **options)
    found = dataspace.get(f"data:{member}")
    assert found.suffix == suffix
    assert os.fspath(found).endswith(suffix)
    imported = f'make("dataspace://data").{member}'
    write({"main.rf": names_of(re.sub(r"(.*)/(y.vcf)", r'map(\1)["\2"]', imported))})
    assert cli.ok("run", "main.rf", "-o", "-") == f"0{suffix}"


def test_a_suffix_that_a_type_implies_makes_no_new_version(cli):
    write({"bare": "n\n1\n", "table.csv": "n\n1\n", "table.txt": "n\n1\n"})
    paths = "bare", "table.csv", "table.txt"
    versions = [cli.ok("publish", "t", path, "--delimiter", ",") for path in paths]
    assert versions == ["t@1.0", "t@1.0", "t@1.1"]
    assert ".txt" in cli.ok("diff", "t@1.0", "t@1.1")


def test_python_gives_equal_files_their_own_paths():
    write(FILES | {"main.rf": f'{LIBRARY}val Main = files.Named(file("d/y.vcf"), "a b.txt")'})
    dataspace.publish("tree", "d")
    files = [*dataspace.get("tree").values(), dataspace.run("main.rf")]
    assert files[0] == files[1] == files[2]
    assert [Path(file).suffix for file in files] == [".gz", ".vcf", ".txt"]
    write({"tool.rf": NAME_OF_PARAM})
    assert dataspace.run("tool.rf", f=files[2]).read_text() == "a b.txt\n"


@pytest.mark.parametrize("name", ["notes.rf", "table.csv"])
def test_a_result_is_published_as_it_is_whatever_its_suffix(name):
    write({"main.rf": f'{LIBRARY}val Main = files.Named(files.Create("a;b\\n1;2\\n"), "{name}")'})
    dataspace.publish("copy", dataspace.run("main.rf"))
    found = dataspace.get("copy")
    assert (found.read_text(), found.suffix) == ("a;b\n1;2\n", Path(name).suffix)


def test_a_server_gets_suffixes_with_params_and_gives_them_with_downloads(cli, server):
    odd = 'val Odd = files.Named(files.Create("x"), `a"; b.png`)'
    source = f"param f = file(`r.fq`)\n{LIBRARY}{odd}" + one_exec("basename {{f}} > {{out}}")
    write(FILES | {"main.rf": source})
    cli.ok("publish", "tool", "main.rf")
    cli.ok("grant", "tool", "host")
    found = [cli.ok("get", "tool", "-f", f, "-o", "-") for f in ("d/x.tar.gz", "d/y.vcf")]
    assert found == ["0.tar.gz", "0.vcf"]

    cli.ok("publish", "lab/reads", "S1.L001.fastq.gz")
    cli.ok("publish", "lab/tree", "d")
    cli.ok("get", "tool:Odd")
    headers = {"Authorization": f"Bearer {os.environ['DATASPACE_TOKEN']}"}
    for target, name in [
        ("lab/reads", "reads.fastq.gz"),
        ("lab/tree:Main/x.tar.gz", "x.tar.gz"),
        ("tool:Odd", r'"a\"; b.png"'),
    ]:
        reply = requests.get(f"{server.url}/api/v1/files/{target}", headers=headers)
        assert reply.headers["Content-Disposition"] == f"attachment; filename={name}"

    digest = dataspace.get("lab/reads").digest
    for naming in ({"suffix": "; id"}, {"name": "../a"}, {"suffix": 1}):
        body = {"ref": "tool", "params": {"f": {"digest": digest, **naming}}}
        reply = requests.post(f"{server.url}/api/v1/jobs", json=body, headers=headers)
        assert reply.status_code == 400
        assert "`suffix` or `name` is not valid" in reply.text


def test_a_file_uploaded_in_the_form_has_the_suffix_of_its_name(cli, server):
    write({"main.rf": NAME_OF_PARAM})
    cli.ok("publish", "tool", "main.rf")
    cli.ok("grant", "tool", "host")
    with requests.Session() as browser:
        browser.post(f"{server.url}/login", data={"token": os.environ["DATASPACE_TOKEN"]})
        url = f"{server.url}/evaluate/tool"
        [proof, *_] = re.findall(r'name="proof" value="(.*?)"', browser.get(url).text)
        for name, seen in [("S1 é.fastq.gz", "0.fastq.gz"), ("calls.vcf", "0.vcf")]:
            form = {"member": "Main", "proof": proof}
            page = browser.post(url, data=form, files={"param.f": (name, b"same")})
            wait_for(lambda page=page, seen=seen: seen in browser.get(page.url).text)
