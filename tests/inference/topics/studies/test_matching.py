import numpy as np
import pytest
from prediction_oracle import awkward_fit, planted_cohort, planted_tables

import dxtopics as dx


def clusters_of(fit, truth):
    by_cluster = fit.loadings().to_pandas().T.groupby(truth.set_index("code")["cluster"]).mean()
    return by_cluster.idxmax()


def test_topics_are_matched_across_ages_and_diseases(fitted):
    diagnoses, people, truth = planted_tables(5000, seed=0)
    older = dx.read_cohort(diagnoses, people, entry=45).split(0.5)[1]
    other = dx.fit(dx.TopicModel(older, 3, diseases=truth["code"][2:], bin_width=2), restarts=0, direct_effects=False)
    table = fitted.match_topics(other)
    assert table.attrs["shared_diseases"] == 17
    assert (table["similarity"] > 0.8).all()
    assert list(clusters_of(fitted, truth)[table["topic"]]) == list(clusters_of(other, truth)[table["other_topic"]])
    np.testing.assert_allclose(fitted.match_topics(fitted)["similarity"], 1)


def test_unrelated_topics_stay_unmatched(fitted):
    other = dx.fit(dx.TopicModel(planted_cohort(2000, seed=5, clusters=2), 2), restarts=0, direct_effects=False)
    table = fitted.match_topics(other)
    assert len(table) == 5
    assert table["similarity"].isna().all()
    assert len(fitted.match_topics(other, min_similarity=-1)) == 3
    with pytest.raises(dx.DxtopicsError, match="share 1 diseases"):
        fitted.match_topics(awkward_fit(0))


def test_hazard_ratios_are_against_the_whole_population(fitted):
    aggregates = fitted.idata["aggregates"].to_dataset()
    weights, beta = aggregates["people"] * aggregates["theta"].notnull().all("topic"), fitted.hazards().mean("sex")
    expected = (beta * weights).sum("age") / (beta * weights * aggregates["theta"]).sum(["age", "topic"])
    np.testing.assert_allclose(fitted.hazard_ratios(), expected, rtol=0.02)
