import numpy as np
import pytest
from network_examples import YES_NO, binary

import dxtopics as dx

TUB = binary("tub", [[5, 95], [1, 99]], "asia")


def test_indexing_by_name_position_and_axis():
    assert TUB["no", "yes"] == TUB[1, 0] == TUB[{"tub": "yes", "asia": "no"}] == TUB["no"][0] == 1
    assert list(TUB[{"tub": "no"}]) == [95, 99]
    assert np.asarray(TUB).tolist() == [[5, 95], [1, 99]]
    digits = dx.Table({"grade": [2, 1, 0]}, [7, 8, 9])
    assert (digits["0"], digits[0], digits.slice({"grade": 0}).total()) == (9, 7, 9)


def test_algebra_aligns_axes_by_name():
    other = dx.Table({"tub": YES_NO, "grade": ["a", "b", "c"], "asia": YES_NO}, np.arange(12).reshape(2, 3, 2))
    assert np.array_equal((TUB * other).to_xarray(), TUB.to_xarray() * other.to_xarray())
    assert TUB * other == other * TUB
    assert (TUB * other) / TUB == other
    assert np.array_equal(other.marginal(["asia", "tub"]), other.values.sum(axis=1).T)
    assert np.float64(2) * TUB / 2 == TUB


def test_zero_over_zero_is_zero_and_nothing_else_may_be_divided_by_it():
    assert list(binary("a", [0, 4]) / binary("a", [0, 2])) == [0, 2]
    with pytest.raises(dx.DxtopicsError, match="divided by zero at a=yes"):
        binary("a", [1, 4]) / binary("a", [0, 2])


def test_normalising():
    assert TUB.normalise().values.tolist() == [[0.05, 0.95], [0.01, 0.99]]
    assert TUB.normalise([]).total() == pytest.approx(1)
    assert TUB.normalise("tub")["yes", "yes"] == pytest.approx(5 / 6)
    assert list(dx.Network([binary("a", [1e308, 1e308])])["a"]) == [0.5, 0.5]


def test_tables_never_change():
    source = np.array([1.0, 3.0])
    table = binary("a", source)
    source[0] = 9
    for converted in table.to_pandas(), table.to_xarray():
        converted.loc["yes"] = 9
    assert table[0] == 1
    with pytest.raises(ValueError, match="read-only"):
        dx.JunctionTree(dx.Network([table])).marginals()["a"].values[0] = 9


def test_printing_and_pandas():
    assert TUB.flat(rows="tub").splitlines() == ["     asia  yes  no", "tub", "yes        5    1", "no         95   99"]
    assert repr(TUB["yes"]) == "tub: yes 5, no 95"
    assert TUB.to_pandas()["no", "yes"] == 1
    assert repr(dx.Table({"a": range(100), "b": YES_NO}, np.ones((100, 2)))).endswith("and 36 more rows")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: binary("a", [[1, 2], [3, -4]], "b"), "entry at b=no, a=no is -4.0"),
        (lambda: binary("a", [1, None]), "entry at a=no is nan"),
        (lambda: binary("a", [[1, 2]], "b"), r"shape \(2, 2\).*every row"),
        (lambda: binary("a", [1, 2, 3, 4], "b"), "one list for each row"),
        (lambda: binary("a", [[1, 2], [3]], "b"), "too short"),
        (lambda: binary("a", [1, 1], "a"), "cycle"),
        (lambda: binary("a", [1], *map(str, range(40))), "too large for memory"),
        (lambda: dx.Table({"a": ["x", "x"]}, [1, 1]), "state 'x' twice"),
        (lambda: dx.Table({"a": "xy"}, [1, 1]), "as a list"),
        (lambda: dx.Table(["a"], [1, 1]), "map names to states"),
        (lambda: TUB * dx.Table({"tub": ["no", "yes"]}, [1, 1]), "same states in the same order"),
        (lambda: TUB.marginal("tbu"), "Did you mean 'tub'"),
        (lambda: TUB[2], "no position 2"),
        (lambda: binary("a", [0, 0]).normalise(), "only zeros"),
        (lambda: dx.Network([]), "at least one table"),
        (lambda: dx.Network([TUB, binary("asai", [1, 1])]), "parent of 'tub' has no table.*Did you mean 'asai'"),
        (lambda: dx.Network([TUB, TUB]), "two tables"),
        (lambda: dx.Network([TUB * TUB]), "which axis is its node"),
        (lambda: dx.Network([TUB, binary("asia", np.ones((2, 2)), "tub")]), "cycle: tub -> asia -> tub"),
        (lambda: dx.Network([binary("a", [[1, 1], [0, 0]], "b")]), "row for b=no has no positive weight"),
    ],
)
def test_bad_tables_and_networks_are_refused_with_the_cause(build, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        build()
