import numpy as np
import pymc as pm
import pytest

import dxtopics as dx
from dxtopics.models.topics.priors import PROCESSES

OPTIONS = {"bin_width": 4, "ages": (30, 82), "min_cases": 1}
COVARIANCES = {
    "age_trend": pm.gp.cov.Matern12(1, ls=20),
    "disease_age": pm.gp.cov.Matern32(1, ls=8) + pm.gp.cov.Constant(0.5),
    "topic_age": pm.gp.cov.Periodic(1, period=20, ls=1),
    "baseline_age": lambda ages: np.minimum(ages, ages.T) / 80,
}


@pytest.fixture(scope="module")
def model(people):
    return dx.TopicModel(people[0], 2, priors=dx.Priors(covariance=COVARIANCES), **OPTIONS)


@pytest.mark.parametrize("name", PROCESSES)
def test_each_curve_has_its_own_covariance(model, name):
    design = model.design
    wanted = COVARIANCES[name](design.grid.ages[:, None])
    wanted = wanted if isinstance(wanted, np.ndarray) else wanted.eval(mode="FAST_COMPILE")
    assert design.basis(name) @ design.basis(name).T == pytest.approx(wanted, abs=0.03)


@pytest.mark.filterwarnings("ignore:The chains have not converged")
def test_every_method_fits_it_and_it_survives_saving(model, em, people, tmp_path):
    fit = dx.fit(model, direct_effects=False)
    assert fit.converged
    assert fit.design.priors.covariance["disease_age"] == "Add(Matern32(ls=8), Constant(c=0.5))"
    for method, options in (("advi", {}), ("nuts", {"chains": 1, "draws": 40, "tune": 40})):
        other = dx.fit(model, method, start=fit, direct_effects=False, **options)
        assert np.abs(other.loadings() - em.loadings()).max() < 0.08
    fit.save(tmp_path / "fit.nc")
    loaded = dx.load(tmp_path / "fit.nc")
    assert loaded.log_likelihood(people[1]).equals(fit.log_likelihood(people[1]))
    declared = dx.TopicModel.from_design(people[0], loaded.design).to_pymc()
    density = declared.compile_fn(declared.logp(), mode="FAST_COMPILE")(loaded.initvals(declared))
    assert density == pytest.approx(float(fit.idata["em"]["log_posterior"][-1]))
    with pytest.raises(dx.DxtopicsError, match="pass the function again"):
        dx.TopicModel(people[0], 2, priors=loaded.design.priors)


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        ({"decay": np.eye}, "has no 'decay'"),
        (lambda ages: -ages @ ages.T, "positive semi-definite"),
        (lambda ages: ages, "positive semi-definite"),
        (pm.gp.cov.ExpQuad(1, ls=pm.HalfNormal.dist()), "random parameter"),
    ],
)
def test_bad_covariances_are_refused(people, covariance, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        dx.TopicModel(people[0], 2, priors=dx.Priors(covariance=covariance))
