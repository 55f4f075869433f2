"""Risks with direct effects, and with history-only codes that arrive."""

import math
from functools import partial

import numpy as np
import pytest
from factor_oracle import log_factor, with_random_factor
from hypothesis import given, settings
from hypothesis import strategies as st
from model_cohorts import clear_topics
from prediction_oracle import awkward_fit, exact_risks
from scipy.special import expit

import dxtopics as dx
from dxtopics.models.topics.direct.factor import Factor
from dxtopics.models.topics.hazards import logit_hazards

ENDPOINTS = {"two": ["D2", "D3"], "with death": ["D4", "death"]}


@pytest.fixture(scope="module")
def plain():
    return awkward_fit(0, ages=(38, 72))


@pytest.mark.parametrize("seed", range(3))
def test_the_first_bin_is_exact_and_time_counts_from_the_real_entry(plain, seed):
    fit, cohort, design = with_random_factor(plain, seed), plain.model.cohort, plain.design
    checked = 0
    for row in np.flatnonzero(cohort.people["exit_age"] > cohort.people["entry_age"] + 2)[:9]:
        one, age = cohort.take([row]), cohort.people["entry_age"][row] + 0.7 * (row % 3)
        t, span = int(age) - 38, math.floor(age) + 1 - age
        alone, found = (each.predict(one, age, span).to_numpy().ravel() for each in (plain, fit))
        has = one.diagnoses[one.diagnoses["age"] <= age]
        if (has["age"] > math.floor(age)).any() and row % 3:
            continue  # `activation` would not count that diagnosis until the next bin.
        barred = {"female": "D1", "male": "D0"}.get(one.people["sex"][0])
        past = [
            (code, math.ceil(onset) - 39) for code, onset in zip(has["code"], has["age"], strict=True) if code != barred
        ]
        strata = np.hstack([column.encode(one.people)[0] for column in design.strata])
        beta = expit(logit_hazards(design, plain.layout.tables(plain.draws.centre), strata)[:, t])
        theta = plain.activation(one)["theta"][0, t].to_numpy()
        own, average = beta @ theta, beta @ Factor.of(fit.idata).terms.average[t]
        ratio = np.log(own / (1 - own / 2) / (average / (1 - average / 2)))
        eta = log_factor(fit, one.people, past, t, age, age + span, ratio)
        np.testing.assert_allclose(found, 1 - (1 - alone) ** np.exp(eta), rtol=1e-8)
        checked += 1
    assert checked >= 3


def test_expected_future_diagnoses_come_close_to_exact_enumeration():
    plain = awkward_fit(1, n_topics=1, ages=(38, 72))
    fit, cohort = with_random_factor(plain, 0), plain.model.cohort
    outcomes = [[code] for code in fit.design.diseases] + list(ENDPOINTS.values())
    found, alone = (each.predict(cohort, "entry", 2.7, endpoints=ENDPOINTS).to_numpy()[..., 0] for each in (fit, plain))
    for row in (1, 2):
        question = cohort, row, cohort.people["entry_age"][row], 2.7, outcomes
        exact, known = exact_risks(fit.design, fit.draws.centre, *question, partial(log_factor, fit)), found[row] > 0
        np.testing.assert_allclose(found[row, known], exact[known], rtol=0.04)
        assert np.abs(np.log(alone[row, known] / exact[known])).max() > 0.3


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.floats(0.1, 8), st.lists(st.floats(1e-3, 3), min_size=2, max_size=8, unique=True))
def test_risks_never_fall_and_do_not_depend_on_what_else_is_asked(plain, seed, scale, horizons):
    fit, cohort = with_random_factor(plain, seed, scale), plain.model.cohort
    risks = fit.predict(cohort, "entry", [*sorted(horizons), 15], endpoints=ENDPOINTS, paths=8)
    known = risks.to_numpy()[risks[..., 0].notnull()]
    assert ((known >= 0) & (known <= 1)).all()
    # Within a bin, a risk may dip if the effects of entry are so vast that the first weeks hold nearly all its hazard.
    assert scale > 2 or (np.diff(known) >= -1e-12).all()
    alone = fit.predict(cohort.take([7, 3]), "entry", horizons[0], diseases="D4", paths=8)
    np.testing.assert_array_equal(alone, risks.isel(person=[7, 3]).sel(disease=["D4"], horizon=horizons[:1]))


def test_draws_of_risks_follow_exact_ones_and_carry_the_direct_effects(plain):
    noise = 0.15 * np.random.default_rng(0).normal(size=(12, len(plain.draws.centre)))
    fit, people = dx.Fit(plain.design, plain.idata), plain.model.cohort.take(range(12))
    fit.draws.for_intervals = lambda: plain.draws.centre + noise
    draws = fit.predict(people, "entry", 9.5, interval="draws", paths=4096)
    exact = []
    for z in plain.draws.centre + noise:
        fit.draws.for_points = lambda z=z: z[None]
        exact.append(fit.predict(people, "entry", 9.5, paths=4096).to_numpy())
    known = (draws > 0).all("draw").to_numpy()
    found, exact = np.log(draws.to_numpy()[known]), np.log(np.stack(exact, -1)[known])
    assert np.std(found - exact) < 0.25 * exact.std(1).mean()
    assert found.std(1).mean() == pytest.approx(exact.std(1).mean(), rel=0.1)

    # With the topics held still, all the spread is that of the direct effects.
    still = with_random_factor(plain, 0)
    still.draws.for_intervals = lambda: np.tile(plain.draws.centre, (200, 1))
    draws, bounds = (still.predict(people, "entry", 1, interval=each) for each in ("draws", 0.8))
    assert (np.log(draws.to_numpy()[known]).std(1) > 0.1).all()
    np.testing.assert_allclose(bounds[..., 1], np.quantile(draws, 0.1, axis=-1))


def test_history_only_codes_that_keep_arriving_leave_long_horizons_calibrated():
    cohort = clear_topics(5000, 12, 2, seed=0)
    codes = list(cohort.codes.index)
    # All but one disease of the first topic are history only.
    fit = dx.fit(dx.TopicModel(cohort, 2, history_only=codes[2::2], bin_width=2), restarts=0)
    without = dx.Fit(fit.design, fit.idata.drop_nodes("arrivals"))
    whole = dx.fit(dx.TopicModel(cohort, 2, bin_width=2), restarts=0)
    now, before, right = (
        each.predict(cohort.take([0]), 30, 40, diseases=codes[0]).item() for each in (fit, without, whole)
    )
    observed = ((cohort.diagnoses["code"] == codes[0]) & (cohort.diagnoses["age"] <= 70)).sum() / len(cohort)
    assert now == pytest.approx(right, rel=0.02)
    assert abs(observed / now - 1) < 0.07 < 0.2 < observed / before - 1
