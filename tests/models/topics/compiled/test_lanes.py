"""The vector arithmetic against NumPy."""

import numpy as np
import pytest
from numba import njit

from dxtopics.models.topics.compiled.lanes import exp, expm1, full, lanes_for, largest, log, log1p, padded, total, zeros


@njit
def apply_all(lanes, exponents, positives):
    left, right, count = padded(lanes, exponents), padded(lanes, positives), len(exponents)
    out = zeros(lanes, (6, count))
    for row in range(count):
        out[0, row], out[1, row] = exp(left[row]), expm1(left[row])
        out[2, row], out[3, row] = log(right[row]), log1p(right[row])
        out[4, row], out[5, row] = full(lanes, total(left[row])), full(lanes, largest(left[row]))
    return out.array


@pytest.mark.parametrize("width", [4, 24])
def test_vector_functions_match_numpy_over_the_whole_range(width):
    rng = np.random.default_rng(0)
    exponents = rng.choice([-1, 1], (500, width)) * 10 ** rng.uniform(-30, np.log10(700), (500, width))
    positives = np.concatenate([10 ** rng.uniform(-300, 300, (300, width)), rng.uniform(0.5, 2, (200, width))])
    found = apply_all(lanes_for(width), exponents, positives)
    for result, expected in zip(
        found, [np.exp(exponents), np.expm1(exponents), np.log(positives), np.log1p(positives)], strict=False
    ):
        np.testing.assert_allclose(result, expected, rtol=2e-15)
    np.testing.assert_allclose(found[4, :, 0], exponents.sum(1), atol=1e-12)
    np.testing.assert_array_equal(found[5, :, 0], exponents.max(1))


def test_exp_saturates_and_keeps_nan():
    found = apply_all(lanes_for(4), np.array([[-1e9, 1e9, np.nan, 0.0]]), np.ones((1, 4)))[0, 0]
    np.testing.assert_allclose(found, [np.exp(-700), np.exp(700), np.nan, 1])


def test_every_number_of_topics_fits_its_lanes():
    assert all(n <= len(lanes_for(n)) < n + 16 for n in range(1, 129))
