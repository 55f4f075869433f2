"""The kernel against the dense oracle and finite differences."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from topic_oracle import awkward_model, dense_bins, dense_log_likelihood, make_cohort

import dxtopics as dx
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.models.topics.compiled.sums import ACTIVATIONS
from dxtopics.models.topics.likelihood import by_person, local_shards, person_log_likelihood, run_pass, sums
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import LocalParts


def fast(model, z, cohort=None):
    shards = model.shards if cohort is None else local_shards(cohort, model.design)
    return person_log_likelihood(shards, model.design, Layout(model.design).tables(z))


def slope(model, z, direction, step=1e-5):
    ahead, behind = (e_step(model.shards, Layout(model.design), z + sign * step * direction) for sign in (1, -1))
    return (ahead.log_posterior - behind.log_posterior) / (2 * step)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10_000), n_topics=st.integers(1, 4), width=st.sampled_from([0.5, 1.0, 2.5]))
def test_log_likelihood_equals_the_dense_oracle(seed, n_topics, width):
    model, z = awkward_model(seed, n_topics, bin_width=width)
    expected = dense_log_likelihood(model.cohort, model.design, z)
    np.testing.assert_allclose(fast(model, z), expected, rtol=0, atol=1e-9)
    weights = model.cohort.people["weight"]
    weights = weights * weights.sum() / (weights**2).sum()
    assert e_step(model.shards, Layout(model.design), z).log_likelihood == pytest.approx(weights @ expected, abs=1e-9)


@pytest.mark.parametrize("seed", [0, 1])
def test_every_gradient_equals_finite_differences(seed):
    model, z = awkward_model(seed)
    numeric = [slope(model, z, direction) for direction in np.eye(len(z))]
    np.testing.assert_allclose(e_step(model.shards, Layout(model.design), z).gradient, numeric, rtol=0, atol=1e-7)


def test_activations_and_expected_counts_follow_bayes_rule():
    model, z = awkward_model(2)
    design, people = model.design, model.cohort.people
    theta, expected_u = np.full((2, len(people), design.grid.count, design.n_topics), np.nan)
    for row, t, prior, log_likelihood in dense_bins(model.cohort, design, z):
        theta[row, t], expected_u[row, t] = prior, softmax(np.log(prior) + log_likelihood)
    passes = list(model.shards.results(run_pass, design, Layout(design).tables(z), ACTIVATIONS))
    np.testing.assert_allclose(by_person(model.shards, (each.prior for each in passes)), theta, atol=1e-12)
    np.testing.assert_allclose(by_person(model.shards, (each.posterior for each in passes)), expected_u, atol=1e-12)
    for each in passes:
        np.testing.assert_allclose((each.counts.cases - each.counts.expected).sum(1), each.gradient.level, atol=1e-10)


def many_diseases(n_topics, per_bin):
    """2,000 diseases, so that the ages span several tiles. The first person has `per_bin` diagnoses at once, twice."""
    names = [f"D{number:04}" for number in range(2000)]
    diagnoses = [(0, name, 52.5) for name in names[:per_bin]] + [(0, name, 59.1) for name in names[100 : 100 + per_bin]]
    diagnoses += [(1, name, 30.0) for name in names[200:900]] + [(1, names[0], 58.0), (2, names[1], 58.7)]
    people = {"entry_age": [50.0, 56.5, 57.0], "exit_age": [59.3, 60.0, 59.0], "died": [False, True, False]}
    cohort = make_cohort(people, diagnoses, all_codes=names)
    return dx.TopicModel(cohort, n_topics, min_cases=0, priors=dx.Priors().fixed())


@pytest.mark.parametrize(("shift", "n_topics"), [(-9.0, 4), (0.0, 4), (6.0, 4), (-4.0, 11)])
def test_thousands_of_diseases_and_eighty_diagnoses_in_a_bin(shift, n_topics):
    model = many_diseases(n_topics, per_bin=80)
    layout, rng = Layout(model.design), np.random.default_rng(0)
    z = rng.normal(size=layout.size)
    layout.split(z)["topic_level"][:] += shift
    np.testing.assert_allclose(fast(model, z), dense_log_likelihood(model.cohort, model.design, z), rtol=1e-11)
    direction = rng.normal(size=layout.size)
    assert e_step(model.shards, layout, z).gradient @ direction == pytest.approx(slope(model, z, direction), rel=1e-5)


def test_a_person_scores_the_same_alone_and_nothing_without_follow_up():
    model, z = awkward_model(3)
    together = fast(model, z)
    assert together[0] == 0
    for row in range(1, 6):
        assert fast(model, z, model.cohort.take([row]))[0] == pytest.approx(together[row], abs=1e-12)


def test_an_event_at_entry_is_history_and_leaves_the_gradient_finite():
    people = {"entry_age": [50.0, 50, 55, 55], "exit_age": [55.0, 60, 60, 55]}
    model = dx.TopicModel(make_cohort(people, [(0, "X", 55.0), (3, "X", 55.0)]), 1, min_cases=1)
    assert (model.crude.cases[0], model.crude.exposure[0], model.crude.observed[4]) == (1, 20, 2)
    layout = Layout(model.design)
    assert np.isfinite(e_step(model.shards, layout, np.zeros(layout.size)).gradient).all()


def test_ages_on_the_edges_of_narrow_bins_stay_in_their_bin():
    cohort = make_cohort({"entry_age": [0.0, 0.3], "exit_age": [0.7, 0.6]}, [(0, "X", 0.1 + 0.2), (1, "X", 0.1 + 0.2)])
    model = dx.TopicModel(cohort, 1, min_cases=1, bin_width=0.1)
    assert model.design.grid.count == 7
    assert (model.crude.cases[0], model.crude.exposure[0]) == (1, pytest.approx(3))


@pytest.mark.parametrize("seed", range(3))
def test_a_pass_divided_by_age_equals_one_divided_by_person(seed, monkeypatch):
    monkeypatch.setattr("dxtopics.models.topics.likelihood._CELLS_FOR_RANGES", 0)
    model, z = awkward_model(seed)
    assert len(model.shards.ranges.items) > 4
    tables = Layout(model.design).tables(z)
    by_age, by_person = (
        sums(each, model.design, tables, True) for each in (model.shards, LocalParts(model.shards.items))
    )
    assert by_age.log_likelihood == pytest.approx(by_person.log_likelihood, rel=1e-12)
    # Evidence's information is a sum of squares over whatever ages are taken together.
    for ours, theirs in zip(
        [*by_age.gradient, *by_age.counts[:-1]], [*by_person.gradient, *by_person.counts[:-1]], strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)


def test_a_small_cohort_divides_for_many_cores_with_the_same_sums(monkeypatch):
    model = dx.TopicModel(dx.nafld(), 3, history_only="nafld")
    layout, points = Layout(model.design), []
    assert len(model.shards.items) == 8
    for threads in (1, 5):
        with ThreadPoolExecutor(threads) as pool:
            monkeypatch.setattr("dxtopics.models.topics.people.parts.in_threads", pool.map)
            points.append(e_step(model.shards, layout, np.random.default_rng(0).normal(size=layout.size)))
    assert points[0].log_likelihood == points[1].log_likelihood
    np.testing.assert_array_equal(points[0].score, points[1].score)
