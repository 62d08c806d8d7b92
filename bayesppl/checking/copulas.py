"""The density ratios that mending a dependence would bring: with correlations that the labels share, and their own."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..data import missing_patterns
from .marginals import Marginals
from .replicates import Replicated
from .sample import Sample
from .single_columns import as_modelled, real_cells

#: A budget of time. Rows with a rarer pattern of missing cells are taken to be uncorrelated.
_MOST_PATTERNS = 20

#: From the rows' weights to their (label, row, term) standard scores, and the rest of their (row, label) log ratio.
type Standardiser = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def best_logarithm(columns: list[Replicated]) -> str | None:
    """The name of the logarithm, log or log1p, if the columns are more nearly normal under it."""
    lowest = min(column.cells[0].min() for column in columns)
    if lowest < 0:
        return None
    gain = 0.0
    for column in columns:
        logs = np.log(column.cells[0] + (lowest == 0))
        plain, logged = (real_cells(column, cells).moments()[1] for cells in (column.cells[0], logs))
        gain += column.weight @ (np.log(plain / logged)[column.y] - logs)
    return None if gain <= 0 else "log" if lowest > 0 else "log1p"


def copula_ratios(columns: list[Replicated], of_model: np.ndarray) -> np.ndarray:
    """For a Gaussian copula over the model's own marginals. `of_model` are its (label, term, term) correlations."""
    sample = columns[0].sample
    scores = np.stack([np.hstack([_scores(one, label) for one in columns]) for label in range(len(sample.labels))])
    of_model = np.where(np.eye(of_model.shape[1]), 1.0, of_model)
    modelled = np.transpose([_log_copula(*of_label) for of_label in zip(scores, of_model, strict=True)])
    return _cross_fitted(sample, lambda _: (scores, -modelled))


def joint_normal_ratios(columns: list[Replicated], marginals: Marginals, log: str | None) -> np.ndarray:
    """For a multivariate normal of the columns or their logarithms, whose Jacobian is the same under every label."""
    sample = columns[0].sample
    mapped = [real_cells(one, getattr(np, log)(one.cells[0]) if log else None) for one in columns]
    modelled = as_modelled(columns, marginals)

    def normals(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = np.full((len(sample.labels), len(sample), len(columns)), np.nan)
        log_ratio = -modelled
        for at, (column, cells) in enumerate(zip(columns, mapped, strict=True)):
            mean, sd = replace(cells, weight=weight[column.present]).moments()
            scores[:, column.present, at] = own = (cells.x - mean[:, None]) / sd[:, None]
            log_ratio[column.present] -= np.square(own.T) / 2 + np.log(sd)
        return scores, log_ratio

    return _cross_fitted(sample, normals)


def _cross_fitted(sample: Sample, standardise: Standardiser) -> np.ndarray:
    """As (shared or own correlations, row, label)."""
    ratios = np.zeros((2, *sample.log_density.shape))
    for learned, held in sample.folds():
        weight = sample.weight * np.where(learned, 1, 1e-9)
        scores, log_ratio = standardise(weight)
        own = np.nan_to_num(scores[sample.y, np.arange(len(sample))])
        for label, by_label in np.ndindex(len(sample.labels), 2):
            # Independence counts as a row, which keeps the matrix regular.
            scatter = (own.T * weight * (sample.y == label if by_label else 1)) @ own + np.eye(own.shape[1])
            correlation = scatter / np.sqrt(np.outer(scatter.diagonal(), scatter.diagonal()))
            ratios[by_label, held, label] = log_ratio[held, label] + _log_copula(scores[label, held], correlation)
    return ratios


def _log_copula(scores: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Of each row's present scores."""
    result = np.zeros(len(scores))
    patterns = sorted(missing_patterns(np.isnan(scores)), key=lambda pattern: -len(pattern[1]))
    for missing, rows in patterns[:_MOST_PATTERNS]:
        variances, directions = np.linalg.eigh(correlation[np.ix_(~missing, ~missing)])
        variances = variances.clip(min=1e-4)  # Indicators that add up to 1 leave a direction without any.
        squares = np.square(scores[np.ix_(rows, ~missing)] @ directions)
        result[rows] = -(squares @ (1 / variances - 1) + np.log(variances).sum()) / 2
    return result


def _scores(column: Replicated, label: int) -> np.ndarray:
    """The real rows' (row, term) standard scores, were they of this label. They are NaN for a missing cell."""
    if column.column.categorical:
        indicators = column.cells[:, :, None] == column.paired_levels
        of_label = indicators[1:, column.y == label]
        share = (of_label.sum(axis=(0, 1)) + len(of_label) / 2) / (of_label[..., 0].size + len(of_label))
        own = (indicators[0] - share) / np.sqrt(share * (1 - share))
    else:
        own = column.scores_under(label, column.recorded[0])[:, None]
    scores = np.full((len(column.present), own.shape[1]), np.nan)
    scores[column.present] = own
    return scores
