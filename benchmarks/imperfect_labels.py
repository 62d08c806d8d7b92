"""What unlabelled rows gain on real tables, and how true the probabilities are when labels are wrong."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special
from sklearn import datasets

import bayesppl as bp

from .tables import Source, Table, read

LABELLED = 10
SPLITS = 10
FAMILIES = {"shared": bp.Gaussian(covariance="shared"), "full": bp.Gaussian(), "naive": bp.NaiveBayes()}
_TUNED: list[Source] = [
    ("MASS", "crabs", "sex", ["index"]),
    ("MASS", "biopsy", "class", []),
    ("MASS", "Pima.te", "type", []),
    ("MASS", "synth.te", "yc", []),
    ("modeldata", "penguins", "species", []),
    ("ISLR", "College", "Private", []),
    ("DAAG", "frogs", "pres.abs", []),
    ("dslabs", "olive", "region", []),
    ("modeldata", "two_class_dat", "Class", []),
]
#: No choice was made with these in view.
_SET_ASIDE: list[Source] = [
    ("DAAG", "ais", "sex", []),
    ("openintro", "bdims", "sex", []),
    ("heplots", "Diabetes", "group", []),
    ("Stat2Data", "BlueJays", "KnownSex", ["Sex"]),
    ("DAAG", "possum", "Pop", ["case", "site"]),
    ("DAAG", "leafshape", "arch", []),
    ("MASS", "cats", "Sex", []),
    ("ISLR", "Auto", "origin", []),
    ("modeldata", "parabolic", "class", []),
    ("DAAG", "spam7", "yesno", []),
    ("AER", "SwissLabor", "participation", []),
    ("heplots", "peng", "sex", ["year"]),
]


def tuned_on() -> Iterator[Table]:
    for name in ("iris", "wine", "breast_cancer"):
        features, target = getattr(datasets, f"load_{name}")(as_frame=True, return_X_y=True)
        yield name, features, target.to_numpy()
    yield from map(_numeric, _TUNED)


def set_aside() -> Iterator[Table]:
    return map(_numeric, _SET_ASIDE)


def _numeric(source: Source) -> Table:
    name, features, y = read(source, 800)
    features = features.select_dtypes("number")
    complete = features.notna().all(axis=1).to_numpy()
    return name, features[complete], y[complete]


def split(features: pd.DataFrame, y: np.ndarray, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Half of each label's rows train, and all but the first few of those lose their label."""
    rows = features.assign(label=y).sample(frac=1, random_state=seed).reset_index(drop=True)
    by_label = rows.groupby("label")["label"]
    training = by_label.cumcount() < by_label.transform("size") / 2
    return rows.assign(label=rows["label"].where(by_label.cumcount() < LABELLED))[training], rows[~training]


def unlabelled_rows(tables: Iterator[Table]) -> pd.DataFrame:
    """The mean log loss of what decisions rest on, with the unlabelled rows over that without."""
    ratios = {}
    for name, features, y in tables:
        for family, density in FAMILIES.items():
            losses = np.zeros(2)
            for seed in range(SPLITS):
                train, test = split(features, y, seed)
                for at, choice in enumerate(("use", "drop")):
                    # The length of the chains matters little to a mean over splits.
                    options = {"unlabelled": choice, "draws": 50, "seed": seed, "progress": False}
                    fit = bp.fit(density, train, "label", features=list(features), groups=False, **options)
                    losses[at] += bp.evaluate(fit.predict(test), "label").log_loss.value
            ratios[name, family] = losses[0] / losses[1]
    return pd.Series(ratios).unstack().round(2)


def wrong_labels(mislabelled: object, n_fits: int = 50) -> str:
    """Two normal columns, 3,000 rows, and 20% of the ill and 5% of the well recorded as the other."""
    errors, covered = [], []
    for seed in range(n_fits):
        rng = np.random.default_rng(seed)
        ill = rng.random(3200) < 0.3
        rows = pd.DataFrame(rng.normal(size=(3200, 2)) + np.outer(ill, [2, 1]), columns=["a", "b"])
        rows["label"] = np.where(ill ^ (rng.random(3200) < np.where(ill, 0.2, 0.05)), "ill", "well")
        true = special.expit(2 * rows["a"] + rows["b"] - 2.5 + np.log(3 / 7)).to_numpy()[3000:]
        density = bp.Gaussian(covariance="shared")
        fit = bp.fit(density, rows[:3000], "label", mislabelled=mislabelled, draws=100, seed=seed, progress=False)
        prediction = fit.predict(rows[3000:]).corrected
        lower, upper = prediction.interval().sel(label="ill").values.T
        errors.append(np.abs(prediction.proba.sel(label="ill").values - true))
        covered.append((lower <= true) & (true <= upper))
    close = np.mean(np.array(errors) <= 0.05)
    return f"mean error {np.mean(errors):.3f}, {close:.1%} within 0.05, 90% intervals cover {np.mean(covered):.1%}"


def flipped_labels(tables: Iterator[Table], mislabelled: object, n_splits: int = 3) -> pd.DataFrame:
    """A tenth of the training labels are wrong. The true labels' log loss with `mislabelled`, over that without."""
    ratios = {}
    for name, features, y in tables:
        codes, labels = pd.factorize(y)
        for family, density in FAMILIES.items():
            losses = np.zeros(2)
            for seed in range(n_splits):
                rng = np.random.default_rng(seed)
                shift = (rng.random(len(y)) < 0.1) * rng.integers(1, len(labels), len(y))
                training = rng.random(len(y)) < 0.5
                train = features.assign(label=(codes + shift) % len(labels))[training]
                for at, stated in enumerate((mislabelled, None)):
                    options = {"mislabelled": stated, "draws": 50, "seed": seed, "progress": False}
                    fit = bp.fit(density, train, "label", features=list(features), groups=False, **options)
                    judged = bp.evaluate(fit.predict(features[~training]), codes[~training], mislabelled=False)
                    losses[at] += judged.log_loss.value
            ratios[name, family] = losses[0] / losses[1]
    return pd.Series(ratios).unstack().round(2)


def main() -> None:
    warnings.simplefilter("ignore", bp.BayesWarning)
    print("Known rates:", wrong_labels({"ill": 0.2, "well": 0.05}), flush=True)
    print("Learned rates:", wrong_labels((2, 18)), flush=True)
    print("Tables that were tuned on:", unlabelled_rows(tuned_on()), sep="\n", flush=True)
    print("Tables set aside:", unlabelled_rows(set_aside()), sep="\n")
    print("Flipped labels, on those:", flipped_labels(set_aside(), 0.1), sep="\n")
