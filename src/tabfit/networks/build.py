"""The network that a model's settings describe."""

from tabfit.features.features import Features
from tabfit.networks.linear import Linear
from tabfit.networks.mlp import CurvedMlp, Mlp
from tabfit.networks.stack import Stack
from tabfit.settings.schema import LinearSettings, MlpSettings


def build_network(
    features: Features, settings: LinearSettings | MlpSettings, members: int
) -> Stack:
    if isinstance(settings, LinearSettings):
        return Linear(features, settings, members)
    return (CurvedMlp if settings.channels else Mlp)(features, settings, members)
