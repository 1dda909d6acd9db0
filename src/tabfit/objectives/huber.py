"""`model.loss=huber`: squared for small errors and absolute for large ones (Huber, 1964)."""

from tabfit.objectives import Array
from tabfit.objectives.absolute import AbsoluteError


class HuberLoss(AbsoluteError):
    """It is chosen so that outliers count less, so it is judged as absolute error is."""

    huber_delta: float

    @property
    def degree(self) -> float:
        return 2

    def loss(self, raw: Array, y: Array) -> Array:
        gradient = self.gradient(raw, y)
        return gradient * (raw - y - gradient / 2)

    def gradient(self, raw: Array, y: Array) -> Array:
        return (raw - y).clip(-self.huber_delta, self.huber_delta)
