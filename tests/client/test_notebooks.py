"""A real kernel runs the example notebook, and shows progress."""

import shutil

import nbclient
import nbformat
import pytest

import dataspace
from support import ROOT, write


def outputs_of(notebook):
    nbclient.NotebookClient(notebook, timeout=300, kernel_name="python3").execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


@pytest.mark.slow
def test_the_example_finds_fetches_plots_and_publishes():
    shutil.copytree(ROOT / "examples/penguins", ".", dirs_exist_ok=True)
    shown = [output.get("data", {}) for output in outputs_of(nbformat.read("explore.ipynb", 4))]
    assert any("name='penguins/raw'" in data.get("text/plain", "") for data in shown)
    assert any("image/png" in data for data in shown)
    html = "".join(data.get("text/html", "") for data in shown)
    assert all(text in html for text in ("bill_length_mm<br>float?", "param island", "3733.1"))
    assert dataspace.get("penguins/flippers").to_arrow()["flipper_length_mm"].to_pylist() == [
        190,
        196,
        216,
    ]


@pytest.mark.slow
def test_a_long_call_shows_its_progress_in_its_cell():
    write({"m.rf": 'val Main = exec(image := "host") (out file) {" sleep 1.5 > {{out}} "}'})
    cell = nbformat.v4.new_code_cell('import dataspace\n_ = dataspace.run("m.rf")')
    [shown] = (o for o in outputs_of(nbformat.v4.new_notebook(cells=[cell])) if "data" in o)
    assert shown["data"]["text/plain"].endswith("1 executed")
