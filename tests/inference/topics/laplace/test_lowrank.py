import numpy as np
import pytest
from normal_targets import Identity

from dxtopics.inference.topics.laplace.gaussians import mean_shift, misfit
from dxtopics.inference.topics.laplace.lowrank import bending, corrected, missed_width, ritz_pairs

SIZE = 300


def hessian(rng, curvatures):
    """The identity, but for these curvatures along random directions."""
    directions = np.linalg.qr(rng.normal(size=(SIZE, len(curvatures))))[0]
    return np.eye(SIZE) + (directions * (np.array(curvatures) - 1)) @ directions.T, directions


def root_for(gradient, mode, rng, steps=200, least=0.01):
    pairs = ritz_pairs(bending(Identity(), gradient, mode), rng.standard_normal(len(mode)), steps)
    return corrected(Identity(), pairs, lambda move: least * move @ move)


@pytest.mark.parametrize("seed", range(4))
def test_a_few_steps_recover_the_covariance(seed):
    rng = np.random.default_rng(seed)
    matrix, directions = hessian(rng, [*np.geomspace(0.02, 0.6, 3 + seed), 4.0])
    mode = rng.normal(size=SIZE)

    def gradient(x):
        return matrix @ (mode - x)

    root = root_for(gradient, mode, rng, steps=20)
    forward = root.colour(np.eye(SIZE))
    assert forward @ forward.T == pytest.approx(np.linalg.inv(matrix), abs=1e-3)
    assert root.pull_back(mode) == pytest.approx(forward.T @ mode, abs=1e-4)
    weights = directions[:, 0] + 0.05 * mode
    truth = np.sqrt(weights @ np.linalg.solve(matrix, weights) / (weights @ weights))
    assert missed_width(Identity(), gradient, mode, weights) == pytest.approx(truth, rel=1e-3)
    assert missed_width(root, gradient, mode, weights) == pytest.approx(1, abs=0.01)
    assert misfit(gradient, mode, root, rng) < 0.01


def test_a_root_that_is_right_is_left_alone_and_no_direction_outgrows_the_prior():
    rng = np.random.default_rng(0)
    assert not len(root_for(np.negative, np.zeros(5), rng).stretch)
    matrix, _ = hessian(rng, [-0.5])
    root = root_for(lambda x: -matrix @ x, np.zeros(SIZE), rng, steps=10, least=0.25)
    assert root.stretch == pytest.approx([2], rel=1e-4)


def test_a_bent_ridge_is_a_misfit():
    def gradient(x):
        """x[0] has a standard deviation of 3, and x[1] is normal about its square."""
        gap = x[1] - x[0] ** 2
        return np.array([2 * x[0] * gap - x[0] / 9, -gap])

    rng = np.random.default_rng(0)
    assert misfit(gradient, np.zeros(2), root_for(gradient, np.zeros(2), rng), rng) > 5


def test_the_shift_finds_where_the_mean_gradient_is_zero():
    # For a log density 4x − 4·exp(x) and a normal with variance ¼, that is at −⅛.
    class Half(Identity):
        colour = pull_back = staticmethod(lambda values: values / 2)

    shift = mean_shift(lambda x: 4 - 4 * np.exp(x), np.zeros(2000), Half(), np.random.default_rng(0), 30)
    assert shift.mean() == pytest.approx(-1 / 8, abs=0.01)
