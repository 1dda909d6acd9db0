"""The custom model that `commands.py` times."""

from torch import Tensor, nn


class Net(nn.Module):
    def __init__(self, n_features: int, width: int = 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(n_features, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
