"""How often `tabfit evaluate` says "decayed": on fresh rows like the table's, and after a change.

python benchmarks/decay.py DIAMONDS.csv [PART OF A CASE'S NAME]

A false alarm depends on the draw of the table too, so each case trains on several.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import HERE

from tabfit.evaluation.decay import reference_of_run
from tabfit.evaluation.monitoring import evaluate_source
from tabfit.features.dataset import featurize
from tabfit.prepared import prepare
from tabfit.reading.frames import Frame
from tabfit.settings.compose import Composer
from tabfit.settings.schema import ReadingSettings
from tabfit.workflow.trials import refit, train_trials

TABLES, DRAWS, CHANGED_DRAWS = 10, 10, 2
Random = np.random.Generator
Draw = Callable[[int], pd.DataFrame]
COMPOSER = Composer(None)


class Case(NamedTuple):
    source: Callable[[Random], Draw]
    """Its first draw is the table, and the others are fresh rows."""
    rows: int
    overrides: tuple[str, ...] = ("model=linear",)
    sizes: tuple[int, ...] = (10, 100, 2000)
    as_released: bool = False
    """Judged by its run's metrics alone, as a model of 0.1.0 is."""


def independent(noise: Callable[[Random, np.ndarray], np.ndarray]) -> Callable[[Random], Draw]:
    def draw(random: Random, rows: int) -> pd.DataFrame:
        x = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
        return x.assign(y=noise(random, (20 + 3 * x["a"] + x["b"]).to_numpy()))

    return lambda random: lambda rows: draw(random, rows)


def claims(random: Random) -> Draw:
    def draw(rows: int) -> pd.DataFrame:
        age, years = random.uniform(18, 80, rows), random.uniform(0.1, 1, rows)
        y = random.poisson(years * np.exp(0.5 - 0.02 * age))
        return pd.DataFrame({"age": age, "years": years, "y": y})

    return draw


def patients(random: Random) -> Draw:
    def draw(rows: int) -> pd.DataFrame:
        count = -(-rows // 10)
        ids = random.integers(10**9, size=count).repeat(10)
        x, level = random.normal(size=10 * count), random.normal(0, 5, count).repeat(10)
        y = 50 + 3 * x + level + random.normal(size=len(x))
        return pd.DataFrame({"patient_id": [f"p{number}" for number in ids], "x": x, "y": y})

    return draw


def daily(series: int) -> Callable[[Random], Draw]:
    """A weekly cycle, and noise that lasts for days and is partly common to all series."""

    def source(random: Random) -> Draw:
        start, state, sizes = 0, np.zeros(series), random.lognormal(0, 0.5, series)

        def draw(rows: int) -> pd.DataFrame:
            nonlocal start, state
            days, noise = start + np.arange(max(1, rows // series)), [state]
            for _ in days:
                noise.append(0.8 * noise[-1] + random.normal(size=series) + random.normal())
            y = sizes * (50 + 5 * np.sin(2 * np.pi * days / 7)[:, None] + noise[1:])
            dates = pd.Timestamp("2029-01-01") + pd.to_timedelta(days.repeat(series), "D")
            if not start:
                start, state = len(days), noise[-1]
            shops = [f"s{number}" for number in range(series)] * len(days)
            return pd.DataFrame({"date": dates, "shop": shops, "y": y.ravel()})

        return draw

    return source


def diamonds(random: Random) -> Draw:
    table = pd.read_csv(sys.argv[1]).rename(columns={"price": "y", "y": "width"})
    left = table.filter(regex="^(?!Unnamed)").sample(frac=1, random_state=random)

    def draw(rows: int) -> pd.DataFrame:
        nonlocal left
        if len(left) < len(table):
            return left.sample(rows, random_state=random)
        drawn, left = left[:rows], left[rows:]
        return drawn

    return draw


NORMAL = independent(lambda r, mean: r.normal(mean, 2))
PARETO = independent(lambda r, mean: mean + r.pareto(1.5, len(mean)))
LOGNORMAL = independent(lambda r, mean: mean * r.lognormal(0, 1.5, len(mean)))
COSTS = independent(lambda r, mean: r.gamma(r.poisson(0.3, len(mean)), mean))
FORECAST = ("model=forecast", "features.horizon=7", "model.effort=0.2")
CASES = {
    "normal": Case(NORMAL, 5000),
    "normal, small table": Case(NORMAL, 60),
    "Pareto 1.5": Case(PARETO, 5000),
    "Pareto 1.5, small table": Case(PARETO, 200),
    "lognormal 1.5": Case(LOGNORMAL, 5000),
    "quantile 0.9": Case(
        NORMAL, 2000, ("model=linear", "model.loss=quantile", "model.quantile=.9")
    ),
    "counts with exposure": Case(
        claims, 10_000, ("model=linear", "model.loss=poisson", "data.exposure=years"), (100, 20_000)
    ),
    "Tweedie costs": Case(COSTS, 5000, ("model=linear", "model.loss=tweedie")),
    "new subjects": Case(patients, 1500),
    "one series, time split": Case(daily(1), 700, sizes=(10, 30, 200)),
    "20 series, forecast": Case(daily(20), 6000, FORECAST, sizes=(140, 560)),
    "diamonds, linear": Case(diamonds, 20_000, sizes=(100, 2000)),
    "diamonds, MLP": Case(diamonds, 10_000, ("model.effort=0.3",), sizes=(100, 2000)),
    "0.1.0, Pareto 1.5": Case(PARETO, 2000, as_released=True),
    "0.1.0, time split": Case(daily(1), 700, sizes=(30, 200), as_released=True),
    "0.1.0, diamonds": Case(diamonds, 10_000, ("model.effort=0.3",), (100, 2000), True),
}


def measure(name: str, seed: int) -> Iterator[dict[str, object]]:
    case = CASES[name]
    draw = case.source(np.random.default_rng(seed))
    settings = COMPOSER.compose(["data.target=y", *case.overrides])
    prepared = prepare(Frame(draw(case.rows).reset_index(drop=True)), settings)
    (trained,) = train_trials(featurize(prepared, settings), [settings])
    reference = trained.predictor.spec.reference
    if case.as_released:
        reference = reference_of_run(trained.outcome.metrics, prepared.split.test_rows)
    model = refit(prepared, settings) if prepared.split.needs_refit else trained.predictor
    model = model.with_reference(reference)
    for size in case.sizes:
        for factor in [1] * DRAWS + [1.15] * CHANGED_DRAWS:
            rows = draw(size).reset_index(drop=True)
            source = Frame(rows.assign(y=rows["y"] * factor))
            decayed = bool(evaluate_source(model, source, ReadingSettings())[0].decayed)
            yield {"case": name, "rows": size, "factor": factor, "decayed": decayed}


def main() -> None:
    warnings.simplefilter("ignore")
    names = [name for name in CASES if all(part in name for part in sys.argv[2:])]
    draws = pd.DataFrame(row for n in names for seed in range(TABLES) for row in measure(n, seed))
    groups = draws.groupby(["case", "rows", "factor"], sort=False)["decayed"]
    results = groups.agg(decayed="sum", draws="size")
    if len(names) == len(CASES):
        results.to_csv(HERE / "results" / "decay.csv")
    print(results.unstack(sort=False).to_string())
    print(draws.groupby("factor")["decayed"].agg(["sum", "size", "mean"]))


if __name__ == "__main__":
    main()
