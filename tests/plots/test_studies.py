import matplotlib.pyplot as plt
import numpy as np
import pytest

import dxtopics as dx
from dxtopics.plots.studies import _histogram


def test_the_picture_of_subtypes_agrees_with_their_table(fitted):
    table, ax = fitted.subtypes("D000*"), dx.plots.subtypes(fitted, "D000*")
    assert len(table) > 1
    counts = [label.get_text().splitlines()[-1].split()[0] for label in ax.get_yticklabels()]
    assert counts == [f"{cases:,}" for cases in table["cases"]]
    np.testing.assert_allclose([marks.get_segments()[0][0, 0] for marks in ax.collections], table["age_median"])
    plt.close(ax.figure)


@pytest.mark.parametrize("seed", range(20))
def test_no_bar_rests_on_few_cases(seed):
    rng = np.random.default_rng(seed)
    ages = rng.normal(60, 12, rng.integers(10, 300)).round(seed % 2)
    density, edges = _histogram(ages, 10)
    counts = (density * np.diff(edges) * len(ages)).round()
    assert counts.min() >= 10
    assert list(counts) == list(np.histogram(ages, edges)[0])
    assert counts.sum() == len(ages)
    assert not (edges % 5).any()
