import numpy as np
import pytest

import dxtopics as dx
from dxtopics.cohort import Cohort
from dxtopics.evaluation import projection

OUTCOMES = {"diseases": ["D0001", "death"], "endpoints": {"either": ["D0001", "D0002"]}}


def grid(table, column):
    return table[column].to_numpy().reshape(-1, table["year"].max())


def test_projected_cases_are_the_weighted_sums_of_risks(fitted, halves, monkeypatch):
    monkeypatch.setattr(projection, "_SAMPLE", 10)
    some = halves[1].take(range(300))
    weight = np.linspace(1, 5, len(some))
    cohort = Cohort(some.people.assign(weight=weight), some.diagnoses, some.unknown_onset, some.codes)
    risks = fitted.predict(cohort, 66, [1, 2, 3], **OUTCOMES)
    expected = np.nansum(risks.to_numpy() * weight[:, None, None], axis=0)
    table = dx.project(fitted, cohort, 66, 3, **OUTCOMES)
    np.testing.assert_allclose(grid(table, "cumulative"), expected)
    np.testing.assert_allclose(grid(table, "cases").cumsum(1), expected)
    np.testing.assert_array_equal(grid(table, "people"), risks.notnull().sum("person"))
    monkeypatch.setattr(projection, "_BLOCK", 20)
    np.testing.assert_allclose(grid(dx.project(fitted, cohort, 66, 3, **OUTCOMES), "cumulative"), expected, rtol=0.01)


def test_the_interval_is_that_of_every_persons_future_under_every_draw(fitted, halves):
    test, rng = halves[1], np.random.default_rng(0)
    table = dx.project(fitted, test, 60, 5, **OUTCOMES, interval=0.9).query("year == 5")
    risks = fitted.predict(test, 60, 5, **OUTCOMES, interval="draws", paths=64).to_numpy()[:, :, 0]
    counts = np.hstack([(rng.random(risks.shape) < risks).sum(0) for _ in range(10)])
    bounds = np.quantile(counts, [0.05, 0.95], axis=1).T
    assert (np.abs(table[["cumulative_lower", "cumulative_upper"]].to_numpy() - bounds) <= 0.12 * np.diff(bounds)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"years": 2.5}, "whole number"), ({"at_age": 20}, "Nobody"), ({"interval": 95}, "interval")],
)
def test_bad_questions_say_what_to_change(fitted, halves, options, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        dx.project(fitted, halves[1], **options)
