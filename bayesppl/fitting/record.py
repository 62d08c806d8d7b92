"""Everything that a fit consists of, and how rows create it."""

import hashlib
import json
import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..data import (
    Design,
    Doubt,
    Layout,
    Mislabelling,
    Overlap,
    Ranges,
    Rows,
    RowSketch,
    TableReading,
    UnknownLevels,
    UserTable,
    bounded_sample,
    correlation_of_scores,
    count_copies,
    hash_rows,
    independent_label_counts,
    settled,
    with_correlation,
    with_correlation_across_subjects,
)
from ..densities import (
    Density,
    Gaps,
    HeldOut,
    JoinsRows,
    ModelsLabel,
    Options,
    Posterior,
    ReadsCells,
    Summarised,
    SummarisedDensity,
    SumsOutLabels,
    class_prior_doubts,
    density_state,
    identity_of,
    learned_posterior,
)
from ..errors import InputError
from ..notices import notify, noting
from ..prediction import LabelShares
from ..storage import Flattened, state_of
from ..wording import joined
from .correction import Correction, correction_draws
from .imperfect_labels import UnlabelledUsed, learned_with_labels_summed_out, unmixed
from .populations import counts_by_population, population_codes
from .table import UnreadColumns

#: Real tables hold a few duplicated records, which say nothing about how the rows were split.
TELLING_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class FitRecord:
    density: Density
    posterior: Posterior
    options: Options
    #: The rows of each label, counted by their frequencies. All zero where the parameters were known, not learned.
    label_counts: np.ndarray
    fixed_prior: np.ndarray | None = None
    #: The training rows, unless sufficient statistics stand in for them.
    rows: Rows | None = None
    sketch: RowSketch = field(default_factory=lambda: RowSketch(np.empty(0, np.uint64)))
    #: How the command line read the training file, so that later files are read alike.
    file_reading: dict[str, Any] = field(default_factory=dict)
    #: From the saved file, so that a rule still knows its fit after the way to compute this changes.
    saved_fingerprint: str | None = None
    reading: TableReading = field(default_factory=TableReading)
    doubts: tuple[Doubt, ...] = ()
    #: How many of the rows are copies of others.
    n_copies: float = 0
    gaps: Gaps | None = None
    #: With groups: the counts behind the class prior, and the correlation that `per=` allows for.
    share_counts: np.ndarray | None = None
    score_correlation: float | None = None
    #: A bounded sample of the training rows, where statistics stand in for them and a correction may need some.
    sample: Rows | None = None
    #: None unless held-out rows contradict the density.
    correction: Correction | None = None
    #: The training rows as if they were new. They are not saved, since `held_out_of` can work them out again.
    held_out: HeldOut | None = None
    #: Some training rows with the table's other columns, for `check`. They stay in this process.
    unread: UnreadColumns | None = None
    #: Of the training columns, which tell a broken feed. Files of earlier releases lack them.
    ranges: Ranges | None = None
    #: Under `class_prior_by` or with unknown labels: the independent rows, over (population, label).
    population_counts: np.ndarray | None = None
    #: Set where this is a policy's own copy of a fit, which keeps nothing of single training rows.
    policy_id: str | None = None
    #: What such a copy still knows of those rows: how many subjects they had, and whether they had times.
    forgotten_subjects: int | None = None
    forgotten_times: bool = False

    @property
    def layout(self) -> Layout:
        return self.posterior.layout

    @property
    def n_rows(self) -> int:
        return math.ceil(self.label_counts.sum() * (1 - 1e-12))

    @property
    def n_labelled(self) -> float:
        """The training rows that had a label, by their weights."""
        if self.rows is None or (recording := self.rows.design.recording) is None:
            return self.n_rows
        return float(self.rows.design.seen(len(self.rows)) @ recording.labelled)

    @property
    def n_subjects(self) -> int | None:
        """None without groups."""
        subjects = None if self.rows is None else self.rows.design.subjects
        return self.forgotten_subjects if subjects is None else int(subjects.max()) + 1

    @property
    def design(self) -> Design | None:
        """None if the rows were not kept."""
        return None if self.rows is None else self.rows.design

    @property
    def shares_time(self) -> bool:
        """Whether the training subjects shared a time. A policy knows only that they had one."""
        if self.rows is None:
            return self.forgotten_times and self.forgotten_subjects is not None
        return self.rows.design.shared is not None

    @property
    def has_times(self) -> bool:
        return self.forgotten_times if self.rows is None else self.rows.design.times is not None

    @property
    def _prior_counts(self) -> np.ndarray:
        return self.label_counts if self.share_counts is None else self.share_counts

    @cached_property
    def shares(self) -> LabelShares:
        if self.fixed_prior is not None:
            return LabelShares(self.fixed_prior, fixed=True)
        if isinstance(self.posterior, ModelsLabel) and (own := self.posterior.label_shares()) is not None:
            return LabelShares(own, self.posterior.label_share_draws if self.posterior.n_draws else None)
        if self.sums_out_labels:
            drawn = self._all_populations(self.population_draws)
            return LabelShares(drawn.mean(axis=0), (lambda: drawn) if self.posterior.n_draws else None)
        counts = self._prior_counts
        if self.options.estimate != "posterior":
            return LabelShares(counts / counts.sum())
        draws = partial(_share_draws, counts + 1, self.posterior.n_draws, self.options.seed)
        return LabelShares((counts + 1) / (counts + 1).sum(), draws)

    @property
    def sums_out_labels(self) -> bool:
        return isinstance(self.posterior, SumsOutLabels)

    @cached_property
    def population_draws(self) -> np.ndarray:
        """The label shares, over (draw or 1, population, label)."""
        if isinstance(self.posterior, SumsOutLabels):
            shares, unmixing = self.posterior.label_draws().shares, self.reading.unmixing
            return shares if unmixing is None else unmixed(shares, unmixing, 0.5 / self.n_rows)
        assert self.population_counts is not None
        if not self.posterior.n_draws:
            return self.population_shares[None]
        each = enumerate(self.population_counts + 1)
        return np.stack([_share_draws(own, self.posterior.n_draws, self.options.seed + at) for at, own in each], axis=1)

    @cached_property
    def population_shares(self) -> np.ndarray:
        """Their mean, over (population, label)."""
        if self.sums_out_labels:
            return self.population_draws.mean(axis=0)
        assert self.population_counts is not None
        counts = self.population_counts + (1 if self.options.estimate == "posterior" else 1e-300)
        return counts / counts.sum(axis=1, keepdims=True)

    def _all_populations(self, shares: np.ndarray) -> np.ndarray:
        """From (..., population, label) to (..., label)."""
        assert self.population_counts is not None
        return self.population_counts.sum(axis=1) @ shares / self.population_counts.sum()

    def shares_of(self, table: UserTable) -> LabelShares:
        """Of new rows. One that is of no known population gets those of all together."""
        if self.reading.class_prior_by is None:
            return self.shares
        codes, each = population_codes(table, self.reading), self.population_shares

        def draws() -> np.ndarray:
            drawn = self.population_draws
            return np.concatenate([drawn, self._all_populations(drawn)[:, None]], axis=1)

        by_row = np.vstack([each, self._all_populations(each)])[codes]
        mean = by_row.mean(axis=0) if len(codes) else self.shares.mean
        return LabelShares(mean, draws if self.posterior.n_draws else None, by_row=by_row, populations=codes)

    @cached_property
    def mislabelling(self) -> Mislabelling | None:
        """As the fit now believes it. A learned rate has the Beta distribution of its draws' mean and variance."""
        if self.reading.unmixing is not None:
            return self.reading.unmixing
        if (prior := self.reading.mislabelling) is None or not isinstance(self.posterior, SumsOutLabels):
            return None
        return prior.given_draws(self.posterior.label_draws().rates)

    @cached_property
    def drawn_curves(self) -> np.ndarray:
        """The correction's coefficients, for each of the posterior's draws."""
        assert self.correction is not None
        return correction_draws(self.correction, self.posterior.n_draws, self.options.seed)

    @cached_property
    def narrower(self) -> "dict[tuple[str, ...], FitRecord]":
        """What `without_features` has made of it so far."""
        return {}

    def design_in_words(self) -> list[str]:
        """What the fit made of groups, weights, time and gaps, a sentence each."""
        reading, sentences = self.reading, []
        if self.rows is not None and self.n_subjects is not None:
            whose = "" if reading.groups is None else f" in {reading.groups}"
            sentence = f"Groups: {self.n_subjects:,}{whose}."
            if reading.groups in self.layout.named("covariate"):
                sentence += " The density models them itself."
            elif self.posterior.has_density:
                also = " and neighbours in time being alike" if self.rows.design.alike_both_ways else ""
                sentence += (
                    f" With a correlation of {self.rows.design.correlation:.2f} within a group{also}, the rows are "
                    f"worth {self.rows.label_counts.sum():,.0f} independent ones."
                )
            sentences.append(sentence)
        if reading.weights is not None:
            sentences.append(f"Weights: {reading.weights}.")
        if self.rows is not None and self.has_times:
            sentence = f"Time: {reading.time or 'as given'}."
            if self.n_subjects is None and self.rows.design.correlation:
                worth = self.rows.label_counts.sum()
                sentence += f" Neighbours are alike, so the rows are worth {worth:,.0f} independent ones."
            sentences.append(sentence)
        if self.rows is not None and (recording := self.rows.design.recording) and not recording.labelled.all():
            count = float(self.rows.design.seen(len(self.rows))[~recording.labelled].sum())
            told = f"Rows without a label: {count:,.0f}."
            sentences.append(str(UnlabelledUsed(count, recording.trust)) if recording.judges_trust else told)
        if self.mislabelling is not None:
            wrong = self.mislabelling.in_words(self.layout.labels)
            sentences.append(f"Recorded as another label: {wrong}. Probabilities are of the true label.")
        if reading.class_prior_by is not None:
            sentences.append(f"Each value of {reading.class_prior_by} has a class prior of its own.")
        if reading.codes:
            codes = [f"{code:.10g} in {name}" for name, code in reading.codes]
            sentences.append(f"Read as missing: {joined(codes, 12)}.")
        if self.gaps is not None:
            gappy = [self.layout.names[table.column] for table in self.gaps.tables]
            sentences.append(f"A missing cell is evidence in: {joined(gappy, 12)}.")
        return sentences

    @cached_property
    def reads_cells(self) -> bool:
        """Asking a protocol takes as long as scoring a row."""
        return isinstance(self.posterior, ReadsCells)

    def encoding(self) -> AbstractContextManager[Any]:
        """Within it, a new level is said to count as missing only if it will."""
        return noting(hold=UnknownLevels if self.reads_cells else ())

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        with self.encoding():
            return self.layout.encode(frame)

    def table(self, data: Any) -> UserTable:
        """A user's rows to score."""
        return UserTable.of(data, self.reading, self.layout.named("feature", "covariate"))

    @cached_property
    def fingerprint(self) -> str:
        if self.saved_fingerprint is not None:
            return self.saved_fingerprint
        kept = None if self.rows is None else [self.rows.values, self.rows.y]
        content: list[Any] = [density_state(self.density), self.layout.state(), self.options.estimate, self.fixed_prior]
        content += [self.label_counts, kept, identity_of(self.posterior)]
        if self.rows is not None and not (self.rows.design.plain and self.gaps is None):
            content += [state_of(self.rows.design), self.reading.informative]
        if self.population_counts is not None:
            content += [self.population_counts, list(self.reading.populations)]
        if self.correction is not None:
            content.append(state_of(self.correction))
        flat = Flattened.of(content)
        digest = hashlib.sha256(json.dumps(flat.outline).encode())
        draws = [variable.values for tree in flat.trees for variable in tree["posterior"].data_vars.values()]
        for array in [*flat.arrays, *draws]:
            digest.update(array.tobytes())
        return digest.hexdigest()[:32]


def _share_draws(concentration: np.ndarray, n_draws: int, seed: int) -> np.ndarray:
    # A stream of its own, independent of the density's draws from the same seed.
    return np.random.default_rng([seed, 0x5A4E]).dirichlet(concentration, n_draws)


def train(
    density: Density,
    rows: Rows,
    options: Options,
    fixed_prior: np.ndarray | None,
    reading: TableReading | None = None,
    doubts: tuple[Doubt, ...] = (),
) -> FitRecord:
    grouped, layout = rows.design.groups is not None, rows.layout
    rows = rows.as_recorded()
    hashes = hash_rows(rows)
    rows, reading, found = settled(rows, replace(reading or TableReading(), unmixing=None), hashes)
    notify(*found)
    if len(rows) < len(hashes):
        hashes = hash_rows(rows)
    # More rows change what is learned about subjects, time, gaps and labels, which no statistics could follow.
    keeps_rows = grouped or rows.design.times is not None or bool(reading.informative) or reading.needs_recording
    if keeps_rows or not isinstance(density, SummarisedDensity):
        rows = replace(rows, values=np.array(rows.values, order="C"))  # They may be a view of the user's frame.
    if fixed_prior is not None and reading.class_prior_by is not None:
        raise InputError("class_prior fixes the label shares, and class_prior_by learns them. Give only one.")
    if fixed_prior is not None or reading.class_prior_by is not None:
        notify(*class_prior_doubts(density))
    rows, n_copies = discounted(rows, reading), count_copies(rows, hashes)
    alike = grouped or rows.design.correlation > 0
    by_population: np.ndarray | None
    share_counts: np.ndarray | None
    if (recording := rows.design.recording) is not None and recording.latent:
        rows = replace(rows, layout=layout, y=recording.stand_ins)
        posterior, gaps, rows, label_counts, by_population = learned_with_labels_summed_out(
            density, rows, reading, options
        )
        share_counts = by_population.sum(axis=0)
    else:
        gaps = Gaps.learned(rows, reading.informative, options) if reading.informative else None
        posterior, label_counts = learned_posterior(density, rows, options), rows.times_seen
        by_population = None if reading.class_prior_by is None else counts_by_population(rows)
        share_counts = independent_label_counts(rows.y, layout.n_labels, rows.design) if alike else None
    keeps_rows = keeps_rows or not isinstance(posterior, Summarised)
    return FitRecord(
        density,
        posterior,
        options,
        label_counts,
        fixed_prior,
        rows if keeps_rows else None,
        RowSketch.of(hashes, rows.design.frequencies),
        reading=reading,
        doubts=latest_doubts(*doubts, *found),
        n_copies=n_copies,
        ranges=None if sparse.issparse(rows.values) else Ranges.of(rows.values),
        gaps=gaps,
        share_counts=share_counts,
        score_correlation=_score_correlation(posterior, gaps, rows) if grouped else None,
        sample=bounded_sample(rows) if options.corrects and not keeps_rows else None,
        population_counts=by_population,
    )


def latest_doubts(*doubts: Doubt) -> tuple[Doubt, ...]:
    """A later one replaces what was known on the same topic."""
    return tuple({doubt.topic: doubt for doubt in doubts}.values())


def discounted(rows: Rows, reading: TableReading) -> Rows:
    """With the correlation of a subject's or a stretch's rows, unless the density itself models those."""
    column = reading.time if rows.design.groups is None else reading.groups
    modelled = rows.layout.named("covariate")
    if column not in modelled:
        rows = with_correlation(rows)
    elif rows.design.groups is not None:
        rows = with_correlation_across_subjects(rows)
    return replace(rows, design=replace(rows.design, shared=None)) if reading.time in modelled else rows


def _score_correlation(posterior: Posterior, gaps: Gaps | None, rows: Rows) -> float | None:
    """None if it cannot be learned, or would not be used."""
    assert rows.design.subjects is not None
    if not isinstance(posterior, JoinsRows) or np.bincount(rows.design.subjects, rows.design.frequencies).max() < 2:
        return None
    correlation = posterior.score_correlation(rows)
    if gaps is not None:
        correlation = np.fmax(correlation, correlation_of_scores(gaps.log_density(rows.values), rows.y, rows.design))
    return float(np.nan_to_num(correlation, nan=1.0))


def independent_training_rows(record: FitRecord) -> float:
    """How many independent rows would have told the fit as much about the label shares."""
    if record.share_counts is not None:
        return float(record.share_counts.sum())
    # Copies, or weights on measurements, add nothing, and uneven ones take away. A fit may not have kept them, so they
    # are taken to be geometric: with mean m, Kish's effective size is then that of the records over 2 − 1 / m.
    n_records = max(record.n_rows - record.n_copies, 1)
    return n_records / (2 - n_records / record.n_rows) if record.n_rows else 0.0


def training_overlap(record: FitRecord, rows: Rows) -> Overlap | None:
    if not len(record.sketch.smallest):
        return None
    sketch = record.sketch
    context = np.array([column.role == "context" for column in record.layout.columns])
    if context.any() and record.rows is not None and np.isnan(rows.values[:, context]).all():
        hidden = record.rows.without_context()
        sketch = RowSketch.of(hash_rows(hidden), hidden.design.frequencies)
    n_originals = max(record.n_rows - record.n_copies, 1)
    return Overlap.of("training", sketch, n_originals, hash_rows(rows), rows.design.frequencies)
