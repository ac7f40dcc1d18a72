"""A new kind of module is one class and one line in the registry."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from dataspace_bundler.modules import registry
from dataspace_bundler.modules.protocol import Language
from dataspace_evaluator.core.diagnostics import SourceText, Span
from dataspace_evaluator.language.types.checker import check
from dataspace_web.markup import highlight_code
from support import write

TOTAL = "# sum\n40\n./two.rf\n"


class Sum(Language):
    """Adds up lines, each of which is a number or the path of a module."""

    pygments_lexer = "python"

    def is_module(self, path):
        return Path(path).read_text().startswith("# sum")

    def compile(self, source, importer, frozen):
        lines, origins = ["val Main = 0 +"], {}
        for start, term in zip(source.line_starts[1:], source.text.split()[2:], strict=False):
            lines.append(f'make("{term}").Main +' if term.startswith("./") else f"{term} +")
            origins[len(lines)] = Span(source, start, start + len(term))
        module = check(SourceText(source.path, "\n".join([*lines, "0"]), origins), importer, frozen)
        return replace(module, syntax=replace(module.syntax, source=source))


SUM = Sum()


@pytest.fixture(autouse=True)
def registered(cli, monkeypatch):
    kinds = [*registry.KINDS, registry.Registration((".sum",), f"{__name__}:SUM")]
    monkeypatch.setattr(registry, "KINDS", kinds)
    write({"total.sum": TOTAL, "two.rf": "val Main = 2"})


def test_a_new_kind_is_checked_and_run(cli):
    assert cli("check", "total.sum").status == 0
    assert cli.ok("run", "total.sum:Main") == "42"
    write({"total.sum": "# sum\n1\nforty\n"})
    assert cli.fails("check", "total.sum").startswith("total.sum:3:1:")


@pytest.mark.parametrize(("entry", "result"), [("total.sum", "42"), ("twice.rf", "84")])
def test_a_bundle_holds_the_source_of_a_new_kind(cli, entry, result):
    write({"twice.rf": 'val Main = 2 * make("./total.sum").Main'})
    cli.ok("bundle", entry, "-o", "frozen.dsb")
    os.remove("total.sum")
    os.remove("two.rf")
    with zipfile.ZipFile("frozen.dsb") as archive:
        assert TOTAL.encode() in map(archive.read, archive.namelist())
    assert cli.ok("run", "frozen.dsb") == result


def test_content_decides_whether_a_file_is_published_as_a_module(cli):
    write({"notes.sum": "no module\n"})
    cli.ok("publish", "total", "total.sum")
    cli.ok("publish", "notes", "notes.sum")
    assert cli.ok("get", "total") == "42"
    cli.ok("get", "notes", "-o", "copy")
    assert Path("copy").read_text() == "no module\n"


def test_errors_suggest_a_new_kind(cli):
    write({"m.rf": 'val M = make("./a.txt")', "a.txt": ""})
    assert "`./FILE.yaml`, `./FILE.sum`, `$/NAME`" in cli.fails("check", "m.rf")
    assert "`.yaml` or `.sum`" in cli.fails("run", "a.txt", status=2)


def test_a_new_kind_chooses_its_highlighting():
    assert "# sum</span>" in highlight_code(TOTAL, "total.sum")
    assert "# sum</span>" not in highlight_code(TOTAL, "total.rf")


def test_a_suffix_is_recognized_without_importing_its_kind():
    script = """if True:
        import sys
        from dataspace_bundler.modules import loader, registry
        assert registry.module_suffix("A.YML") == ".yml"
        print(*(name.rpartition(".")[2] for name in sys.modules if ".modules.kinds." in name))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "rf\n"
