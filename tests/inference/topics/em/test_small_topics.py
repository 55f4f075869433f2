"""A rare topic is found if the data support it. If they do not, it fades, and its intervals are those of the prior."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit, logsumexp, softmax
from topic_oracle import awkward_model, planted_cohort

import dxtopics as dx
from dxtopics.inference.topics.em import small_topics, stand_in
from dxtopics.inference.topics.em.amended import Amended, Amendment
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.inference.topics.laplace.undecided import undecided
from dxtopics.models.topics.histories import new_people, replicate
from dxtopics.models.topics.parameters import Layout


def with_a_last_topic(weight, seed=0, people=8000, baseline=None):
    """A model of people from three common topics and one with this log weight, with the truth's layout and z.

    `baseline` is that topic's log weight in someone with no history, if it differs.
    """
    cohort = planted_cohort(300, 60, 4, seed=0)[0]
    template = dx.TopicModel(cohort, 4, covariates=["score1", "score2"], min_cases=0, bin_width=4, ages=(30, 82))
    priors = dx.Priors(disease_age=0.2, affinity=0.15, topic_age=0.1, strong_share=0.2, strong_mean=2.2, strong_sd=0.6)
    design = replace(template.design, base=np.full(60, -5.0), priors=priors.updated({"evidence_slope": 1.5}).fixed())
    layout, rng = Layout(design), np.random.default_rng(seed)
    values = layout.values(layout.draw_prior(rng))
    values["topic_level"][:], values["baseline"][:] = 0, [0, 0, 0, weight]
    values["carryover"][:] = values["baseline"] - 3
    values["baseline"][-1] = weight if baseline is None else baseline
    z = layout.standardise(values)
    cohort = replicate(new_people(design, people, rng), design, layout.tables(z), rng)
    return dx.TopicModel.from_design(cohort, replace(design, priors=dx.Priors())), layout, z


def topics_of(model):
    return dx.fit(model, restarts=0, direct_effects=False)


def likeness(fit, layout, z):
    """The best correlation of a fitted topic's ψ with that of the last true topic."""
    fitted = fit.layout.values(fit.draws.centre)["affinity"]
    return max(np.corrcoef(layout.values(z)["affinity"][:, -1], each)[0, 1] for each in fitted.T if each.any())


def test_a_fresh_start_finds_a_rare_topic_that_was_lost(monkeypatch):
    model, layout, z = with_a_last_topic(-3, seed=3)
    with monkeypatch.context() as patch:
        patch.setattr(small_topics, "_FEW_STRONG", np.inf)
        patch.setattr(small_topics, "_ENOUGH", np.inf)
        lost = topics_of(model)
    assert lost.topics()["kind"].iloc[-1] == "faded" and likeness(lost, layout, z) < 0.4
    found = dx.fit(model, start=lost, direct_effects=False)
    assert likeness(found, layout, z) > 0.7
    assert found.shared_cases[-1].sum() < 0.01 * found.shared_cases.sum()
    assert "faded" not in found.topics()["kind"].tolist()
    effects = found.covariate_effects(None)["effect"].unstack()
    assert effects.iloc[:, :3].sum(axis=1).to_numpy() == pytest.approx(0) and effects.iloc[:, 3].abs().max() > 0.1
    monkeypatch.setattr(small_topics, "_FRESH_POTENCIES", ())
    assert likeness(dx.fit(model, start=lost, direct_effects=False), layout, z) < 0.4


def test_a_topic_without_support_fades_and_its_intervals_are_wide(monkeypatch):
    model = with_a_last_topic(-20)[0]

    def spread(fit):
        """Of the smallest topic's covariate effects against the other topics', whose prior's is 1."""
        effects = np.array([fit.layout.tables(z).covariate for z in fit.draws.for_intervals()])
        return (effects[..., -1] - effects[..., :-1].mean(-1)).std(0).mean()

    fit = topics_of(model)
    assert fit.converged and fit.topics()["kind"].tolist() == ["", "", "", "faded"]
    assert 1 < fit.shared_cases[-1].sum() < np.sqrt(model.crude.cases.sum()) / 3
    assert spread(fit) > 0.85
    widths = fit.covariate_effects().eval("upper - lower").unstack()
    assert (widths.iloc[:, :3] < 0.1 * widths.iloc[:, 3].min()).all(axis=None)
    again = dx.fit(model, start=fit, direct_effects=False)
    assert again.shared_cases[-1].sum() == pytest.approx(fit.shared_cases[-1].sum(), rel=0.3)
    monkeypatch.setattr(small_topics, "_MOST_CODES", 50)
    monkeypatch.setattr("dxtopics.inference.topics.laplace.undecided._SEEN", 0)
    assert spread(topics_of(model)) < 0.5


def test_very_unequal_weights_lose_no_topic_and_the_fit_is_the_weighted_peak(monkeypatch):
    unweighted, layout, z = with_a_last_topic(-2.5, seed=3)
    people = unweighted.cohort.people
    # They depend on a covariate, so the weighted peak is another one.
    weights = np.where(np.random.default_rng(0).random(len(people)) < expit(people["score1"] - 3.5), 50.0, 1.0)
    cohort = dx.Cohort(people.assign(weight=weights), unweighted.cohort.diagnoses)
    model = dx.TopicModel.from_design(cohort, unweighted.design)
    fit = topics_of(model)
    height = e_step(model.shards, fit.layout, fit.draws.centre, False).log_posterior
    assert fit.converged and fit.idata["em"]["log_posterior"].to_numpy()[-1] == pytest.approx(height)
    further = dx.fit(model, start=fit, tolerance=1e-5, direct_effects=False).idata["em"]["log_posterior"].to_numpy()
    assert further[-1] - height < 3e-4 * model.crude.cases.sum()
    monkeypatch.setattr(stand_in, "_MUCH_LARGER", np.inf)
    assert likeness(fit, layout, z) > 0.7 > likeness(topics_of(model), layout, z)


def test_covariates_cannot_be_seen_to_act_on_a_topic_that_only_history_makes_active(monkeypatch):
    model, layout, z = with_a_last_topic(0, baseline=-15)
    fit, truth = topics_of(model), layout.values(z)["affinity"][:, -1]
    its = np.argmax([np.corrcoef(truth, each)[0, 1] for each in fit.layout.values(fit.draws.centre)["affinity"].T])
    assert fit.topics()["kind"].tolist() == [""] * 4

    def spreads(fit):
        draws = fit.layout.values(fit.draws.for_intervals())["covariate_effect"]
        return (draws - np.median(draws, 2, keepdims=True)).std(0).mean(0)

    assert spreads(fit)[its] > 0.7 and np.delete(spreads(fit), its).max() < 0.4
    # Its draws must not make it common among people with no history.
    points = (fit.draws.centre, *fit.draws.for_intervals())
    at_mode, *drawn = (softmax(fit.layout.tables(each).baseline, 1)[:, its].mean() for each in points)
    assert np.mean(drawn) < 2 * at_mode
    monkeypatch.setattr("dxtopics.inference.topics.laplace.undecided._SEEN", 0)
    assert spreads(topics_of(model))[its] < 0.7


@pytest.mark.parametrize("seed", range(3))
def test_an_amended_layout_is_blind_to_absent_topics_and_has_the_normals_given(seed):
    model, rng = awkward_model(seed)[0], np.random.default_rng(seed)
    layout, absent = Layout(model.design), np.arange(model.design.n_topics) == 0
    z, at = layout.draw_prior(rng), layout.positions["affinity"][:, 0]
    centre, sd = rng.normal(size=len(at)), rng.uniform(0.5, 2, len(at))
    amended, centred = Amended(layout, absent, Amendment(at, centre, sd)), z.copy()
    centred[at] = centre
    here, there = (e_step(model.shards, amended, each, False) for each in (z, centred))
    assert here.log_likelihood == pytest.approx(there.log_likelihood, abs=1e-9)
    assert here.log_likelihood != pytest.approx(e_step(model.shards, layout, z, False).log_likelihood)
    assert here.log_prior == pytest.approx(layout.log_prior(centred)[0] - np.square((z[at] - centre) / sd).sum() / 2)
    move = 1e-6 * rng.normal(size=layout.size)
    rise = e_step(model.shards, amended, z + move, False).log_posterior - here.log_posterior
    assert rise == pytest.approx(here.gradient @ move, rel=1e-3)


def test_undecided_affinities_are_those_that_the_likelihood_cannot_rule_out():
    _, layout, z = with_a_last_topic(-3, people=50)
    # With no evidence from earlier diagnoses, the hazards are all that ψ acts on.
    layout.split(z)["carryover"][:] = -20
    rng, mixture = np.random.default_rng(0), layout.mixture
    cohort = replicate(new_people(layout.design, 1500, rng), layout.design, layout.tables(z), rng)
    shards = dx.TopicModel.from_design(cohort, layout.design).shards
    point, nodes = e_step(shards, layout, z), np.linspace(-3, 3, 13)
    found = undecided(layout, z, point.counts, np.zeros(4, bool))
    means = dict(zip(found.at, found.centre, strict=True))

    def gain(at, value):
        """With the disease's level moved to keep its expected cases."""
        moved, disease = z.copy(), np.flatnonzero(layout.positions["affinity"][:, -1] == at)[0]
        moved[at] = value
        expected = point.counts.expected[disease].sum(0)
        rise = np.expm1((value - z[at]) * layout.scales["affinity"]) * expected[-1] / expected.sum()
        layout.split(moved)["disease_level"][disease] -= np.log1p(rise)
        return e_step(shards, layout, moved, False).log_likelihood - point.log_likelihood

    def exact_mean(at):
        values = mixture.mean + mixture.sd * nodes
        gains = np.array([gain(at, value) for value in values])
        gains += -(nodes**2) / 2 - logsumexp(-(nodes**2) / 2)
        return expit(logit(mixture.share) + logsumexp(gains)) * np.exp(gains - logsumexp(gains)) @ values

    ordinary = layout.positions["affinity"][~layout.strong_values(z)[:, -1], -1]
    exact, quick = np.array([(exact_mean(at), means.get(at, 0)) for at in ordinary]).T * layout.scales["affinity"]
    assert exact.max() > 0.2 and (quick == 0).any()
    assert np.corrcoef(quick, exact)[0, 1] > 0.8 and quick.mean() == pytest.approx(exact.mean(), rel=0.4)
