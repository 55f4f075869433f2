"""`source_em` against the two listings as R ran them, and against the formulas written out."""

import json
from pathlib import Path

import numpy as np
import pytest
from topic_oracle import make_cohort

import dxtopics as dx


def from_r(name):
    return json.loads((Path(__file__).parent / "listings" / f"{name}.json").read_text())


@pytest.mark.parametrize("name", ["small", "medium"])
@pytest.mark.parametrize("variant", ["plain", "smoothed"])
def test_the_listings_match_r(name, variant):
    saved = from_r(name)
    for run in saved[f"listing_{variant}"]:
        start = saved["first_diagnosis_time"], saved["theta0"], saved["beta0"]
        found = dx.source_em(*start, variant=variant, max_iterations=run["max_iterations"])
        np.testing.assert_allclose(found["theta"], run["theta"], rtol=0, atol=1e-8)
        np.testing.assert_allclose(found["beta"], run["beta"], rtol=0, atol=1e-8)


def test_the_formulas_match_plain_loops():
    saved = from_r("small")
    first, theta, beta = (np.array(saved[key]) for key in ("first_diagnosis_time", "theta0", "beta0"))
    expected_u, new_beta = np.empty_like(theta), np.empty_like(beta)
    for i, t in np.ndindex(len(first), theta.shape[2]):
        occurred = (first[i] > 0) & (first[i] <= t)
        joint = np.prod(1 - beta[:, occurred, t], 1) * np.prod(1 - beta[:, ~occurred, t], 1) * theta[i, :, t]
        expected_u[i, :, t] = joint / joint.sum()
    for k, d, t in np.ndindex(beta.shape):
        new_beta[k, d, t] = expected_u[first[:, d] == t + 1, k, t].sum() / expected_u[:, k, t].sum()
    found = dx.source_em(first, theta, beta, variant="formulas", max_iterations=1)
    np.testing.assert_allclose(found["theta"], expected_u)
    np.testing.assert_allclose(found["beta"], new_beta)
    assert not found.attrs["converged"]


def test_a_cohort_becomes_times_counted_from_one():
    cohort = make_cohort({"entry_age": [50.0, 50.0], "exit_age": [53.0, 53.0]}, [(0, "A", 52.0), (1, "B", 52.5)])
    found = dx.source_em(cohort, n_topics=2)
    np.testing.assert_array_equal(found["beta"], dx.source_em([[2, 0], [0, 3]], n_topics=2)["beta"])
    assert list(found["age"]) == [50, 51, 52] and list(found["disease"]) == ["A", "B"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([[1, 0]],), {"variant": "fast"}, "Unknown variant"),
        (([[1.5, 0]],), {}, "whole numbers"),
        (([[9, 0]], np.full((1, 2, 3), 0.5)), {}, "falls at time 9"),
        (([[1, 0]], np.full((4, 2, 3), 0.5)), {}, r"shape \(1, 2, 3\)"),
        (([[10**9, 0]],), {}, "above its limit"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        dx.source_em(*arguments, **options)
