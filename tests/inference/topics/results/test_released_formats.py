"""Files of every released format version open whole, and give the numbers that they gave when they were written.

The files in saved/ are never remade. They are fits to simulated people.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from saved_fits import intervals, numbers, pinned_model

import dxtopics as dx

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.nc")), ids=lambda path: path.stem)
def test_a_released_file_opens_whole_and_can_be_saved_again(path, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text())
    dx.load(path).save(tmp_path / "again.nc")
    for fit in (dx.load(path), dx.load(tmp_path / "again.nc")):
        found = numbers(fit)
        assert found == pytest.approx({name: expected[name] for name in found}, rel=1e-9)
        # Intervals from blocks are worked out in single precision.
        found |= intervals(fit)
        assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    bounds = fit.loadings(interval=0.9)
    assert np.all(bounds.sel(bound="lower") < bounds.sel(bound="upper"))


def test_a_fit_that_was_interrupted_in_version_1_can_be_continued():
    stopped = dx.load(SAVED / "version-1-interrupted.nc")
    fit = dx.fit(pinned_model(), start=stopped)
    assert fit.converged
    assert not stopped.converged
    assert fit.design.terms == pinned_model().design.terms
