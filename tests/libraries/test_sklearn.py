import numpy as np
import pytest
import sklearn
from sklearn import metrics, preprocessing
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import distkit as dk

RNG = np.random.default_rng(0)
LABELS = RNG.integers(0, 3, 600)
X = RNG.normal(size=(600, 8)) * np.arange(1, 9) + 3 * RNG.normal(size=(3, 8))[LABELS]
Y = X @ RNG.normal(size=8) + RNG.normal(size=600)

# Each estimator, what it is fitted to, and the method that applies it.
ESTIMATORS = {
    "PCA": (PCA(3, svd_solver="full"), None, "transform"),
    "PCA by covariance": (PCA(3, svd_solver="covariance_eigh", whiten=True), None, "transform"),
    "PCA by share": (PCA(0.8, svd_solver="full"), None, "transform"),
    "Ridge": (Ridge(2.0, solver="svd"), Y, "predict"),
    "LDA": (LinearDiscriminantAnalysis(), LABELS, "predict"),
    "LDA probabilities": (LinearDiscriminantAnalysis(), LABELS, "predict_proba"),
    "GaussianNB": (GaussianNB(), LABELS, "predict"),
    "StandardScaler": (preprocessing.StandardScaler(), None, "transform"),
    "MinMaxScaler": (preprocessing.MinMaxScaler(clip=True), None, "transform"),
    "MaxAbsScaler": (preprocessing.MaxAbsScaler(), None, "transform"),
    "Normalizer": (preprocessing.Normalizer(), None, "transform"),
    "Binarizer": (preprocessing.Binarizer(), None, "transform"),
    "pipeline": (
        make_pipeline(preprocessing.StandardScaler(), PCA(4), Ridge(solver="svd")),
        Y,
        "predict",
    ),
}


def rows(array):
    return None if array is None else dk.split_data(array, counts=[250, 0, 3, 347])


@pytest.fixture
def dispatched(ungathered):
    def run(*arguments):
        with sklearn.config_context(array_api_dispatch=True):
            return ungathered(*arguments)

    return run


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators(name, dispatched):
    estimator, target, method = ESTIMATORS[name]

    def fitted(x, y):
        return getattr(clone(estimator).fit(x, y), method)(x)

    x = rows(X)
    result = dispatched(fitted, x, rows(target))
    assert result.split == 0
    np.testing.assert_allclose(result.numpy(), fitted(X, target), 1e-8, 1e-9, strict=True)
    np.testing.assert_array_equal(x.numpy(), X)


def test_a_model_is_scored_on_held_out_rows(dispatched):
    def score(x, y):
        x_train, x_test, y_train, y_test = train_test_split(x, y, random_state=0)
        guess = Ridge(solver="svd").fit(x_train, y_train).predict(x_test)
        return metrics.r2_score(y_test, guess), metrics.mean_squared_error(y_test, guess)

    assert dispatched(score, rows(X), rows(Y)) == pytest.approx(score(X, Y))
