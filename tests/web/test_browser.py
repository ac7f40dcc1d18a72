"""The pages in Chromium, against a real server."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import dataspace
from support import ROOT
from support.server import Server

TRAP = "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"
REPORT = f"""// Reports on **penguins**. {TRAP} [link](javascript:alert(1)) ![x](http://127.0.0.1:1/x.png)

param (
	gate = ""
	count = 2
	loud = false
	sizes = [1]
	level #Low | #High = #Low
)
val summary = make("dataspace://penguins/summary")
val Table = summary.Main
val Echo = (count, loud, sizes, level)
val Rows = [{{n, square: n * n}} | n <- range(0, 150)]
val Slow = exec(image := "host") (out file) {{"
	echo waiting for the gate; until [ -e {{{{gate}}}} ]; do sleep 0.05; done; echo through > {{{{out}}}}
"}}
val Broken = exec(image := "host") (out file) {{" echo no such column >&2; exit 3 "}}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    (files := root / "files").mkdir()
    (files / "page.html").write_text(TRAP)
    (files / "art.svg").write_text(
        "<svg xmlns='http://www.w3.org/2000/svg' width='9' height='9'><script>window.ran = 1</script></svg>"
    )
    (files / "<b>?#%41.txt").write_text("odd name")
    (files / "numbers").write_text("".join(f"{n:09}\n" for n in range(20_000)))
    (root / "report.rf").write_text(REPORT)
    (root / "size.rf").write_text("param (\n  data file\n  by int\n)\nval Main = len(data) * by")
    summary = ROOT / "examples/penguins/summary.rf"
    (root / "summary.rf").write_text(summary.read_text().replace("%.1f", "%.2f"))
    with Server(root / "server") as server:
        client = dataspace.Client("", home=server.home)
        client.publish("penguins/raw", ROOT / "examples/penguins/penguins.csv")
        client.publish("penguins/summary", summary)
        client.publish("penguins/summary", root / "summary.rf")
        client.publish("penguins/report", root / "report.rf")
        client.publish("misc/files", files, message=TRAP)
        client.publish("misc/size", root / "size.rf")
        subprocess.run(
            [sys.executable, "-m", "dataspace", "grant", "penguins", "host"],
            env=server.environment,
            check=True,
        )
        yield server


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, site):
    """Logged in by the link that `serve` printed. Nothing on it may fail or load from elsewhere."""
    with browser.new_context(base_url=site.url) as context:
        page, strays = context.new_page(), []
        page.on(
            "request",
            lambda request: request.url.startswith(site.url) or strays.append(request.url),
        )
        page.on("pageerror", lambda error: strays.append(error))
        page.on("response", lambda response: response.status < 500 or strays.append(response.url))
        page.goto(next(line for line in site.log.read_text().split() if "/login?" in line))
        yield page
        assert strays == []


def evaluate(page, target, **texts):
    page.goto(f"/evaluate/{target}")
    for name, text in texts.items():
        page.fill(f"[name='param.{name}']", str(text))
    page.get_by_role("button", name="Evaluate").click()


def test_from_search_to_a_result_by_keyboard(page):
    page.keyboard.press("/")
    page.keyboard.type("mean mass\n")
    page.get_by_role("link", name="penguins/summary").press("Enter")
    expect(page.locator(".lead")).to_contain_text("Palmer Archipelago")
    page.get_by_role("link", name="Evaluate BySpecies").press("Enter")
    page.get_by_label("island").press_sequentially("Biscoe\n")
    expect(page.get_by_role("row", name="Gentoo 123")).to_contain_text("5076.02")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").press("Enter")
    assert Path(download.value.path()).read_text().splitlines()[1] == "Adelie,44,3709.66"
    page.goto("/names/penguins/summary")
    expect(page.locator(".member", has_text='island = "Biscoe"')).to_be_visible()


def test_a_job_shows_its_log_as_it_runs_and_then_its_value(page, tmp_path):
    evaluate(page, "penguins/report:Slow", gate=tmp_path / "open")
    expect(page.locator("details pre")).to_have_text("waiting for the gate")
    expect(page.get_by_role("status")).to_have_text("running")
    (tmp_path / "open").touch()
    expect(page.locator("pre.window")).to_have_text("through")


def test_a_job_can_be_cancelled_and_a_failure_is_explained(page, tmp_path):
    evaluate(page, "penguins/report:Slow", gate=tmp_path / "never")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("status")).to_have_text("cancelled")
    evaluate(page, "penguins/report:Broken")
    expect(page.get_by_role("alert")).to_contain_text("no such column")


def test_the_form_follows_the_types_and_keeps_what_was_typed(page):
    evaluate(page, "penguins/report:Echo", count="many", sizes="[3, 4]")
    expect(page.get_by_role("alert")).to_contain_text("count must be an int")
    page.fill("[name='param.count']", "7")
    page.select_option("[name='param.loud']", "true")
    page.select_option("[name='param.level']", "High")
    page.get_by_role("button", name="Evaluate").click()
    expect(page.locator("tbody td:last-child")).to_have_text(["7", "true", "2 members", "#High"])


def test_a_file_is_uploaded_as_a_param(page):
    page.goto("/evaluate/misc/size")
    page.set_input_files(
        "[name='param.data']", {"name": "a", "mimeType": "text/plain", "buffer": b"12345"}
    )
    page.get_by_label("by").press_sequentially("3\n")
    expect(page.locator("pre.wrapped")).to_have_text("15")


def test_values_are_browsed_in_pages(page):
    page.goto("/values/penguins/report:Rows")
    page.get_by_role("link", name="Next").click()
    page.get_by_role("link", name="149").click()
    expect(page.get_by_role("row", name="square")).to_contain_text("22201")
    page.goto("/values/misc/files")
    page.get_by_role("link", name="<b>?#%41.txt").click()
    expect(page.locator("pre")).to_have_text("odd name")
    page.goto("/values/misc/files:Main/numbers")
    page.get_by_label("Offset").fill("123450")
    page.get_by_role("button", name="Jump").click()
    expect(page.locator("pre")).to_contain_text("000012345\n000012346")
    page.get_by_role("link", name="End").click()
    expect(page.locator("pre")).to_contain_text("000019999")


def test_lineage_and_history_lead_to_other_versions(page):
    page.goto("/lineage/penguins/raw")
    page.locator("svg a", has_text="penguins/summary@1.0").click()
    page.get_by_role("link", name="History").click()
    page.get_by_role("link", name="Changes").click()
    expect(page.locator(".added").last).to_contain_text("%.2f")


def test_users_text_and_files_never_run(page):
    for path in (
        "/",
        "/names/misc/files",
        "/history/misc/files",
        "/names/penguins/report",
        "/source/penguins/report",
        "/values/misc/files?at=page.html",
        f"/search?q={TRAP}",
    ):
        page.goto(path)
        expect(page.locator("main")).to_contain_text("<script>")
        assert page.locator("main :is(script, img, [href^=javascript])").count() == 0
    page.goto("/values/misc/files?at=art.svg")
    assert page.locator("img.preview").evaluate("image => image.naturalWidth") == 9
    page.goto("/api/v1/files/misc/files?at=art.svg")
    assert page.evaluate("window.ran") is None
    saved = page.request.get("/api/v1/files/misc/files?at=page.html").headers
    assert (saved["content-type"], saved["content-disposition"]) == (
        "application/octet-stream",
        "attachment; filename=page.html",
    )


def test_the_lines_to_copy_work(page, site, cli, monkeypatch):
    page.goto("/names/penguins/summary")
    connect, python, shell, module = page.locator(".snippet pre").all_text_contents()
    monkeypatch.setenv(*connect.removeprefix("export ").split("="))
    monkeypatch.setenv("DATASPACE_TOKEN", site.token("run"))
    subprocess.run([sys.executable, "-c", python], check=True, timeout=60)
    cli.ok(*shell.split()[1:])
    Path("mine.rf").write_text(f"{module}\nval Main = m.Main")
    assert cli.ok("run", "mine.rf", "-o", "-") == Path("summary.csv").read_text().rstrip()


def test_no_page_is_wider_than_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 640})
    tabs = (
        f"/{tab}/penguins/report" for tab in ("names", "evaluate", "source", "lineage", "history")
    )
    for path in (
        "/",
        "/names",
        "/jobs",
        "/names/penguins/raw",
        "/values/misc/files?at=numbers",
        *tabs,
    ):
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_logging_out_and_in_returns_to_the_page(page, site):
    page.get_by_role("button", name="Log out").click()
    page.wait_for_selector("#token")
    assert page.goto("/names/penguins/raw").status == 401
    page.get_by_label("Token").fill(site.token("read"))
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_role("columnheader", name="body_mass_g")).to_be_visible()


def test_a_tables_columns_line_up_under_their_headings(page):
    page.goto("/names/penguins/raw")
    row = page.locator(".schema tr", has_text="body_mass_g")
    expect(row).to_contain_text("2700 to 6300")
    heading, cell = page.locator(".schema th").nth(1), row.locator("td").nth(1)
    assert heading.bounding_box()["x"] == cell.bounding_box()["x"]
    page.get_by_role("link", name="Browse").click()
    expect(page.locator(".profiles td").first).to_contain_text("Adelie, Gentoo, Chinstrap")
