"""No writer loses data or shows it to others."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from prediction_oracle import planted_tables

import dxtopics as dx
from dxtopics.files import filled_atomically, replaced_atomically


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def raw(tmp_path):
    """A cohort, read from the tables `diagnoses.csv` and `people.csv` in `tmp_path`."""
    diagnoses, people, _ = planted_tables(40, seed=3)
    diagnoses.to_csv(tmp_path / "diagnoses.csv", index=False)
    people.to_csv(tmp_path / "people.csv", index=False)
    return dx.read_cohort(tmp_path / "diagnoses.csv", tmp_path / "people.csv")


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_no_writer_replaces_an_input_under_any_name(raw, fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("link.csv", "link.html", "link.bif"):
        (tmp_path / name).symlink_to("people.csv")
    os.link("diagnoses.csv", "hard.csv")
    before = contents(tmp_path)
    for write in (
        lambda: raw.write("."),
        lambda: raw.take(range(5)).write(tmp_path),
        lambda: fitted.save("diagnoses.csv"),
        lambda: fitted.save("hard.csv"),
        lambda: fitted.write_risks("people.csv", raw, "entry", 5),
        lambda: fitted.write_risks("link.csv", raw, "entry", 5),
        lambda: dx.report(fitted, "link.html"),
        lambda: dx.chest_clinic().save("link.bif"),
    ):
        with pytest.raises(dx.DxtopicsError, match=r"Cannot write.*was read"):
            write()
    assert contents(tmp_path) == before


def test_a_cohort_replaces_only_another_that_was_written_there(raw, tmp_path):
    raw.write(tmp_path / "clean")
    clean = dx.read_cohort(tmp_path / "clean")
    with pytest.raises(dx.DxtopicsError, match="was read from it"):
        clean.take(range(5)).write(tmp_path / "clean")
    raw.take(range(7)).write(tmp_path / "clean")
    assert len(dx.read_cohort(tmp_path / "clean")) == 7

    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "people.csv").write_text("never read")
    with pytest.raises(dx.DxtopicsError, match="did not make it"):
        raw.write(tmp_path / "other")
    assert list(contents(tmp_path / "other").values()) == [b"never read"]


def test_a_network_from_elsewhere_is_kept_and_ones_own_may_be_saved_again(tmp_path):
    dx.chest_clinic().save(tmp_path / "own.bif")
    dx.read_network(tmp_path / "own.bif").save(tmp_path / "own.bif")
    (tmp_path / "theirs.bif").write_text("// their notes\n" + (tmp_path / "own.bif").read_text())
    with pytest.raises(dx.DxtopicsError, match="was read"):
        dx.read_network(tmp_path / "theirs.bif").save(tmp_path / "theirs.bif")


def test_person_level_files_are_private_keep_their_mode_and_follow_links(raw, fitted, tmp_path):
    def write(path):
        fitted.write_risks(path, raw, "entry", 1, paths=1)

    raw.write(tmp_path / "clean")
    assert mode(tmp_path / "clean") == 0o700
    assert {mode(path) for path in (tmp_path / "clean").iterdir()} == {0o600}
    write(risks := tmp_path / "risks.csv")
    assert mode(risks) == 0o600
    for chosen in (0o600, 0o640):
        risks.chmod(chosen)
        write(risks)
        assert mode(risks) == chosen

    (link := tmp_path / "link.csv").symlink_to(tmp_path / "clean" / "risks.csv")
    for _ in ("dangling", "existing"):
        write(link)
        assert link.is_symlink() and mode(link) == 0o600
    assert len(pd.read_csv(tmp_path / "clean" / "risks.csv")) == len(pd.read_csv(risks))
    fitted.save(tmp_path / "fit.nc")
    assert mode(tmp_path / "fit.nc") == 0o644


def test_what_is_not_an_ordinary_file_is_left_alone(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    for name, message in (("pipe", "not an ordinary"), ("loop", "not an ordinary"), ("x" * 300, "too long")):
        with pytest.raises(dx.DxtopicsError, match=message), replaced_atomically(tmp_path / name) as draft:
            draft.touch()


@pytest.mark.parametrize("exists", [False, True])
def test_a_folder_is_filled_wholly_or_not_at_all(tmp_path, exists):
    folder = tmp_path / "risks"
    if exists:
        folder.mkdir()
    with pytest.raises(KeyboardInterrupt), filled_atomically(folder) as draft:
        (draft / "part").write_text("risks")
        raise KeyboardInterrupt
    assert list(tmp_path.rglob("*")) == [folder] * exists
    with filled_atomically(folder) as draft:
        (draft / "part").write_text("risks")
    assert sorted(tmp_path.rglob("*")) == [folder, folder / "part"]


def python(script, folder):
    return subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, check=False)


def test_sigterm_leaves_no_draft_behind_a_script(tmp_path):
    script = """
import signal
from dxtopics.files import replaced_atomically
with replaced_atomically("risks.csv") as draft:
    draft.write_text("risks")
    signal.raise_signal(signal.SIGTERM)
"""
    assert python(script, tmp_path).returncode == 143
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_an_ordinary_error_that_loses_neither_fit(fitted, tmp_path):
    fitted.save(tmp_path / "fit.nc")
    script = """
import resource
import dxtopics as dx
fit, limits = dx.load("fit.nc"), resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
try:
    fit.save("fit.nc")
except dx.DxtopicsError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
fit.save("elsewhere.nc")
"""
    done = python(script, tmp_path)
    assert (done.returncode, done.stdout) == (0, "Cannot write fit.nc: File too large.\n")
    assert [dx.load(path).design.n_topics for path in tmp_path.iterdir()] == [3, 3]


def test_messages_spell_out_control_characters():
    for kind in (dx.DxtopicsError, dx.DxtopicsWarning):
        assert str(kind("\x1b[2Jrésumé\r\x9b\u202e")) == r"\x1b[2Jrésumé\r\x9b\u202e"


def test_pytensor_gets_a_folder_where_there_is_no_home_to_write_in(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file" / "home"))
    monkeypatch.delenv("PYTENSOR_FLAGS", raising=False)
    done = python("import dxtopics, pytensor.link.numba.cache as cache; print(cache.NUMBA_CACHE_PATH)", tmp_path)
    assert done.returncode == 0, done.stderr
    assert not Path(done.stdout.strip()).exists()
