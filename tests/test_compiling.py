"""Compiled code follows every source file that went into it, and needs no writable folder."""

import os
import subprocess
import sys

CALLER = """
from dxtopics.compiling import cached
from dxtopics_helper import value

@cached
def answer():
    return value()

print(answer(), sum(answer.stats.cache_hits.values()))
"""


def run(folder, value, **environment):
    (folder / "caller.py").write_text(CALLER)
    (folder / "dxtopics_helper.py").write_text(f"import numba\nvalue = numba.njit(lambda: {value})\n")
    command = [sys.executable, "-B", "-c", "import caller"]
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_code_is_reused_until_a_file_that_it_imports_changes(tmp_path):
    assert [run(tmp_path, value) for value in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_code_compiles_where_nothing_can_be_written(tmp_path):
    # Files stand where the folders would be made, which stops even root.
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    home = str(tmp_path / "home")
    assert run(tmp_path, 1, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR=home) == ["1", "0"]
