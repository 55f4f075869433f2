import itertools

import numpy as np
import pytest
from matplotlib import pyplot
from prediction_oracle import fit_at, planted_tables

import dxtopics as dx
from dxtopics.models.topics.parameters import Layout

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def evaluation(fitted, halves):
    return dx.evaluate(fitted, halves[1], 55, [5, 10], scores={"outside": "score1"}, paths=32)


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
    ):
        assert_readable(plot(*arguments))
        ax = pyplot.subplots()[1]
        assert plot(*arguments, ax=ax) is ax
        assert ax.has_data()
        pyplot.close("all")


def test_hazard_curves_and_bands_are_the_fits_own(fitted):
    ax = dx.plots.hazards(fitted, "D0001", 2, sex="male", interval=0.8)
    expected = 1000 * fitted.hazards(interval=0.8).sel(disease="D0001", topic=2, sex="male").to_numpy()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected[:, 0])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose([band.min(), band.max()], [expected.min(), expected.max()])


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


def test_350_named_diseases_and_20_topics_stay_readable():
    diagnoses, people, truth = planted_tables(600, seed=0, diseases=350, clusters=20)
    names = {code: f"a disease that costs $5 or ${code[1:]}, with a name that goes on and on" for code in truth["code"]}
    cohort = dx.read_cohort(diagnoses, people, codes=names)
    model = dx.TopicModel(cohort, 20, min_cases=1, priors=dx.Priors().fixed())
    fit = fit_at(model, np.random.default_rng(0).normal(size=Layout(model.design).size))
    brief, whole = dx.plots.loadings(fit), dx.plots.loadings(fit, fit.design.diseases)
    assert (len(brief.get_yticks()), len(whole.get_yticks())) == (60, len(fit.design.diseases))
    assert brief.get_yticklabels()[0].get_text().startswith(r"a disease that costs \$5")
    for ax in (brief, whole, dx.plots.population_activation(fit), dx.plots.hazards(fit, topic=7, interval=None)):
        assert_readable(ax)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda fit, _: dx.plots.hazards(fit, topic=3), "from 0 to 2"),
        (lambda fit, _: dx.plots.hazards(fit, "gout"), "no disease 'gout'"),
        (lambda fit, _: dx.plots.hazards(fit, sex="f"), "'female' or 'male'"),
        (lambda fit, _: dx.plots.calibration(fit), "result of evaluate"),
        (lambda _, evaluation: dx.plots.calibration(evaluation, "gout"), "no outcome 'gout'"),
        (lambda _, evaluation: dx.plots.discrimination(evaluation, 7), r"horizons \[5.0, 10.0\]"),
    ],
)
def test_bad_requests_say_what_to_change(fitted, evaluation, draw, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        draw(fitted, evaluation)
