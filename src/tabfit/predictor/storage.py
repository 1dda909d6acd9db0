"""A model on disk: JSON and safetensors, so that loading one runs no code."""

import hashlib
import json
from pathlib import Path

import safetensors.torch
from torch import nn

from tabfit.errors import TabfitError
from tabfit.predictor.predictor import Predictor
from tabfit.predictor.spec import ModelSpec
from tabfit.settings.digests import digest

FORMAT_VERSION = 1
RECIPE, WEIGHTS = "tabfit.json", "weights.safetensors"


def save_predictor(predictor: Predictor, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = nn.ModuleDict(dict(predictor.networks.items())).state_dict()
    weights = safetensors.torch.save({name: own.contiguous() for name, own in tensors.items()})
    recipe = predictor.spec.model_dump(mode="json")
    stored = {
        "format_version": FORMAT_VERSION,
        "checksum": _checksum(recipe, weights),
        "recipe": recipe,
    }
    (folder / WEIGHTS).write_bytes(weights)
    (folder / RECIPE).write_text(json.dumps(stored, ensure_ascii=False), encoding="utf-8")


def load_predictor(folder: Path) -> Predictor:
    if not (folder / RECIPE).is_file():
        raise TabfitError(f"{folder} is not a tabfit model: it has no {RECIPE}.")
    try:
        stored = json.loads((folder / RECIPE).read_bytes())
        version = int(stored["format_version"])
        weights = (folder / WEIGHTS).read_bytes()
        is_whole = stored.get("checksum") == _checksum(stored.get("recipe"), weights)
    except (ValueError, LookupError, TypeError, FileNotFoundError):
        version, is_whole = FORMAT_VERSION, False
    if version > FORMAT_VERSION:
        raise TabfitError(
            f"The model in {folder} has format {version}, and this tabfit reads up to "
            f"{FORMAT_VERSION}. Upgrade tabfit."
        )
    if not is_whole:
        raise TabfitError(
            f"The model in {folder} is damaged: {RECIPE} or {WEIGHTS} is missing, cut short or "
            "changed. Fetch it again (`dvc checkout`, or from its run), or retrain."
        )
    recipe = ModelSpec.model_validate(stored["recipe"])
    networks = {name: recipe.empty_network(name) for name in recipe.parts}
    nn.ModuleDict(dict(networks.items())).load_state_dict(safetensors.torch.load(weights))
    return Predictor(recipe, networks)


def _checksum(recipe: object, weights: bytes) -> str:
    return digest(recipe, hashlib.sha256(weights).hexdigest())
