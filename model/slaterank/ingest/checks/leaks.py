"""How well one feature alone tells an outcome. None known before ranking comes near 1."""

import numpy as np
import pandas as pd

from slaterank.metrics import auc

GIVES_AWAY = 0.95
LEAST_ROWS = 30  # of each class, below which chance could reach `GIVES_AWAY`


def telling(feature: pd.Series[float], outcome: pd.Series[float], binary: bool) -> float:
    """The AUC, or the rank correlation if the outcome is not binary; 0 on too little evidence.

    A category is scored on every other row, by the mean outcome that it has in the rest.
    """
    feature, outcome = feature[outcome.notna()], outcome.dropna()
    if not pd.api.types.is_numeric_dtype(feature):
        codes = pd.Series(pd.factorize(feature)[0], feature.index)
        means = outcome.iloc[::2].groupby(codes.iloc[::2]).mean()
        feature, outcome = codes.iloc[1::2].map(means).fillna(outcome.mean()), outcome.iloc[1::2]
    values = feature.fillna(-np.inf)
    if values.nunique() < 2 or (outcome != outcome.mode().min()).sum() < LEAST_ROWS:
        return 0.0
    if binary:
        return 0.5 + abs(auc(outcome.to_numpy(), values.to_numpy()) - 0.5)
    return abs(values.rank().corr(outcome.rank()))
