from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from topic_oracle import awkward_model, planted_cohort

import dxtopics as dx
from dxtopics.inference.topics.sampling import jumps, scales
from dxtopics.inference.topics.sampling.chains import Chain, Settings, run_chains
from dxtopics.inference.topics.sampling.ridges import Ridges
from dxtopics.inference.topics.sampling.whitened import Whitened
from dxtopics.models.topics.parameters import Layout


@pytest.fixture(scope="module")
def layout():
    priors = dx.Priors(affinity=0.1, strong_share=0.2, strong_mean=2.4, strong_sd=0.4).fixed()
    return Layout(replace(awkward_model(0, n_topics=2, bin_width=20)[0].design, priors=priors))


def test_the_parts_add_up_to_the_mixture(layout):
    z = np.random.default_rng(0).normal(size=layout.size)
    at, none = layout.slices["affinity"], np.zeros(layout.positions["affinity"].size, bool)
    z[at] += 4
    ordinary = layout.log_prior(z, none)[0]
    gains = np.array([layout.log_prior(z, one)[0] - ordinary for one in np.eye(len(none), dtype=bool)])
    assert ordinary + np.logaddexp(0, gains).sum() == pytest.approx(layout.log_prior(z)[0])
    slopes = [layout.log_prior(z, each)[1][at] for each in (none, ~none)]
    assert layout.log_prior(z)[1][at] == pytest.approx(slopes[0] + expit(gains) * (slopes[1] - slopes[0]))


def test_a_large_model_seeks_the_peaks_of_its_most_doubtful_values(monkeypatch):
    fit = dx.fit(
        dx.TopicModel(planted_cohort(1500, 40, 4, seed=0)[0], 4, bin_width=6), restarts=0, direct_effects=False
    )
    free = scales.FreeScales(fit.model.shards, fit.layout, Whitened(fit).normal, [])
    every = {jump.value: expit(-abs(jump.log_odds)) for jump in jumps.find_jumps(free)}
    monkeypatch.setattr(jumps, "_MOST_SOUGHT", 53)
    some = [jump.value for jump in jumps.find_jumps(free)]
    assert len(some) <= 53 < len(every)
    assert sum(every[value] for value in some) > 0.8 * sum(every.values())


def test_jumps_give_each_value_its_exact_chance_of_being_strong(layout, monkeypatch):
    """Each ψ is measured once with normal noise, which gives it two peaks with a deep valley between."""
    at, mixture, noise = layout.slices["affinity"], layout.mixture, 7.0
    measured = np.linspace(6, 22, at.stop - at.start)
    strong = mixture.share * stats.norm.pdf(measured, mixture.mean, np.hypot(noise, mixture.sd))
    exact = strong / (strong + (1 - mixture.share) * stats.norm.pdf(measured, 0, np.hypot(noise, 1)))

    def e_step(_, __, z, with_counts):
        score = np.zeros(len(z))
        score[at] = (measured - z[at]) / noise**2
        return SimpleNamespace(log_likelihood=-(noise**2) * score @ score / 2, score=score)

    monkeypatch.setattr(scales, "e_step", e_step)
    centre, spread = np.zeros(layout.size), np.ones(layout.size)
    mean, sd = np.where(exact > 0.5, [[mixture.mean], [mixture.sd]], [[0], [1]])
    spread[at] = (sd**-2 + noise**-2) ** -0.5
    centre[at] = spread[at] ** 2 * (mean / sd**2 + measured / noise**2)
    root = SimpleNamespace(colour=spread.__mul__, pull_back=spread.__mul__)
    free = scales.FreeScales(None, layout, SimpleNamespace(centre=centre, root=root), [])
    found = jumps.find_jumps(free)
    assert {jump.value for jump in found} == set(range(len(exact)))
    assert expit([jump.log_odds for jump in found]) == pytest.approx(np.minimum(exact, 1 - exact), abs=0.04)

    def sampled(ways, draws):
        start = np.zeros(layout.size)
        chain = Chain(jumps.PartsChosen(free, ways, start), start, np.random.default_rng(0))
        white = run_chains([chain], draws, Settings(40, 0.8, Ridges.none(layout.size)), lambda _: None)["white"]
        return ((centre + spread * white.to_numpy()[0])[:, at] > 5).mean(0)

    # Wrong odds and widths must change only how quickly it mixes.
    rough = [jump._replace(log_odds=jump.log_odds + (-1) ** jump.value, widening=1.3 * jump.widening) for jump in found]
    assert sampled(rough, 1500) == pytest.approx(exact, abs=0.06)
    assert np.abs(sampled([], 200) - exact).max() > 0.3
