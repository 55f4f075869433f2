import matplotlib.pyplot as plt
import numpy as np
import pytest
from planted import make_cohort
from study_cohorts import topics_of_clusters

import dxtopics as dx
from dxtopics.inference.topics.comparing import stability


def planted_model(people, diseases, clusters, topics, seed=0):
    table, diagnoses, truth = make_cohort(people, diseases, clusters, seed, per_person=4)
    model = dx.TopicModel(dx.read_cohort(diagnoses, table), topics, bin_width=2)
    return model, truth.set_index("code")["cluster"]


def test_planted_topics_are_stable_and_a_spare_one_is_not():
    model, clusters = planted_model(5000, 45, 3, 4)
    result = dx.stability(dx.fit(model, restarts=0, direct_effects=False), splits=2)
    planted = topics_of_clusters(result.fit, clusters)
    assert sorted(result.topics.query("stable").index) == sorted(planted)
    staying = result.diseases.query("stays == 1").reset_index()
    staying = staying[staying["topic"].isin(planted)]
    assert list(staying["topic"]) == list(planted[clusters[staying["disease"]]])
    assert len(staying) > 0.8 * len(clusters)
    assert result.topics["staying"][planted].sum() == len(staying)
    assert repr(result).startswith("3 of 4 topics are stable")

    ax = dx.plots.stability(result)
    assert [len(line.get_xdata()) for line in ax.lines[:2]] == [6, 2]
    plt.close(ax.figure)


@pytest.mark.parametrize("seed", [0, 1])
def test_topics_of_independent_diseases_are_not_stable(seed):
    result = dx.stability(planted_model(3000, 15, 1, 3, seed)[0], splits=2)
    assert not result.topics["stable"].any()


def test_a_quiet_topic_is_stable_where_some_people_are_healthier():
    table, diagnoses, _ = make_cohort(5000, 30, 2, 0, per_person=5)
    # Two people in three keep only a twentieth of their diagnoses.
    kept = (diagnoses["person"] % 3 == 0) | (np.random.default_rng(0).random(len(diagnoses)) < 0.05)
    model = dx.TopicModel(dx.read_cohort(diagnoses[kept], table), 3, bin_width=2)
    topics = dx.stability(dx.fit(model, restarts=0, direct_effects=False), splits=1).topics
    assert list(topics["kind"]).count("quiet") == 1
    assert topics["stable"].all()


def test_halves_share_no_family_and_an_interrupt_stops_the_run(fitted, monkeypatch, copy_of):
    halves, family = [], fitted.model.cohort.people["person"].astype(int) // 50

    def refit(model, **_):
        halves.append(set(model.cohort.people["person"].astype(int) // 50))
        half = copy_of(fitted)
        half.idata.attrs["interrupted"] = int(len(halves) == 3)
        return half

    monkeypatch.setattr(stability.fitting, "fit", refit)
    with pytest.raises(KeyboardInterrupt):
        dx.stability(fitted, groups=family.to_numpy())
    assert len(halves) == 3
    assert halves[0].isdisjoint(halves[1])
    assert halves[0] | halves[1] == set(family)


def test_bad_requests_are_refused(fitted):
    for source, options, message in (
        (dx.Fit(fitted.design, fitted.idata), {}, "holds no people"),
        (fitted.model.cohort, {}, "needs a TopicModel"),
        (fitted.model.with_topics(1), {}, "two or more"),
        (fitted, {"splits": 0}, "at least 1"),
        (fitted, {"min_similarity": 60}, "from -1 to 1"),
    ):
        with pytest.raises(dx.DxtopicsError, match=message):
            dx.stability(source, **options)
