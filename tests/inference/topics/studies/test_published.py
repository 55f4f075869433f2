from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dxtopics as dx
from dxtopics.inference.topics.studies.published import read_loadings

TABLE = pd.DataFrame({"heart": [0.8, 0.7, 0.0], "lung": [0.2, 0.3, 1.0]}, ["I21.0", "I50", "J44"])


@pytest.fixture
def design(fitted):
    return replace(fitted.design, diseases=(*TABLE.index, "K21"), labels=("Infarction", "Failure", "COPD", "Reflux"))


@pytest.mark.parametrize(
    "text",
    [
        "code,heart,lung\nI21.0,.8,.2\nI50,.7,.3\nJ44,0,1\nZ99,.5,.5\n",
        ",ICD,description,cases,heart,lung\n1,I210,MI,90,.8,.2\n2,I50,HF,80,.7,.3\n3,J44,Lungs,70,,1\n",
        "Table S2\n\ndisease;heart;lung\ninfarction;0,8;0,2\nFailure;0,7;0,3\nCOPD;0;1\n",
        "topic,I21.0,I50,J44\nheart,.8,.7,0\nlung,.2,.3,1\n",
        "Signature,Code,Loading\nheart,I21.0,.8\nheart,I50,.7\nlung,I21.0,.2\nlung,I50,.3\nlung,J44,1\n",
    ],
)
def test_every_shape_gives_the_same_table(design, tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    found = read_loadings(tmp_path / "table.csv", design)
    assert found.to_dict() == TABLE.to_dict()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.log(TABLE + 0.1), "give their exponentials"),
        (TABLE[["heart"]], "fewer than two topics"),
        (pd.concat([TABLE, TABLE]), "'I21.0' more than once"),
        (pd.DataFrame({"code": ["I50", "I50"], "topic": 1, "loading": 0.5}), "'I50' in one topic more than once"),
        (TABLE.set_axis(["a", "b", "c"]), "names the fit's diseases"),
        (TABLE.assign(lung=["0.2", "0.3", "high"]), "not a plain number"),
        (TABLE.assign(patients=[900, 800, 700]), "'patients'.*counts"),
    ],
)
def test_doubtful_tables_are_refused(design, table, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        read_loadings(table, design)


def test_a_fit_matches_its_own_table_however_that_is_scaled(fitted):
    own = fitted.match_topics(fitted.loadings().to_pandas())
    assert list(own["other_topic"].astype(int)) == [0, 1, 2]
    np.testing.assert_allclose(own["similarity"], 1)

    # As in LDA, each topic's loadings sum to one over diseases. One more topic is noise.
    cases = pd.DataFrame(np.asarray(fitted.topic_cases()).T, fitted.design.diseases, ["a", "b", "c"])
    cases["noise"] = cases.sum(axis=1) * np.random.default_rng(0).uniform(0.8, 1.2, len(cases))
    table = fitted.match_topics((cases / cases.sum()).iloc[:-2, ::-1])
    assert list(table["other_topic"]) == ["a", "b", "c", "noise"]
    assert (table["similarity"][:3] > 0.95).all()
    assert table["topic"].isna().tolist() == [False, False, False, True]
    assert table.attrs["shared_diseases"] == len(cases) - 2
    assert table["other_leading_diseases"][0][:5] in table["leading_diseases"][0]
    with pytest.raises(dx.DxtopicsError, match="another fit or a table"):
        fitted.match_topics([1, 2])
