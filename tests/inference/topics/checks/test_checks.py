import numpy as np
import pytest
from matplotlib import pyplot
from topic_oracle import awkward_model, make_cohort, planted_cohort

import dxtopics as dx
from dxtopics.cohort import Cohort
from dxtopics.inference.topics.results.assembly import assemble


@pytest.fixture(scope="module")
def model(small_model):
    return small_model


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def problems(fit, cohort=None):
    return {each.name: each for each in fit.diagnose(cohort).problems}


def test_a_sound_fit_passes(em):
    diagnosis = em.diagnose()
    assert diagnosis.ok
    assert list(diagnosis.to_frame().index) == [
        "convergence",
        "approximation",
        "empty topics",
        "duplicate topics",
        "restarts",
    ]
    assert "PROBLEM" not in str(diagnosis)


def test_chains_that_disagree_stick_or_diverge_are_named(nuts, copy_of):
    fit = copy_of(nuts)
    fit.idata["posterior"]["hazard"].data[0, :, 1, 2] *= 3
    fit.idata["sample_stats"]["diverging"].data[:] = np.arange(400) < 3
    found = problems(fit)
    assert "hazard (topic 1, disease D0002" in found["R-hat"].message
    assert "fewer topics" in found["R-hat"].advice
    assert "draws=" in found["effective size"].advice
    assert "6 of 800" in found["divergences"].message
    assert "target_accept" in str(fit.diagnose())


def test_chains_that_never_move_are_not_passed(nuts):
    stuck = assemble(nuts.model, nuts.draws.chains[:, [0] * 8], method="nuts", converged=True, groups={})
    assert {"R-hat", "effective size"} <= set(problems(dx.Fit(stuck.design, stuck.idata)))


def test_an_influential_person_is_counted_but_not_named(nuts, copy_of):
    fit = copy_of(nuts).add_log_likelihood()
    values = fit.idata["log_likelihood"]["histories"].data
    values[:] = 0.1 * np.random.default_rng(0).normal(size=values.shape)
    values[..., 1] = 0
    assert "Pareto k" not in problems(fit)
    values[..., 0] = -2 * np.random.default_rng(0).exponential(size=values.shape[:2])
    assert problems(fit)["Pareto k"].message.startswith("1 of 300 people")
    with pytest.warns(dx.DxtopicsWarning, match="unreliable for up to 1 of 300"):
        assert dx.compare({"fit": fit})["high_pareto_k"].item() == 1


@pytest.mark.parametrize(("weight", "problem"), [(0, "duplicate topics"), (-12, "empty topics")])
def test_duplicate_and_empty_topics_are_named(em, weight, problem):
    values = em.layout.values(em.draws.centre)
    values = {
        name: part[..., [0, 1, 1]] if "topic" in em.idata["parameters"][name].dims else part
        for name, part in values.items()
    }
    values["baseline"][2] += weight
    values["carryover"][2] += weight
    model = em.model.with_topics(3)
    z = type(em.layout)(model.design).standardise(values)
    found = assemble(model, z[None, None], method="em", converged=True, groups={}, iterations=1)
    fit = dx.Fit(found.design, found.idata)
    assert "2" in problems(fit)[problem].message


@pytest.mark.parametrize(
    ("gaps", "agreements", "passes"),
    [
        ([0, 0.1, 0.2], [1, 0.99, 0.6], False),
        ([0, 0.1, 500], [1, 0.99, 0.6], True),
        ([0, 400, 500], [1, 0.5, 0.6], False),
    ],
)
def test_restarts_that_disagree(em, copy_of, gaps, agreements, passes):
    fit = copy_of(em)
    starts = {"start_log_posterior": ("start", -np.array(gaps)), "start_agreement": ("start", agreements)}
    fit.idata["em"] = fit.idata["em"].to_dataset().drop_dims("start").assign(starts)
    assert fit.diagnose().ok == passes


def test_observed_statistics_by_hand():
    people = {"entry_age": [50.0] * 10, "exit_age": ([60.0] * 4 + [54.0]) * 2, "died": ([False] * 4 + [True]) * 2}
    onsets = [(0, "A", 40), (0, "B", 52.5), (1, "A", 51.5), (1, "B", 57.5), (2, "A", 45), (2, "B", 46), (4, "A", 53.5)]
    onsets += [(row + 5, code, age) for row, code, age in onsets]
    checks = dx.predictive_checks(dx.TopicModel(make_cohort(people, onsets), 1, min_cases=1), replicates=2)
    # Only eight people reach the second band, so it is hidden.
    assert checks.incidence["observed"].to_dict() == {50: pytest.approx(1000 * 3 / 24)}
    assert checks.deaths["observed"].to_dict() == {50: pytest.approx(1000 / 24)}
    assert checks.diseases["observed"].to_dict() == {"A": 4, "B": 4}
    assert checks.diagnoses_per_person["observed"].tolist()[:3] == pytest.approx([0.4, 0.4, 0.2])
    assert not checks.diagnoses_per_person["observed"].iloc[3:].any()
    assert checks.pairs["observed"].to_dict() == {("A", "B"): 4}


def test_the_true_model_passes_and_one_topic_misses_the_pairs(model, nuts):
    right = dx.predictive_checks(nuts, replicates=50)
    assert right.source == "posterior"
    assert right.deaths is None
    assert right.summary()["outside"].sum() <= right.summary()["by_chance"].sum() + 2
    wrong = dx.predictive_checks(dx.fit(model.with_topics(1)), replicates=50)
    assert wrong.pairs["outside"].sum() >= right.pairs["outside"].sum() + 4


def test_checks_see_missing_deaths_and_take_people_after_loading(tmp_path):
    rng, size = np.random.default_rng(0), 600
    survival = 50 + rng.exponential(12, size)
    people = {"entry_age": np.full(size, 50.0), "exit_age": survival.clip(max=65), "died": survival < 65}
    cohort = make_cohort(people, [(row, "A", 50 + (people["exit_age"][row] - 50) / 2) for row in range(0, size, 3)])
    dx.fit(dx.TopicModel(cohort, 1)).save(tmp_path / "fit.nc")
    fit = dx.load(tmp_path / "fit.nc")
    with pytest.raises(dx.DxtopicsError, match="cohort="):
        dx.predictive_checks(fit)
    checks = dx.predictive_checks(fit, cohort, replicates=30)
    assert checks.deaths["expected"].to_numpy() == pytest.approx(checks.deaths["observed"].to_numpy(), rel=0.2)
    assert checks.deaths.equals(dx.predictive_checks(fit, cohort, replicates=30).deaths)
    unlinked = Cohort(cohort.people.assign(died=False), cohort.diagnoses)
    missing = dx.predictive_checks(fit, unlinked, replicates=30, max_people=400)
    assert missing.people == 400
    assert missing.deaths["outside"].all()


def test_default_priors_predict_about_the_crude_incidence():
    model = dx.TopicModel(planted_cohort(300, 30, 3, seed=0)[0], 4, min_cases=1)
    incidence = dx.predictive_checks(model, replicates=60).incidence
    assert 1 / 3 < incidence["expected"].mean() / incidence["observed"].mean() < 3


@pytest.mark.parametrize("statistic", ["incidence", "deaths", "diagnoses_per_person", "diseases", "pairs"])
def test_the_plot_draws_every_observed_value(statistic):
    checks, (_, ax) = dx.predictive_checks(awkward_model(0)[0], replicates=5), pyplot.subplots()
    assert dx.plots.predictive_check(checks, statistic, ax) is ax
    drawn = np.concatenate([line.get_ydata() for line in ax.lines if line.get_label().startswith("observed")])
    assert sorted(drawn) == sorted(getattr(checks, statistic)["observed"])
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    ax.figure.canvas.draw()


def test_the_plots_of_methods_draw_each_estimate(methods, nuts):
    ax = dx.plots.method_hazards(methods, "D0001", topic=1, sex="male")
    lines = {line.get_label(): line.get_ydata() for line in ax.lines}
    assert lines["NUTS"] == pytest.approx(1000 * nuts.hazards().sel(topic=1, disease="D0001", sex="male").to_numpy())
    assert len(ax.get_legend().get_texts()) == 4
    ax = dx.plots.method_loadings(methods, topic=1)
    diseases = [label.get_text() for label in ax.get_yticklabels()]
    assert ax.lines[-1].get_xdata() == pytest.approx(nuts.loadings().sel(topic=1, disease=diseases).to_numpy())
    with pytest.raises(dx.DxtopicsError, match="no topic 7"):
        dx.plots.method_hazards(methods, topic=7)
    with pytest.raises(dx.DxtopicsError, match="no deaths"):
        dx.plots.predictive_check(dx.predictive_checks(nuts, replicates=2), "deaths")
