import warnings
from dataclasses import replace

import arviz as az
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_cohorts import clear_topics
from scipy.special import logsumexp
from typer.testing import CliRunner

import dxtopics as dx
from dxtopics.cli import app
from dxtopics.cohort import Cohort
from dxtopics.inference.topics.checks.leave_one_out import leave_one_out
from dxtopics.inference.topics.comparing.comparison import score_table
from dxtopics.inference.topics.em.ascent import Ascent

pytestmark = [
    pytest.mark.filterwarnings("ignore:The chains have not converged"),
    pytest.mark.filterwarnings("ignore:PSIS-LOO is unreliable"),
]


@pytest.fixture(scope="module")
def model(small_model):
    return small_model


@pytest.fixture(scope="module")
def one_topic(model):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dx.DxtopicsWarning)
        return dx.fit(model.with_topics(1), "nuts", chains=2, draws=150, tune=50)


def test_held_out_scores_and_paired_errors(em, one_topic, people):
    test = people[1]
    table = dx.compare({"one": one_topic, "two": em}, test=test)
    assert list(table.index) == ["two", "one"]
    assert list(table["method"]) == ["em", "nuts"]
    best, worse = (fit.log_likelihood(test).to_numpy() for fit in (em, one_topic))
    assert table.loc["two", ["elpd", "elpd_diff", "dse"]].tolist() == pytest.approx([best.sum(), 0, 0])
    assert table.loc["two", "se"] == pytest.approx(best.std(ddof=1) * len(test) ** 0.5)
    assert table.loc["one", "dse"] == pytest.approx((worse - best).std(ddof=1) * len(test) ** 0.5)
    assert table.loc["one", "diff_per_person"] == pytest.approx((worse - best).mean())


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_a_weight_counts_as_that_many_people(seed):
    rng = np.random.default_rng(seed)
    scores, copies = dict(enumerate(rng.normal(size=(3, 20)))), rng.integers(1, 5, 20)
    weighted = score_table(scores, copies / copies.mean())
    repeated = score_table({name: each.repeat(copies) for name, each in scores.items()}, np.ones(copies.sum()))
    for column in ("per_person", "diff_per_person"):
        assert weighted[column].to_numpy() == pytest.approx(repeated[column].to_numpy())


def test_loo_is_that_of_arviz(nuts, one_topic, copy_of):
    fits = {"one": copy_of(one_topic).add_log_likelihood(), "two": copy_of(nuts).add_log_likelihood()}
    ours = dx.compare(fits)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        theirs = az.compare({name: fit.idata for name, fit in fits.items()}, round_to="none")
        pointwise = az.loo(fits["two"].idata, pointwise=True, reff=1.0)
    assert list(ours.index) == list(theirs.index) == ["two", "one"]
    assert ours["elpd"].to_numpy() == pytest.approx(theirs["elpd"].to_numpy(float), abs=0.5)
    assert ours["dse"].to_numpy() == pytest.approx(theirs["dse"].to_numpy(float), rel=0.02)
    assert ours.loc["two", "p_loo"] == pytest.approx(pointwise.p)
    assert leave_one_out(fits["two"], None).pareto_k == pytest.approx(pointwise.pareto_k.to_numpy())
    assert dx.compare({"one": one_topic, "two": nuts}).equals(ours)


def test_loo_leaves_out_a_persons_whole_weight(nuts, people):
    weighted = Cohort(people[0].people.assign(weight=np.resize([0.5, 1.5], len(people[0]))), people[0].diagnoses)
    fit = dx.Fit(nuts.design, nuts.idata.copy(), dx.TopicModel.from_design(weighted, nuts.design))
    result, values = leave_one_out(fit, None), fit.add_log_likelihood().idata["log_likelihood"]["histories"]
    ratios = -values.to_numpy().reshape(-1, len(weighted))
    plain = logsumexp(ratios - ratios / values["weight"].to_numpy(), axis=0) - logsumexp(ratios, axis=0)
    assert np.median(np.abs(result.log_density - plain)) < 0.005
    assert result.in_sample == pytest.approx(nuts.log_likelihood().to_numpy(), abs=0.15)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_after_loading_and_what_is_saved(nuts, one_topic, people, tmp_path, copy_of):
    fit, path = copy_of(nuts).add_log_likelihood(draws=200), tmp_path / "fit.nc"
    assert fit.idata["log_likelihood"]["histories"].shape == (2, 100, len(people[0]))
    fit.save(path)
    loaded = dx.load(path)
    assert "log_likelihood" not in loaded.idata
    with pytest.raises(dx.DxtopicsError, match="cohort="):
        loaded.add_log_likelihood()
    with pytest.raises(dx.DxtopicsError, match="very people"):
        loaded.add_log_likelihood(people[1])

    expected = dx.compare({"one": one_topic, "two": fit})
    loaded.add_log_likelihood(people[0].take(np.arange(len(people[0]))[::-1]), draws=200)
    assert az.loo(loaded.idata, reff=1.0).elpd == pytest.approx(expected.loc["two", "elpd"], abs=0.5)
    loaded.save(path, log_likelihood=True)
    assert dx.compare({"one": one_topic, "two": dx.load(path)})["dse"].tolist() == pytest.approx(
        expected["dse"].tolist()
    )


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (200, {}, "different people"),
        (None, {"diseases": ["D0000", "D0001", "D0002"]}, "different diseases, such as 'D0003'"),
        (None, {"bin_width": 2}, "different age bins"),
        (None, {"ages": (26, 82)}, "different age bins"),
    ],
)
def test_fits_of_different_observations_are_refused(em, people, rows, options, message):
    train = people[0].take(np.arange(len(people[0]))[:rows])
    other = dx.fit(dx.TopicModel(train, 1, **{"bin_width": 4, "ages": (30, 82), "min_cases": 1, **options}))
    with pytest.raises(dx.DxtopicsError, match=message):
        dx.compare({"ours": em, "other": other}, test=people[1])


def test_unsound_comparisons_are_refused(em, nuts, people):
    moved = nuts.recalibrate(people[1])
    for arguments, message in (
        (({"em": em}, people[0]), "were in the training cohort"),
        (({"em": em}, people[0].take(range(50))), "50 of the test people"),
        (([em, nuts],), "fits by name"),
        (({"moved": moved}, people[1]), "were in the training cohort"),
        (({"moved": moved},), "recalibrated"),
    ):
        with pytest.raises(dx.DxtopicsError, match=message):
            dx.compare(*arguments)
    with pytest.raises(dx.DxtopicsError, match="no posterior draws"):
        em.add_log_likelihood()
    # Other people who happen to have the same ids are welcome.
    assert len(dx.compare({"em": em}, dx.simulate(em, 100))) == 1


def test_without_test_people_em_and_advi_are_scored_as_by_refits_from_scratch(em, advi, one_topic, people, tmp_path):
    em.save(tmp_path / "fit.nc")
    shuffled = people[0].take(np.random.default_rng(0).permutation(len(people[0])))
    table = dx.compare({"em": dx.load(tmp_path / "fit.nc"), "advi": advi, "one": one_topic}, cohort=shuffled, folds=4)
    assert table.index[-1] == "one"
    refits = (
        (dx.fit(dx.TopicModel.from_design(train, em.design), direct_effects=False), test)
        for train, test in people[0].folds(4)
    )
    cold = sum(float(fit.log_likelihood(test).sum()) for fit, test in refits)
    optimism = float(em.log_likelihood().sum()) - cold
    assert table.loc[["em", "advi"], "elpd"].to_numpy() == pytest.approx(cold, abs=0.1 * optimism)
    assert dx.compare({"em": em})["folds"].item() == 10
    with pytest.raises(dx.DxtopicsError, match="not both"):
        dx.compare({"em": em}, people[1], folds=3)


def test_cross_validation_finds_the_true_number():
    model = dx.TopicModel(clear_topics(900, 18, 3, seed=1), 1, bin_width=2)
    choice = dx.choose_topics(model, [4, 1, 2, 3], folds=3, restarts=0)
    assert choice.n_topics == choice.model.design.n_topics == 3
    assert list(choice.table.index) == [1, 2, 3, 4]
    assert "chooses 3 topics" in repr(choice)
    assert "more may be better" in repr(replace(choice, n_topics=4))
    assert len(dx.plots.topic_choice(choice).lines) == 3

    folds = model.cohort.folds(3, seed=0)
    fits = ((dx.fit(dx.TopicModel(train, 1, bin_width=2, ages=(30, 82), min_cases=0)), test) for train, test in folds)
    assert choice.table.loc[1, "elpd"] == pytest.approx(sum(float(f.log_likelihood(test).sum()) for f, test in fits))


@pytest.mark.parametrize(
    ("counts", "message"), [(5, "numbers of topics"), ([], "numbers of topics"), (range(2, 10**9), "more topics")]
)
def test_bad_ranges_are_refused(model, counts, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        dx.choose_topics(model, counts)


@pytest.mark.filterwarnings("ignore:EM was interrupted")
@pytest.mark.parametrize(
    "call",
    [
        lambda model, _: dx.choose_topics(model, [1, 2], folds=2),
        lambda model, test: dx.compare_methods(model, test, methods=["em", "advi"]),
        lambda model, _: model.with_topics(2).to_pymc(),
    ],
)
def test_one_interrupt_stops_a_call_that_builds_on_fits(call, model, people, monkeypatch):
    step, steps = Ascent.step, []

    def interrupted_once(ascent):
        steps.append(ascent)
        if len(steps) == 3:
            raise KeyboardInterrupt
        return step(ascent)

    monkeypatch.setattr(Ascent, "step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        call(model, people[1])
    assert len(steps) == 3


@pytest.fixture
def command(people, tmp_path):
    people[0].write(tmp_path / "cohort")
    fixed = ["fit", str(tmp_path / "cohort"), "--bin-width", "4", "--out", str(tmp_path / "fit.nc")]
    return lambda options: CliRunner().invoke(app, [*fixed, *options.split()])


def test_the_command_chooses_topics_and_then_uses_the_method(command, tmp_path):
    result = command("--topics 1..3 --folds 4 --method advi --draws 20")
    assert result.exit_code == 0
    assert "chooses 2 topics" in result.output
    fit = dx.load(tmp_path / "fit.nc")
    assert (fit.method, fit.design.n_topics, fit.draws.chains.shape[1]) == ("advi", 2, 20)


def test_the_command_saves_unconverged_chains_and_says_why(command, tmp_path):
    result = command("--topics 2 --method NUTS --draws 10 --tune 20 --chains 2")
    assert result.exit_code == 3
    assert "effective size" in result.output
    assert dx.load(tmp_path / "fit.nc").draws.chains.shape[:2] == (2, 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [("--topics 5..2", "rising range"), ("--topics two", "rising range"), ("--topics 1..3 --chains 2", "no option")],
)
def test_the_command_refuses_bad_options(command, options, message):
    assert message in str(command(options).exception)
