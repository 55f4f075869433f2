"""The README and the manual: their code runs, and their links lead somewhere."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import dxtopics as dx

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), flags=re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {"__name__": "manual"}
    for number, block in enumerate(blocks(page), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(
        r"\]\((?!https?:)([^)#\s]+)[^)\s]*\)", re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_reference_is_complete_and_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert {name.split(".")[0] for names in script["SECTIONS"].values() for name in names.split()} == set(dx.__all__)
    assert script["PAGE"].read_text() == script["page"](), "Run python docs/make_api.py."


def test_the_command_line_page_runs(tmp_path):
    script = re.search(r"^```bash\n(.*?)^```", (ROOT / "docs" / "command-line.md").read_text(), flags=re.M | re.S)[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    written = {"demo.nc", "demo.html", "fit.nc", "risks.parquet", "evaluation.csv", "report.html"}
    assert written <= {file.name for file in tmp_path.iterdir()}
