"""Whether a model's errors on new rows exceed those on its held-out rows by more than chance.

The tests are on ranks, so they hold for any tail and any number of rows.
"""

from collections.abc import Mapping

import numpy as np
from scipy.stats import hypergeom, mannwhitneyu

from tabfit.evaluation.reference import Predicted
from tabfit.evaluation.scoring import TEST_BLOCKS
from tabfit.metrics import Metric, mae
from tabfit.predictor.reference import ErrorProfile, Moments, Reference

# A smaller rise of the error, or shift of the total, is no reason to retrain, however certain.
TOLERANCE = 0.05
# Of each of the three rank tests.
SIGNIFICANCE = 0.001
MOST_BLOCKS = 20_000
# In standard errors: of what whole clusters add, and of a mean.
CLUSTER_MARGIN, MEAN_MARGIN = 2.5, 4
FEWEST_FOR_A_MEAN = 30


def has_larger_errors(profile: ErrorProfile, new: Predicted, metric: Metric) -> bool:
    error, absolute = metric(*new), mae(*new)
    has_risen = error > profile.error + TOLERANCE * abs(profile.error)
    if not profile.blocks:
        return has_risen and _has_larger_mean(profile, new)
    # One wild test row can make the test error larger than that of a ruined model.
    if not (has_risen or absolute > (1 + TOLERANCE) * profile.mae):
        return False
    old, sizes = np.array(profile.blocks), profile.sizes
    by_clusters = _cluster_variance(profile, sizes, len(new.y)) ** 0.5 / (sizes.mean or 1)
    allowed = (1 + TOLERANCE) * np.exp(CLUSTER_MARGIN * by_clusters)
    if not len(blocks := new.blocks(metric, MOST_BLOCKS)):
        return False
    old = old * allowed ** np.sign(old)
    chances = [
        mannwhitneyu(blocks, old, alternative="greater").pvalue,
        *(_exceedance(blocks, old, rank) for rank in (1, len(old) // 100 + 2)),
    ]
    return bool(min(chances) < SIGNIFICANCE)


def has_shifted_total(profile: ErrorProfile, new: Predicted) -> bool:
    """Where noise is most of the error, as for counts, a shift hardly shows in the metric."""
    old, residuals = profile.residuals, new.residuals
    if not old or min(profile.rows, len(residuals)) < FEWEST_FOR_A_MEAN:
        return False
    shift = min(abs(residuals.mean() - old.mean), abs(residuals.mean()))
    noise = _standard_error(profile, old, residuals)
    return bool(shift > max(TOLERANCE * np.abs(new.predictions).mean(), MEAN_MARGIN * noise))


def reference_of_run(metrics: Mapping[str, float], test_rows: int) -> Reference | None:
    """For a model that stores none: what the metrics of its run tell."""
    if "test_mae" not in metrics:
        return None
    error, absolute = metrics["test_rmse"], metrics["test_mae"]
    low, high = (metrics.get(f"test_rmse_{end}") for end in ("low", "high"))
    noise = (high - low) / 4 if low and high else None
    # Its range is from blocks of rows, so it shows how much errors close in time are alike.
    shared = TEST_BLOCKS * (noise * absolute / error) ** 2 if noise else 0
    profile = ErrorProfile(
        metric="rmse",
        part="test",
        error=error,
        standard_error=noise,
        coverage=metrics.get("test_coverage"),
        mae=absolute,
        rows=test_rows,
        cluster_rows=max(1, test_rows / TEST_BLOCKS),
        cluster_share=1 / TEST_BLOCKS,
        sizes=Moments(mean=absolute, variance=max(0, error**2 - absolute**2), between=shared),
    )
    return Reference(profiles=[profile])


def _has_larger_mean(profile: ErrorProfile, new: Predicted) -> bool:
    sizes, old = np.abs(new.residuals), profile.sizes
    margin = MEAN_MARGIN * _standard_error(profile, old, sizes)
    return bool(len(sizes) >= FEWEST_FOR_A_MEAN and mae(*new) > (1 + TOLERANCE) * old.mean + margin)


def _exceedance(new: np.ndarray, old: np.ndarray, rank: int) -> float:
    """The chance of so many new values above the old one of this rank from the top.

    It finds a few wild rows among many sound ones, which hardly move a sum of ranks.
    """
    if rank > len(old):
        return 1
    above = int((new > old[-rank]).sum())
    return hypergeom.sf(above - 1, len(new) + len(old), len(new), above + rank - 1) if above else 1


def _standard_error(profile: ErrorProfile, old: Moments, values: np.ndarray) -> float:
    """Of the difference of two means. The larger variance counts: the other may lack the tail."""
    variance = max(old.variance, values.var()) * (1 / profile.rows + 1 / len(values))
    return (variance + _cluster_variance(profile, old, len(values))) ** 0.5


def _cluster_variance(profile: ErrorProfile, old: Moments, rows: int) -> float:
    """What clusters add to the variance of a difference of means, if new ones are as large."""
    return old.between * (min(1, (profile.cluster_rows - 1) / rows) + profile.cluster_share)
