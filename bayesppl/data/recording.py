"""What was recorded of the training rows' labels, where that is not simply the truth in one population."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from ..numerics import log_of
from ..storage import Saved
from .mislabelling import Mislabelling

NO_LABEL = -1


@dataclass(frozen=True, eq=False)
class Recording:
    #: Each row's recorded label as a position, or NO_LABEL.
    labels: Annotated[np.ndarray, Saved("labels")]
    #: Each row's population as a position among so many. Each has label shares of its own.
    populations: Annotated[np.ndarray, Saved("populations")]
    n_populations: Annotated[int, Saved("n_populations")]
    mislabelling: Annotated[Mislabelling, Saved("mislabelling", Mislabelling)]
    #: The power on the likelihood of a row without a label, from 0 to 1. It is learned in training.
    trust: Annotated[float, Saved("trust")] = 1.0

    @property
    def labelled(self) -> np.ndarray:
        return self.labels != NO_LABEL

    @property
    def n_labels(self) -> int:
        return len(self.mislabelling.table)

    @property
    def latent(self) -> bool:
        """Whether some row's true label is unknown."""
        return bool(self.mislabelling.rates.any() or not self.labelled.all())

    @property
    def judges_trust(self) -> bool:
        """Whether some rows have no label, and two labels have enough rows to say how far those can be trusted."""
        return bool(not self.labelled.all() and (np.bincount(self.labels[self.labelled]) > 1).sum() > 1)

    @property
    def codes(self) -> np.ndarray:
        """The recorded labels, with "none" as one more after the last."""
        return np.where(self.labelled, self.labels, self.n_labels)

    @property
    def stand_ins(self) -> np.ndarray:
        """A valid label for every row, for code that needs one and learns nothing from it."""
        return np.where(self.labelled, self.labels, np.arange(len(self.labels)) % self.n_labels)

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, labels=self.labels[rows], populations=self.populations[rows])

    def after(self, earlier: Self | None, y: np.ndarray) -> Self:
        """With earlier rows before these. `y` holds their labels among these rows' own, and is a guess for a blank."""
        labels = y if earlier is None else np.where(earlier.labelled, y, NO_LABEL)
        populations = np.zeros(len(y), np.int64) if earlier is None else earlier.populations
        return replace(
            self, labels=np.append(labels, self.labels), populations=np.append(populations, self.populations)
        )

    def log_weights(self, shares: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """log P(true label, and what was recorded), over (..., row, label).

        `shares` are over (..., population, label), and the `rates` of mislabelling over (..., label).
        """
        chances = log_of(self.mislabelling.confusion(rates)).mT
        chances = np.concatenate([chances, np.zeros_like(chances[..., :1, :])], axis=-2)  # For NO_LABEL.
        return log_of(shares).take(self.populations, axis=-2) + chances.take(self.labels, axis=-2)

    def by_population(self, counts: np.ndarray) -> np.ndarray:
        """From (row, label) to (population, label)."""
        return np.column_stack([np.bincount(self.populations, own, self.n_populations) for own in counts.T])

    def wrong_and_right(self, counts: np.ndarray) -> np.ndarray:
        """From (row, true label) to (true label, wrong or right), among the rows that have a label."""
        table = (self.labels == np.arange(self.n_labels)[:, None]) @ counts
        return np.column_stack([(table.sum(axis=0) - np.diag(table)).clip(min=0), np.diag(table)])
