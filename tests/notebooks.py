"""Every notebook runs top to bottom, quietly. `make notebooks` runs this file; `make test` does not collect it."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
A_PATH = re.compile(r"(?<![\w<.:/])/(?:\w[\w.-]*/){2,}|site-packages")


def check_outputs(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    for output in outputs:
        text = output.get("text", "") + output.get("data", {}).get("text/plain", "")
        assert not A_PATH.search(text), text
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    check_outputs(notebook)
    check_outputs(NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute())
