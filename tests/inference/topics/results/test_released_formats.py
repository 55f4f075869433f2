"""Files of every released format version open whole, and give the numbers that they gave when they were written.

The files in saved/ are never remade. They are fits to simulated people.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from topic_oracle import make_cohort

import dxtopics as dx
from dxtopics.inference.topics.results.storage import FORMAT_VERSION

SAVED = Path(__file__).parent / "saved"


def numbers(fit):
    people = {"entry_age": [42.0], "exit_age": [50.5], "died": [True], "sex": ["male"], "bmi": [31.0]}
    person = make_cohort(people | {"smokes": ["yes"], "site": ["west"]}, [(0, "D2", 40.0), (0, "D3", 47.2)])
    return {
        "log_likelihood": fit.log_likelihood(person).item(),
        "hazard": fit.hazards().mean().item(),
        "loading": fit.loadings()[0, 0].item(),
        "first_year_risk": fit.predict(person, 45, 1, diseases="D4").item(),
    }


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_file_opens_whole(version):
    fit = dx.load(SAVED / f"version-{version}.nc")
    assert numbers(fit) == pytest.approx(json.loads((SAVED / f"version-{version}.json").read_text()), rel=1e-9)
    bounds = fit.loadings(interval=0.9)
    assert np.all(bounds.sel(bound="lower") < bounds.sel(bound="upper"))
