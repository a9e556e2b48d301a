import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel

from whobenefits.learners.nystroem import choose_landmarks, compute_squared_distances, fit_nystroem


def test_inner_products_match_scikit_learn_with_same_landmarks():
    x = np.random.default_rng(0).normal(size=(200, 5))
    reference = Nystroem(gamma=1 / (2 * 1.5**2), n_components=30, random_state=0).fit(x)
    actual, expected = (
        fit_nystroem(reference.components_, 1.5).compute_features(x),
        reference.transform(x),
    )
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-9)


def test_chosen_landmarks_approximate_the_kernel():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3))
    features = fit_nystroem(choose_landmarks(x, 100, rng), 2.0).compute_features(x)
    assert np.abs(features @ features.T - rbf_kernel(x, gamma=1 / 8)).mean() < 1e-4


def test_landmarks_differ_from_all_rows_including_outliers():
    rng = np.random.default_rng(0)
    x = rng.standard_cauchy(size=(300, 4))
    assert compute_squared_distances(x, choose_landmarks(x, 100, rng)).min() > 1e-3


def test_duplicate_landmarks_add_no_features():
    landmarks = np.repeat(np.eye(3), 4, axis=0)
    features = fit_nystroem(landmarks, 1.0).compute_features(np.eye(3))
    assert features.shape == (3, 3)
    np.testing.assert_allclose(features @ features.T, rbf_kernel(np.eye(3), gamma=0.5))
