import numpy as np
import pytest
from scipy import fft, integrate, special, stats
from scipy.cluster import vq

import distkit as dk
from support.arrays import assert_close

VALUES = np.random.default_rng(0).normal(size=(40, 12))
SPLITS = {0: [15, 0, 1, 24], 1: [2, 7, 0, 3]}

CALLS = {
    "logsumexp": lambda a: special.logsumexp(a, axis=0),
    "logsumexp of all": lambda a: special.logsumexp(300 * a),
    "weighted logsumexp": lambda a: special.logsumexp(a, axis=1, b=abs(a)),
    "softmax": lambda a: special.softmax(a, axis=0),
    "log_softmax": lambda a: special.log_softmax(a, axis=1),
    "zscore": lambda a: stats.zscore(a, ddof=1),
    "zscore of all": lambda a: stats.zscore(a, axis=None),
    "skew": lambda a: stats.skew(a),
    "kurtosis": lambda a: stats.kurtosis(a, axis=1),
    "moment": lambda a: stats.moment(a, order=3),
    "sem": lambda a: stats.sem(a),
    "variation": lambda a: stats.variation(a + 5),
    "gmean": lambda a: stats.gmean(abs(a)),
    "t-test": lambda a: stats.ttest_ind(a, a**2).pvalue,
    "pearsonr": lambda a: stats.pearsonr(a, a**3).statistic,
    "trapezoid": lambda a: integrate.trapezoid(a, axis=0),
    "whiten": lambda a: vq.whiten(a),
    "rfft": lambda a: fft.rfft(a, axis=0),
}


@pytest.mark.parametrize("name", CALLS)
def test_as_on_numpy(name, ungathered):
    for axis, counts in SPLITS.items():
        x = dk.split_data(VALUES, batch_axis=axis, counts=counts)
        assert_close(ungathered(CALLS[name], x), CALLS[name](VALUES))
