"""The one forward pass in torch, NumPy and ONNX Runtime, and the explanations built on it."""

import math
import os
import pickle
import subprocess
import sys
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, dataset, houses, settings

import tabfit.training.functional  # noqa: F401
from tabfit.fitting.train import fit
from tabfit.layers.embeddings import PiecewiseLinearEmbeddings
from tabfit.networks import BatchedEnsemble
from tabfit.networks.mlp import Mlp, MlpArchitecture
from tabfit.predictor.explain import explain


@pytest.fixture(scope="module")
def data():
    streets = np.random.default_rng(0).integers(40, size=600)
    return dataset(houses(600).assign(street=[f"s{n}" for n in streets]))


def random_network(data, members=3, **changes):
    shape = {"layers": [32, 32, 7], "activation": "relu", "residual": True, "channels": 2}
    network = MlpArchitecture(members=members, knots=16, **shape | changes).build(data.features)
    random = np.random.default_rng(0)
    network.adapt(np.array(data.x), lambda *shape: random.random((members, *shape)))
    for array in (*network.weights.values(), network.encoder.target_encoding):
        array[...] = random.normal(0, 0.3, array.shape)
    return network


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"monotone": {0: 1, 1: -1}},
        *({"activation": name} for name in ("silu", "gelu", "tanh")),
        {"activation": "sigmoid", "channels": 0, "residual": False},
    ],
    ids=str,
)
def test_predicting_agrees_with_torch(data, changes):
    network, x = random_network(data, **changes), np.array(data.x[:50])
    x[:5, 0] *= 100
    tensors = {k: torch.tensor(v) for k, v in (network.weights | network.constants).items()}
    encoded = [torch.tensor(part) for part in network.encode_for_members(x)]
    encoded = [part.expand(3, *part.shape[1:]) for part in encoded]
    expected = network.forward(network.effective_weights(tensors), encoded).numpy()
    assert expected.std() > 0.05
    alone = np.hstack([network.predict_members(row[None]) for row in x])
    copied = pickle.loads(pickle.dumps(network))
    for found in (network.member_outputs(x), copied.predict_members(x), alone):
        assert found == pytest.approx(expected, abs=2e-5, rel=2e-5)


@pytest.mark.parametrize(
    "changes", [{"members": 15}, {"monotone": {0: 1}, "channels": 0, "layers": [5, 300]}], ids=str
)
def test_a_row_gets_the_same_bits_in_any_batch(data, changes):
    network, x = random_network(data, **changes), np.array(data.x[:64])
    whole = network.predict(x)
    for size in (1, 2, 3, 7, 14, 21):
        parts = [network.predict(x[start : start + size]) for start in range(0, len(x), size)]
        assert np.concatenate(parts).tolist() == whole.tolist()


def test_positions_are_interpolated_ranks():
    random = np.random.default_rng(0)
    columns = [
        random.normal(size=2000),
        random.lognormal(0, 4, 2000),
        random.poisson(0.3, 2000),
        random.normal(1e6, 3, 2000),
        np.zeros(2000),
    ]
    inputs = np.array(columns, dtype=np.float32).T
    embedding = PiecewiseLinearEmbeddings(5, [*range(5)], channels=1, knots=64, members=1)
    embedding.adapt(inputs[:1000], np.zeros((1, 2, 5, 1, 1)))
    inputs[::2] += random.normal(0, 0.2, (1000, 5))
    stored = zip(inputs.T, embedding.shared_values, embedding.shared_positions, strict=True)
    expected = np.array([np.interp(*arguments) for arguments in stored]).T
    assert embedding.encode(inputs)[1] == pytest.approx(expected, abs=1e-3)


def exact_shapley_values(predictor, x):
    codes, typical = predictor.features.origin_codes, predictor.features.typical_row()
    values = np.zeros((count := codes.max() + 1, len(x)))
    for origin in range(count):
        for size in range(count):
            for others in combinations({*range(count)} - {origin}, size):
                after, before = (
                    predictor.outputs(np.where(np.isin(codes, switched), x, typical))[0]
                    for switched in ([*others, origin], others)
                )
                values[origin] += (after - before) / count / math.comb(count - 1, size)
    return values


@pytest.mark.parametrize(
    ("overrides", "is_opaque"),
    [
        (["model=linear"], False),
        (QUICK, False),
        (QUICK, True),
        ([*QUICK, "model.monotone={a:up}"], False),
        ([*QUICK, "model.loss=poisson", "data.exposure=years"], False),
    ],
    ids=["linear", "mlp", "as a custom network", "monotone", "exposure"],
)
def test_contributions_are_near_the_exact_shapley_values(overrides, is_opaque, monkeypatch):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(900, 3)), columns=[*"abc"])
    frame = frame.assign(kind=random.choice([*"xyz"], 900), years=random.uniform(1, 3, 900))
    rate = 40 + 5 * frame["a"] + 3 * frame["b"] * frame["c"] + 6 * (frame["kind"] == "x")
    data = dataset(frame.assign(price=random.poisson(rate * frame["years"])), *overrides)
    predictor, x = fit(data, settings(*overrides)).predictor, np.array(data.x[:60])
    x[:3, 0] = 5  # Beyond the training range.
    if is_opaque:
        monkeypatch.setattr(Mlp, "first_layer", BatchedEnsemble.first_layer)
    base, by_name = explain(predictor, x)
    found, exact = np.array(list(by_name.values())), exact_shapley_values(predictor, x)
    assert base + found.sum(axis=0) == pytest.approx(predictor.outputs(x)[0])
    assert np.linalg.norm(found - exact) < 0.08 * np.linalg.norm(exact)
    alone = np.array(list(explain(predictor, x[7:8])[1].values()))
    assert alone[:, 0] == pytest.approx(found[:, 7], abs=1e-3)


def test_onnx_runtime_starts_without_telemetry():
    """The hook ends the process at the import, so that nothing is sent even if this fails."""
    script = """
import os, sys
from tabfit.tracing.runtime import Session
def stop(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        os._exit(0 if os.environ.get("ORT_DISABLE_TELEMETRY") == "1" else 1)
sys.addaudithook(stop)
Session(bytes)(None)
"""
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0
