import html
import json
import os
import re
import shlex
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, houses, prepared, settings, shell

from tabfit.evaluation import canvas, plots
from tabfit.evaluation.diagnostics import Diagnostics
from tabfit.evaluation.monitoring import evaluate_source
from tabfit.evaluation.reference import Predicted
from tabfit.evaluation.report import Report
from tabfit.evaluation.report_monitoring import page as monitoring_page
from tabfit.features.dataset import featurize
from tabfit.reading.frames import Frame
from tabfit.settings.compose import Composer
from tabfit.settings.naming import describe
from tabfit.settings.schema import ReadingSettings
from tabfit.workflow.trials import train_trials

LONG = "a_very_long_name_of_a_column_without_any_space_at_which_to_break_it"
# For each frame: what sticks out or is cut, and the smallest text, in its pictures too.
MEASURE = """
const found = [...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, width = frame.clientWidth;
  page.querySelectorAll("details").forEach(details => details.open = true);
  const all = [...page.body.querySelectorAll("*")].filter(e => e.getClientRects().length);
  const limit = e => (e.closest("section") || page.body).getBoundingClientRect().right;
  const cut = all.filter(e => e.getBoundingClientRect().right > Math.min(width, limit(e)) + 0.5
    || (e.clientWidth && e.scrollWidth > e.clientWidth + 1));
  return {
    cut: cut.map(e => `${frame.name} at ${width}: ${e.outerHTML.slice(0, 80)}`),
    text: Math.min(...all.map(e => parseFloat(getComputedStyle(e).fontSize))),
    image: Math.min(...[...page.images].map(e => e.naturalWidth && e.clientWidth)),
  };
});
document.body.textContent = JSON.stringify(found);
"""


def hourly():
    random, times = np.random.default_rng(0), pd.date_range("2031-10-01", "2031-12-31", freq="h")
    rush = times.hour == 8
    noise = random.normal(size=len(times)) * (1 + 9 * rush)
    longitude = random.choice([-122.23, -122.27], len(times))
    return pd.DataFrame({"when": times, "longitude": longitude, "price": 50 * rush + noise})


def claims():
    random, frame = np.random.default_rng(0), houses(3000).drop(columns="price")
    years = random.uniform(0.5, 2, len(frame))
    counts = random.poisson(years * 1.5 ** frame["beds"])
    return frame.assign(years=years, price=counts).rename(columns={"area": LONG})


def wide():
    noise = pd.DataFrame(np.random.default_rng(0).normal(0, 1e7, (240, 12))).add_prefix("measure_")
    return pd.concat([houses().replace({"zone": {"07": LONG}}), noise], axis=1)


CASES = {
    "time": (hourly, ["model=linear"]),
    "counts": (claims, ["model=linear", "model.loss=poisson", "data.exposure=years"]),
    "wide": (wide, [*QUICK, "model.loss=quantile"]),
}


@cache
def trained(case):
    rows, overrides = CASES[case]
    table = prepared(rows(), *overrides)
    data = featurize(table, settings(*overrides))
    (result,) = train_trials(data, [settings(*overrides)])
    return result.outcome, result.predictor, table, data


@cache
def page(case):
    return Report(*trained(case)).html()


def cells(text):
    """Of each row of the page's tables."""
    rows = re.findall(r"<tr.*?</tr>", text, re.DOTALL)
    return [list(map(html.unescape, re.findall(r"<t[dh][^>]*>([^<]*)</t", row))) for row in rows]


def test_nothing_overflows_and_all_text_can_be_read_on_a_phone_and_a_desktop():
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH; .ci/run installs it")
    pages = {case: page(case) for case in CASES}
    evaluated = evaluate_source(trained("counts")[1], Frame(claims()), ReadingSettings())
    pages["evaluation"] = monitoring_page(*evaluated)
    frames = (
        f'<iframe name="{name}" style="border:0" width="{width}" srcdoc="{html.escape(text)}">'
        "</iframe>"
        for name, text in pages.items()
        for width in (390, 1280)
    )
    script = f"<script>onload = () => {{ {MEASURE} }}</script>"
    Path("all.html").write_text(f'<meta charset="utf-8">{script}{"".join(frames)}', "utf-8")
    options = ["--headless", "--disable-background-networking", "--hide-scrollbars", "--dump-dom"]
    options += ["--no-sandbox"] if os.geteuid() == 0 else []
    shown = shell(browser, *options, "--user-data-dir=profile", Path("all.html").resolve().as_uri())
    found = json.loads(html.unescape(re.search(r"<body>(.*)</body>", shown)[1]))
    assert len(found) == 2 * len(pages)
    assert [element for frame in found for element in frame["cut"]] == []
    assert min(frame["text"] for frame in found) >= 12
    pixels_an_inch = min(frame["image"] for frame in found) / canvas.WIDTH
    assert canvas.FONT_POINTS / 72 * pixels_an_inch >= 12


def test_the_hour_the_period_and_the_worst_row_are_named():
    _, predictor, table, data = trained("time")
    rows, frame = cells(page("time")), hourly()
    assert ["hour (when)", "8:00"] in [row[:2] for row in rows]
    assert 'alt="Prediction by hour (when)"' in page("time")
    errors = (predictor.predict(frame) - frame["price"]).abs()[data.test_rows]
    worst = rows[[row[:1] for row in rows].index(["Data row"]) + 1]
    assert worst[0] == f"{errors.idxmax() + 1:,}"
    assert str(frame["longitude"][errors.idxmax()]) in worst
    assert "Loss (" not in page("time")
    (axes,) = plots.forecast(Diagnostics.of(predictor, data, table.table), "when").axes
    assert axes.get_xlabel() == "2031-12-26 to 2031-12-31"


def test_counts_get_factors_and_totals_by_segment():
    _, predictor, _, data = trained("counts")
    rows, test = cells(page("counts")), claims().iloc[data.test_rows]
    factor = next(row[2] for row in rows if row[0] == "beds" and row[-1].startswith("×"))
    assert float(factor[2:]) == pytest.approx(1.5, rel=0.03)
    _, actual, expected, _ = rows[rows.index(["beds", "Actual", "Expected", "Ratio"]) + 1]
    first = test[test["beds"] == 1]
    assert float(actual) == first["price"].sum()
    assert float(expected) == pytest.approx(predictor.predict(first).sum(), rel=1e-3)
    assert 'alt="Lift' in page("counts")


def test_lift_groups_have_equal_exposure():
    rates, exposure = np.arange(20.0)[::-1], np.tile([1.0, 3.0], 10)
    actual, predicted = plots.lift_groups(Predicted(exposure, rates * exposure, rates**0), exposure)
    assert actual == pytest.approx(np.ones(10))
    assert predicted == pytest.approx(np.arange(0, 20, 2) + 0.25)


def test_a_blend_that_is_all_ridge_says_so():
    outcome, predictor, *inputs = trained("wide")
    parts = {"main": predictor.blend.spec.parts["main"].replace(weight=0)}
    parts["linear"] = predictor.blend.spec.parts["linear"].replace(weight=1)
    ridge = replace(predictor, blend=predictor.blend.replace(parts=parts))
    outcome = outcome.model_copy(update={"metrics": outcome.metrics | {"linear_share": 1.0}})
    text = Report(outcome, ridge, *inputs).html()
    assert "all predictions come from ridge regression" in text and "Coefficients" in text
    assert "weight_0" not in text and "Loss (" not in text


def test_the_command_repeats_a_run_whatever_params_yaml_says_later(project, cli):
    command = describe(Composer(project).compose(), Composer(project))[1]
    before = cli("train", "--cfg").out
    Path("params.yaml").write_text("seed: 7\nfeatures: {log_target: true}\n")
    assert cli(*shlex.split(command)[1:], "--cfg").out == before != cli("train", "--cfg").out
