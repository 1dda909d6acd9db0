"""`model.loss=poisson`: for counts, such as claims or visits."""

from tabfit.objectives.tweedie import TweedieDeviance


class PoissonDeviance(TweedieDeviance):
    @property
    def variance_power(self) -> float:
        return 1
