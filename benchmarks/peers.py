"""The classifiers that an analyst would otherwise use."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import BaseCrossValidator, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def _scikit_learn(model: Any, train: pd.DataFrame, y: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    numeric = list(train.select_dtypes("number"))
    text = dict.fromkeys(train.columns.difference(numeric, sort=False), object)
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numeric),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot), list(text)),
    )
    with warnings.catch_warnings(action="ignore"):
        return make_pipeline(prepare, model).fit(train.astype(text), y).predict_proba(test.astype(text))


def _catboost(train: pd.DataFrame, y: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    """The mean of four models, each stopped early on a different quarter of the rows."""
    text = list(train.columns.difference(train.select_dtypes("number").columns))
    train, test = (rows.assign(**{name: rows[name].map(str) for name in text}) for rows in (train, test))
    answers = []
    for learned, stopping in StratifiedKFold(4, shuffle=True, random_state=0).split(train, y):
        model = CatBoostClassifier(cat_features=text, early_stopping_rounds=50, verbose=0, allow_writing_files=False)
        model.fit(train.iloc[learned], y[learned], eval_set=(train.iloc[stopping], y[stopping]))
        answers.append(model.predict_proba(test))
    return np.mean(answers, axis=0)


PEERS = {
    "GaussianNB": partial(_scikit_learn, GaussianNB()),
    "LDA": partial(_scikit_learn, LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
    "QDA": partial(_scikit_learn, QuadraticDiscriminantAnalysis(solver="eigen", shrinkage="auto")),
    "logistic": partial(_scikit_learn, LogisticRegressionCV(scoring="neg_log_loss", max_iter=300)),
    "boosting": partial(
        _scikit_learn,
        CalibratedClassifierCV(HistGradientBoostingClassifier(random_state=0), method="temperature", cv=3),
    ),
    "CatBoost": _catboost,
}


def held_out_log_loss(classify: Any, features: pd.DataFrame, y: np.ndarray, splits: BaseCrossValidator) -> float:
    """`classify(train, y, test)` gives the test rows' probabilities."""
    truth, answers = [], []
    for learned, tested in splits.split(features, y):
        try:
            answers.append(classify(features.iloc[learned], y[learned], features.iloc[tested]))
        except np.linalg.LinAlgError:  # QDA refuses a label whose covariance is still singular.
            return np.nan
        truth.append(y[tested])
    return log_loss(np.concatenate(truth), np.concatenate(answers))
