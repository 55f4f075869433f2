"""What a fit returns, and its saved form."""

import h5py
import numpy as np
import pytest
import xarray as xr
from scipy.special import expit
from topic_oracle import awkward_model, dense_bins, dense_log_likelihood

import dxtopics as dx


@pytest.fixture(scope="module")
def awkward():
    return dx.fit(awkward_model(5)[0], restarts=0)


def test_topics_beat_one_topic_on_held_out_people(planted, model, fit):
    gain = fit.log_likelihood(planted[1]) - dx.fit(model.with_topics(1)).log_likelihood(planted[1])
    assert gain.mean() > 5 * gain.std() / np.sqrt(len(gain))


def test_log_likelihood_and_activation_are_labelled_by_person(awkward):
    cohort = awkward.model.cohort.take([7, 2, 11])
    found = awkward.log_likelihood(cohort)
    assert list(found["person"]) == ["p7", "p2", "p11"]
    np.testing.assert_allclose(found, dense_log_likelihood(cohort, awkward.design, awkward.draws.centre))
    theta = awkward.activation(cohort)["theta"]
    assert theta.dims == ("person", "age", "topic")
    expected = np.full(theta.shape, np.nan)
    for row, t, prior, _ in dense_bins(cohort, awkward.design, awkward.draws.centre):
        expected[row, t] = prior
    np.testing.assert_allclose(theta, expected)


def test_population_activation_is_the_mean_over_the_people_observed(planted, fit):
    people, means = fit.activation(planted[1]), fit.population_activation(planted[1])
    whole_bins = {"age": slice(30, 64)}
    for name in ("theta", "expected_u"):
        np.testing.assert_allclose(means[name].sel(whole_bins), people[name].sel(whole_bins).mean("person"))
    xr.testing.assert_allclose(
        fit.population_activation().sel(whole_bins), fit.population_activation(planted[0]).sel(whole_bins)
    )


def test_hazards_follow_the_formula_and_are_zero_for_the_other_sex(awkward):
    design, value = awkward.design, awkward.layout.values(awkward.draws.centre)
    hazards = awkward.hazards()
    assert hazards.dims == ("topic", "disease", "age", "sex")
    assert hazards.sel(disease="D0", sex="male").max() == 0 < hazards.sel(disease="D0", sex="female").min()
    k, d, t = 1, 3, 4
    logit = (
        design.base[d]
        + value["disease_level"][d]
        + design.age_basis[t] @ (value["age_trend"] + value["disease_age"][d])
    )
    logit += value["stratum_effect"][0, d] / 2 + value["topic_level"][k] + value["affinity"][d, k]
    logit += design.topic_basis[t] @ value["topic_age"][d, :, k]
    assert hazards.sel(sex="male")[k, d, t] == pytest.approx(expit(logit))


def test_loadings_are_shares_of_cases(planted, fit):
    train = planted[0]
    cases = train.diagnoses[train.diagnoses["code"] == fit.design.diseases[0]]
    at = {
        "person": xr.DataArray(cases["person"].to_numpy(object), dims="case"),
        "age": xr.DataArray(np.ceil(cases["age"].to_numpy()) - 1, dims="case"),
    }
    np.testing.assert_allclose(fit.loadings()[:, 0], fit.activation()["expected_u"].sel(at).mean("case"), atol=1e-3)
    np.testing.assert_allclose(fit.loadings().sum("topic"), 1)


def test_summaries_name_each_topic_by_one_cluster_and_escape_markup(planted, fit):
    for names in fit.topics()["leading_diseases"]:
        assert planted[2][names.split("; ")].nunique() == 1 and names in repr(fit)
    cohort = awkward_model(0)[0].cohort
    cohort.codes["label"] = "<script>"
    page = dx.fit(dx.TopicModel(cohort, 1, min_cases=1))._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_a_result_too_large_is_refused(fit, monkeypatch):
    monkeypatch.setattr("dxtopics.inference.topics.results.intervals.MAX_CELLS", 1000)
    with pytest.raises(dx.DxtopicsError, match="fewer people at a time"):
        fit.activation()


def test_a_saved_fit_opens_whole(awkward, tmp_path):
    awkward.save(tmp_path / "fit.nc")
    loaded, cohort = dx.load(tmp_path / "fit.nc"), awkward.model.cohort
    assert repr(loaded) == repr(awkward) and loaded.idata.attrs == awkward.idata.attrs
    assert (loaded.design.priors, loaded.design.covariates) == (awkward.design.priors, awkward.design.covariates)
    xr.testing.assert_identical(loaded.hazards(), awkward.hazards())
    xr.testing.assert_identical(loaded.log_likelihood(cohort), awkward.log_likelihood(cohort))
    xr.testing.assert_equal(loaded.idata, awkward.idata)
    with pytest.raises(dx.DxtopicsError, match="holds no people"):
        loaded.activation()


def test_a_saved_fit_holds_nothing_about_any_person(planted, tmp_path):
    train = planted[0].take(np.arange(997))
    ids = "secret" + train.people["person"]
    diagnoses = train.diagnoses.assign(person=train.diagnoses["person"].cat.rename_categories(ids.to_list()))
    fit = dx.fit(dx.TopicModel(dx.Cohort(train.people.assign(person=ids), diagnoses), 2), restarts=0)
    fit.idata["observed_data"] = xr.Dataset({"score": fit.log_likelihood()})
    fit.idata["posterior"]["score"] = fit.log_likelihood()
    fit.save(tmp_path / "fit.nc")
    assert b"secret" not in (tmp_path / "fit.nc").read_bytes()
    assert all(997 not in group.sizes.values() for group in dx.load(tmp_path / "fit.nc").idata.subtree)


def test_bad_files_name_their_cause(fit, tmp_path):
    path = tmp_path / "fit.nc"
    with pytest.raises(dx.DxtopicsError, match="There is no file"):
        dx.load(path)
    xr.Dataset({"x": 1}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(dx.DxtopicsError, match="not a dxtopics fit"):
        dx.load(path)
    fit.save(path)
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(dx.DxtopicsError, match="format version 99, from a newer dxtopics"):
        dx.load(path)
    whole = path.read_bytes()
    for size in (0, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(dx.DxtopicsError, match="truncated"):
            dx.load(path)


def test_a_failed_save_leaves_the_old_file(fit, tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    path.write_text("earlier work")

    def fail(_, draft, **__):
        draft.write(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(xr.DataTree, "to_netcdf", fail)
    with pytest.raises(dx.DxtopicsError, match="disk full"):
        fit.save(path)
    assert path.read_text() == "earlier work" and list(tmp_path.iterdir()) == [path]


def test_names_are_saved_shown_and_follow_their_topics(fit, tmp_path):
    fit.with_names({0: "<lungs>"}).with_names({2: "heart"}).save(tmp_path / "fit.nc")
    named = dx.load(tmp_path / "fit.nc")
    assert list(named.topics()["name"]) == list(named.loadings()["topic_name"]) == ["<lungs>", "topic 1", "heart"]
    assert "heart" in repr(named) and "&lt;lungs&gt;" in named._repr_html_() and "heart" not in repr(fit)
    assert named.aligned_to(fit).topic_names == named.topic_names
    for names, message in [({3: "x"}, "by topic number"), (["a"], "by topic number"), ({1: "heart"}, "the same name")]:
        with pytest.raises(dx.DxtopicsError, match=message):
            named.with_names(names)


def test_a_term_that_the_curvature_does_not_know_is_refused(model, monkeypatch):
    monkeypatch.setattr("dxtopics.inference.topics.em.curvature._diagonal_information", lambda *_: {})
    with pytest.raises(NotImplementedError, match="no information for the term"):
        dx.fit(model)
