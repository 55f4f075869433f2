"""The limits that keep the source easy to find one's way in. The import linter checks its layers and cycles."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = [path for name in ("dxtopics", "models", "inference") for path in (ROOT / name).rglob("*.py")]


def test_no_folder_holds_more_than_14_modules():
    counts = Counter(path.parent for path in SOURCES)
    assert {folder: count for folder, count in counts.items() if count > 14} == {}


def test_no_function_is_over_80_lines():
    lengths = {
        f"{path.name}: {node.name}": node.end_lineno - node.lineno + 1
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.FunctionDef)
    }
    assert {name: length for name, length in lengths.items() if length > 80} == {}


def test_any_appears_at_most_250_times():
    assert sum(len(re.findall(r"\bAny\b", path.read_text())) for path in SOURCES) <= 250
