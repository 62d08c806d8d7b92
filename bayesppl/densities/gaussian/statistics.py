"""What a Gaussian keeps of its training rows."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from ...data import Layout, Rows, missing_patterns
from ...numerics import blocks, core_count, map_blocks
from ...storage import Saved
from ..conjugate import Factor, FactorStatistics, Moments, block_rows, columns_first, grouped, ratio, relabelled


def outer_sums(vectors: np.ndarray, n_groups: int) -> np.ndarray:
    """v vᵀ for each label's vector, or their sum where all labels form one group."""
    grouped = vectors.reshape(n_groups, len(vectors) // n_groups, vectors.shape[1])
    return grouped.mT @ grouped


@dataclass(frozen=True, eq=False)
class Scatter:
    """The moments of complete rows. A group is the labels that share a covariance: each alone, or all together."""

    #: (label,), (label, column) and (group, column, column).
    count: Annotated[np.ndarray, Saved("count")]
    mean: Annotated[np.ndarray, Saved("mean")]
    scatter: Annotated[np.ndarray, Saved("scatter")]

    @classmethod
    def of(
        cls, values: np.ndarray, y: np.ndarray, mean: np.ndarray, n_groups: int, weights: np.ndarray | None = None
    ) -> Self:
        n_labels, width = mean.shape

        def add_up(part: slice) -> np.ndarray:
            scatter = np.zeros((n_groups, width, width))
            for rows in blocks(len(y[part]), max(block_rows(width) // 4, 64 * n_groups, width)):
                residuals, edges = grouped(columns_first(values[part][rows]), y[part][rows], n_labels)
                for label in np.flatnonzero(np.diff(edges)):
                    residuals[:, edges[label] : edges[label + 1]] -= mean[label, :, None]
                if weights is not None:
                    residuals *= grouped(np.sqrt(weights[part][rows])[None], y[part][rows], n_labels)[0]
                for group, own in enumerate(np.split(residuals, edges[1:n_groups], axis=1)):
                    scatter[group] += own @ own.T
            return scatter

        size = block_rows(width)
        with np.errstate(over="ignore", invalid="ignore"):
            parts = map_blocks(
                add_up, max(1, len(y)), size if len(y) <= size else max(size, len(y) // core_count() + 1)
            )
        return cls(np.bincount(y, weights, n_labels).astype(float), mean, np.sum(parts, axis=0))

    def merged(self, other: Self) -> Self:
        count, step = self.count + other.count, other.mean - self.mean
        share = ratio(other.count, count)[:, None]
        between = outer_sums(np.sqrt(self.count[:, None] * share) * step, len(self.scatter))
        return type(self)(count, self.mean + share * step, self.scatter + other.scatter + between)

    def take(self, columns: np.ndarray) -> Self:
        return type(self)(self.count, self.mean[:, columns], self.scatter[:, columns[:, None], columns])

    def by_group(self, by_label: np.ndarray) -> np.ndarray:
        return by_label.reshape(len(self.scatter), -1, *by_label.shape[1:]).sum(axis=1)


@dataclass(frozen=True, eq=False)
class IncompleteRows:
    """Incomplete rows, sorted by label and pattern of missing cells.

    Many rows with one label and pattern are replaced by their mean, which carries their count, and by a few vectors
    of count 0 whose outer products add up to their scatter. So they never outnumber the rows, nor grow without end.
    """

    y: Annotated[np.ndarray, Saved("y")]
    count: Annotated[np.ndarray, Saved("count")]
    points: Annotated[np.ndarray, Saved("points")]

    def groups(self) -> list[np.ndarray]:
        """The positions of each label and pattern."""
        label_bits = (self.y[:, None] >> np.arange(int(self.y.max(initial=1)).bit_length())[::-1]) & 1
        return [rows for _, rows in missing_patterns(np.hstack([label_bits.astype(bool), np.isnan(self.points)]))]

    def moments(self, rows: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """One group's count and mean, and vectors whose outer products add up to its scatter."""
        count, points = self.count[rows, None], self.points[rows]
        origin = points[count.argmax()]
        mean = origin + (count * (points - origin)).sum(axis=0) / count.sum()
        return count.sum(), mean, np.where(count > 0, np.sqrt(count) * (points - mean), points)

    def compressed(self) -> Self:
        groups, y, count, points = self.groups(), self.y, self.count.copy(), self.points.copy()
        for at, rows in enumerate(groups):
            if len(rows) > points.shape[1]:
                total, mean, vectors = self.moments(rows)
                observed = np.flatnonzero(~np.isnan(mean))
                groups[at] = kept = rows[: len(observed) + 1]
                count[kept], count[kept[0]], points[kept[0]] = 0, total, mean
                points[kept[1:, None], observed] = np.linalg.qr(vectors[:, observed], mode="r")
        order = np.concatenate([np.empty(0, dtype=np.int64), *groups])
        return type(self)(y[order], count[order], points[order])

    def merged(self, other: Self) -> Self:
        return type(self)(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        ).compressed()

    def take(self, columns: np.ndarray) -> Self:
        """These columns, without the rows that have nothing left."""
        points = self.points[:, columns]
        kept = ~np.isnan(points).all(axis=1)
        return type(self)(self.y[kept], self.count[kept], points[kept])


def split_by_completeness(
    values: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    n_labels: int,
    n_groups: int,
    means: np.ndarray | None = None,
) -> tuple[Scatter, IncompleteRows]:
    """The complete rows' moments, and the other rows. A caller that knows all to be complete may give their `means`."""
    gappy = np.isnan(values).any(axis=1) if means is None else np.zeros(len(y), dtype=bool)
    incomplete = IncompleteRows(y[gappy], np.ones(gappy.sum()) if weights is None else weights[gappy], values[gappy])
    if gappy.any():
        values, y, incomplete = values[~gappy], y[~gappy], incomplete.compressed()
        weights = None if weights is None else weights[~gappy]
    means = Moments.of(values, y, n_labels, weights).mean if means is None else means
    return Scatter.of(values, y, means, n_groups, weights), incomplete


@dataclass(frozen=True, eq=False)
class GaussianStatistics(FactorStatistics):
    moments: Annotated[Moments, Saved("moments", Moments)]
    #: These two are kept only where columns are correlated.
    complete: Annotated[Scatter | None, Saved("complete", Scatter)] = None
    incomplete: Annotated[IncompleteRows | None, Saved("fragments", IncompleteRows)] = None

    @classmethod
    def of(cls, rows: Rows, n_groups: int | None) -> Self:
        values, y, n_labels = rows.values, rows.y, rows.layout.n_labels
        moments = Moments.of(values, y, n_labels, rows.weights)
        if n_groups is None:
            return cls(moments)
        complete_means = moments.mean if rows.weights is None and moments.count.sum() == values.size else None
        return cls(moments, *split_by_completeness(values, y, rows.weights, n_labels, n_groups, complete_means))

    def merged(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(mine.merged(theirs) for mine, theirs in pairs if mine is not None))

    def widened(self, layout: Layout, wider: Layout) -> Self:
        moments, complete = self.moments.widened(layout, wider), self.complete
        if complete is None or self.incomplete is None:
            return type(self)(moments)
        count, mean = (relabelled(part, layout, wider) for part in (complete.count, complete.mean))
        scatter = complete.scatter if len(complete.scatter) == 1 else relabelled(complete.scatter, layout, wider)
        incomplete = replace(self.incomplete, y=layout.label_positions(wider)[self.incomplete.y])
        return type(self)(moments, Scatter(count, mean, scatter), incomplete)

    def without_rows(self) -> Self | None:
        if self.incomplete is not None and len(self.incomplete.y):
            return None
        return replace(self, moments=self.moments.without_extremes())

    def correlated(self, columns: np.ndarray) -> tuple[Scatter, IncompleteRows]:
        """The complete and incomplete rows over these columns."""
        assert self.complete is not None
        assert self.incomplete is not None
        return self.complete.take(columns), self.incomplete.take(columns)

    def summary_for(self, factor: Factor) -> Any:
        return self.moments.take(factor.columns) if self.complete is None else self.correlated(factor.columns)
