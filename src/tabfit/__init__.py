"""Regression on tables: `Regressor` fits a model, and `load` opens a saved one."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tabfit.errors import TabfitError, TabfitWarning

if TYPE_CHECKING:
    from tabfit.estimator import Regressor
    from tabfit.tracking.references import load

__version__ = "0.2.0"
__all__ = ["Regressor", "TabfitError", "TabfitWarning", "load"]

_HOMES = {"Regressor": "tabfit.estimator", "load": "tabfit.tracking.references"}


def __getattr__(name: str) -> Any:
    # Each command imports only what it needs; torch and MLflow take seconds.
    if name not in _HOMES:
        raise AttributeError(f"module 'tabfit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
