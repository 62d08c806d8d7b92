"""How often the report's verdict names a planted fault, and how often it doubts a sound table.

`python -m benchmarks.verdict RUNS [FIRST_SEED [FAMILY ...]]` changes the size of the run, its seeds and its families.
The checks were tuned on seeds under 4,000. `Auto` takes minutes a run, so it is run only when it is named.
`python -m benchmarks.verdict real` gives `Auto`'s verdicts on public tables instead, and `... selection` how often
labels that are missing at random are taken for selected.

Unless its maker says otherwise, a table has 600 independent rows, 30% of them ill, and four unit normal columns that
the illness shifts by (1.5, 0.75, 0, 0). A maker's docstring states the size of its fault.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesppl as bp
from bayesppl.decisions import SelectedLabels
from bayesppl.notices import Notice, noting
from bayesppl.reporting.context import ReportContext
from bayesppl.reporting.verdict import Verdict, verdict_on

from .tables import MOST_ROWS, Source, Table, read, set_aside, tuned_on

type Maker = Callable[[np.random.Generator], pd.DataFrame]

ROWS = 600
SHIFT = np.array([1.5, 0.75, 0, 0])
FAMILIES = {"Gaussian": bp.Gaussian, "NaiveBayes": bp.NaiveBayes, "TAN": bp.TAN, "Auto": bp.Auto}
#: Where the fault is planted. The first three are judged on held-out rows. In the first only the fit knows of the
#: fault, so it is saved and loaded.
PLACES = ("training", "judged", "both", "folds")
LEAST_HITS, MOST_FALSE_ALARMS = 0.9, 0.1
LEAST_CLEAN = 0.8
#: No check was changed with these in view. The columns that are dropped are names, or follow from the target.
_UNTOUCHED: list[Source] = [
    ("ISLR", "Default", "default", []),
    ("ISLR", "Wage", "jobclass", ["region", "logwage"]),
    ("ISLR", "Credit", "Student", ["ID"]),
    ("carData", "Mroz", "lfp", ["lwg"]),
    ("carData", "TitanicSurvival", "survived", []),
    ("carData", "Arrests", "released", []),
    ("carData", "Cowles", "volunteer", []),
    ("carData", "Wells", "switch", []),
    ("carData", "Salaries", "rank", []),
    ("carData", "Womenlf", "partic", []),
    ("MASS", "birthwt", "low", ["bwt"]),
    ("MASS", "cats", "Sex", []),
    ("AER", "CreditCard", "card", ["share", "expenditure"]),
    ("AER", "CPS1985", "gender", []),
    ("AER", "Affairs", "gender", []),
    ("AER", "SmokeBan", "smoker", []),
    ("AER", "CollegeDistance", "income", []),
    ("modeldata", "two_class_dat", "Class", []),
]


def patients(ill: np.ndarray, noise: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame(noise + ill[:, None] * SHIFT, columns=list("abcd"))
    return table.assign(state=np.where(ill, "ill", "well"))


def plain(rng: np.random.Generator, prevalence: Any = 0.3, n_rows: int = ROWS) -> pd.DataFrame:
    return patients(rng.random(n_rows) < prevalence, rng.normal(size=(n_rows, 4)))


def subjects(rng: np.random.Generator, sizes: Any = 10, n_subjects: int = 60) -> pd.DataFrame:
    """60 patients of 10 rows, with 80% of the variance between patients."""
    patient = np.arange(n_subjects).repeat(sizes)
    noise = 0.8**0.5 * rng.normal(size=(n_subjects, 4))[patient] + 0.2**0.5 * rng.normal(size=(len(patient), 4))
    table = patients((rng.random(n_subjects) < 0.4)[patient], noise)
    return table.assign(patient=rng.choice(10**6, n_subjects, replace=False)[patient])


def copies(rng: np.random.Generator) -> pd.DataFrame:
    """A fifth of the rows were appended a second time."""
    table = plain(rng)
    return pd.concat([table, table.sample(frac=0.2, random_state=rng)], ignore_index=True)


def counter(rng: np.random.Generator) -> pd.DataFrame:
    """The rows were sorted by label, numbered in the column Obs, and shuffled."""
    return plain(rng).sort_values("state").assign(Obs=np.arange(1, ROWS + 1)).sample(frac=1, random_state=rng)


def sentinel(rng: np.random.Generator) -> pd.DataFrame:
    """1.5% of one column's cells hold 999999."""
    table = plain(rng)
    table.loc[rng.choice(ROWS, 9, replace=False), "b"] = 999999
    return table


def leak(rng: np.random.Generator, hours: float = 10.0) -> pd.DataFrame:
    """The hours of treatment, recorded after the diagnosis, differ by ten standard deviations."""
    table = plain(rng)
    return table.assign(treatment=rng.normal(hours * (table["state"] == "ill")))


def shifted(rng: np.random.Generator) -> pd.DataFrame:
    """45% are ill, and not 30%."""
    return plain(rng, 0.45)


def sites(rng: np.random.Generator, prevalences: tuple[float, ...] = (0.03, 0.5)) -> pd.DataFrame:
    """Two sites, with prevalences of 3% and 50%. The site is no feature."""
    site = rng.integers(len(prevalences), size=ROWS)
    return plain(rng, np.array(prevalences)[site]).assign(site=[f"site {at + 1}" for at in site])


def tails(rng: np.random.Generator) -> pd.DataFrame:
    """The noise is Student's t with three degrees of freedom."""
    return patients(rng.random(ROWS) < 0.3, rng.standard_t(3, (ROWS, 4)))


def uneven_subjects(rng: np.random.Generator) -> pd.DataFrame:
    """100 patients of 1 to 20 rows."""
    return subjects(rng, rng.integers(1, 21, 100), 100)


def visits(rng: np.random.Generator) -> pd.DataFrame:
    """80 patients of 8 rows, each ill at some visits, with half of the variance between patients."""
    patient = np.arange(80).repeat(8)
    noise = 0.5**0.5 * (rng.normal(size=(80, 4))[patient] + rng.normal(size=(640, 4)))
    table = patients(rng.random(640) < rng.beta(1, 2, 80)[patient], noise)
    return table.assign(patient=rng.choice(10**6, 80, replace=False)[patient])


def weighted(rng: np.random.Generator) -> pd.DataFrame:
    """Each row of measurements has a weight, of 5 on average."""
    return plain(rng).assign(n=rng.geometric(0.2, ROWS))


def discrete(rng: np.random.Generator, n_rows: int = ROWS) -> pd.DataFrame:
    """Four yes-or-no columns, so that nearly every row equals others."""
    table = plain(rng, n_rows=n_rows)
    return table.assign(**{name: np.where(table[name] > 0.5, "yes", "no") for name in "abcd"})


def counts(rng: np.random.Generator) -> pd.DataFrame:
    """5,000 discrete rows as a contingency table."""
    return discrete(rng, 5000).value_counts().reset_index(name="n")


def four_labels(rng: np.random.Generator) -> pd.DataFrame:
    label = rng.choice(4, ROWS, p=[0.4, 0.3, 0.2, 0.1])
    return pd.DataFrame(rng.normal(2 * np.eye(4)[label]), columns=list("abcd")).assign(state=label)


def mixed(rng: np.random.Generator) -> pd.DataFrame:
    """Rounded measurements, a category, and a tenth of one column missing at random."""
    table = plain(rng).round(1)
    return table.assign(b=table["b"].mask(rng.random(ROWS) < 0.1), d=rng.choice(list("uvw"), ROWS))


@dataclass(frozen=True)
class Case:
    make: Maker
    #: The same kind of table without the fault, and the places where the fault can exist.
    without: Maker = plain
    places: tuple[str, ...] = PLACES
    #: What a reader would search the verdict for.
    word: str = ""
    fit_options: dict[str, Any] = field(default_factory=dict)
    by: tuple[str, ...] = ()
    #: The families that suit the table, or for a fault, those in which it is one.
    families: tuple[str, ...] = ("Gaussian", "NaiveBayes", "Auto")


_MEASURED = {"features": list("abcd")}
_FOR_LEVELS = ("NaiveBayes", "TAN", "Auto")

#: By the `fault` of the concern that must name them.
FAULTS = {
    "subjects": Case(subjects, lambda rng: subjects(rng, 1, ROWS), word="subject", fit_options=_MEASURED),
    "copies": Case(copies, word="copies"),
    "counter": Case(counter, word="counter"),
    "sentinel": Case(sentinel, word="999999"),
    "leak": Case(leak, lambda rng: leak(rng, 0), word="gives the label away"),
    "prevalence": Case(shifted, places=("training", "judged"), word="prevalence"),
    "group": Case(sites, lambda rng: sites(rng, (0.265, 0.265)), PLACES[1:], "site", _MEASURED, ("site",)),
    "tails": Case(tails, word="tails", families=("Gaussian", "NaiveBayes")),
}
SOUND = {
    "plain": Case(plain),
    "150 rows": Case(lambda rng: plain(rng, n_rows=150)),
    "5,000 rows": Case(lambda rng: plain(rng, n_rows=5000)),
    "a label of 3%": Case(lambda rng: plain(rng, 0.03, 1500)),
    "four labels": Case(four_labels),
    "mixed, with gaps": Case(mixed, families=("NaiveBayes", "Auto")),
    "discrete": Case(discrete, families=_FOR_LEVELS),
    "by 20 sites": Case(lambda rng: sites(rng, (0.3,) * 20), fit_options=_MEASURED, by=("site", "a")),
    "groups": Case(subjects, fit_options={"groups": "patient"}),
    "uneven groups, by them": Case(uneven_subjects, fit_options={"groups": "patient"}, by=("patient",)),
    "groups of both labels": Case(visits, fit_options={"groups": "patient"}),
    "weights": Case(weighted, fit_options={"weights": "n"}),
    "counts": Case(counts, fit_options={"weights": "n"}, families=_FOR_LEVELS),
}


def verdict(case: Case, family: str, place: str, seed: int) -> Verdict:
    rng = np.random.default_rng(seed)
    training = (case.without if place == "judged" else case.make)(rng)
    judged = training if place == "folds" else (case.without if place == "training" else case.make)(rng)
    with noting(hold=Notice):
        fit = bp.fit(FAMILIES[family](), training, "state", seed=seed, draws=50, progress=False, **case.fit_options)
    if place == "training":
        with tempfile.TemporaryDirectory() as folder:
            fit.save(Path(folder) / "fit.nc")
            fit = bp.load(Path(folder) / "fit.nc")
    with noting(hold=Notice):
        context = ReportContext.of(fit, bp.MinError(), judged, 5 if place == "folds" else None, seed)
    return verdict_on(context, case.by)


def hit_rate(fault: str, family: str, place: str, seeds: Iterable[int]) -> float:
    """The share of verdicts that name the fault, exactly once. One that the fit has handled is named in a statement."""
    case = FAULTS[fault]
    verdicts = (verdict(case, family, place, seed) for seed in seeds)
    found = ([c.text for c in (*own.concerns, *own.statements) if c.fault == fault] for own in verdicts)
    return float(np.mean([len(texts) == 1 and case.word in texts[0] for texts in found]))


def false_alarms(kind: str, family: str, place: str, seeds: Iterable[int]) -> list[set[str]]:
    """For each sound table, the faults that its verdict claims."""
    return [{concern.fault for concern in verdict(SOUND[kind], family, place, seed).concerns} for seed in seeds]


def show_hits(seeds: range, families: Iterable[str]) -> None:
    print(f"Verdicts that name the fault, of {len(seeds)}, by where it is\n{'':24}", *(f"{at:>9}" for at in PLACES))
    least = 1.0
    for fault, case in FAULTS.items():
        for family in (family for family in families if family in case.families):
            rates = {place: hit_rate(fault, family, place, seeds) for place in case.places}
            cells = (f"{rates[place]:9.0%}" if place in rates else f"{'–':>9}" for place in PLACES)
            print(f"{fault:12}{family:12}", *cells, flush=True)
            least = min(least, *rates.values())
    print(f"Lowest: {least:.0%}; target at least {LEAST_HITS:.0%} {'met' if least >= LEAST_HITS else 'MISSED'}")


def show_false_alarms(seeds: range, families: Iterable[str]) -> None:
    print(f"Sound tables that are doubted, of {len(seeds)}\n{'':36} {'held out':>9} {'folds':>9}")
    doubted: list[bool] = []
    for kind, case in SOUND.items():
        for family in (family for family in families if family in case.families):
            runs = [false_alarms(kind, family, place, seeds) for place in ("both", "folds")]
            claimed = Counter(fault for run in runs for faults in run for fault in faults)
            cells = (f"{np.mean([*map(bool, run)]):9.0%}" for run in runs)
            print(f"{kind:24}{family:12}", *cells, "", ", ".join(f"{k} {n}" for k, n in claimed.items()), flush=True)
            doubted += [bool(faults) for run in runs for faults in run]
    rate = np.mean(doubted)
    outcome = "met" if rate <= MOST_FALSE_ALARMS else "MISSED"
    print(f"All {len(doubted):,}: {rate:.1%}; target at most {MOST_FALSE_ALARMS:.0%} {outcome}")


def show_real_tables(tables: Iterable[Table]) -> None:
    """Of at most 1,500 rows, 60% train. The loss agrees if the 90% interval of its gap from the expected holds 0."""
    clean = []
    for name, features, labels in tables:
        rows = features.assign(label=labels).sample(frac=1, random_state=0)[:1500]
        training, judged = rows[: int(0.6 * len(rows))], rows[int(0.6 * len(rows)) :]
        with noting(hold=Notice):
            fit = bp.fit(bp.Auto(), training, "label", seed=0, draws=50, progress=False)
            context = ReportContext.of(fit, bp.MinError(), judged, None, 0)
        outcome, found = context.outcome, verdict_on(context)
        gap = outcome.sample.mean(outcome.loss - outcome.expected_loss, -1, 1, 0.9)
        agrees = gap.lower <= 0 <= gap.upper
        clean += [not found.concerns] * bool(agrees)
        faults = ", ".join(dict.fromkeys(concern.fault for concern in found.concerns)) or "clean"
        print(f"{name:18}{len(judged):5} rows  {'agrees' if agrees else 'differs':8} {faults}", flush=True)
    met = "met" if np.mean(clean) >= LEAST_CLEAN else "MISSED"
    print(f"Clean where the loss agrees: {sum(clean)} of {len(clean)}; target at least {LEAST_CLEAN:.0%} {met}")


def show_selection(runs: int = 200) -> None:
    """Each run hides 10% to 70% of a public table's labels at random, and invents a current policy from one column."""
    alarms = []
    for source in _UNTOUCHED[:10]:
        name, features, labels = read(source, 1500)
        rng, first = np.random.default_rng(0), features.iloc[:, 0]
        today = 1 * (pd.factorize(first, sort=True)[0] >= first.nunique() / 2)
        with noting(hold=Notice):
            prediction = bp.fit(bp.NaiveBayes(), features[::3], labels[::3], seed=0, draws=10).predict(features)
            for _ in range(runs):
                seen = np.where(rng.random(len(labels)) < rng.uniform(0.1, 0.7), None, labels)
                result = bp.evaluate(prediction, seen, against=today, unlabelled="drop")
                alarms.append(any(isinstance(notice, SelectedLabels) for notice in result.notices))
        print(f"{name:18}{sum(alarms[-runs:])} of {runs}", flush=True)
    print(f"Taken for selected: {sum(alarms)} of {len(alarms):,}; the stated rate is at most 0.5%")


def main(runs: int | str = 10, first_seed: int | str = 4000, *families: str) -> None:
    if runs == "selection":
        show_selection()
        return
    if runs == "real":
        untouched = (read(source, MOST_ROWS) for source in _UNTOUCHED)
        for title, tables in (("Never tuned on", untouched), ("Tuned on", chain(tuned_on(), set_aside()))):
            print(title)
            show_real_tables(tables)
        return
    seeds = range(int(first_seed), int(first_seed) + int(runs))
    families = families or tuple(family for family in FAMILIES if family != "Auto")
    show_hits(seeds, families)
    show_false_alarms(seeds, families)


if __name__ == "__main__":
    main(*sys.argv[1:])
