"""A model on disk: JSON and safetensors, so that loading one runs no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import safetensors.numpy

from tabfit.errors import TabfitError
from tabfit.predictor.blend import Blend, BlendSpec
from tabfit.predictor.migrations import MIGRATIONS
from tabfit.predictor.predictor import ModelSpec, Predictor
from tabfit.settings.digests import digest

FORMAT_VERSION = 2
SPEC, WEIGHTS = "tabfit.json", "weights.safetensors"


def save_predictor(predictor: Predictor, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    named = {"blend": predictor.blend, "new_subjects": predictor.new_subjects}
    blends = {name: blend for name, blend in named.items() if blend}
    tensors = _arrays(blends)
    weights = safetensors.numpy.save({name: np.ascontiguousarray(t) for name, t in tensors.items()})
    # Through pydantic's JSON, so that the checksum is of what a reader will find.
    spec = json.loads(predictor.spec.model_dump_json())
    spec["blends"] = {name: json.loads(b.spec.model_dump_json()) for name, b in blends.items()}
    stored = {"format_version": FORMAT_VERSION, "checksum": _checksum(spec, weights), "spec": spec}
    (folder / WEIGHTS).write_bytes(weights)
    text = json.dumps(stored, ensure_ascii=False)
    (folder / SPEC).write_text(text, encoding="utf-8")


def load_predictor(folder: Path) -> Predictor:
    if not (folder / SPEC).is_file():
        raise TabfitError(f"{folder} is not a tabfit model: it has no {SPEC}.")
    try:
        stored = json.loads((folder / SPEC).read_bytes())
        version = int(stored["format_version"])
        spec, weights = stored.get("spec", stored.get("recipe")), (folder / WEIGHTS).read_bytes()
        is_whole = version > 0 and stored.get("checksum") == _checksum(spec, weights)
    except (ValueError, LookupError, TypeError, FileNotFoundError):
        version, is_whole = FORMAT_VERSION, False
    if version > FORMAT_VERSION:
        raise TabfitError(
            f"The model in {folder} has format {version}, and this tabfit reads up to "
            f"{FORMAT_VERSION}. Upgrade tabfit."
        )
    if not is_whole:
        raise TabfitError(
            f"The model in {folder} is damaged: {SPEC} or {WEIGHTS} is missing, cut short or "
            "changed. Fetch it again (`dvc checkout`, or from its run), or retrain."
        )
    tensors = safetensors.numpy.load(weights)
    for older in range(version, FORMAT_VERSION):
        spec, tensors = MIGRATIONS[older](spec, tensors)
    blend_specs, model_spec = spec.pop("blends"), ModelSpec.model_validate(spec)
    blends = {
        name: Blend.untrained(BlendSpec.model_validate(blend), model_spec.features)
        for name, blend in blend_specs.items()
    }
    for name, array in _arrays(blends).items():
        array[...] = tensors[name]
    architecture = blends["blend"].spec.parts["main"].architecture
    return resolve_name(architecture.predictor)(model_spec, **blends)


def _arrays(blends: Mapping[str, Blend]) -> dict[str, np.ndarray]:
    return {
        f"{case}.{part}.{name}": array
        for case, blend in blends.items()
        for part, network in blend.networks.items()
        for name, array in network.state_dict().items()
    }


def _checksum(spec: object, weights: bytes) -> str:
    return digest(spec, hashlib.sha256(weights).hexdigest())
