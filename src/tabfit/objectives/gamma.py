"""`model.loss=gamma`: for costs above zero, whose spread grows with their size."""

from tabfit.objectives.tweedie import TweedieDeviance


class GammaDeviance(TweedieDeviance):
    @property
    def variance_power(self) -> float:
        return 2
