import io
import warnings

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import bayesppl as bp
from bayesppl import plot
from bayesppl.notices import Notice, noting
from bayesppl.plot import style

# As mathematics, each of these would fail to parse.
LABELS = [r"$\a$", r"_$\b$", *(f"kind {letter}" for letter in "CDEFGHIJ")]
FEATURES = [r"$\x$", r"_$\z$"]
OF_EVALUATIONS = {"calibration", "confusion", "decision_curve", "error_reject", "risk_by_prior", "roc"}


@pytest.fixture(scope="module", params=[2, 10])
def draw(request):
    rng = np.random.default_rng(0)
    y = np.arange(200) % request.param
    rows = pd.DataFrame(rng.normal(size=(200, 2)) + 2 * np.c_[np.cos(y), np.sin(y)], columns=FEATURES)
    rows["target"] = np.array(LABELS)[y]
    fit = bp.fit(bp.Gaussian(), rows, "target", seed=1, draws=20, chains=1)
    evaluation = bp.evaluate(fit.predict(rows), rows["target"])
    arguments = {"network": [bp.fit(bp.TAN(), rows, "target")], "posterior_narrowing": [fit, rows]}
    new = rows.sample(frac=1, random_state=0).assign(month=LABELS[:2] * 100)
    with noting(hold=Notice):
        arguments["monitoring"] = [bp.monitor(fit, None, new, reference=rows, by="month")]
    arguments["check"] = [fit.check(rows.assign(**{FEATURES[0]: rows[FEATURES[0]] + 3}))]
    arguments["sensitivity"] = [bp.sensitivity(fit, bp.MinError(), rows)]
    visits = rows.assign(subject=np.arange(200) % 20, day=np.arange(200))
    grouped = bp.fit(bp.Gaussian(), visits.drop(columns="day"), "target", groups="subject", draws=20, chains=1)
    arguments["running"] = [grouped.predict(visits, per="subject", running=True, time="day"), bp.MinError()]
    named = {"running": {"label": LABELS[0]}, "decision_curve": {"label": LABELS[0]}}
    return lambda name, **options: getattr(plot, name)(
        *arguments.get(name, [evaluation if name in OF_EVALUATIONS else fit]), **named.get(name, {}), **options
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", plot.__all__)
def test_it_draws_on_the_given_axes_with_names_as_text(draw, name, ax):
    settings = dict(mpl.rcParams)
    assert draw(name, ax=ax) is ax
    ax.figure.savefig(io.BytesIO(), dpi=30)
    assert dict(mpl.rcParams) == settings
    if name in ("class_densities", "confusion", "decision_regions", "monitoring", "posterior_narrowing"):
        shown = {text.get_text() for text in ax.findobj(Text)}
        assert set(LABELS[:2]) <= shown


def test_without_axes_it_makes_a_figure(draw):
    assert draw("calibration").figure is not draw("calibration").figure


def test_ten_labels_differ_in_colour_and_marker():
    assert len({style.colour(at) for at in range(10)}) == len({style.marker(at) for at in range(10)}) == 10


def test_long_names_keep_their_ends():
    assert style.short("x" * 50 + "1") != style.short("x" * 50 + "2")
    assert len(style.short("x" * 50)) == 26


def test_chinese_names_have_glyphs(ax):
    if not style._cjk_fallback():
        pytest.skip("No font with Chinese glyphs is installed.")
    rows = pd.DataFrame({"色泽": list("青乌青乌"), "好瓜": list("是是否否")})
    plot.class_densities(bp.fit(bp.NaiveBayes(), rows, "好瓜"), ax=ax)
    with warnings.catch_warnings(record=True, action="always") as caught:
        ax.figure.savefig(io.BytesIO())
    assert not caught
    assert ax.get_xlabel() == "色泽"
