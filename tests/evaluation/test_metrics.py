import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import AalenJohansenFitter, KaplanMeierFitter
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit
from sklearn.metrics import brier_score_loss, roc_auc_score

from dxtopics.evaluation.metrics import FollowUp

HORIZON = 5.0


def lives(rng, size, censoring, decimals=12):
    """A risk, and times to diagnosis, death and censoring. Death goes with risk, so ignoring it would show."""
    x = rng.normal(size=size)
    onset, death, end = (
        rng.exponential(1 / rate, size) for rate in (0.06 * np.exp(x), 0.05 * np.exp(x / 2), censoring)
    )
    risk = expit(0.8 * x - 1.2 + 0.3 * rng.normal(size=size))
    return risk.round(decimals + 2).clip(0.01, 0.99), *(each.round(decimals) + 0.01 for each in (onset, death, end))


def follow(onset, death, end, weight=None):
    time = np.minimum.reduce([onset, death, end])
    weight = np.ones(len(time)) if weight is None else weight
    return FollowUp(time, onset == time, (onset > time) & (death > time), weight, HORIZON)


def logistic_slope(case, risk, weight=None):
    def loss(line):
        return -np.average(log_expit(np.where(case, 1, -1) * (line[0] + line[1] * logit(risk))), weights=weight)

    return minimize(loss, [0, 1], jac="3-point", tol=1e-9).x[1]


def metrics(follow_up, risk):
    ratio = follow_up.incidence().log_ratio(follow_up.expected(risk))
    return [follow_up.auc(risk), follow_up.brier(risk), follow_up.slope(risk), follow_up.incidence(), ratio]


@pytest.mark.parametrize("decimals", [12, 0])
def test_metrics_agree_with_lifelines_and_scikit_learn(decimals):
    rng = np.random.default_rng(0)
    risk, onset, death, end = lives(rng, 1500, 0.15, decimals)
    weight, time = rng.integers(1, 4, len(risk)), np.minimum.reduce([onset, death, end])
    censored, case = (onset > time) & (death > time), (onset == time) & (time <= HORIZON)
    # A censoring comes just after the events of its time.
    staying = KaplanMeierFitter().fit(time + 1e-7 * censored, censored, weights=weight)
    known = ~censored | (time >= HORIZON)
    ipcw = known * weight / staying.predict(np.minimum(time, HORIZON) - 1e-9).to_numpy()
    slope = logistic_slope(case, risk, ipcw)
    expected = [roc_auc_score(case, risk, sample_weight=ipcw), brier_score_loss(case, risk, sample_weight=ipcw), slope]
    found = metrics(follow(onset, death, end, weight.astype(float)), risk)
    np.testing.assert_allclose([each.value for each in found[:3]], expected, rtol=1e-6)


def test_observed_incidence_is_that_of_aalen_and_johansen():
    _, onset, death, end = lives(np.random.default_rng(1), 800, 0.15)
    time = np.minimum.reduce([onset, death, end])
    fitter = AalenJohansenFitter().fit(time, np.select([onset == time, death == time], [1, 2]), event_of_interest=1)
    found = follow(onset, death, end).incidence()
    assert found.value == pytest.approx(fitter.cumulative_density_.loc[:HORIZON].iloc[-1, 0], rel=1e-9)
    assert found.error == pytest.approx(np.sqrt(fitter.variance_.loc[:HORIZON].iloc[-1]), rel=0.01)


def test_net_benefit_uses_the_incidence_of_the_treated_and_has_the_right_error():
    rng = np.random.default_rng(5)
    risk, onset, death, end = lives(rng, 1500, 0.15)
    time, treated = np.minimum.reduce([onset, death, end]), risk >= 0.2
    event = np.select([onset == time, death == time], [1, 2])
    fitter = AalenJohansenFitter(calculate_variance=False).fit(time[treated], event[treated], event_of_interest=1)
    incidence = fitter.cumulative_density_.loc[:HORIZON].iloc[-1, 0]
    expected = treated.mean() * (incidence - (1 - incidence) * 0.2 / 0.8)
    assert follow(onset, death, end).net_benefit(treated, 0.2).value == pytest.approx(expected, rel=1e-9)

    studies = [
        follow(*times).net_benefit(risk >= 0.2, 0.2) for risk, *times in (lives(rng, 600, 0.15) for _ in range(400))
    ]
    assert np.mean([each.error for each in studies]) == pytest.approx(np.std([each.value for each in studies]), rel=0.1)


def test_heavy_censoring_leaves_the_uncensored_values():
    risk, onset, death, end = lives(np.random.default_rng(2), 200_000, 0.35)
    censored = follow(onset, death, end)
    assert censored.is_lost.mean() > 0.6
    case = (onset <= death) & (onset <= HORIZON)
    slope = logistic_slope(case, risk)
    truth = [
        roc_auc_score(case, risk),
        brier_score_loss(case, risk),
        slope,
        case.mean(),
        np.log(case.mean() / risk.mean()),
    ]
    for found, value in zip(metrics(censored, risk), truth, strict=True):
        assert abs(found.value - value) < 3 * found.error < 0.05
    assert case[~censored.is_lost].mean() > 1.3 * case.mean()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.sampled_from([0, 12]))
def test_influence_is_the_derivative_in_each_persons_weight(seed, decimals):
    rng = np.random.default_rng(seed)
    risk, *times = lives(rng, 120, 0.15, decimals)
    weight = rng.uniform(0.5, 2, len(risk))
    found = metrics(follow(*times, weight), risk)
    for person in range(8):
        nudged = metrics(follow(*times, weight * (1 + 1e-5 * (np.arange(len(risk)) == person))), risk)
        slopes = [(after.value - before.value) / 1e-5 for before, after in zip(found, nudged, strict=True)]
        np.testing.assert_allclose([each.influence[person] for each in found], slopes, rtol=2e-3, atol=1e-6)


def test_errors_match_the_spread_between_studies():
    rng, studies = np.random.default_rng(3), []
    for _ in range(400):
        risk, *times = lives(rng, 600, 0.15)
        studies.append([(each.value, each.error) for each in metrics(follow(*times), risk)])
    values, errors = np.transpose(studies, (2, 0, 1))
    np.testing.assert_allclose(errors.mean(0), values.std(0), rtol=0.1)


def test_groups_are_merged_until_each_has_enough_cases():
    risk, *times = lives(np.random.default_rng(4), 700, 0.15)
    follow_up = follow(*times)
    groups = follow_up.risk_groups(risk, 10, 21)
    assert 1 < len(groups) < 10
    assert sorted(np.concatenate(groups)) == list(range(700))
    assert all(follow_up.is_case[group].sum() >= 21 for group in groups)
    assert (np.diff([risk[group].mean() for group in groups]) > 0).all()
    assert follow_up.risk_groups(risk, 10, 700) == []
