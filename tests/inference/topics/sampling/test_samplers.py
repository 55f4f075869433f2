import subprocess
import sys

import arviz as az
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from topic_oracle import awkward_model

import dxtopics as dx
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.inference.topics.sampling import advi as advi_module
from dxtopics.inference.topics.sampling import nuts as nuts_module
from dxtopics.inference.topics.sampling.whitened import Whitened, find_mode
from dxtopics.models.topics.people.parts import LocalParts

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")


@pytest.fixture(scope="module")
def model(small_model):
    return small_model


def test_nuts_draws_from_the_posterior(em):
    nuts = dx.fit(em.model, "nuts", start=em, chains=2, draws=400, tune=100)
    # Stein's identity: under the posterior, E[gradient] = 0 and E[(z − mean) · gradient] = −1 in every coordinate.
    draws = nuts.draws.for_points(800)
    gradients = np.array([e_step(nuts.model.shards, nuts.layout, z, with_counts=False).gradient for z in draws])
    assert np.abs(gradients.mean(0) / gradients.std(0)).max() < 0.2
    assert ((draws - draws.mean(0)) * gradients).mean() == pytest.approx(-1, abs=0.05)
    assert nuts.idata["sample_stats"]["n_steps"].mean() < 64


def test_methods_agree(methods, em, advi, nuts):
    table = methods.table
    assert list(table.index) == ["em", "advi", "nuts"]
    assert table["diff_per_person"].min() > -0.05
    assert table["agreement"].min() > 0.95
    assert (table["log_hazard_width"] / table.loc["nuts", "log_hazard_width"]).between(0.7, 1.3).all()
    assert (table["seconds"] >= table.loc["em", "seconds"]).all()
    assert em.design.priors == advi.design.priors == nuts.design.priors
    assert advi.converged
    assert np.abs(methods.loadings.sel(fit="advi") - methods.loadings.sel(fit="nuts")).max() < 0.06
    assert methods.source_hazards.dims == ("topic", "disease", "age")
    draft = dx.source_em(em.model, max_iterations=100)["beta"]
    assert methods.source_hazards.sum("topic").to_numpy() == pytest.approx(draft.sum("topic").to_numpy())


@pytest.mark.parametrize(("method", "label"), [("em", "laplace"), ("advi", "advi"), ("nuts", "nuts")])
def test_every_method_gives_labelled_intervals(methods, people, method, label):
    fit, few = methods.fits[method], people[1].take(range(3))
    for bounds in (fit.hazards(0.9), fit.loadings(0.9), fit.activation(few, 0.9)["theta"].dropna("age")):
        assert bounds.attrs["interval_method"] == label
        estimate, lower, upper = bounds.transpose("bound", ...).to_numpy()
        assert (lower < upper).all()
        assert np.mean((lower <= estimate) & (estimate <= upper)) > 0.95


def test_arviz_sees_what_is_identified(nuts):
    # The PyMC model's free variables stand beside them.
    names = {name for name in nuts.idata["posterior"] if not name.endswith("_z")}
    assert names == {"loadings", "population_activation", "hazard", *nuts.idata["hyperparameters"]}
    summary = az.summary(nuts.idata, var_names=sorted(names), round_to="none")
    assert summary["r_hat"].max() < 1.05
    found = nuts.diagnose().to_frame()["message"]
    assert f"{summary['r_hat'].max():.3f}" in found["R-hat"]
    assert f"{summary['ess_bulk'].min():,.0f}" in found["effective size"]
    assert az.plot_trace_dist(nuts.idata, var_names=["loadings"]).viz["plot"]["loadings"].size == 2


def test_reference_hazards_of_single_sex_diseases_are_for_that_sex():
    fit = dx.fit(awkward_model(0)[0], restarts=0)
    kept = fit.idata["posterior"]["hazard"][0, 0]
    hazards = fit.hazards().sel(age=kept["reference_age"].to_numpy())
    for disease, sex in (("D0", "female"), ("D1", "male")):
        assert kept.sel(disease=disease).to_numpy() == pytest.approx(hazards.sel(disease=disease, sex=sex).to_numpy())
    assert np.abs(fit.idata["posterior"]["covariate_effect"].sum("topic")).max() < 1e-12


def as_pymc_draws(fit, chains):
    values = fit.layout.values(chains)
    template = fit.idata["parameters"].to_dataset().isel(chain=slice(len(chains)), draw=slice(chains.shape[1]))
    return template.copy(data=values)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_label_switching_between_and_within_chains_is_undone(nuts, seed):
    chains, rng = nuts.draws.chains[:, :20], np.random.default_rng(seed)
    switched = np.array([[nuts.layout.reorder_topics(z, rng.permutation(2)) for z in chain] for chain in chains])
    draws = as_pymc_draws(nuts, switched)
    fit = dx.from_pymc(nuts.model, draws.assign(own=2 * draws["carryover"]), like=nuts)
    assert fit.method == "pymc"
    assert fit.draws.chains == pytest.approx(chains)
    assert np.allclose(fit.idata["hyperparameters"]["own"], 2 * fit.idata["parameters"]["carryover"])
    expected = nuts.idata["posterior"].to_dataset().isel(draw=slice(20))
    expected = expected.drop_vars([name for name in expected if name.endswith("_sd")])
    xr.testing.assert_allclose(fit.idata["posterior"].to_dataset().drop_vars("own", errors="ignore"), expected)


def test_fits_align_to_each_other():
    model, _ = awkward_model(0)
    fit = dx.fit(model, restarts=0)
    other = dx.from_pymc(fit.model, as_pymc_draws(fit, fit.draws.chains))
    other.idata["posterior"]["loadings"].data = fit.loadings().to_numpy()[None, None, [1, 2, 0]]
    before, renumbered = fit.hazards(0.9), fit.aligned_to(other)
    assert renumbered.hazards(0.9).to_numpy() == pytest.approx(before.to_numpy()[[1, 2, 0]])
    assert renumbered.log_likelihood().to_numpy() == pytest.approx(fit.log_likelihood().to_numpy())
    with pytest.raises(dx.DxtopicsError, match="same number of topics"):
        fit.aligned_to(dx.fit(model.with_topics(2), restarts=0))


def test_draws_that_do_not_belong_are_refused(nuts):
    draws = as_pymc_draws(nuts, nuts.draws.chains[:, :4])
    for wrong, message in (
        (draws.drop_vars("affinity"), "lack 'affinity'"),
        (draws.isel(topic=[0]), "topic axis differs"),
        (draws.where(draws["draw"] > 0), "missing or infinite"),
        (xr.DataTree(), "`posterior` group"),
    ):
        with pytest.raises(dx.DxtopicsError, match=message):
            dx.from_pymc(nuts.model, wrong)


def test_a_seed_gives_one_fit_on_any_number_of_threads(model, em, monkeypatch):
    def chains(seed, threads):
        monkeypatch.setattr(nuts_module, "thread_count", lambda: threads)
        return dx.fit(model, "nuts", start=em, seed=seed, draws=5, tune=20, chains=2).draws.chains

    first = chains(0, 1)
    assert np.array_equal(first, chains(0, 3))
    assert not np.allclose(first, chains(1, 1))
    assert not np.allclose(first[0], first[1])


def test_short_runs_say_that_they_have_not_converged(model, em):
    with pytest.warns(dx.DxtopicsWarning, match="effective size"):
        assert not dx.fit(model.with_topics(1), "nuts", draws=10, tune=20, chains=2).converged
    with pytest.warns(dx.DxtopicsWarning, match="ADVI has not converged"):
        one, again = (dx.fit(model, "advi", start=em, max_iterations=20, draws=5) for _ in range(2))
    assert not one.converged
    assert np.array_equal(one.draws.chains, again.draws.chains)
    assert [problem.name for problem in one.diagnose().problems] == ["convergence"]


def test_a_start_is_taken_over_only_for_its_own_model(model, em, people):
    assert find_mode(model, em, 0, False) is em
    assert find_mode(em.model, em, 0, False) is em
    other = dx.TopicModel.from_design(people[1], em.design)
    assert find_mode(other, em, 0, False).model.cohort is people[1]


def test_minibatches_average_to_the_whole():
    model, _ = awkward_model(0)
    posterior, rng = Whitened(dx.fit(model, restarts=0)), np.random.default_rng(0)
    shards = LocalParts(
        [
            part
            for shard in model.shards.items
            for part in (shard.take([0, 1]), shard.take(np.arange(2, len(shard.row))))
        ]
    )
    batches, white = advi_module.Minibatches(posterior, shards, 4, rng), rng.normal(size=posterior.layout.size)
    target = posterior.target(model.shards)
    z = target.position(white)
    values, gradients = zip(*(batches(z) for _ in range(4)), strict=True)
    value, gradient = target.density(white)
    assert np.ptp(values) > 0
    assert np.mean(values) == pytest.approx(value)
    assert target.root.pull_back(np.mean(gradients, axis=0)) == pytest.approx(gradient, abs=1e-4)
    step = 0.01 * rng.normal(size=len(white)) / np.sqrt(len(white))
    rise = target.density(white + step)[0] - target.density(white - step)[0]
    assert rise == pytest.approx(2 * gradient @ step, rel=5e-3)


def test_minibatch_advi_matches_the_full_batch(model, em, advi):
    batched = dx.fit(model, "advi", start=em, batch_size=100, draws=400)
    assert batched.converged
    assert batched.idata.attrs["batch_size"] == 100
    assert np.abs(batched.loadings(0.9) - advi.loadings(0.9)).max() < 0.04


def test_advi_corrects_a_poor_start_and_scale():
    class Shifted:
        def __call__(self, white):
            return -2 * np.square(white - 1).sum(), -4 * (white - 1)

    monitor = advi_module._optimise(Shifted(), 30, 0, advi_module._Monitor(0.1, 5000, lambda _: None))
    assert monitor.converged
    assert monitor.estimate[0] == pytest.approx(np.ones(30), abs=0.1)
    assert np.exp(monitor.estimate[1]) == pytest.approx(np.full(30, 0.5), rel=0.15)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("nuts", {"draws": 0}, "draws must be"),
        ("nuts", {"chains": 1.5}, "chains must be"),
        ("nuts", {"target_accept": 90}, "target_accept"),
        ("nuts", {"draws": 10**8}, "the limit is"),
        ("nuts", {"start": "fit.nc"}, "earlier fit"),
        ("nuts", {"batch_size": 10}, "no option 'batch_size'"),
        ("advi", {"batch_size": 0}, "batch_size must be"),
        ("advi", {"tolerance": 0}, "tolerance"),
    ],
)
def test_bad_options_are_refused(model, method, options, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        dx.fit(model, method, **options)


def test_em_and_its_intervals_never_import_pymc(tmp_path, people):
    people[0].write(tmp_path)
    script = (
        "import sys, dxtopics as dx; cohort = dx.read_cohort(sys.argv[1]); fit = dx.fit(dx.TopicModel(cohort, 2)); "
        "fit.loadings(0.9); fit.diagnose(); dx.predictive_checks; dx.compare; "
        "assert not {'pymc', 'pytensor', 'nutpie', 'arviz'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
