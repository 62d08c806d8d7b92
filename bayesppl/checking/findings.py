"""What a check found, and how it shows itself."""

import html
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..results import Result
from ..wording import amount, counted, cut_short, joined, name, percent
from .bins import ReplicateBins

#: The findings that a check prints, and those of them that it prints with their code.
_MOST_SHOWN = 8
_MOST_MENDS = 3
_FIELDS = ("kind", "columns", "labels", "cost", "statistic", "observed", "expected", "mend", "family")


@dataclass(frozen=True)
class CheckFinding:
    kind: str
    columns: tuple[str, ...]
    #: The clearest first. The figures are of that one.
    labels: tuple[Any, ...]
    cost: float
    #: A clause such as "age is skewed to the right".
    fault: str
    statistic: str
    observed: float
    expected: float
    mend: str
    family: str | None = None

    def __str__(self) -> str:
        first, *others = map(name, self.labels)
        among = "" if self.statistic.startswith(f"share of {first} where") else f"within label {first}, "
        alike = f" The same goes for {joined(others, 4)}." if others else ""
        return (
            f"{self.fault}: {among}the {self.statistic} is {self._written(self.observed)} in the rows and "
            f"{self._written(self.expected)} in the model.{alike}"
        )

    def _written(self, figure: float) -> str:
        if self.statistic.startswith("share"):
            return percent(figure)
        in_units = self.statistic in ("mean", "standard deviation")
        return amount(figure) if in_units else f"{round(figure, 2) + 0.0:,g}".replace("-", "−")


class Check(Result):
    """What is wrong with a fit's density, what that costs, and how to mend it. Made by `Fit.check`.

    Attributes
    ----------
    findings : tuple
        The costliest comes first, and `str` gives each as a sentence. Each has a `kind`, the `columns` and `labels`
        that it concerns, and a `cost`: about how much held-out log loss, in nats a row, mending it alone would save.
        `observed` and `expected` are its `statistic` in the rows and in the model, for the first of its labels. `mend`
        is PyMC code for a declared density, and `family` is a built-in family that would do instead, or None.
    log_loss : float
        The model's own held-out log loss, in nats a row, which the costs are parts of.
    n_rows : int
        How many rows were checked.
    looked_for : tuple of str
        Those of "shapes", "dependence", "curves", "interactions" and "omitted columns" that could be checked.
    """

    findings: tuple[CheckFinding, ...]
    log_loss: float
    n_rows: int
    looked_for: tuple[str, ...]
    _limits: tuple[str, ...]
    _worst_columns: tuple[ReplicateBins, ...]

    def __init__(
        self,
        findings: Iterable[CheckFinding],
        log_loss: float,
        n_rows: int,
        looked_for: list[str],
        limits: list[str],
        worst_columns: Iterable[ReplicateBins] = (),
    ) -> None:
        ranked = tuple(sorted(findings, key=lambda finding: (-round(finding.cost, 4), finding.kind == "misfit")))
        self._set(findings=ranked, log_loss=log_loss, n_rows=n_rows, looked_for=tuple(looked_for))
        self._set(_limits=tuple(limits), _worst_columns=tuple(worst_columns))

    def to_pandas(self) -> pd.DataFrame:
        """The findings as a table.

        Returns
        -------
        DataFrame
            A row for each finding, the costliest first, and a column for each of its fields.
        """
        lines = [[getattr(finding, column) for column in _FIELDS] for finding in self.findings]
        return pd.DataFrame(lines, columns=_FIELDS).astype(dict.fromkeys(["cost", "observed", "expected"], float))

    def _display(self) -> tuple[str, list[str], None]:
        found = counted(len(self.findings), "finding") if self.findings else "no findings"
        found = found if self.looked_for else "nothing could be checked"
        sentences = [f"It looked at {joined(self.looked_for)}."] if self.looked_for and not self.findings else []
        if self.findings:
            sentences.append(f"The held-out log loss is {self.log_loss:.3f}. A cost is what a mend would save of that.")
        if shortened := cut_short(_MOST_SHOWN, len(self.findings), "findings", "costliest"):
            sentences.append(f"{shortened}to_pandas() has them all.")
        return f"Check of {counted(self.n_rows)}: {found}", [*sentences, *self._limits], None

    def _entries(self) -> Iterable[tuple[str, str, str]]:
        """Each finding's heading, sentence and code."""
        for rank, finding in enumerate(self.findings[:_MOST_SHOWN], 1):
            code = finding.mend + (
                f"\n# A built-in family that allows for it is {finding.family}." if finding.family else ""
            )
            yield f"{rank}. {finding.kind}, cost {finding.cost:.3f}", str(finding), code if rank <= _MOST_MENDS else ""

    def __repr__(self) -> str:
        parts = [super().__repr__()]
        for heading, sentence, code in self._entries():
            lines = [heading, textwrap.indent(textwrap.fill(sentence, 100), "   "), textwrap.indent(code, "       ")]
            parts.append("\n".join(filter(None, lines)))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        entries = "".join(
            f"<p><strong>{html.escape(heading)}</strong><br>{html.escape(sentence)}</p>"
            + (f"<pre>{html.escape(code)}</pre>" if code else "")
            for heading, sentence, code in self._entries()
        )
        return f"{super()._repr_html_().removesuffix('</div>')}{entries}</div>"


def worst_columns_of(check: Check) -> tuple[ReplicateBins, ...]:
    """The few that lie furthest from their replicates, be it by chance or not."""
    return check._worst_columns
