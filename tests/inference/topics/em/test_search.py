"""The default search finds the topics that the data support, and no others."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score
from topic_oracle import awkward_model, planted_cohort

import dxtopics as dx
from dxtopics.inference.topics.em import ascent, repair, start
from dxtopics.inference.topics.em.clusters import NO_CLUSTER, Pairs
from dxtopics.inference.topics.em.disease_blocks import DiseaseBlocks
from dxtopics.models.topics.histories import new_people, replicate
from dxtopics.models.topics.parameters import Layout


def topics_of(model, **options):
    return dx.fit(model, direct_effects=False, **options)


def fit_and_gain(people, diseases, clusters, per_person, n_topics):
    """A fit, and its held-out log-likelihood over one topic's, in nats a diagnosis."""
    cohort, truth = planted_cohort(people + 3000, diseases, clusters, seed=3, per_person=per_person)
    model, test = (
        dx.TopicModel(cohort.take(range(people)), n_topics, ages=(30, 82)),
        cohort.take(range(people, len(cohort))),
    )
    fit, one = topics_of(model), topics_of(model.with_topics(1))
    return fit, float((fit.log_likelihood(test) - one.log_likelihood(test)).sum()) / len(test.diagnoses), truth


def test_hundreds_of_codes_give_topics_that_predict_new_people():
    fit, gain, truth = fit_and_gain(6000, 600, 23, 16, n_topics=24)
    assert gain > 0.046
    assert adjusted_rand_score(truth[list(fit.design.diseases)], fit.assignments()) > 0.8
    assert fit.design.priors.strong_share == pytest.approx(1 / 24, rel=0.2)
    assert sorted(fit.topics()["kind"]) == [""] * 23 + ["background"]


def test_topics_that_the_data_do_not_support_fade_and_are_reported():
    fit, gain, _ = fit_and_gain(800, 60, 30, 5, n_topics=10)
    assert gain > -0.002
    assert (fit.topics()["kind"] != "").all() and "(faded)" in repr(fit)
    assert "faded out" in fit.diagnose().to_frame().loc["empty topics", "message"]


@pytest.fixture(scope="module")
def two_modes():
    return dx.TopicModel(dx.nafld().take(range(5000)), 2, history_only="nafld", ages=(15, 105), bin_width=5)


def test_the_search_does_not_stop_in_a_poor_mode(two_modes):
    # The poor mode's log-likelihood is about 130 lower.
    for restarts in (0, 3):
        assert topics_of(two_modes, restarts=restarts).log_likelihood().sum() > -9060


def test_the_scales_are_learned_again_when_a_restart_finds_a_better_mode(two_modes, monkeypatch):
    usual, draw = topics_of(two_modes), start.Starts.draw

    def symmetric_first(self, layout, number=0):
        return draw(self, layout, number) if number else np.zeros(layout.size)

    monkeypatch.setattr(start.Starts, "draw", symmetric_first)
    poor, found = topics_of(two_modes, restarts=0), topics_of(two_modes)
    assert poor.log_likelihood().sum() < usual.log_likelihood().sum() - 50
    assert found.design.priors != poor.design.priors
    assert found.log_likelihood().sum() > usual.log_likelihood().sum() - 10


def test_a_failed_line_search_far_from_the_peak_is_not_convergence(two_modes, monkeypatch):
    monkeypatch.setattr(ascent, "climb", lambda *_: None)
    with pytest.warns(dx.DxtopicsWarning, match="found no step that rose"):
        assert not topics_of(two_modes, restarts=0).converged


def test_leading_and_assigned_diseases_are_raised_by_their_topic():
    fit = topics_of(dx.TopicModel(dx.nafld(), 3, history_only="nafld"), restarts=0)
    ratios, table = fit.hazard_ratios().swap_dims(disease="label"), fit.topics(diseases=10)
    for topic, leading in table["leading_diseases"].items():
        assert (ratios.sel(topic=topic, label=[label for label in leading.split("; ") if label]) > 1).all()
    assert (ratios.to_numpy()[fit.assignments(), range(10)] > 1).all()
    assert table["kind"][table["person_time"].idxmax()] == "quiet" and "(quiet)" in repr(fit)
    assert "not checked restarts" in repr(fit.diagnose()) and fit.diagnose().ok


def test_pooling_by_groups_pays_where_they_are_real_and_costs_little_where_they_are_not():
    cohort, truth = planted_cohort(4500, 120, 3, seed=0, per_person=1.5)
    found = {}
    random = np.resize(list("abc"), len(cohort.codes))
    for name, groups in {"none": None, "real": truth.map("g{}".format), "random": random}.items():
        grouped = dx.Cohort(cohort.people, cohort.diagnoses, codes=cohort.codes.assign(group=groups))
        fit = topics_of(dx.TopicModel(grouped.take(range(1500)), 4, ages=(30, 82), min_cases=3), restarts=0)
        found[name] = float(fit.log_likelihood(grouped.take(range(1500, 4500))).sum())
    assert found["real"] > found["none"] + 100 and found["random"] > found["none"] - 15


def pairs_of(clusters, n_topics, factor=3):
    expected = np.full((len(clusters),) * 2, 20.0)
    observed = np.triu(np.random.default_rng(0).poisson(expected * np.where(clusters == clusters[:, None], factor, 1)))
    return Pairs((observed + observed.T).astype(float), expected, n_topics)


def test_clusters_are_split_merged_and_dropped():
    truth = np.arange(60) // 12
    joined_and_cut = np.where(truth == 1, 0, np.where((truth == 2) & (np.arange(60) % 3 == 0), 1, truth))
    assert adjusted_rand_score(truth, pairs_of(truth, 6).improved(joined_and_cut)) == 1
    assert (pairs_of(truth, 6, factor=1).improved(truth) == NO_CLUSTER).all()


def test_a_disease_block_is_inverted_exactly():
    rng = np.random.default_rng(0)
    shared, own, expected = rng.normal(size=(9, 3)), rng.normal(size=(9, 2)), rng.gamma(1, size=(2, 9, 4))
    sure, unsure, precision = rng.uniform(0.2, 2, (3, 2, 4))
    blocks, gradient = DiseaseBlocks(shared, own, expected, sure, unsure, precision), rng.normal(size=(2, 11))
    steps, variances = blocks.solve(gradient[:, :3], gradient[:, 3:].reshape(2, 2, 4)), blocks.variances()
    for d in range(2):
        dense, mean = np.diag([*np.ones(3), *precision[d], *np.ones(4)]), unsure[d] * expected[d].sum(0)
        for t in range(9):
            for weights, count in [
                *zip(np.eye(4), sure[d] * expected[d, t], strict=True),
                (mean / mean.sum(), unsure[d] @ expected[d, t]),
            ]:
                slopes = np.concatenate([shared[t], np.outer(own[t], weights).ravel()])
                dense += count * np.outer(slopes, slopes)
        np.testing.assert_allclose(np.append(steps[0][d], steps[1][d]), np.linalg.solve(dense, gradient[d]))
        np.testing.assert_allclose(np.append(variances[0][d], variances[1][d]), np.diag(np.linalg.inv(dense)))


def test_the_sparse_prior_is_the_stated_mixture():
    model, z = awkward_model(0)
    priors = dx.Priors(affinity=0.4, strong_share=0.2, strong_mean=2.5, strong_sd=0.8).fixed()
    layout, z = Layout(replace(model.design, priors=priors)), 4 * z
    is_psi = np.isin(np.arange(layout.size), layout.positions["affinity"])

    def density(z):
        mixed = 0.4 * (0.8 * stats.norm.pdf(0.4 * z, 0, 0.4) + 0.2 * stats.norm.pdf(0.4 * z, 2.5, 0.8))
        return np.where(is_psi, np.log(mixed), stats.norm.logpdf(z))

    value, gradient = layout.log_prior(z)
    assert value == pytest.approx(density(z).sum())
    np.testing.assert_allclose(gradient, (density(z + 1e-6) - density(z - 1e-6)) / 2e-6, atol=1e-6)
    rng = np.random.default_rng(0)
    assert np.mean([layout.values(layout.draw_prior(rng))["affinity"] for _ in range(500)]) == pytest.approx(
        0.5, abs=0.03
    )


def from_the_prior(seed, people=6000, leading=1, **numbers):
    """A cohort whose topics are very unequal, as drawn from a sparse prior, with its model and true z."""
    priors = dx.Priors(disease_age=0.2, affinity=0.15, topic_age=0.1, strong_share=0.2, strong_mean=2.2, strong_sd=0.6)
    template = dx.TopicModel(planted_cohort(300, 60, 4, seed=0)[0], 4, min_cases=0, bin_width=4, ages=(30, 82))
    design = replace(template.design, base=np.full(60, -5.0), priors=priors.updated(numbers).fixed())
    layout, rng = Layout(design), np.random.default_rng(seed)
    z = layout.draw_prior(rng)
    layout.split(z)["topic_level"][:] = 1
    layout.split(z)["baseline"][:] = layout.split(z)["carryover"][:] = [leading, 0, 0, 0]
    cohort = replicate(new_people(design, people, rng), design, layout.tables(z), rng)
    return dx.TopicModel.from_design(cohort, replace(design, priors=dx.Priors())), layout, z


@pytest.mark.parametrize("slope", [0.8, 1, 2, 2.7])
def test_the_slope_of_the_evidence_is_learned(slope):
    priors = topics_of(from_the_prior(0, 12_000, evidence_slope=slope)[0], restarts=0).design.priors
    assert priors.evidence_slope == pytest.approx(slope, rel=0.2)
    assert priors.strong_mean == pytest.approx(2.2, rel=0.2)


def test_a_topic_that_the_start_overlooked_is_found(monkeypatch):
    model, layout, z = from_the_prior(6, leading=2.3)

    def found(fit):
        """Each true topic's best correlation with a fitted one."""
        fitted = fit.layout.values(fit.draws.centre)["affinity"]
        return np.corrcoef(layout.values(z)["affinity"].T, fitted.T)[:4, 4:].max(1)

    assert found(topics_of(model, restarts=0)).min() > 0.8
    monkeypatch.setattr(repair, "twins", lambda *_: [])
    monkeypatch.setattr(repair, "was_foreseen", lambda *_: True)
    assert found(topics_of(model, restarts=0)).min() < 0.5


def test_twins_are_topics_with_alike_affinities_that_are_not_flat():
    _, layout, z = from_the_prior(0, people=50)
    assert repair.twins(layout, z) == []
    affinity = layout.split(z)["affinity"]
    affinity[:, 3] = 0.8 * affinity[:, 1] + 1
    assert repair.twins(layout, z) == [(1, 3)]
    affinity[:, [1, 3]] *= 0.1
    assert repair.twins(layout, z) == []
