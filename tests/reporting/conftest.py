from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp
from bayesppl.notices import Notice, noting
from bayesppl.reporting.context import ReportContext


class Page(HTMLParser):
    """A written report: its tags, its words, and its tables by caption."""

    def __init__(self, path):
        super().__init__()
        self.source = path.read_text(encoding="utf-8")
        self.tags, self.tables, self._words, self._marks = [], {}, [], {}
        self.feed(self.source)
        self.text = self._since(0)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._marks[tag] = len(self._words)
        if tag == "tr":
            self._rows.append([])

    def handle_endtag(self, tag):
        if tag == "figcaption":
            self._rows = self.tables[self._since(self._marks[tag])] = []
        elif tag in ("td", "th"):
            self._rows[-1].append(self._since(self._marks[tag]))
        elif tag == "section" and not hasattr(self, "top"):
            self.top = self._since(self._marks[tag])

    def handle_data(self, data):
        self._words.append(data)

    def _since(self, mark):
        return " ".join(" ".join(self._words[mark:]).split())


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    def write(fit, rule, data, **options):
        return Page(bp.report(fit, rule, data, tmp_path_factory.mktemp("report") / "report.html", **options))

    return write


@pytest.fixture(scope="session")
def judge():
    def context(fit, rule, data, folds=None, **options):
        with noting(hold=Notice):  # As in `report`, they go to the verdict.
            return ReportContext.of(fit, rule or bp.MinError(), data, folds, 0, **options)

    return context


@pytest.fixture(scope="session")
def loans():
    def make(n, seed):
        rng = np.random.default_rng(seed)
        bad = rng.random(n) < 0.3
        columns = {"debt": rng.normal(2.0 * bad), "noise": rng.normal(size=n), "state": np.where(bad, "bad", "good")}
        return pd.DataFrame(
            columns | {"amount": rng.uniform(100, 1000, n), "branch": rng.choice(["north", "south"], n)}
        )

    return make


@pytest.fixture(scope="session")
def fit(loans):
    return bp.fit(bp.Gaussian(), loans(600, 0), "state", features=["debt", "noise"], seed=1, draws=100, progress=False)


@pytest.fixture(scope="session")
def monitored(tmp_path_factory):
    def write(result, **options):
        return Page(bp.monitoring_report(result, tmp_path_factory.mktemp("monitoring") / "page.html", **options))

    return write


@pytest.fixture(scope="session")
def awkward_case():
    """A fit, a rule and new rows of ten labels. All their names are markup, mathematics, Chinese or very long."""
    labels = ["<script>alert(1)</script>", "</svg><img src=x>", r"$\a$", "_好瓜", "{{ 7*7 }}", "W" * 300, *"ABCD"]
    rng, y = np.random.default_rng(0), np.arange(400) % 10
    rows = pd.DataFrame({'<b id="x">': rng.normal(y), "含糖率": rng.normal(y % 3), "<i>": np.array(labels)[y]})
    rows["<u>"] = rng.choice(["<hr>", "M" * 200], 400)
    fit = bp.fit(bp.NaiveBayes(), rows[:200], "<i>", seed=1, draws=25, progress=False)
    return fit, bp.Reject(min_proba=0.5, action="<em>"), rows[200:]


@pytest.fixture(scope="session")
def awkward(written, awkward_case):
    return written(*awkward_case, by="<u>", title="</title><iframe>")


@pytest.fixture(scope="session")
def awkward_monitoring(monitored, awkward_case):
    fit, rule, rows = awkward_case
    periods = {
        "<hr>": rows,
        "M" * 200: rows.assign(**{'<b id="x">': rows['<b id="x">'] + 5}),
        "<script>alert(1)</script>": pd.concat([rows, *[rows[::10]] * 5]),
    }
    result = bp.monitor(fit, rule, pd.concat(periods, names=["when"]), reference=rows, by="when")
    return monitored(result, title="</title><iframe>")
