import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from prediction_oracle import fit_at, planted_tables

import dxtopics as dx
from dxtopics.models.topics.parameters import Layout
from dxtopics.plots import style

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def evaluation(fitted, halves):
    return dx.evaluate(
        fitted, halves[1], 55, [5, 10], scores={"_outside": "score1"}, by="sex", thresholds=[0.05, 0.1], paths=32
    )


def assert_readable(ax):
    """Both axes have labels, and no tick label touches another or leaves the figure."""
    ax.figure.canvas.draw()
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    for axis in (ax.xaxis, ax.yaxis):
        low, high = sorted(axis.get_view_interval())
        labels = [tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
        boxes = [label.get_window_extent() for label in labels if label.get_text()]
        assert all(label.get_size() >= 8 for label in labels)
        assert not any(one.overlaps(other) for one, other in itertools.pairwise(boxes))
        assert all(ax.figure.bbox.contains(box.x0, box.y0) for box in boxes)


def test_every_plot_draws_on_the_axes_it_is_given(fitted, halves, evaluation):
    person = halves[1].people.query("exit_age > 70")["person"].iloc[0]
    for plot, *arguments in (
        (dx.plots.loadings, fitted),
        (dx.plots.hazards, fitted),
        (dx.plots.population_activation, fitted),
        (dx.plots.convergence, fitted),
        (dx.plots.timeline, fitted, halves[1], person, 70),
        (dx.plots.timeline, fitted, halves[1], person, "entry"),
        (dx.plots.calibration, evaluation),
        (dx.plots.calibration, evaluation, "D0001"),
        (dx.plots.discrimination, evaluation),
        (dx.plots.decision_curve, evaluation),
        (dx.plots.subgroups, evaluation),
        (dx.plots.subgroups, evaluation, "D0001", "observed_over_expected"),
    ):
        assert_readable(plot(*arguments))
        ax = pyplot.subplots()[1]
        assert plot(*arguments, ax=ax) is ax
        assert ax.has_data()
        pyplot.close("all")


def test_hazard_curves_and_bands_are_the_fits_own(fitted):
    ax = dx.plots.hazards(fitted, "D0001", 2, sex="male", interval=0.8)
    expected = 1000 * fitted.hazards(interval=0.8).sel(disease="D0001", topic=2, sex="male").to_numpy()
    drawn = np.isfinite(ax.lines[0].get_ydata())
    assert drawn.mean() > 0.8
    expected = expected[drawn]
    np.testing.assert_allclose(ax.lines[0].get_ydata()[drawn], expected[:, 0])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose([band.min(), band.max()], [expected[:, 1].min(), expected[:, 2].max()])


def test_a_timeline_marks_the_past_and_draws_the_predicted_risks(fitted, halves):
    test = halves[1]
    person = test.diagnoses["person"].value_counts().index[0]
    own = test.diagnoses[test.diagnoses["person"] == person]
    age, ahead = own["age"].iloc[-2], own["code"].iloc[-1]
    ax = dx.plots.timeline(fitted, test, person, age, 3, diseases=ahead, interval=0.9)
    assert [text.get_text() for text in ax.texts] == list(own["code"].iloc[:-1])
    assert (
        ax.figure.axes[1].lines[0].get_ydata()[-1] == fitted.predict(test.select(person), age, 3, diseases=ahead).item()
    )


def test_curves_stop_where_cases_do():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"person": range(1000), "entry_age": 20, "exit_age": 90})
    diagnoses = pd.DataFrame({"person": range(300), "code": "young", "age": rng.normal(35, 4, 300).clip(21)})
    model = dx.TopicModel(dx.read_cohort(diagnoses, people), 1, bin_width=2, priors=dx.Priors().fixed())
    ages, hazard = (
        dx.plots.hazards(fit_at(model, np.zeros(Layout(model.design).size)), interval=None).lines[0].get_data()
    )
    drawn = ages[np.isfinite(hazard)]
    assert drawn.min() < 29 and 41 < drawn.max() < 55


def test_evaluation_plots_draw_the_rows_that_are_asked_for(evaluation):
    rows = "disease == 'D0003' and horizon == 10 and score == 'model'"
    ax = dx.plots.decision_curve(evaluation, "D0003", subgroup="male")
    expected = evaluation.decisions.query(f"{rows} and subgroup == 'male'")["net_benefit"]
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), expected)
    ax = dx.plots.subgroups(evaluation, "D0003")
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), evaluation.table.query(rows)["auc"])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["everyone", "female", "male"]
    assert "_outside" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_projection_draws_its_commonest_outcomes():
    table = pd.DataFrame({"disease": np.repeat(list("abcdefg"), 2), "year": [1, 2] * 7, "cases": np.arange(14.0)})
    table = table.assign(label="_" + table["disease"], cumulative=table["cases"], cases_lower=0, cases_upper=20)
    ax = dx.plots.projection(table)
    assert_readable(ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_g", "_f", "_e", "_d", "_c", "_b"]
    assert list(ax.lines[0].get_ydata()) == [12, 13]


def test_500_named_diseases_and_20_topics_fit_on_pages_with_every_label_whole():
    diagnoses, people, truth = planted_tables(2000, seed=0, diseases=500, clusters=20)
    names = {code: f"_a disease that costs $5 or ${code[1:]}, with a name that goes on" for code in truth["code"]}
    cohort = dx.read_cohort(diagnoses, people, codes=names)
    model = dx.TopicModel(cohort, 20, min_cases=1, bin_width=4, priors=dx.Priors().fixed())
    fit = fit_at(model, np.random.default_rng(0).normal(size=Layout(model.design).size))
    whole = dx.plots.loadings(fit, fit.design.diseases[:90])
    assert len(whole.get_yticks()) == 90
    assert whole.get_yticklabels()[0].get_text().lstrip("\u200b").startswith(r"_a disease that costs \$5")
    axes = dx.plots.loadings(fit), dx.plots.population_activation(fit), dx.plots.hazards(fit, topic=7, interval=None)
    for ax in (whole, *axes):
        assert_readable(ax)

    grouped, panels = dx.plots.loadings_by_group(fit), dx.plots.topic_panels(fit, interval=None)
    assert grouped.collections[0].get_array().shape == (len(fit.design.diseases), 20)
    assert len(panels.axes) == 20
    for figure in (*(ax.figure for ax in (*axes, grouped)), panels):
        assert (figure.get_size_inches() <= style.PAGE).all()
        figure.draw_without_rendering()
        labels = {text for text in figure.findobj(Text) if text.get_visible() and "costs" in text.get_text()}
        assert labels and all(" ".join(text.get_text().split()).endswith("that goes on") for text in labels)
        boxes = [text.get_window_extent().padded(-1) for text in labels]
        assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
        assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda fit, _: dx.plots.hazards(fit, topic=3), "from 0 to 2"),
        (lambda fit, _: dx.plots.hazards(fit, "gout"), "no disease 'gout'"),
        (lambda fit, _: dx.plots.hazards(fit, sex="f"), "'female' or 'male'"),
        (lambda fit, _: dx.plots.projection(fit), "table that project"),
        (lambda _, evaluation: dx.plots.subgroups(evaluation, measure="c"), "no measure"),
        (lambda _, evaluation: dx.plots.calibration(evaluation, subgroup="men"), "subgroups .*'male'"),
        (lambda fit, _: dx.plots.calibration(fit), "result of evaluate"),
        (lambda _, evaluation: dx.plots.calibration(evaluation, "gout"), "no outcome 'gout'"),
        (lambda _, evaluation: dx.plots.discrimination(evaluation, 7), r"horizons \[5.0, 10.0\]"),
    ],
)
def test_bad_requests_say_what_to_change(fitted, evaluation, draw, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        draw(fitted, evaluation)
