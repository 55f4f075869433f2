import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dxtopics as dx

ENGINE = dx.JunctionTree(dx.chest_clinic())
CLEAN = pd.DataFrame({"asia": ["yes", "yes", None], "dysp": ["yes", "yes", "no"], "xray": [None, "yes", None]})


def test_each_row_is_evidence():
    found = ENGINE.predict(CLEAN.set_axis(["a", "b", "c"]), ["tub", "asia"])
    assert found.columns.tolist() == [("tub", "yes"), ("tub", "no"), ("asia", "yes"), ("asia", "no")]
    assert_allclose(found.loc[["a", "b"], ("tub", "yes")], [0.08775096, 0.3917117], rtol=1e-7)
    assert found["asia"].loc["a"].tolist() == [1, 0]
    assert ENGINE.predict(CLEAN[:0]).shape == (0, 16)


def test_a_cases_own_cell_replaces_the_engines_evidence():
    found = ENGINE.observe({"asia": "no", "xray": [9, 1]}).predict(CLEAN, "tub")["tub", "yes"]
    assert found[1] == pytest.approx(0.3917117)
    assert found[2] == pytest.approx(ENGINE.observe({"asia": "no", "xray": [9, 1], "dysp": "no"}).marginals()["tub"][0])


@pytest.mark.parametrize(
    "cases",
    [
        CLEAN.astype("category"),
        CLEAN.fillna("NA").rename(columns=str.upper),
        CLEAN.fillna("").map(lambda cell: f" {cell.title()} "),
        CLEAN.eq("yes").astype("boolean").mask(CLEAN.isna()),
    ],
)
def test_other_spellings_give_the_same_answers(cases):
    pd.testing.assert_frame_equal(ENGINE.predict(cases), ENGINE.predict(CLEAN))


@pytest.mark.parametrize(
    "text",
    [
        "asia,dysp,xray\nyes,yes,\nyes,yes,yes\n,no,\n",
        "\ufeffClinic, 2020\r\n\r\nAsia;Dysp;Xray;\r\nYES;yes;NA;\r\n;;;\r\nyes;yes;yes;\r\n?;no;;\r\n",
        '"asia"\t"dysp"\t"xray"\n"yes"\t"yes"\tNA\n"yes"\t"yes"\t"yes"\nNA\t"no"\tNA',
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (path := tmp_path / "cases.csv").write_bytes(text.encode())
    assert_allclose(ENGINE.predict(path), ENGINE.predict(CLEAN))


def test_states_that_look_like_numbers_or_missing_cells(tmp_path):
    states = {"grade": ["0", "1", "2"], "sign": ["-", "NA", "None"]}
    engine = dx.JunctionTree(dx.Network(dx.Table({node: names}, [1, 1, 2]) for node, names in states.items()))
    (path := tmp_path / "cases.csv").write_text("grade,sign\n0,-\n1.0,NA\n02,None\n")
    assert_allclose(engine.predict(path), np.hstack([np.eye(3)] * 2))
    assert_allclose(engine.predict(pd.DataFrame({"grade": [1, np.nan]}), "grade"), [[0, 1, 0], [0.25, 0.25, 0.5]])


def test_an_impossible_case_is_named_or_left_empty():
    cases = pd.DataFrame({"either": ["no", "no"], "tub": ["no", "yes"], "asia": "no"}, index=[7, 8])
    with pytest.raises(dx.DxtopicsError, match=r"1 of 2 cases cannot occur, first at row 8.* tub=yes, either=no\."):
        ENGINE.predict(cases, "bronc")
    assert ENGINE.predict(cases, "bronc", impossible="nan")["bronc", "yes"].isna().tolist() == [False, True]


def test_columns_that_are_not_nodes_are_reported():
    with pytest.warns(dx.DxtopicsWarning, match="not used as evidence: id"):
        ENGINE.predict(CLEAN.assign(id=range(3)))
    with pytest.raises(dx.DxtopicsError, match=r"'smoker' is not a node. Did you mean 'smoke'"):
        ENGINE.predict(CLEAN.assign(smoker="yes"))
    with pytest.raises(dx.DxtopicsError, match="both hold the node 'asia'"):
        ENGINE.predict(CLEAN.assign(Asia="no"))
    with pytest.raises(dx.DxtopicsError, match="No column"):
        ENGINE.predict(pd.DataFrame({"id": [1]}))


def test_an_unknown_state_is_located(tmp_path):
    (path := tmp_path / "cases.csv").write_text("asia,dysp\nyes,no\n\nno,yess\n")
    with pytest.raises(dx.DxtopicsError, match=r"line 4 .*'yess' of 'dysp'. Did you mean 'yes'"):
        ENGINE.predict(path)
